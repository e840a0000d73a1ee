//! The costs that a fit moves, as a list of logarithms, and their first guesses.

use tokentime_infer::LimitKind;
use tokentime_sim::Curve;

use crate::decode_curve::StepTable;
use crate::engine::DRAFT_SHARE;
use crate::source::Asked;
use crate::{Costs, Scheduler, Source};

/// The cost of a token is fitted between each of these sizes of a step, and after the last.
const TOKEN_KNOTS: [f64; 7] = [0.0, 64.0, 128.0, 256.0, 512.0, 1024.0, 2048.0];
/// How far a cost's logarithm is expected to be from its first guess, and from its neighbour's.
const PRIOR_SPREAD: f64 = 2.0;
const NEIGHBOUR_SPREAD: f64 = 0.5;

/// The positions of the costs. Only a split deployment has the last two.
const STEP: usize = 0;
const PER_REQUEST: usize = 1;
const CONTEXT: usize = 2;
const PROMPT_STEP: usize = 3;
const ATTENTION: usize = 4;
const OVERHEAD: usize = 5;
const FRONT_END: usize = 6;
const FRONT_END_TOKENS: usize = 7;
const FIRST_SLOPE: usize = 8;
const TRANSFER: usize = FIRST_SLOPE + TOKEN_KNOTS.len();
const HAND_OVER_STEPS: usize = TRANSFER + 1;

pub(crate) struct FittedCosts {
    pub(crate) prior: Vec<f64>,
    table: Option<StepTable>,
    step_ms: f64,
    draft_tokens: u32,
}

impl FittedCosts {
    /// The first guesses are in the proportions of a usual GPU.
    pub(crate) fn new(sources: &[Source], scheduler: &Scheduler) -> Option<Self> {
        let draft_tokens = scheduler.drafts.map_or(0, |own| own.tokens);
        let step_ms = quickest_step_ms(sources, draft_tokens > 0)?
            / (1.0 + DRAFT_SHARE * f64::from(draft_tokens));
        let per_token = |asked: &Asked| {
            let ttft = asked.measured.ttft.filter(|_| asked.shared_tokens == 0)?;
            Some((ttft - step_ms).max(ttft / 2.0) / f64::from(asked.input_tokens))
        };
        let each = sources.iter().flat_map(|source| &source.requests).filter_map(per_token);
        let token_ms = each.filter(|&ms| ms > 0.0).reduce(f64::min).unwrap_or(step_ms / 250.0);
        let mut guesses = vec![token_ms; TRANSFER];
        guesses[STEP] = step_ms;
        guesses[PER_REQUEST] = step_ms / 200.0;
        guesses[CONTEXT] = step_ms / 100.0;
        guesses[PROMPT_STEP] = step_ms / 20.0;
        guesses[ATTENTION] = token_ms * 30.0;
        guesses[OVERHEAD] = step_ms / 5.0;
        guesses[FRONT_END] = step_ms / 30.0;
        guesses[FRONT_END_TOKENS] = token_ms * 20.0;
        if scheduler.prefill_replicas.is_some() {
            // Times show what the slower of the two stages takes, and only metrics which one that is.
            let mut limits = sources.iter().filter_map(|source| source.limit);
            let link_share =
                if limits.any(|own| own.kind == LimitKind::KvTransfer) { 0.7 } else { 0.1 };
            guesses[FIRST_SLOPE..].fill(token_ms * (1.0 - link_share));
            guesses[PROMPT_STEP] = step_ms / 2.0;
            guesses.extend([token_ms * link_share * 1e3, 2.0]);
        }
        let ranks = scheduler.ranks.unwrap_or(1);
        let steps =
            Vec::from_iter(sources.iter().map(|source| source.steps_on(scheduler.replicas, ranks)));
        let table = StepTable::of(steps.iter().map(Vec::as_slice));
        Some(Self {
            prior: guesses.into_iter().map(f64::ln).collect(),
            table,
            step_ms,
            draft_tokens,
        })
    }

