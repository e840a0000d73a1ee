//! Whether two runs did the same work.

use serde_json::json;

use crate::distribution::ratio;
use crate::{Analysis, Code, Distribution, Finding};

const TOLERANCE: f64 = 0.05;

pub(super) fn not_comparable(base: &Analysis, new: &Analysis) -> Option<Finding> {
    let (a, b) = (&base.summary.run.workload, &new.summary.run.workload);
    let file = |path: &Option<String>| {
        path.as_ref().map(|path| path.rsplit(['/', '\\']).next().map(String::from))
    };
    let failed = |side: &Analysis| {
        ratio(side.summary.requests.failed as f64, side.summary.requests.total as f64)
            .unwrap_or(1.0)
    };
    let checks = [
        ("load", a.load != b.load),
        ("API", (a.api, a.stream) != (b.api, b.stream)),
        (
            "prompts",
            (file(&a.prompts.dataset), a.prompts.input_tokens)
                != (file(&b.prompts.dataset), b.prompts.input_tokens),
        ),
        (
            "output lengths",
            a.prompts.output_tokens != b.prompts.output_tokens || outputs_differ(base, new),
        ),
        ("sampling or extra fields", a.body != b.body),
        ("share of failed requests", (failed(base) - failed(new)).abs() > TOLERANCE),
        ("being simulated", base.summary.simulated != new.summary.simulated),
    ];
    let differences: Vec<&str> =
        checks.into_iter().filter(|&(_, differs)| differs).map(|(name, _)| name).collect();
    let message = format!(
        "The runs differ in {}, so a ratio may come from that and not from the server. Run both with the same options, as `tokentime ab` does.",
        differences.join(", ")
    );
    let lengths = [base, new].map(|side| side.summary.tokens.output_per_request);
    (!differences.is_empty()).then(|| {
        Finding::warning(
            Code::NotComparable,
            message,
            json!({"differences": differences, "output_tokens": lengths}),
        )
    })
}

/// Two samples of one dataset differ by chance, which is no reason to object.
fn outputs_differ(base: &Analysis, new: &Analysis) -> bool {
    let lengths = |side: &Analysis| {
        Distribution::of(
            side.rows
                .iter()
                .filter(|row| row.is_ok())
                .filter_map(|row| row.output_tokens)
                .map(f64::from),
        )
    };
    let Some((a, b)) = lengths(base).zip(lengths(new)) else { return false };
    let same_prompts =
        base.rows.iter().map(|row| row.prompt_hash).eq(new.rows.iter().map(|row| row.prompt_hash));
    let chance = if same_prompts {
        0.0
    } else {
        4.0 * (a.std.powi(2) / a.count as f64 + b.std.powi(2) / b.count as f64).sqrt()
    };
    (a.mean - b.mean).abs() > chance.max(TOLERANCE * a.mean)
}
