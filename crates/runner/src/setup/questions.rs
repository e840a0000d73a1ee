//! Puts questions into a run: some before the load, one in four of the load's requests, and after
//! it those that went wrong. `workload` writes them, and `analysis` judges the answers.

use std::collections::{HashMap, VecDeque};
use std::iter::{from_fn, once};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokentime_analysis::Tally;
use tokentime_engine::{FollowUp, Phase};
use tokentime_record::{Bound, CodeWord, Load, Nanos, Partition, Question, Stage, Workload};
use tokentime_workload::{
    Model, Prompt, PromptStream, Quiz, Schedule, TokenizerError, is_question,
};

/// Enough to tell a model that can answer from one that cannot.
const IDLE_QUESTIONS: usize = 16;
/// So many of those are asked twice, which shows how far the server differs from itself.
const ASKED_TWICE: usize = 4;
/// The most wrong answers that are asked for again, and the most repeats of those that came right.
const MAX_RECHECKS: usize = 64;
const MAX_REPEATS: u64 = 200;
/// More repeats than this for each question under load add little.
const REPEATS_PER_QUESTION: u64 = 3;
/// Repeats stop at this chance, which leaves room for one of them to go wrong.
const ENOUGH_CHANCE: f64 = 0.002;
/// Each phase on the idle server sends for no longer than this.
const IDLE_LIMIT: Nanos = Nanos::from_secs(60);
/// Above the number of any other request of a warm-up. Each phase has a range of this size.
const PHASE_INDEXES: u64 = 1 << 32;
/// Past this many requests, the questions among them are calculated and not counted.
const MAX_COUNTED: u64 = 1 << 20;

type Finish = Box<dyn Fn(PromptStream) -> PromptStream + Send + Sync>;
/// A question's number and lengths, from which it can be written again.
type Recipe = (u64, Model);

/// What the phases share.
struct Examiner {
    quiz: Quiz,
    /// Adds what every prompt of the run gets.
    finish: Finish,
    grace: Nanos,
    /// The load's prompts, and those that were taken early to learn their lengths.
    load: Mutex<(VecDeque<Result<Prompt, TokenizerError>>, PromptStream)>,
    asked: Mutex<HashMap<CodeWord, Recipe>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `phases` ends with the measurement. `own` is this shard's part of the workload.
pub(super) fn add_to(
    phases: &mut Vec<Phase>,
    quiz: Quiz,
    finish: Finish,
    own: &Workload,
    partition: Partition,
) {
    let Some(share) = own.questions.as_ref().map(|questions| questions.share) else { return };
    let Some(mut measured) = phases.pop() else { return };
    let load = Mutex::new((VecDeque::new(), measured.prompts));
    let examiner =
        Arc::new(Examiner { quiz, finish, grace: own.grace, load, asked: Mutex::default() });
    let skip = own.prompts.skip.unwrap_or(0);
    let number = move |position: u64| skip + partition.number(position);
    let mixing = Mixing::of(own, share);
    measured.prompts = mixing.prompts(examiner.clone(), number);
    measured.bound.requests = measured.bound.requests.map(|count| mixing.with_questions(count));
    if mixing.stage == Stage::Extra && matches!(own.load, Load::Open { .. }) {
        measured.schedule = measured.schedule.map(|arrivals| mixing.arrivals(arrivals));
    }
    measured.follow_up = Some(examiner.clone().follow_up());
    // Sessions that start part-way have just filled the cache, and must find it so.
    let place = phases.len() - usize::from(mixing.first > 0);
    phases.insert(place, examiner.idle_phase(number));
    phases.push(measured);
}

/// Which of the measured phase's requests are questions.
#[derive(Clone, Copy)]
struct Mixing {
    share: f64,
    stage: Stage,
    /// The load's requests are a fixed number, at fixed times, so a question takes one's place.
    replaces: bool,
    /// No request before this one is a question.
    first: u64,
}

impl Mixing {
    fn of(workload: &Workload, share: f64) -> Self {
        // A reply that ends after one sentence, or has no later turns, is less work than the load's.
        let is_alike = workload.ignore_eos && workload.conversations.is_none();
        let replaces =
            matches!(workload.load, Load::Waves { .. }) || (is_alike && workload.replays_times());
        let starts_part_way = workload.conversations.is_some_and(|each| each.start_part_way);
        Self {
            share,
            stage: if is_alike || replaces { Stage::Load } else { Stage::Extra },
            replaces,
            first: workload.load.slots().filter(|_| starts_part_way).unwrap_or(0).into(),
        }
    }

    fn is_question(self, position: u64) -> bool {
        position >= self.first && is_question(position, self.share)
    }

    /// How many requests it takes to send `count` of the load's own.
    fn with_questions(self, count: u64) -> u64 {
        if self.replaces || count == 0 {
            return count;
        }
        let counted = count.min(MAX_COUNTED);
        let last = (0..).filter(|&position| !self.is_question(position)).nth(counted as usize - 1);
        let rest = (count - counted) as f64 / (1.0 - self.share);
        (last.unwrap_or(0) + 1).saturating_add(rest as u64)
    }

    fn prompts(
        self,
        examiner: Arc<Examiner>,
        number: impl Fn(u64) -> u64 + Send + 'static,
    ) -> PromptStream {
        let mut taken = 0;
        Box::new((0..).map_while(move |position| {
            if !self.is_question(position) {
                taken += 1;
                return examiner.next_of_load();
            }
            // Two questions are never neighbours, so each has a prompt and a number of its own.
            let (model, number) = (examiner.model(0)?, 2 * number(taken));
            if self.replaces {
                taken += 1;
                examiner.next_of_load();
            }
            Some(model.and_then(|model| examiner.ask((number, model), self.stage)))
        }))
    }

