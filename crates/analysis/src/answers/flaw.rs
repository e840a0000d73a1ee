//! What is wrong with one reply's text, and whether a healthy model may do that with such a prompt.

use serde::Serialize;
use tokentime_record::{ErrorKind, Finish, Load, Request, Stage, TextScan, Workload};

/// A shorter run of one token may be a rule in a table, or an indent.
const MIN_LOOP_TOKENS: f64 = 16.0;
/// A reply that reached a lower limit may have had only markup, or a part of a character.
const MIN_EMPTY_TOKENS: u32 = 8;
/// A loop is a flaw from this share of the reply, and is the whole reply from the second.
const LOOP_SHARE: f64 = 0.5;
const WHOLE_SHARE: f64 = 0.9;
/// Tokens differ in length, so a piece of up to this many average ones is taken for one.
const ONE_TOKEN: f64 = 2.0;
/// Two replacement characters, and this share of the text.
const MIN_GARBLED_BYTES: u32 = 6;
const GARBLED_SHARE: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Flaw {
    Empty,
    Whitespace,
    Garbled,
    RepeatedToken,
    RepeatedPhrase,
}

/// A scanned reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Text {
    Sound,
    /// A healthy model does this too with such prompts, so only a rise in it means anything.
    Odd(Flaw),
    Degenerate(Flaw),
}

/// What a request lets a healthy model get away with.
struct Licence {
    is_noise: bool,
    /// The words mean nothing.
    is_made_up: bool,
    /// The model continues the text, and may find that it has ended.
    is_plain: bool,
    /// The reply goes on past its end token.
    is_forced: bool,
    /// The model's one token was its end token, which a healthy model draws now and then.
    has_ended_at_once: bool,
}

impl Licence {
    fn of(request: &Request, workload: &Workload) -> Self {
        let stage = request.question.as_ref().map(|question| question.stage);
        let prompts = &workload.prompts;
        Self {
            is_noise: stage.is_none() && prompts.token_ids && prompts.dataset.is_none(),
            is_made_up: prompts.dataset.is_none(),
            is_plain: may_continue_text(workload),
            is_forced: workload.ignore_eos && stage.is_none_or(Stage::is_under_load),
            has_ended_at_once: request.finish() == Some(Finish::Stop)
                && request.output_tokens == Some(1),
        }
    }

    fn allows(&self, flaw: Flaw, is_whole_reply: bool, has_word: bool) -> bool {
        let may_be_past_its_end = !is_whole_reply && (self.is_forced || self.is_made_up);
        self.is_noise
            || match flaw {
                Flaw::Garbled => false,
                Flaw::Empty => self.is_plain || (self.has_ended_at_once && !self.is_forced),
                Flaw::Whitespace => self.is_plain || may_be_past_its_end,
                Flaw::RepeatedToken if has_word => self.is_made_up || !is_whole_reply,
                Flaw::RepeatedToken => may_be_past_its_end,
                Flaw::RepeatedPhrase => true,
            }
    }
}

/// A program that records its own engine does not say how it asked.
pub(super) fn may_continue_text(workload: &Workload) -> bool {
    workload.load == Load::Unknown || workload.sends_plain_text()
}

impl Text {
    /// `None` if the reply was not scanned.
    pub(crate) fn of(request: &Request, workload: &Workload) -> Option<Self> {
        let failed_empty =
            request.error.as_ref().is_some_and(|error| error.kind == ErrorKind::Empty);
        let scan = request.text.or(failed_empty.then(TextScan::default))?;
        let Some((flaw, share)) = flaw(request, &scan) else { return Some(Self::Sound) };
        let is_allowed =
            Licence::of(request, workload).allows(flaw, share >= WHOLE_SHARE, scan.loop_has_word);
        Some(if is_allowed { Self::Odd(flaw) } else { Self::Degenerate(flaw) })
    }

