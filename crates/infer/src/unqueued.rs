//! The TTFT that a prompt would get if it did not wait, as far as the run bounds it.

use tokentime_analysis::{Row, Scan};

/// A request that was answered bounds every other: a shorter prompt takes no longer, and a longer
/// one about its proportion at most.
pub(crate) struct Unqueued {
    /// By length: the tokens, the least TTFT of any prompt as long or longer, and the least
    /// milliseconds for a token of any as short or shorter.
    bounds: Vec<[f64; 3]>,
}

impl Unqueued {
    pub(crate) fn of(scan: &Scan) -> Self {
        let bound = |row: &Row| {
            let (tokens, ms) = (new_tokens(row), row.ttft()?.millis());
            Some([tokens, ms, ms / tokens])
        };
        let mut bounds =
            Vec::from_iter(scan.rows.iter().chain(&scan.lone_warmups).filter_map(bound));
        bounds.sort_unstable_by(|a, b| a[0].total_cmp(&b[0]));
        for position in 1..bounds.len() {
            let back = bounds.len() - 1 - position;
            bounds[position][2] = bounds[position][2].min(bounds[position - 1][2]);
            bounds[back][1] = bounds[back][1].min(bounds[back + 1][1]);
        }
        Self { bounds }
    }

    pub(crate) fn ms(&self, row: &Row) -> f64 {
        let tokens = new_tokens(row);
        let first = self.bounds.partition_point(|bound| bound[0] < tokens);
        let by_longer = self.bounds.get(first).map_or(f64::MAX, |bound| bound[1]);
        first.checked_sub(1).map_or(by_longer, |last| by_longer.min(tokens * self.bounds[last][2]))
    }
}

/// The tokens of its prompt that no earlier request had. At least one.
pub(crate) fn new_tokens(row: &Row) -> f64 {
    let all = row.input_tokens.or(row.asked_input_tokens).unwrap_or(0);
    all.saturating_sub(row.shared_tokens.unwrap_or(0)).max(1).into()
}
