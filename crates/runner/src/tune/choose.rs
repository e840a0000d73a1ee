//! Searches the server's settings in its model, one at a time, for those worth a restart.

use tokentime_model::Model;
use tokentime_record::{Changes, Tunable};

use crate::Result;
use crate::predict::{Limit, Limits};

const SLOTS: [u32; 14] = [1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512];
const BUDGETS: [u32; 8] = [128, 256, 512, 1024, 2048, 4096, 8192, 16_384];
/// The cost of a batch is not known far beyond the largest that was timed.
const MAX_SLOT_GROWTH: f64 = 16.0;
/// Limits within this factor are equal: a predicted search is no finer.
const TIE: f64 = 1.025;
/// A few minutes of load cannot show a smaller gain.
const MIN_GAIN: f64 = 1.06;
const MAX_OTHERS: usize = 3;

#[derive(Clone)]
pub(super) struct Predicted {
    pub(super) changes: Changes,
    pub(super) limit: Option<Limit>,
}

impl Predicted {
    pub(super) fn load(&self) -> f64 {
        self.limit.map_or(0.0, |limit| limit.load)
    }
}

/// The user's own settings, and then the others, the likeliest first.
pub(super) fn candidates(model: &Model, limits: &Limits) -> Result<Vec<Predicted>> {
    let own = Predicted { changes: Changes::new(), limit: limits.of(&[Changes::new()], None)?[0] };
    let (mut best, mut tried) = (own.clone(), Vec::new());
    for tunable in [Tunable::MaxNumSeqs, Tunable::MaxNumBatchedTokens].repeat(2) {
        let mut servers = ladder(model, &best.changes, tunable);
        let whole = servers.clone();
        servers
            .retain(|changes| tried.iter().all(|earlier: &Predicted| earlier.changes != *changes));
        let found = limits.of(&servers, best.limit.map(|limit| limit.load))?;
        tried.extend(
            servers.into_iter().zip(found).map(|(changes, limit)| Predicted { changes, limit }),
        );
        let rungs = Vec::from_iter(
            whole.iter().filter_map(|changes| tried.iter().find(|one| one.changes == *changes)),
        );
        let most = rungs.iter().map(|one| one.load()).fold(0.0, f64::max);
        if most > best.load() * TIE {
            // The nearest that is as good lies at the edge of its plateau, where the model's error matters.
            let tied = rungs.into_iter().filter(|one| one.load() * TIE >= most);
            best = tied.take(2).last().cloned().unwrap_or(best);
        }
    }
    let best = without_needless_changes(model, limits, best)?;
    tried.sort_by(|a, b| b.load().total_cmp(&a.load()));
    let mut chosen = vec![own];
    for one in [best].into_iter().chain(tried) {
        // A budget is what the model knows least, so each restart tries another.
        let budget = |own: &Predicted| own.changes.get(&Tunable::MaxNumBatchedTokens).copied();
        let is_new = chosen[1..].iter().all(|earlier| budget(earlier) != budget(&one));
        if is_new && one.load() > chosen[0].load() * MIN_GAIN && chosen.len() <= MAX_OTHERS {
            chosen.push(one);
        }
    }
    for one in &mut chosen {
        one.limit = one.limit.map(|near| limits.typical(&one.changes, near)).transpose()?;
    }
    Ok(chosen)
}

/// One predicted search is a few percent off by chance, which must not add a flag.
fn without_needless_changes(model: &Model, limits: &Limits, best: Predicted) -> Result<Predicted> {
    let alone = best.changes.iter().map(|(&name, &value)| Changes::from([(name, value)]));
    let parts = Vec::from_iter(
        alone.filter(|own| *own != best.changes && model.workable(own).as_ref() == Ok(own)),
    );
    let found = limits.of(&parts, best.limit.map(|limit| limit.load))?;
    let mut parts =
        parts.into_iter().zip(found).map(|(changes, limit)| Predicted { changes, limit });
    Ok(parts.find(|part| part.load() * MIN_GAIN > best.load()).unwrap_or(best))
}

/// `base` with each other value of one setting that can start, the nearest to the user's own first.
fn ladder(model: &Model, base: &Changes, tunable: Tunable) -> Vec<Changes> {
    let (known, values) = match tunable {
        Tunable::MaxNumSeqs => (model.scheduler.max_num_seqs, &SLOTS[..]),
        _ => (model.scheduler.max_num_batched_tokens, &BUDGETS[..]),
    };
    let own = known.value.max(1) as f64;
    let mut values = Vec::from_iter(values.iter().map(|&value| f64::from(value)));
    values.retain(|&value| {
        value != own && (tunable != Tunable::MaxNumSeqs || value <= own * MAX_SLOT_GROWTH)
    });
    values.retain(|&value| tunable.flags(value, &model.server).is_some());
    values.sort_by(|a, b| (a / own).ln().abs().total_cmp(&(b / own).ln().abs()));
    let with =
        |value| model.workable(&base.clone().into_iter().chain([(tunable, value)]).collect()).ok();
    values.into_iter().filter_map(with).collect()
}
