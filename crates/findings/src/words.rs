//! Numbers as a person would say them.

pub(crate) fn duration(millis: f64) -> String {
    match millis {
        ..10.0 => format!("{millis:.1} ms"),
        ..1000.0 => format!("{millis:.0} ms"),
        _ => format!("{:.1} s", millis / 1e3),
    }
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

pub(crate) fn requests(count: u64) -> String {
    format!("{count} request{}", if count == 1 { "" } else { "s" })
}

/// Two significant digits, as one would type a rate.
pub(crate) fn round_rate(per_second: f64) -> f64 {
    format!("{per_second:.1e}").parse().unwrap_or(per_second)
}

/// Two significant digits.
pub(crate) fn tokens(count: f64) -> String {
    let rounded = round_rate(count).round() as u64;
    match rounded {
        ..1000 => rounded.to_string(),
        1000..1_000_000 => format!("{},{:03}", rounded / 1000, rounded % 1000),
        _ => format!("{} million", rounded as f64 / 1e6),
    }
}
