//! Draws a length from its distribution, or estimates that of a text.

use rand::{Rng, RngExt};
use rand_distr::StandardNormal;
use tokentime_record::Lengths;

/// English text has about this many bytes a token.
const BYTES_PER_TOKEN: usize = 4;

/// For when there is no tokenizer.
pub fn estimated_tokens(text: &str) -> u32 {
    text.len().div_ceil(BYTES_PER_TOKEN) as u32
}

/// A draw below one token is one token.
pub(crate) fn draw(lengths: &Lengths, rng: &mut impl Rng) -> u32 {
    let tokens = match *lengths {
        Lengths::Fixed(tokens) => return tokens,
        Lengths::Uniform(low, high) => return rng.random_range(low..=high),
        Lengths::Normal { mean, std } => mean + std * rng.sample::<f64, _>(StandardNormal),
        Lengths::LogNormal { mean, std } => {
            let variance = (std / mean).powi(2).ln_1p();
            mean * (variance.sqrt() * rng.sample::<f64, _>(StandardNormal) - variance / 2.0).exp()
        }
        Lengths::Mix(ref parts) => {
            return pick_by_weight(parts, rng).map_or(1, |part| draw(part, rng));
        }
    };
    (tokens.round() as u32).clamp(1, Lengths::MAX)
}

pub(crate) fn pick_by_weight<'a, T>(parts: &'a [(T, f64)], rng: &mut impl Rng) -> Option<&'a T> {
    let total_weight: f64 = parts.iter().map(|(_, weight)| weight).sum();
    let mut remaining = rng.random::<f64>() * total_weight;
    for (part, weight) in parts {
        remaining -= weight;
        if remaining < 0.0 {
            return Some(part);
        }
    }
    parts.last().map(|(part, _)| part)
}

#[test]
fn draws_have_the_mean_and_deviation_that_were_asked_for() {
    // A uniform of n values has the variance (n² − 1) / 12; the mix, 0.75 × 0.25 × 400².
    let cases = [
        ("100-200", 150.0, 29.15),
        ("normal:500:50", 500.0, 50.0),
        ("lognormal:500:300", 500.0, 300.0),
        ("100@3+500@1", 200.0, 173.2),
    ];
    for (text, mean, std) in cases {
        let lengths = text.parse().unwrap();
        let mut rng = crate::random(1, crate::RandomStream::InputLength, 0);
        let all: Vec<f64> = (0..40_000).map(|_| draw(&lengths, &mut rng).into()).collect();
        let got = all.iter().sum::<f64>() / 4e4;
        let spread = (all.iter().map(|one| (one - got).powi(2)).sum::<f64>() / 4e4).sqrt();
        assert!(
            (got / mean - 1.0).abs() < 0.015 && (spread / std - 1.0).abs() < 0.03,
            "{text}: {got} ± {spread}"
        );
    }
}
