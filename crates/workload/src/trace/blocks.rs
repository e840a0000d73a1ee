//! Infers how many tokens each of a trace's `hash_ids` stands for.

pub(super) const MOONCAKE_BLOCK_SIZE: u32 = 512;
pub(super) const BAILIAN_BLOCK_SIZE: u32 = 16;
/// The published sizes come first, so that they win a tie.
const SIZES: [u32; 13] =
    [MOONCAKE_BLOCK_SIZE, BAILIAN_BLOCK_SIZE, 64, 32, 128, 256, 1024, 2048, 4096, 8, 4, 2, 1];

/// How many rows each size fits.
pub(super) struct BlockSizes {
    given: Option<u32>,
    fits: Vec<(u32, u64)>,
    rows: u64,
}

impl BlockSizes {
    pub(super) fn new(given: Option<u32>) -> Self {
        let sizes = given.map_or(SIZES.to_vec(), |size| vec![size.max(1)]);
        Self { given, fits: sizes.into_iter().map(|size| (size, 0)).collect(), rows: 0 }
    }

    /// Some traces give the last, partial block an id, and some do not.
    pub(super) fn add(&mut self, input_tokens: u32, ids: u32) {
        self.rows += 1;
        for (size, rows) in &mut self.fits {
            let possible_ids = input_tokens / *size..=input_tokens.div_ceil(*size);
            if possible_ids.contains(&ids) {
                *rows += 1;
            }
        }
    }

    /// The size that fits the most rows, if that is over half of them.
    pub(super) fn best(&self) -> Option<u32> {
        let &(size, rows) = self.fits.iter().rev().max_by_key(|(_, rows)| rows)?;
        (rows * 2 > self.rows).then_some(size)
    }

    /// The size to use, with the evidence for it. `None` if no row has ids.
    pub(super) fn decide(&self) -> Result<Option<(u32, String)>, &'static str> {
        if self.rows == 0 {
            return Ok(None);
        }
        let size = self.given.or(self.best()).ok_or("no usual size of block fits its hash_ids")?;
        let fitting = self.fits.iter().find(|(own, _)| *own == size).map_or(0, |&(_, rows)| rows);
        let is_tied = self.fits.iter().any(|&(other, rows)| other != size && rows == fitting);
        let basis = match size {
            _ if self.given.is_some() => "as given; ",
            _ if !is_tied => "",
            MOONCAKE_BLOCK_SIZE | BAILIAN_BLOCK_SIZE => {
                "as in the published traces, though other sizes fit too; "
            }
            _ => return Err("several sizes of block fit its hash_ids"),
        };
        Ok(Some((
            size,
            format!("{basis}it fits the input length in {fitting} of {} rows", self.rows),
        )))
    }
}
