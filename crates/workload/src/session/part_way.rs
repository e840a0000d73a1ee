//! Starts a closed loop's first sessions at a later turn, so that the run is steady from its start.

use super::{Made, Script, Session, SessionStream};
use crate::{GOLDEN_RATIO, Prompt, PromptStream, spread};

/// Only the prompt matters. OpenAI's Responses API accepts no lower limit.
const PRIMER_OUTPUT_TOKENS: u32 = 16;

/// Gives the sessions, with one for each of `numbers` begun part-way, and the prompts of the turns
/// before those, with their number. Sent first, these leave a cache as the skipped turns would have.
pub fn start_part_way(
    mut sessions: SessionStream,
    numbers: impl Iterator<Item = u64>,
) -> Made<(SessionStream, PromptStream, u64)> {
    let mut started = Vec::new();
    let mut primers = Vec::new();
    for (number, session) in numbers.zip(sessions.by_ref()) {
        let mut session = session?;
        // A subagent's turn is no place to start, since others may run beside it.
        let own_turns = Vec::from_iter(
            (0..session.turns.len()).filter(|&at| session.turns[at].subagent.is_none()),
        );
        let skipped = (spread(number, GOLDEN_RATIO) * own_turns.len() as f64) as usize;
        if let [.., previous, first] = own_turns.get(..=skipped).unwrap_or_default() {
            session.skip_to(*previous);
            primers.push((number, session.clone()));
            session.skip_to(*first);
        }
        started.push(Ok(session));
    }
    let count = primers.len() as u64;
    let primer = |(number, mut session): (u64, Session)| {
        let prompt = session.prompt(session.first)?;
        let output_tokens = prompt.output_tokens.min(PRIMER_OUTPUT_TOKENS);
        Ok(Prompt { output_tokens, position: None, primes: Some(number), ..prompt })
    };
    Ok((
        Box::new(started.into_iter().chain(sessions)),
        Box::new(primers.into_iter().map(primer)),
        count,
    ))
}

impl Session {
    fn skip_to(&mut self, index: usize) {
        if let Script::Live(conversation) = &mut self.script {
            for turn in &self.turns[self.first..index] {
                conversation.skip_turn(turn.output_tokens);
            }
        }
        self.first = index;
    }
}
