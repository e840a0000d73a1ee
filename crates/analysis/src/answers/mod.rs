//! Counts of replies that are broken, wrong or crossed. Whether they show a fault is left to findings.

mod asked;
mod flaw;
mod tally;

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;
use tokentime_record::{Nanos, Stage, Workload};

use crate::{Overlap, Row, Scan};
pub(crate) use asked::Exam;
pub use asked::{Drift, Logprobs, Recheck};
pub use flaw::{Flaw, Text};
pub use tally::Tally;

const MAX_EXAMPLES: usize = 5;
/// A request that is not streamed meets those that are sent this soon after it.
const BURST: Nanos = Nanos::from_millis(50);

#[derive(Debug, Serialize)]
pub struct Answers {
    /// The replies under load whose text was scanned, with those to questions.
    pub scanned: u64,
    /// Those with a flaw that their prompts do not explain, in all and by its kind.
    pub degenerate: u64,
    pub flaws: BTreeMap<Flaw, u64>,
    /// Those with a flaw that a healthy model may also have with such prompts.
    pub odd: u64,
    pub odd_flaws: BTreeMap<Flaw, u64>,
    /// These three are of the questions under load, and are absent if there were none.
    pub checked: Option<u64>,
    pub wrong: Option<u64>,
    /// Replies of any request that held another's code word.
    pub leaked: Option<u64>,
    /// Questions under load that failed, or were cut off.
    pub unanswered: Option<u64>,
    /// The wrong answers of the idle server, before the load.
    pub idle: Option<Tally>,
    pub recheck: Option<Recheck>,
    /// Empty if every reply is alike and there were no questions.
    pub by_load: Vec<AtLoad>,
    pub examples: Vec<Example>,
    /// The idle server against itself.
    pub logprob_noise: Option<Drift>,
    #[serde(skip)]
    pub logprobs: Logprobs,
    /// The questions under load that are no longer than the idle server's.
    #[serde(skip)]
    pub comparable: Tally,
    /// The fewest requests in flight beside a bad reply of each kind.
    #[serde(skip)]
    pub starts: Starts,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Starts {
    pub degenerate: Option<Start>,
    pub wrong: Option<Start>,
    pub leaked: Option<Start>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Start {
    pub in_flight: u64,
    /// How many replies had a lighter load, none of which was bad.
    pub lighter_replies: u64,
}

/// The replies that met between two numbers of requests in flight, themselves included.
#[derive(Clone, Debug, Serialize)]
pub struct AtLoad {
    pub in_flight: [u64; 2],
    pub degenerate: Tally,
    /// With the odd ones.
    pub flawed: Tally,
    pub wrong: Tally,
    pub leaked: u64,
}

/// A question that went wrong.
#[derive(Clone, Debug, Serialize)]
pub struct Example {
    /// Absent on the idle server.
    pub index: Option<u64>,
    pub expected: String,
    pub reply: String,
    /// The same question was answered rightly by the idle server.
    pub is_right_alone: bool,
}

/// One reply under load.
struct Seen {
    in_flight: u64,
    text: Text,
    is_wrong: Option<bool>,
    is_right_alone: bool,
    has_leak: bool,
}

impl Answers {
    /// So many show a fault that strikes one reply in ten, 95 times in 100.
    pub const ENOUGH_QUESTIONS: u64 = 80;

    /// `None` if no reply was scanned.
    pub(crate) fn of(scan: &Scan, workload: &Workload) -> Option<Self> {
        let (exam, is_checked) = (&scan.exam, workload.questions.is_some());
        let texts = || scan.rows.iter().filter_map(|row| row.text);
        let first = texts().next()?;
        let (mut flaws, mut odd_flaws) = (BTreeMap::new(), BTreeMap::new());
        for text in texts() {
            let counts = if text.is_degenerate() { &mut flaws } else { &mut odd_flaws };
            if let Some(flaw) = text.flaw() {
                *counts.entry(flaw).or_default() += 1;
            }
        }
        let scanned = texts().count() as u64;
        // No healthy model leaves most chats without a word.
        let is_mute = |empty: &&u64| 2 * **empty > scanned && !flaw::may_continue_text(workload);
        if let Some(empty) = odd_flaws.get(&Flaw::Empty).filter(is_mute).copied() {
            *flaws.entry(Flaw::Empty).or_default() += empty;
            odd_flaws.remove(&Flaw::Empty);
        }
        let (under_load, leaks, recheck) =
            (Exam::tally(exam.at(Stage::is_under_load)), exam.leaks(), exam.recheck());
        let right_alone = HashSet::from_iter(recheck.iter().flat_map(|own| own.indexes.clone()));
        let leaking = HashSet::from_iter(leaks.iter().filter_map(|leak| leak.0));
        let needs_loads = is_checked || first.is_degenerate() || texts().any(|text| text != first);
        let seen =
            if needs_loads { Seen::all(&scan.rows, &right_alone, &leaking) } else { Vec::new() };
        let logprobs = exam.logprobs(Stage::Idle);
        let checked = |count: u64| is_checked.then_some(count);
        Some(Self {
            scanned,
            degenerate: flaws.values().sum(),
            flaws,
            odd: odd_flaws.values().sum(),
            odd_flaws,
            checked: checked(under_load.of),
            wrong: checked(under_load.bad).filter(|_| under_load.of > 0),
            leaked: checked(leaks.len() as u64),
            unanswered: checked(exam.at(Stage::is_under_load).count() as u64 - under_load.of),
            idle: Some(Exam::tally(exam.at(|stage| stage == Stage::Idle))).filter(|own| own.of > 0),
            recheck,
            by_load: by_load(&seen),
            examples: examples(exam, &right_alone),
            logprob_noise: logprobs.drift(&exam.logprobs(Stage::Again)),
            logprobs,
            comparable: exam.comparable_under_load(),
            starts: Starts::of(&seen),
        })
    }

    pub fn degenerate(&self) -> Tally {
        Tally { bad: self.degenerate, of: self.scanned }
    }

    /// With the odd replies.
    pub fn flawed(&self) -> Tally {
        Tally { bad: self.degenerate + self.odd, of: self.scanned }
    }

    pub fn crossed(&self) -> Tally {
        self.leaked.map(|bad| Tally { bad, of: self.scanned }).unwrap_or_default()
    }

    /// Of the questions under load.
    pub fn wrong(&self) -> Tally {
        Tally { bad: self.wrong.unwrap_or(0), of: self.checked.unwrap_or(0) }
    }
}

impl Seen {
    fn all(rows: &[Row], right_alone: &HashSet<u64>, leaking: &HashSet<u64>) -> Vec<Self> {
        let overlap = Overlap::of_in_flight(rows);
        let seen = |row: &Row| {
            // Neither instant depends on the reply's own length, as the peak of its life would.
            let under_way = row.first_token.or(row.sent.map(|sent| row.done.min(sent + BURST)));
            let instants = [row.sent, under_way].into_iter().flatten();
            Some(Self {
                in_flight: instants.map(|at| overlap.at(at)).max()?.max(1) as u64,
                text: row.text?,
                is_wrong: row.is_right.map(|is_right| !is_right),
                is_right_alone: right_alone.contains(&row.index),
                has_leak: leaking.contains(&row.index),
            })
        };
        rows.iter().filter_map(seen).collect()
    }
}

impl Starts {
    fn of(seen: &[Seen]) -> Self {
        let start = |is_bad: &dyn Fn(&Seen) -> Option<bool>| {
            let loads = |wanted| {
                seen.iter().filter(move |own| is_bad(own) == Some(wanted)).map(|own| own.in_flight)
            };
            let in_flight = loads(true).min()?;
            Some(Start {
                in_flight,
                lighter_replies: loads(false).filter(|&load| load < in_flight).count() as u64,
            })
        };
        // A question that is wrong alone too says nothing about the load.
        let only_under_load =
            start(&|own| own.is_wrong.filter(|&is_wrong| is_wrong == own.is_right_alone));
        Self {
            degenerate: start(&|own| Some(own.text.is_degenerate())),
            wrong: only_under_load.or_else(|| start(&|own| own.is_wrong)),
            leaked: start(&|own| Some(own.has_leak)),
        }
    }
}

/// A group for each doubling of the load.
fn by_load(seen: &[Seen]) -> Vec<AtLoad> {
    let mut groups = BTreeMap::<u32, Vec<&Seen>>::new();
    for own in seen {
        groups.entry(own.in_flight.ilog2()).or_default().push(own);
    }
    let figures = |group: Vec<&Seen>| {
        let loads = || group.iter().map(|own| own.in_flight);
        AtLoad {
            in_flight: [loads().min(), loads().max()].map(Option::unwrap_or_default),
            degenerate: group.iter().map(|own| own.text.is_degenerate()).collect(),
            flawed: group.iter().map(|own| own.text != Text::Sound).collect(),
            wrong: group.iter().filter_map(|own| own.is_wrong).collect(),
            leaked: group.iter().filter(|own| own.has_leak).count() as u64,
        }
    };
    groups.into_values().map(figures).collect()
}

/// Those that only the load made wrong come first.
fn examples(exam: &Exam, right_alone: &HashSet<u64>) -> Vec<Example> {
    let example = |asked: &asked::Asked| {
        let question = &asked.question;
        let index = question.stage.is_under_load().then_some(asked.index);
        Some(Example {
            index,
            expected: question.expected.first().cloned().unwrap_or(question.code_word.to_string()),
            reply: question.reply.clone()?,
            is_right_alone: index.is_some_and(|index| right_alone.contains(&index)),
        })
    };
    let mut all = Vec::from_iter(exam.at(|stage| stage != Stage::Again).filter_map(example));
    all.sort_by_key(|own| !own.is_right_alone);
    all.truncate(MAX_EXAMPLES);
    all
}
