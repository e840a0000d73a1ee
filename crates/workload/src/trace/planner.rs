//! Turns a request's `hash_ids` into blocks of text, so that equal ids give equal text.

use crate::prefixes::SentPrefixes;
use crate::synthetic::Block;

pub(super) struct BlockPlanner {
    block_size: u32,
    first_block_number: u64,
    sent: SentPrefixes,
}

impl BlockPlanner {
    pub(super) fn new(block_size: u32, first_block_number: u64) -> Self {
        Self { block_size, first_block_number, sent: SentPrefixes::default() }
    }

    /// The blocks of a prompt, and how many of its first tokens were sent before. What the ids leave
    /// of it is a block with `own_number`.
    pub(super) fn plan(
        &mut self,
        ids: impl Iterator<Item = u32>,
        input_tokens: u32,
        own_number: u64,
    ) -> (Vec<Block>, u32) {
        let mut tokens_left = input_tokens;
        let mut blocks = Vec::from_iter(ids.map_while(|id| {
            let tokens = tokens_left.min(self.block_size);
            tokens_left -= tokens;
            (tokens > 0)
                .then_some(Block { number: self.first_block_number + u64::from(id), tokens })
        }));
        let shared_tokens = self.sent.add(blocks.iter().map(|block| (block.number, block.tokens)));
        if tokens_left > 0 {
            blocks.push(Block { number: own_number, tokens: tokens_left });
        }
        (blocks, shared_tokens)
    }
}