    pub(crate) fn noise(&self) -> f64 {
        self.table.as_ref().map_or(0.0, |table| table.noise)
    }

    /// How far `point` is from what was expected, as residuals.
    pub(crate) fn doubts(&self, point: &[f64]) -> impl Iterator<Item = f64> {
        let guessed =
            point.iter().zip(&self.prior).map(|(own, guess)| (own - guess) / PRIOR_SPREAD);
        let slopes = point[FIRST_SLOPE..TRANSFER].windows(2);
        guessed.chain(slopes.map(|pair| (pair[1] - pair[0]) / NEIGHBOUR_SPREAD))
    }

    pub(crate) fn at(&self, point: &[f64]) -> Costs {
        let cost = |position: usize| point.get(position).map_or(0.0, |log| log.exp());
        let seen_context_ms = self.table.as_ref().and_then(|table| table.per_1k_context_ms);
        let mut compute = vec![[0.0, 0.0]];
        let ends =
            TOKEN_KNOTS[1..].iter().copied().chain([2.0 * TOKEN_KNOTS[TOKEN_KNOTS.len() - 1]]);
        for (end, position) in ends.zip(FIRST_SLOPE..) {
            let [from, ms] = compute[compute.len() - 1];
            compute.push([end, ms + (end - from) * cost(position)]);
        }
        let mut costs = Costs {
            decode_ms: Curve(
                [1.0, 2.0].map(|size| [size, cost(STEP) + size * cost(PER_REQUEST)]).into(),
            ),
            per_1k_context_ms: seen_context_ms.unwrap_or(cost(CONTEXT)),
            compute_ms: Curve(compute),
            prompt_step_ms: cost(PROMPT_STEP),
            per_1m_pairs_ms: cost(ATTENTION),
            overhead_ms: cost(OVERHEAD),
            front_end_ms: cost(FRONT_END),
            front_end_per_1k_tokens_ms: cost(FRONT_END_TOKENS),
            draft_ms: if self.draft_tokens > 0 { DRAFT_SHARE * cost(STEP) } else { 0.0 },
            transfer_per_1k_tokens_ms: cost(TRANSFER),
            hand_over_steps: cost(HAND_OVER_STEPS),
            noise: 0.0,
        };
        if let Some(table) = &self.table {
            costs.decode_ms = table.curve(cost(STEP) / self.step_ms, |size, context| {
                costs.per_1k_context_ms * context / 1e3 + costs.drafting_ms(size, self.draft_tokens)
            });
        }
        costs
    }
}

fn quickest_step_ms(sources: &[Source], speculates: bool) -> Option<f64> {
    let of_source = |source: &Source| {
        let each =
            source.requests.iter().filter_map(|asked| asked.measured.tpot).filter(|&ms| ms > 0.0);
        match source.drafts.as_ref().filter(|_| speculates) {
            // The quickest request was only the luckiest.
            Some(drafts) => Some(crate::median(each)? * (1.0 + drafts.mean_accepted)),
            None => each.reduce(f64::min),
        }
    };
    sources.iter().filter_map(of_source).reduce(f64::min)
}

impl Costs {
    /// To five digits, for the reader of the file.
    pub(crate) fn round(&mut self) {
        let curves = self.decode_ms.0.iter_mut().chain(&mut self.compute_ms.0).flatten();
        let others = [
            &mut self.per_1k_context_ms,
            &mut self.prompt_step_ms,
            &mut self.per_1m_pairs_ms,
            &mut self.overhead_ms,
            &mut self.front_end_ms,
            &mut self.front_end_per_1k_tokens_ms,
            &mut self.draft_ms,
            &mut self.transfer_per_1k_tokens_ms,
            &mut self.hand_over_steps,
            &mut self.noise,
        ];
        for value in curves.chain(others) {
            *value = format!("{value:.4e}").parse().unwrap_or(*value);
        }
    }
}
