//! The judgements that many rules share. A rule has a number of its own only if it rests on a fact
//! of its own, such as the length of a kernel's timer.

/// Something is the rule when it holds in this share of the cases.
pub const MOST: f64 = 0.8;
/// A part of a figure, or an error in it, matters from this share.
pub const NOTABLE: f64 = 0.1;
/// A part is large from this share: without it, the whole would be a quarter less.
pub const LARGE: f64 = 0.25;
/// What happens to a smaller share of the requests does not reach their p99.
pub const RARE: f64 = 0.01;
/// One time is clearly longer than another from this factor.
pub const CLEARLY_LONGER: f64 = 1.3;
/// What happened fewer times than this may be chance.
pub const MIN_CASES: usize = 3;
/// A group needs this many members for its median to mean anything.
pub const MIN_GROUP: usize = 4;
/// Chance moves a count by up to this many standard deviations.
pub const CHANCE_STDS: f64 = 3.0;
/// A shorter delay is the noise of a busy machine.
pub const NOISE_MS: f64 = 10.0;
/// A person notices a wait from this long.
pub const NOTICEABLE_MS: f64 = 100.0;
/// A stream that stops for this long has stalled.
pub const STALL_MS: f64 = 500.0;
/// A request may miss the start of one step, and an engine may plan one ahead.
pub const JOINING_STEPS: f64 = 2.0;
