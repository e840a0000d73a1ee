//! What the GPUs did during the run.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde::Serialize;
use tokentime_record::{Entry, GpuSample, Nanos, Run, RunTime};

use crate::distribution::{mean, ratio};

/// With fewer intervals between samples, an energy counter cannot be seen to keep moving.
const MIN_ENERGY_INTERVALS: usize = 3;

#[derive(Debug, Serialize)]
pub struct Gpu {
    /// Those that did any work; all that were watched if none did.
    pub count: u64,
    pub name: Option<String>,
    /// The mean over those GPUs, from 0 to 1.
    pub utilisation: Option<f64>,
    /// These three are sums over them.
    pub peak_memory_bytes: Option<f64>,
    pub power_w: Option<f64>,
    pub energy_j: Option<f64>,
    pub joules_per_output_token: Option<f64>,
    pub output_tokens_per_s_per_gpu: Option<f64>,
    /// No reading was taken during the run, as when an exporter refreshes less often than the run lasted.
    pub is_stale: bool,
    /// The new readings taken during the run, of the GPU that had the most.
    pub readings: u64,
    /// Most samples only repeated the one before.
    pub refreshes_slowly: bool,
    /// For each GPU that was watched, when its first reading of the run was seen.
    #[serde(skip)]
    fresh_from: BTreeMap<String, RunTime>,
}

/// One GPU's samples.
struct Series<'a> {
    /// From the last one before the run onward.
    samples: &'a [&'a GpuSample],
    /// Those whose readings were taken during the run.
    counted: &'a [&'a GpuSample],
    /// How many of those are not repeats.
    readings: usize,
}

impl<'a> Series<'a> {
    /// With `has_baseline`, the first sample shows what the GPU did before the run.
    fn new(all: &'a [&'a GpuSample], start: RunTime, end: RunTime, has_baseline: bool) -> Self {
        let before = all.iter().take_while(|sample| sample.at <= start).count();
        let samples = &all[before.saturating_sub(1)..];
        // An exporter repeats its last reading until it refreshes, by default every 30 s.
        let old = samples.iter().take_while(|one| has_baseline && one.repeats(samples[0])).count();
        let in_time = samples.iter().take_while(|sample| sample.at <= end).count();
        let mut counted = match old.cmp(&in_time) {
            Ordering::Less => &samples[old..in_time],
            // A reading first seen just after the run was taken since the sample before it.
            Ordering::Equal => samples.get(old..=old).unwrap_or_default(),
            Ordering::Greater => &[],
        };
        let readings = counted.chunk_by(|a, b| b.repeats(a)).count();
        // A reading that never changed and shows work may be the warm-up's. It is shown as stale.
        if old == samples.len() && samples[0].utilisation > Some(0.0) {
            counted = &samples[1..];
        }
        Self { samples, counted, readings }
    }

    fn during(&self, of: fn(&GpuSample) -> Option<f64>) -> impl Iterator<Item = f64> {
        self.counted.iter().filter_map(move |sample| of(sample))
    }

    /// From the energy counter if that is usable, and else from the power readings.
    fn power_w(&self) -> Option<f64> {
        self.power_from_energy_w().or_else(|| mean(self.during(|sample| sample.power_w)))
    }

    /// `None` unless the counter rose between all samples.
    fn power_from_energy_w(&self) -> Option<f64> {
        let delta = |pair: &[&GpuSample]| {
            Some(pair[1].energy_j? - pair[0].energy_j?).filter(|&delta| delta >= 0.0)
        };
        let deltas: Vec<f64> = self.samples.windows(2).map(delta).collect::<Option<_>>()?;
        // The last two samples may be only moments apart, so the last delta may be zero.
        let (_, earlier) = deltas.split_last()?;
        if deltas.len() < MIN_ENERGY_INTERVALS || earlier.contains(&0.0) {
            return None;
        }
        let seconds = self.samples.last()?.at.past(self.samples[0].at).secs();
        ratio(deltas.iter().sum(), seconds)
    }

    fn refreshes_slowly(&self) -> bool {
        // The samples before and after the run are not expected to be readings of it.
        self.readings * 2 < self.samples.len().saturating_sub(2)
    }
}

impl Gpu {
    pub fn is_fresh(&self, sample: &GpuSample) -> bool {
        self.fresh_from.get(&sample.gpu).is_some_and(|&from| sample.at >= from)
    }

    pub(crate) fn of(
        run: &Run,
        (start, span): (RunTime, Nanos),
        output_tokens: Option<u64>,
    ) -> Option<Self> {
        let mut samples = BTreeMap::<&str, Vec<&GpuSample>>::new();
        for entry in &run.log {
            if let Entry::Gpu(sample) = entry {
                samples.entry(&sample.gpu).or_default().push(sample);
            }
        }
        // Rounds that were joined into one run have only the readings taken during them.
        let has_baseline = samples.values().any(|own| own[0].at <= start);
        let series = |own| Series::new(Vec::as_slice(own), start, start + span, has_baseline);
        let all: Vec<Series> = samples.values().map(series).collect();
        let fresh = all.iter().filter(|gpu| gpu.readings > 0).map(|gpu| gpu.counted[0]);
        let fresh_from = fresh.map(|first| (first.gpu.clone(), first.at)).collect();
        let (busy, idle): (Vec<_>, Vec<_>) = all
            .iter()
            .partition(|gpu| gpu.during(|sample| sample.utilisation).any(|share| share > 0.0));
        let any_work = !busy.is_empty();
        let gpus = if any_work { busy } else { idle };
        let power_w: Option<f64> = gpus.iter().map(|gpu| gpu.power_w()).sum();
        let energy_j = power_w.map(|watts| watts * span.secs());
        // Tokens that no GPU was seen working on say nothing about a GPU.
        let tokens = output_tokens.filter(|_| any_work).map(|tokens| tokens as f64);
        Some(Self {
            name: gpus.first()?.samples[0].name.clone(),
            count: gpus.len() as u64,
            utilisation: mean(gpus.iter().flat_map(|gpu| gpu.during(|sample| sample.utilisation))),
            peak_memory_bytes: gpus
                .iter()
                .map(|gpu| gpu.during(|sample| sample.memory_bytes).reduce(f64::max))
                .sum(),
            power_w,
            energy_j,
            joules_per_output_token: energy_j
                .zip(tokens)
                .and_then(|(joules, tokens)| ratio(joules, tokens)),
            output_tokens_per_s_per_gpu: tokens
                .and_then(|tokens| ratio(tokens, span.secs() * gpus.len() as f64)),
            is_stale: gpus.iter().all(|gpu| gpu.readings == 0),
            readings: gpus.iter().map(|gpu| gpu.readings as u64).max()?,
            refreshes_slowly: gpus.iter().all(|gpu| gpu.refreshes_slowly()),
            fresh_from,
        })
    }
}