    /// Each question comes with the request after it, so the load's own arrivals stay as they are.
    fn arrivals(self, arrivals: Schedule) -> Schedule {
        let mut arrivals = arrivals.peekable();
        Box::new((0..).map_while(move |position| match self.is_question(position) {
            true => arrivals.peek().copied(),
            false => arrivals.next(),
        }))
    }
}

impl Examiner {
    fn next_of_load(&self) -> Option<Result<Prompt, TokenizerError>> {
        let (early, later) = &mut *lock(&self.load);
        early.pop_front().or_else(|| later.next())
    }

    /// Of the prompt that comes `ahead` places after the load's next one, or of its last.
    fn model(&self, ahead: usize) -> Option<Result<Model, TokenizerError>> {
        let (early, later) = &mut *lock(&self.load);
        early.extend(later.take((ahead + 1).saturating_sub(early.len())));
        let prompt = early.get(ahead).or(early.back())?;
        Some(prompt.as_ref().map(Model::of).map_err(|error| TokenizerError(error.to_string())))
    }

    fn ask(
        &self,
        recipe @ (number, model): Recipe,
        stage: Stage,
    ) -> Result<Prompt, TokenizerError> {
        let prompt = self.quiz.ask(number, model, stage)?;
        lock(&self.asked).extend(prompt.question.as_ref().map(|own| (own.code_word, recipe)));
        let finished = (self.finish)(Box::new(once(Ok(prompt)))).next();
        finished.unwrap_or_else(|| Err(TokenizerError("a question was lost".into())))
    }

    /// Phase `number`, from 1, of those that ask one question at a time.
    fn alone(&self, number: u64, count: u64, prompts: PromptStream) -> Phase {
        let bound = Bound { requests: Some(count), duration: Some(IDLE_LIMIT) };
        Phase {
            warmup: true,
            first_index: number * PHASE_INDEXES,
            ..Phase::new(Load::Closed { concurrency: 1 }, bound, self.grace, prompts)
        }
    }

    fn idle_phase(self: Arc<Self>, number: impl Fn(u64) -> u64 + Send + 'static) -> Phase {
        // The repeats come early, so that a slow server has time for them.
        let again = (0..ASKED_TWICE).map(|position| (position, Stage::Again));
        let first = |range: std::ops::Range<usize>| range.map(|position| (position, Stage::Idle));
        let order = first(0..ASKED_TWICE).chain(again).chain(first(ASKED_TWICE..IDLE_QUESTIONS));
        let examiner = self.clone();
        let prompts = order.map_while(move |(position, stage)| {
            let number = 2 * number(position as u64) + 1;
            Some(examiner.model(position)?.and_then(|model| examiner.ask((number, model), stage)))
        });
        self.alone(1, (IDLE_QUESTIONS + ASKED_TWICE) as u64, Box::new(prompts))
    }

    /// First each wrong answer is asked for once more. Those that then come right are repeated, until
    /// chance could not explain that they fail only under load.
    fn follow_up(self: Arc<Self>) -> FollowUp {
        let (mut calls, mut under_load) = (0, 0);
        Box::new(move |graded| {
            calls += 1;
            let words = |keep: fn(&Question) -> bool| {
                Vec::from_iter(graded.iter().filter(|own| keep(own)).map(|own| own.code_word))
            };
            let (words, count) = match calls {
                1 => {
                    under_load =
                        words(|own| own.stage.is_under_load() && own.is_right.is_some()).len();
                    let wrong =
                        words(|own| own.stage.is_under_load() && own.is_right == Some(false));
                    let count = wrong.len().min(MAX_RECHECKS) as u64;
                    (wrong, count)
                }
                2 => {
                    let right = words(|own| own.is_right == Some(true));
                    let count = repeats(Tally { bad: right.len() as u64, of: under_load as u64 });
                    (right, count)
                }
                _ => return None,
            };
            let recipes = Vec::from_iter(
                words.iter().filter_map(|word| lock(&self.asked).get(word).copied()),
            );
            let (examiner, mut recipes) = (self.clone(), recipes.into_iter().cycle());
            let prompts = from_fn(move || Some(examiner.ask(recipes.next()?, Stage::Again)));
            (count > 0).then(|| self.alone(1 + calls, count, Box::new(prompts)))
        })
    }
}

/// How many right answers of the idle server would show that these are no chance. One alone always may be.
fn repeats(only_under_load: Tally) -> u64 {
    if only_under_load.bad < 2 {
        return 0;
    }
    let most = MAX_REPEATS.min(REPEATS_PER_QUESTION * only_under_load.of);
    let is_enough =
        |&of: &u64| only_under_load.chance_beside(Tally { bad: 0, of }) <= ENOUGH_CHANCE;
    (1..most).find(is_enough).unwrap_or(most)
}

#[test]
fn a_bound_grows_by_the_questions_among_its_requests() {
    let mixing = Mixing { share: 0.25, stage: Stage::Extra, replaces: false, first: 0 };
    for count in [1, 2, 10, 300] {
        let all = mixing.with_questions(count);
        assert_eq!(
            (0..all).filter(|&position| !mixing.is_question(position)).count() as u64,
            count
        );
        let mut times =
            Vec::from_iter(mixing.arrivals(Box::new((0..).map(Nanos::new))).take(all as usize));
        times.dedup();
        assert_eq!(times, Vec::from_iter((0..count).map(Nanos::new)));
    }
    assert!(mixing.with_questions(3_000_000_000).abs_diff(4_000_000_000) < 10);
    assert!((0..10_000).all(|at| !(mixing.is_question(at) && mixing.is_question(at + 1))));
}
