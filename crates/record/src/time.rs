//! Instants and spans as whole nanoseconds. Milliseconds appear only when printing.

use std::fmt;
use std::num::NonZeroU64;
use std::ops::Add;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A span of time.
// Stored plus one and unaligned, so that in a million rows neither absence nor padding takes room.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "u64", into = "u64")]
#[repr(Rust, packed)]
pub struct Nanos(NonZeroU64);

impl Nanos {
    pub const ZERO: Self = Self::new(0);

    pub const fn new(nanos: u64) -> Self {
        Self(NonZeroU64::MIN.saturating_add(nanos))
    }

    pub const fn from_micros(micros: u64) -> Self {
        Self::new(micros.saturating_mul(1_000))
    }

    pub const fn from_millis(millis: u64) -> Self {
        Self::new(millis.saturating_mul(1_000_000))
    }

    pub const fn from_secs(secs: u64) -> Self {
        Self::new(secs.saturating_mul(1_000_000_000))
    }

    /// `None` for a negative or non-finite value: it was not a measurement.
    pub fn from_millis_f64(millis: f64) -> Option<Self> {
        (millis.is_finite() && millis >= 0.0).then(|| Self::new((millis * 1e6).round() as u64))
    }

    pub const fn get(self) -> u64 {
        self.0.get() - 1
    }

    #[inline]
    pub fn millis(self) -> f64 {
        self.get() as f64 / 1e6
    }

    #[inline]
    pub fn secs(self) -> f64 {
        self.get() as f64 / 1e9
    }

    #[inline]
    pub fn checked_sub(self, other: Self) -> Option<Self> {
        self.get().checked_sub(other.get()).map(Self::new)
    }

    #[inline]
    pub fn saturating_sub(self, other: Self) -> Self {
        self.checked_sub(other).unwrap_or_default()
    }
}

impl Default for Nanos {
    fn default() -> Self {
        Self::ZERO
    }
}

impl Add for Nanos {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.get()))
    }
}

impl From<u64> for Nanos {
    fn from(nanos: u64) -> Self {
        Self::new(nanos)
    }
}

impl From<Nanos> for u64 {
    fn from(span: Nanos) -> Self {
        span.get()
    }
}

impl From<Duration> for Nanos {
    fn from(span: Duration) -> Self {
        Self::new(u64::try_from(span.as_nanos()).unwrap_or(u64::MAX))
    }
}

impl From<Nanos> for Duration {
    fn from(span: Nanos) -> Self {
        Duration::from_nanos(span.get())
    }
}

impl fmt::Debug for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Duration::from(*self).fmt(f)
    }
}

/// A setting as a user would type it: `500ms`, `1.5s`, `10m`.
impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const MINUTE: f64 = 60.0;
        const HOUR: f64 = 60.0 * MINUTE;
        // People write one minute as `60s`, so a larger unit is used only from two of them.
        let is_several = |unit: f64| self.secs() >= 2.0 * unit && self.secs() % unit == 0.0;
        match self.secs() {
            secs if secs < 1.0 => write!(f, "{}ms", self.millis()),
            secs if is_several(HOUR) => write!(f, "{}h", secs / HOUR),
            secs if is_several(MINUTE) => write!(f, "{}m", secs / MINUTE),
            secs => write!(f, "{secs}s"),
        }
    }
}

/// A point in a run, as the time since its clock started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RunTime(Nanos);

impl RunTime {
    pub const START: Self = Self(Nanos::ZERO);

    pub const fn new(nanos: u64) -> Self {
        Self(Nanos::new(nanos))
    }

    pub const fn from_millis(millis: u64) -> Self {
        Self(Nanos::from_millis(millis))
    }

    pub const fn get(self) -> u64 {
        self.0.get()
    }

    /// `None` if `earlier` is in fact later: a clock fault must not look like zero latency.
    #[inline]
    pub fn since(self, earlier: Self) -> Option<Nanos> {
        self.0.checked_sub(earlier.0)
    }

    /// How far this is past `other`, or zero. For waits and overlaps, not for latencies.
    #[inline]
    pub fn past(self, other: Self) -> Nanos {
        self.0.saturating_sub(other.0)
    }

    /// The instant `span` earlier, or the start of the clock.
    pub fn earlier_by(self, span: Nanos) -> Self {
        Self(self.0.saturating_sub(span))
    }
}

impl Add<Nanos> for RunTime {
    type Output = Self;

    #[inline]
    fn add(self, span: Nanos) -> Self {
        Self(self.0 + span)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backward_span_is_absent() {
        let (early, late) = (RunTime::from_millis(5), RunTime::from_millis(7));
        assert_eq!(late.since(early), Some(Nanos::from_millis(2)));
        assert_eq!(early.since(late), None);
        assert_eq!(Nanos::from_millis_f64(-1441.0), None);
    }

    #[test]
    fn spans_print_as_they_are_typed() {
        for (millis, want) in [(500, "500ms"), (1500, "1.5s"), (60_000, "60s"), (600_000, "10m")] {
            assert_eq!(Nanos::from_millis(millis).to_string(), want);
        }
    }
}
