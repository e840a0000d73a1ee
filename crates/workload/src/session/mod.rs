//! Sessions: requests that wait for one another. Conversations, tool loops and traces are all these.
//!
//! A session is a list of turns, each of which waits for some earlier ones, and a script that makes
//! a turn's prompt when that turn is next. The caller supplies the time.

mod conversation;
mod part_way;

use std::sync::Arc;

use serde_json::Value;
use tokentime_record::{Nanos, RunTime};

use crate::{Prompt, PromptStream, TokenizerError};
pub(crate) use conversation::Conversation;
pub use part_way::start_part_way;

/// A turn's number is stored in 16 bits, and each turn looks through the later ones.
pub(crate) const MAX_TURNS: usize = 20_000;

/// An endless supply of sessions.
pub type SessionStream = Box<dyn Iterator<Item = Result<Session, TokenizerError>> + Send>;

type Made<T = Prompt> = Result<T, TokenizerError>;

/// A prompt's place in its session.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    /// From 1, with the turns of subagents.
    pub turn: u16,
    pub turns: u16,
    pub subagent: Option<u16>,
    /// Some turn waits for this one.
    pub is_followed: bool,
    /// Its reply goes back to the server with the next turn.
    pub needs_reply: bool,
}

/// What a server answered.
#[derive(Default)]
pub struct Reply {
    /// Without its reasoning.
    pub text: String,
    /// In the form of OpenAI's chat API.
    pub calls: Vec<Value>,
    pub tokens: u32,
    /// The model generated more than goes back, so no cache has the reply as it is sent.
    pub had_reasoning: bool,
}

/// A turn that succeeded.
#[derive(Clone, Copy)]
pub struct Ended {
    pub turn: u16,
    pub due: RunTime,
    pub end: RunTime,
}

#[derive(Clone, Default)]
pub(crate) struct Turn {
    pub(crate) subagent: Option<u16>,
    /// Only a session's first turn has none.
    pub(crate) waits: Vec<Wait>,
    /// As planned. A reply that ends early leaves later prompts shorter.
    pub(crate) input_tokens: u32,
    pub(crate) output_tokens: u32,
}

/// An earlier turn that must have ended, by its index.
#[derive(Clone, Copy)]
pub(crate) struct Wait {
    pub(crate) turn: usize,
    pub(crate) gap: Gap,
}

#[derive(Clone, Copy)]
pub(crate) enum Gap {
    AfterEnd(Nanos),
    /// For a trace that does not say when replies ended.
    AfterDue(Nanos),
}

#[derive(Clone)]
enum Script {
    /// Each prompt holds the server's replies so far.
    Live(Conversation),
    /// Each prompt depends only on its turn's index.
    Fixed(Arc<dyn Fn(usize) -> Made + Send + Sync>),
}

#[derive(Clone)]
pub struct Session {
    turns: Vec<Turn>,
    script: Script,
    max_pause: Option<Nanos>,
    /// The index of the turn that it starts with.
    first: usize,
    ended: Vec<Option<Ended>>,
}

impl Turn {
    /// The turn at `index` of a session whose turns simply follow one another.
    pub(crate) fn in_line(
        index: usize,
        pause: Nanos,
        input_tokens: u32,
        output_tokens: u32,
    ) -> Self {
        let wait = index.checked_sub(1).map(|turn| Wait { turn, gap: Gap::AfterEnd(pause) });
        Self { subagent: None, waits: Vec::from_iter(wait), input_tokens, output_tokens }
    }

    pub(crate) fn tokens(&self) -> u32 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    fn waits_for(&self, index: usize) -> bool {
        self.waits.iter().any(|wait| wait.turn == index)
    }

    /// The longest that it may pause. `None` for a first turn.
    pub(crate) fn pause(&self) -> Option<Nanos> {
        self.waits.iter().map(|wait| wait.gap.length()).max()
    }
}

impl Gap {
    fn length(self) -> Nanos {
        let (Self::AfterEnd(length) | Self::AfterDue(length)) = self;
        length
    }
}

impl From<Conversation> for Session {
    fn from(conversation: Conversation) -> Self {
        Self::new(conversation.turns(), Script::Live(conversation))
    }
}