    pub fn flaw(self) -> Option<Flaw> {
        match self {
            Self::Sound => None,
            Self::Odd(flaw) | Self::Degenerate(flaw) => Some(flaw),
        }
    }

    pub fn is_degenerate(self) -> bool {
        matches!(self, Self::Degenerate(_))
    }
}

/// With the share of the reply that it takes up.
fn flaw(request: &Request, scan: &TextScan) -> Option<(Flaw, f64)> {
    let tokens = request.streamed_tokens().or(request.output_tokens).unwrap_or(0);
    if scan.blank_bytes == scan.bytes {
        let is_cut_short = request.finish() == Some(Finish::Filter)
            || request.asked_output_tokens.is_some_and(|limit| limit < MIN_EMPTY_TOKENS);
        let flaw = if scan.bytes == 0 { Flaw::Empty } else { Flaw::Whitespace };
        return (!is_cut_short).then_some((flaw, 1.0));
    }
    let share = |bytes: u32| f64::from(bytes) / f64::from(scan.bytes);
    let is_loop = |bytes| {
        share(bytes) >= LOOP_SHARE
            && share(bytes) * f64::from(tokens)
                >= MIN_LOOP_TOKENS.min(f64::from(tokens.max(MIN_EMPTY_TOKENS)))
    };
    if scan.garbled_bytes >= MIN_GARBLED_BYTES && share(scan.garbled_bytes) >= GARBLED_SHARE {
        Some((Flaw::Garbled, share(scan.garbled_bytes)))
    } else if is_loop(scan.blank_bytes) {
        Some((Flaw::Whitespace, share(scan.blank_bytes)))
    } else if is_loop(scan.loop_bytes) {
        let is_one_token = share(scan.loop_period) * f64::from(tokens) <= ONE_TOKEN;
        Some((
            if is_one_token { Flaw::RepeatedToken } else { Flaw::RepeatedPhrase },
            share(scan.loop_bytes),
        ))
    } else {
        None
    }
}

#[test]
fn a_flaw_is_degenerate_only_where_the_prompt_does_not_explain_it() {
    use {Flaw::*, Text::*};
    let forced = Workload { ignore_eos: true, ..Workload::default() };
    let mut real = Workload::default();
    real.prompts.dataset = Some("chats.jsonl".into());
    let mut noise = Workload { api: tokentime_record::Api::Completions, ..forced.clone() };
    noise.prompts.token_ids = true;
    let after = |tail: &str| format!("That is all that I have for today.{}", tail.repeat(60));
    for (reply, tokens, on_forced, on_real) in [
        ("Each word of this reply is another one.".into(), 9, Sound, Sound),
        (format!("| a | b |\n|{}", "-".repeat(40)), 12, Sound, Sound),
        (String::new(), 64, Degenerate(Empty), Degenerate(Empty)),
        ("\n".repeat(64), 64, Degenerate(Whitespace), Degenerate(Whitespace)),
        ("!".repeat(8), 8, Degenerate(RepeatedToken), Degenerate(RepeatedToken)),
        ("Th\u{fffd} se\u{fffd}ver".into(), 5, Degenerate(Garbled), Degenerate(Garbled)),
        (after("\n"), 66, Odd(Whitespace), Degenerate(Whitespace)),
        (after("!"), 66, Odd(RepeatedToken), Degenerate(RepeatedToken)),
        (" the".repeat(64), 64, Odd(RepeatedToken), Degenerate(RepeatedToken)),
        (after(" the"), 66, Odd(RepeatedToken), Odd(RepeatedToken)),
        (after(" And so on."), 246, Odd(RepeatedPhrase), Odd(RepeatedPhrase)),
    ] {
        let text = Some(TextScan::of(&reply));
        let request = Request { text, output_tokens: Some(tokens), ..Request::default() };
        let judged = [&forced, &real, &noise].map(|workload| Text::of(&request, workload).unwrap());
        assert_eq!(judged, [on_forced, on_real, on_real.flaw().map_or(Sound, Odd)], "{reply:?}");
    }
}
