//! What each request of a session could have found in a prefix cache, in the server's own tokens.

use std::collections::HashMap;

use tokentime_analysis::{Row, median, ratio};
use tokentime_record::Manifest;

#[derive(Clone, Copy, Debug)]
pub struct Turn {
    /// Its position among the rows.
    pub row: usize,
    /// Numbers the agent that sent it, among those of all sessions.
    pub context: usize,
    /// The position among the turns of that agent's request before it.
    pub previous: Option<usize>,
    /// Its agent had sent a request before, though maybe in the warm-up. Or it shares a prefix with one.
    pub is_return: bool,
    pub(crate) input: f64,
    /// The tokens that the server had read or written before.
    pub possible: f64,
    /// The same without the last reply, which a template may write in another way than the model did.
    pub(crate) resent: f64,
    /// The part of `resent` that the server computed again, if that is known.
    pub(crate) lost: Option<f64>,
    /// How long the engine worked on its prompt.
    pub prefill_ms: Option<f64>,
    /// The cache that it takes to keep its context since its previous request.
    pub(crate) working_set: Option<f64>,
}

impl Turn {
    pub fn new_tokens(&self) -> f64 {
        self.input - self.possible
    }

    /// What it found in the cache, if that was counted or could be inferred.
    pub fn cached_tokens(&self) -> Option<f64> {
        self.lost.map(|lost| if lost > 0.0 { self.resent - lost } else { self.possible })
    }

    /// Whether it missed the cache, if that is known.
    pub fn is_miss(&self) -> Option<bool> {
        self.lost.map(|lost| lost > 0.0)
    }
}

pub(super) fn of(run: &Manifest, rows: &[Row]) -> Vec<Turn> {
    let has_system = run.workload.prompts.system_hash.is_some();
    let mut turns: Vec<Turn> = Vec::new();
    let mut latest = HashMap::new();
    for (position, row) in rows.iter().enumerate().filter(|(_, row)| row.is_counted()) {
        let Some(input) = row.input_tokens.map(f64::from) else { continue };
        // A request outside a session is a context of its own.
        let agent = row.conversation.map(|session| (session, row.subagent));
        let previous = agent.and_then(|agent| latest.insert(agent, turns.len()));
        let before = previous.map(|at| (turns[at].input, &rows[turns[at].row]));
        let shared = f64::from(row.shared_tokens.unwrap_or(0));
        let asked = row.asked_input_tokens.map_or(input, f64::from);
        let asked_before =
            before.and_then(|(input, row)| Some((input, f64::from(row.asked_input_tokens?))));
        // Our counts leave out the chat template, a system prompt and tools, and may be estimates.
        let (possible, resent) = match asked_before {
            Some((input, asked)) if shared >= asked => (input + shared - asked, input),
            _ if has_system => [input - (asked - shared); 2].into(),
            _ => [input * ratio(shared, asked).unwrap_or(0.0); 2].into(),
        };
        // An engine always computes a prompt's last token.
        let within_prompt = |tokens: f64| tokens.min(input - 1.0).max(0.0).round();
        turns.push(Turn {
            row: position,
            context: previous.map_or(turns.len(), |at| turns[at].context),
            previous,
            is_return: previous.is_some()
                || (!row.is_first_turn() && row.subagent.is_none())
                || (agent.is_none() && shared > 0.0),
            input,
            possible: within_prompt(possible),
            resent: within_prompt(resent),
            lost: None,
            prefill_ms: None,
            working_set: None,
        });
    }
    turns
}

/// The turn of the row at `position`.
pub fn turn_of(turns: &[Turn], position: usize) -> Option<&Turn> {
    turns.get(turns.binary_search_by_key(&position, |turn| turn.row).ok()?)
}

/// The start that sessions have in common, such as a system prompt.
pub fn common_tokens(turns: &[Turn]) -> f64 {
    let openings = turns.iter().filter(|turn| !turn.is_return).map(|turn| turn.possible);
    median(openings).unwrap_or(0.0)
}