impl Session {
    pub(crate) fn fixed(
        turns: Vec<Turn>,
        prompt: impl Fn(usize) -> Made + Send + Sync + 'static,
    ) -> Self {
        Self::new(turns, Script::Fixed(Arc::new(prompt)))
    }

    /// `turns` must follow one another, and give only their times.
    pub(crate) fn live(turns: Vec<Turn>, conversation: Conversation) -> Self {
        Self::new(turns, Script::Live(conversation))
    }

    fn new(turns: Vec<Turn>, script: Script) -> Self {
        Self { ended: vec![None; turns.len()], turns, script, max_pause: None, first: 0 }
    }

    pub fn with_max_pause(self, max_pause: Option<Nanos>) -> Self {
        Self { max_pause, ..self }
    }

    /// Its later prompts have their lengths, and no history.
    pub fn without_text(mut self) -> Self {
        if let Script::Live(conversation) = &mut self.script {
            conversation.has_text = false;
        }
        self
    }

    /// Changes how every prompt begins, as a system prompt does.
    pub fn map(self, change: Arc<dyn Fn(Prompt) -> Prompt + Send + Sync>) -> Self {
        let script = match self.script {
            Script::Live(conversation) => Script::Live(conversation.map_opening(&*change)),
            Script::Fixed(prompt) => Script::Fixed(Arc::new(move |turn| Ok(change(prompt(turn)?)))),
        };
        Self { script, ..self }
    }

    /// The planned tokens of each turn's prompt and reply together.
    pub fn lengths(&self) -> impl Iterator<Item = u32> {
        self.turns.iter().map(Turn::tokens)
    }

    /// Ends the session before its first turn of over `max_tokens`. `None` if that is its first.
    pub fn within(mut self, max_tokens: u32) -> Option<Self> {
        self.turns.truncate(self.lengths().take_while(|&tokens| tokens <= max_tokens).count());
        (!self.turns.is_empty()).then_some(self)
    }

    /// Its first prompt, which carries the session.
    pub fn start(mut self) -> Made {
        let prompt = self.prompt(self.first)?;
        Ok(Prompt { session: Some(self.into()), ..prompt })
    }

    /// The turns that had waited only for the one that `ended`, each with the time when it is due.
    pub fn next_turns(&mut self, ended: Ended, reply: Reply) -> Made<Vec<(RunTime, Prompt)>> {
        let index = usize::from(ended.turn) - 1;
        self.ended[index] = Some(ended);
        if let Script::Live(conversation) = &mut self.script {
            conversation.add_reply(reply);
        }
        // A live session's turns follow one another.
        let reach = if matches!(self.script, Script::Live(_)) { 1 } else { MAX_TURNS };
        let later = (index + 1..self.turns.len()).take(reach);
        let waiting = later.filter(|&later| self.turns[later].waits_for(index));
        let ready = Vec::from_iter(waiting.filter_map(|later| Some((self.due(later)?, later))));
        ready.into_iter().map(|(due, later)| Ok((due, self.prompt(later)?))).collect()
    }

    /// `None` until all that it waits for has ended.
    fn due(&self, index: usize) -> Option<RunTime> {
        self.turns[index].waits.iter().try_fold(RunTime::START, |due, wait| {
            let earlier = self.ended[wait.turn]?;
            let pause = match wait.gap {
                Gap::AfterEnd(pause) => pause,
                Gap::AfterDue(gap) => (earlier.due + gap).past(earlier.end),
            };
            Some(due.max(earlier.end + pause.min(self.max_pause.unwrap_or(pause))))
        })
    }

    fn prompt(&mut self, index: usize) -> Made {
        let prompt = match &mut self.script {
            Script::Live(conversation) => conversation.prompt(),
            Script::Fixed(prompt) => prompt(index)?,
        };
        let is_followed = self.turns[index + 1..].iter().any(|later| later.waits_for(index));
        let position = Position {
            turn: index as u16 + 1,
            turns: self.turns.len() as u16,
            subagent: self.turns[index].subagent,
            is_followed,
            needs_reply: is_followed && matches!(self.script, Script::Live(_)),
        };
        Ok(Prompt { position: Some(position), ..prompt })
    }
}

/// The first prompt of each session.
pub fn first_turns(sessions: SessionStream) -> PromptStream {
    Box::new(sessions.map(|session| session?.start()))
}
