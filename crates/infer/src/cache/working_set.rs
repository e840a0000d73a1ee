//! The cache that each turn needed to find its context: its own, and all that others used meanwhile.
//!
//! Engines evict what was used longest ago, so this is the turn's stack distance (Mattson and
//! others, IBM Systems Journal 9, 1970).

use tokentime_analysis::Row;

use super::turns::Turn;
use super::turns::common_tokens;

pub(super) fn fill_in(rows: &[Row], turns: &mut [Turn]) {
    let common = common_tokens(turns);
    // A context is used when its prompt is read, and until its reply ends.
    let uses = turns.iter().enumerate().flat_map(|(position, turn)| {
        let row = &rows[turn.row];
        [
            (row.first_token.or(row.sent).unwrap_or(row.done), false, position),
            (row.done, true, position),
        ]
    });
    let mut uses = Vec::from_iter(uses);
    uses.sort_unstable();
    let mut held = RunningSums(vec![0.0; uses.len() + 1]);
    let mut total = 0.0;
    // Each context's latest use, and its tokens then.
    let mut latest: Vec<Option<(usize, f64)>> = vec![None; turns.len()];
    for (number, (_, is_end, position)) in uses.into_iter().enumerate() {
        let turn = &mut turns[position];
        if let Some((earlier, tokens)) = latest[turn.context] {
            if !is_end {
                turn.working_set = Some(common + total - held.before(earlier));
            }
            held.add(earlier, -tokens);
            total -= tokens;
        }
        let reply = rows[turn.row].output_tokens.filter(|_| is_end).map_or(0.0, f64::from);
        let tokens = (turn.input - common).max(0.0) + reply;
        latest[turn.context] = Some((number, tokens));
        held.add(number, tokens);
        total += tokens;
    }
}

/// A Fenwick tree.
struct RunningSums(Vec<f64>);

impl RunningSums {
    fn add(&mut self, position: usize, amount: f64) {
        let mut node = position + 1;
        while let Some(sum) = self.0.get_mut(node) {
            *sum += amount;
            node += node & node.wrapping_neg();
        }
    }

    fn before(&self, position: usize) -> f64 {
        let nodes =
            std::iter::successors(Some(position), |&node| Some(node & node.checked_sub(1)?));
        nodes.map(|node| self.0[node]).sum()
    }
}
