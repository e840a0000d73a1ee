//! Sends a source's requests to the simulated engine, and sets the results beside the measured ones.

use tokentime_record::RunTime;
use tokentime_sim::{Config, Job, Token};

use crate::play::{Client, Next, play};
use crate::source::{Asked, Figures};
use crate::{Check, Model, Source, mean, median};

/// Single requests land a step earlier or later by chance, so they are matched in this many groups.
const GROUPS: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Ttft,
    Tpot,
    LongestGap,
    MedianGap,
}

/// One figure of one group of requests.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Miss {
    pub(crate) kind: Kind,
    /// The logarithm of simulated over measured.
    pub(crate) by: f64,
    /// The groups of a source have a weight of 1 in all.
    pub(crate) weight: f64,
}

#[derive(Clone, Copy, Default)]
struct Stream {
    sent: RunTime,
    first: RunTime,
    last: RunTime,
    longest_gap_ms: f64,
}

struct Replay<'a> {
    requests: &'a [Asked],
    free_slots: u32,
    streams: Vec<Stream>,
    /// The gaps of every few requests, if they are wanted.
    gaps_ms: Option<Vec<f64>>,
}

impl Client for Replay<'_> {
    fn next(&mut self, now: RunTime) -> Next {
        let id = self.streams.len();
        match self.requests.get(id).filter(|_| self.free_slots > 0) {
            None => Next::Wait(None),
            Some(asked) if asked.at > now => Next::Wait(Some(asked.at)),
            Some(&Asked { input_tokens, output_tokens, shared_tokens, context, .. }) => {
                self.free_slots -= 1;
                self.streams.push(Stream { sent: now, ..Stream::default() });
                Next::Send(Job {
                    id: id as u64,
                    arrived: now,
                    input_tokens,
                    output_tokens,
                    shared_tokens,
                    context,
                    prefix: None,
                    blocks: Vec::new(),
                })
            }
        }
    }

    fn receive(&mut self, token: &Token) {
        /// A prime, so that it falls in step with no batch.
        const SAMPLE_EVERY: u64 = 7;
        let stream = &mut self.streams[token.id as usize];
        if token.number == 1 {
            stream.first = token.at;
        } else {
            let gap_ms = token.at.past(stream.last).millis();
            stream.longest_gap_ms = stream.longest_gap_ms.max(gap_ms);
            if let Some(gaps) =
                self.gaps_ms.as_mut().filter(|_| token.id.is_multiple_of(SAMPLE_EVERY))
            {
                gaps.push(gap_ms);
            }
        }
        stream.last = token.at;
        self.free_slots += u32::from(token.finish.is_some());
    }
}

impl<'a> Replay<'a> {
    /// Each source has the acceptance of its own prompts.
    fn of(config: &Config, source: &'a Source, wants_gaps: bool) -> Self {
        let drafting = config.drafting.zip(source.drafts.as_ref());
        let drafting =
            drafting.map(|(all, own)| all.accepting(own.mean_accepted)).or(config.drafting);
        Self::played(
            &Config { drafting, ..config.clone() },
            &source.requests,
            source.slots,
            wants_gaps,
        )
    }

    fn played(
        config: &Config,
        requests: &'a [Asked],
        slots: Option<u32>,
        wants_gaps: bool,
    ) -> Self {
        let free_slots = slots.unwrap_or(u32::MAX);
        let mut replay =
            Self { requests, free_slots, streams: Vec::new(), gaps_ms: wants_gaps.then(Vec::new) };
        play(config, &mut replay);
        replay
    }

    fn figures(&self) -> Vec<Figures> {
        let of = |(stream, asked): (&Stream, &Asked)| Figures {
            ttft: Some(stream.first.past(stream.sent).millis()),
            tpot: Some(
                stream.last.past(stream.first).millis() / f64::from(asked.output_tokens.max(2) - 1),
            ),
            longest_gap: Some(stream.longest_gap_ms),
        };
        self.streams.iter().zip(self.requests).map(of).collect()
    }
}

/// The TTFT of one prompt, in ms.
pub(crate) fn alone(config: &Config, input_tokens: u32) -> f64 {
    Replay::played(config, &[Asked::new(input_tokens, 1)], None, false).figures()[0]
        .ttft
        .unwrap_or_default()
}

/// The requests that so many users get served in a second.
pub(crate) fn served_per_s(
    config: &Config,
    users: u32,
    input_tokens: u32,
    output_tokens: u32,
) -> f64 {
    let requests = vec![Asked::new(input_tokens, output_tokens); 8 * users as usize];
    let replay = Replay::played(config, &requests, Some(users), false);
    let end = replay.streams.iter().map(|stream| stream.last).max().unwrap_or_default();
    requests.len() as f64 / end.past(RunTime::START).secs()
}

impl Check {
    /// Replays a run that the model was not fitted to. `None` if it has no reply long enough to time.
    pub fn of(model: &Model, source: &Source) -> Option<Self> {
        let simulated = Replay::of(&model.config(1.0), source, false).figures();
        let both = |pick: fn(&Figures) -> Option<f64>| {
            let pairs = || {
                simulated
                    .iter()
                    .zip(&source.requests)
                    .filter_map(|(own, asked)| pick(own).zip(pick(&asked.measured)))
            };
            Some([mean(pairs().map(|pair| pair.0))?, mean(pairs().map(|pair| pair.1))?])
        };
        Some(Self {
            requests: source.requests.len() as u64,
            ttft_ms: both(|all| all.ttft)?,
            tpot_ms: both(|all| all.tpot)?,
        })
    }
}

/// Always the same figures in the same order, whatever the config.
pub(crate) fn misses(config: &Config, source: &Source) -> Vec<Miss> {
    type Pick = fn(&Figures) -> Option<f64>;
    let replay = Replay::of(config, source, source.median_gap_ms.is_some());
    let simulated = replay.figures();
    let log_ratio = |simulated: f64, measured: f64| (simulated.max(1e-3) / measured.max(1e-3)).ln();
    let picks: [(Kind, Pick); 3] = [
        (Kind::Ttft, |all| all.ttft),
        (Kind::Tpot, |all| all.tpot),
        (Kind::LongestGap, |all| all.longest_gap),
    ];
    let mut misses = Vec::new();
    for (kind, pick) in picks {
        let both = simulated.iter().zip(&source.requests);
        let pairs =
            Vec::from_iter(both.filter_map(|(own, asked)| pick(own).zip(pick(&asked.measured))));
        let groups = pairs.len().min(if source.is_aligned { GROUPS } else { 1 });
        for number in 0..groups {
            let group = &pairs[pairs.len() * number / groups..pairs.len() * (number + 1) / groups];
            let [own, measured] =
                [0, 1].map(|side| mean(group.iter().map(|&(a, b)| [a, b][side])).unwrap_or(0.0));
            misses.push(Miss { kind, by: log_ratio(own, measured), weight: 1.0 / groups as f64 });
        }
    }
    if let Some(measured) = source.median_gap_ms {
        let own = median(replay.gaps_ms.unwrap_or_default()).unwrap_or(measured);
        misses.push(Miss { kind: Kind::MedianGap, by: log_ratio(own, measured), weight: 1.0 });
    }
    misses
}
