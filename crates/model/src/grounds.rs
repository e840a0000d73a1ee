//! Whether a model has the ground to predict from, and a question is one that the server allows.

use tokentime_record::{Changes, Engine, Tunable};

use crate::{Basis, Known, Model};

/// A range allows for twice the model's error. Past these, it could no longer hold the truth.
const MAX_CHECK_ERRORS: [f64; 2] = [0.25, 0.5];
/// A batch is inferred from token times, and can seem a little larger than it was.
const BATCH_SLACK: f64 = 1.25;

const MAX_ENGINES: u64 = 4096;

/// The limits that a server may state.
fn stated_limits(engine: &Engine) -> [(Tunable, Option<u64>); 3] {
    [
        (Tunable::MaxNumSeqs, engine.max_batch_size.map(u64::from)),
        (Tunable::MaxNumBatchedTokens, engine.max_num_tokens.map(u64::from)),
        (Tunable::KvTokens, engine.kv_cache_tokens),
    ]
}

/// The first limit that two servers both state, and that differs, with its two values.
pub fn differing_limit(one: &Engine, other: &Engine) -> Option<(Tunable, [u64; 2])> {
    let mut pairs = stated_limits(one).into_iter().zip(stated_limits(other));
    pairs.find_map(|((tunable, one), (_, other))| {
        let (one, other) = one.zip(other)?;
        // The cache takes the memory that is free, so its size varies a little between starts.
        let slack = if tunable == Tunable::KvTokens { one / 20 } else { 0 };
        (one.abs_diff(other) > slack).then_some((tunable, [one, other]))
    })
}

impl Model {
    /// Why nothing may be predicted from it, with what to do instead.
    pub fn refusal(&self) -> Option<String> {
        self.failed_check().or_else(|| self.contradiction())
    }

    fn failed_check(&self) -> Option<String> {
        let check = self.check?;
        let mut figures =
            [("TPOT", check.tpot_ms), ("TTFT", check.ttft_ms)].into_iter().zip(MAX_CHECK_ERRORS);
        let ((name, [predicted, measured]), _) = figures
            .find(|((_, [one, other]), most)| one.max(*other) > one.min(*other) * (1.0 + most))?;
        Some(format!(
            "the model failed its own check: on a new load it gave a mean {name} of {predicted:.1} ms, for a measured {measured:.1} ms. Profile the server again, for longer and with no other clients, or measure the loads that you need with `tokentime sweep`"
        ))
    }

    fn contradiction(&self) -> Option<String> {
        let (stated, seen) = (self.server.engine.max_batch_size?, self.seen.batch_size);
        (seen as f64 > BATCH_SLACK * f64::from(stated) + 1.0).then(|| format!(
            "the server states {stated} slots, and was seen to run {seen} requests at once, so the model does not describe it. If several engines are behind its address, profile one of them, and suppose the others with ‹set=replicas=N›"
        ))
    }

    /// `changes`, with what else the server needs in order to start with them.
    pub fn workable(&self, changes: &Changes) -> Result<Changes, String> {
        self.check_it_has(changes)?;
        let (own, mut changes) = (self.with(changes).scheduler, changes.clone());
        let (slots, budget) = (own.max_num_seqs.value, own.max_num_batched_tokens.limit());
        let software = self.server.software.as_ref().filter(|own| own.needs_budget_for_slots());
        let Some((software, budget)) = software.zip(budget.filter(|&budget| budget < slots)) else {
            return Ok(changes);
        };
        match [Tunable::MaxNumSeqs, Tunable::MaxNumBatchedTokens]
            .map(|one| changes.contains_key(&one))
        {
            [true, true] => {
                return Err(format!(
                    "{software} does not start with a token budget of {budget} for {slots} slots; give it a budget of at least its slots"
                ));
            }
            [true, false] => changes.insert(Tunable::MaxNumBatchedTokens, slots as f64),
            [false, true] => changes.insert(Tunable::MaxNumSeqs, budget as f64),
            [false, false] => None,
        };
        Ok(changes)
    }

    /// The costs of a thing that the server lacks were not measured.
    fn check_it_has(&self, changes: &Changes) -> Result<(), String> {
        let has = |tunable| changes.contains_key(&tunable);
        let (own, changed) = (&self.scheduler, self.with(changes).scheduler);
        let has_pools = has(Tunable::PrefillReplicas) || has(Tunable::DecodeReplicas);
        let has_drafts = has(Tunable::DraftTokens) || has(Tunable::AcceptanceRate);
        Err(if has_pools && own.prefill_replicas.is_none() {
            "the measured server does not split prefill and decode, so it has no pools; suppose ‹set=replicas=N›, or profile a split deployment"
        } else if has_pools && has(Tunable::Replicas) {
            "replicas are copies of both pools; set either that or the pools"
        } else if has_drafts && self.seen.speculation && own.drafts.is_none() {
            "this model does not have the server's drafts; profile the server again"
        } else if has_drafts && own.drafts.is_none() && !(has(Tunable::DraftTokens) && has(Tunable::AcceptanceRate)) {
            "the measured server does not speculate; suppose both draft_tokens and acceptance_rate"
        } else if has(Tunable::CpuCacheTokens) && own.prefix_cache != Some(true) {
            "the measured server was not seen to have a prefix cache, which a second tier needs; turn it on, and profile it again"
        } else if changed.engines() > MAX_ENGINES {
            "a prediction may have up to 4,096 engines; suppose fewer"
        } else {
            return Ok(());
        }.into())
    }

    /// A limit that was not reached holds the most that was seen. Any other value was put there by
    /// the user, and so is a limit. Gives what there is to say of that.
    pub fn take_edited_limits(&mut self) -> Vec<String> {
        let (own, seen) = (&mut self.scheduler, self.seen);
        let limits = [
            (Tunable::MaxNumSeqs, &mut own.max_num_seqs, Some(seen.batch_size)),
            (Tunable::MaxNumBatchedTokens, &mut own.max_num_batched_tokens, seen.prompt_tokens),
            (Tunable::KvTokens, &mut own.kv_tokens, Some(seen.held_tokens)),
        ];
        let take = |(name, known, most): (Tunable, &mut Known, Option<u64>)| match most {
            _ if known.basis != Basis::NotReached || most == Some(known.value) => None,
            None => Some(format!(
                "The model's {name} is `not-reached`, so its value is no limit. To make it one, change its basis to `told`."
            )),
            Some(_) => {
                known.basis = Basis::Supposed;
                Some(format!("The model's {name} was edited, and is taken to be {}.", known.value))
            }
        };
        limits.into_iter().filter_map(take).collect()
    }
}
