//! One engine's KV cache: what running sequences hold, and what is kept for later prompts.

use super::contexts::IdleContexts;
use super::{Config, CpuCache, Policy, Prefix, Sequence};

/// Counts the KV cache in tokens, and hands it out in whole blocks.
pub(super) struct KvCache {
    capacity: Option<u64>,
    block_tokens: u64,
    reserved: u64,
    /// The longest start that contexts have in common. It is held once.
    common: u64,
    idle: IdleContexts,
    /// As in vLLM, any sequence leaves its blocks in the prefix cache, even a preempted one.
    keeps_all: bool,
    cpu: Option<(CpuCache, IdleContexts)>,
}

impl KvCache {
    pub(super) fn new(config: &Config) -> Self {
        let block_tokens = u64::from(config.block_tokens.max(1));
        let capacity = config.kv_tokens.map(|tokens| (tokens / block_tokens).max(1) * block_tokens);
        let keeps_all = capacity.is_some() && config.prefix_cache && config.policy == Policy::Mixed;
        Self {
            capacity,
            block_tokens,
            reserved: 0,
            common: 0,
            idle: IdleContexts::default(),
            keeps_all,
            cpu: config.cpu_cache.map(|own| (own, IdleContexts::default())),
        }
    }

    pub(super) fn is_overfull(&self) -> bool {
        self.capacity.is_some_and(|capacity| self.reserved + self.common > capacity)
    }

    /// As in vLLM, the whole prompt must fit, not just its first chunk. An empty cache takes any.
    pub(super) fn has_room_for(&self, sequence: &Sequence, kept_back: u64) -> bool {
        let fits =
            |capacity| self.reserved + self.common + sequence.own_tokens() + kept_back <= capacity;
        self.reserved == 0 || self.capacity.is_none_or(fits)
    }

    pub(super) fn reserve(&mut self, sequence: &mut Sequence) {
        if sequence.own_tokens() > sequence.reserved_tokens {
            let needed = sequence.own_tokens().next_multiple_of(self.block_tokens);
            self.reserved += needed - sequence.reserved_tokens;
            sequence.reserved_tokens = needed;
            self.evict();
        }
    }

    pub(super) fn evict(&mut self) {
        if let Some(capacity) = self.capacity {
            self.idle.shrink_to(capacity.saturating_sub(self.reserved + self.common));
        }
    }

    pub(super) fn usage(&self) -> Option<f64> {
        self.capacity.map(|capacity| (self.reserved as f64 / capacity as f64).min(1.0))
    }

    /// Takes a sequence in, and gives the tokens that it has to compute.
    pub(super) fn resume(&mut self, sequence: &mut Sequence) -> u64 {
        let is_new = sequence.scheduled.is_none();
        if is_new && sequence.handed_over.is_some() {
            return 1;
        }
        let common = u64::from(sequence.common_tokens());
        self.common = self.common.max(common);
        let prefix = sequence.job.prefix.filter(|_| is_new);
        let id = prefix.map_or(sequence.context_id(), |own| own.id);
        let on_gpu = common + self.idle.take(id);
        let kept = on_gpu.max(common + self.cpu.as_mut().map_or(0, |(_, all)| all.take(id)));
        let mut found = u64::from(sequence.cached_tokens);
        if sequence.job.context.is_some() || prefix.is_some() {
            found = found.min(kept);
        }
        if is_new {
            sequence.cached_tokens = found as u32;
        } else if self.keeps_all {
            // The last token is always computed, and only whole blocks are found.
            let most = kept.min(sequence.held_tokens() - 1);
            found = found.max(most - most % self.block_tokens);
        }
        if let Some(Prefix { id, tokens }) = prefix {
            self.keep(id, tokens.into());
        }
        let fetch_share = self.cpu.as_ref().map_or(0.0, |(own, _)| own.fetch_share);
        let fetched = found.min(kept).saturating_sub(on_gpu);
        sequence.held_tokens() - found + (fetched as f64 * fetch_share) as u64
    }

    pub(super) fn release(&mut self, sequence: &mut Sequence) {
        if self.keeps_all || sequence.job.context.is_some() {
            let shared = sequence.job.prefix.map_or(0, |own| own.tokens.into());
            let computed =
                sequence.own_tokens().saturating_sub(sequence.tokens_to_prefill + shared);
            self.keep(sequence.context_id(), computed);
        }
        self.reserved -= std::mem::take(&mut sequence.reserved_tokens);
    }

    fn keep(&mut self, id: u64, tokens: u64) {
        self.idle.put(id, tokens);
        if let Some((own, all)) = &mut self.cpu {
            all.put(id, tokens);
            all.shrink_to(own.tokens);
        }
    }
}
