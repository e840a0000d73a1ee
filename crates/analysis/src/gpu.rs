//! What the GPUs did during the run.

use std::collections::BTreeMap;

use serde::Serialize;
use tokentime_record::{Entry, GpuSample, Nanos, Run, RunTime};

use crate::distribution::{mean, ratio};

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
    /// No reading ever changed, as when an exporter refreshes less often than the run lasted.
    pub is_stale: bool,
}

/// One GPU's samples, with the run's span.
struct Series<'a> {
    samples: Vec<&'a GpuSample>,
    start: RunTime,
    end: RunTime,
}

impl Series<'_> {
    /// A run too short for a sample of its own takes the one just after it.
    fn during(&self, of: fn(&GpuSample) -> Option<f64>) -> impl Iterator<Item = f64> {
        let later = self.samples.iter().filter(|sample| sample.at > self.start).enumerate();
        later
            .filter(|(position, sample)| *position == 0 || sample.at <= self.end)
            .filter_map(move |(_, sample)| of(sample))
    }

    /// From the energy counter if it rose between all samples, and else from the power readings.
    fn power_w(&self) -> Option<f64> {
        let rises = self
            .samples
            .windows(2)
            .map(|pair| Some(pair[1].energy_j? - pair[0].energy_j?).filter(|&rise| rise >= 0.0));
        let rises: Option<Vec<f64>> = rises.collect();
        // The last two samples may be moments apart.
        let is_live = |rises: &Vec<f64>| {
            rises.iter().rev().skip(1).all(|&rise| rise > 0.0) && rises.iter().sum::<f64>() > 0.0
        };
        let watched = self.samples.last()?.at.past(self.samples[0].at).secs();
        let counted = rises
            .filter(is_live)
            .filter(|rises| rises.len() > 2)
            .and_then(|rises| ratio(rises.iter().sum(), watched));
        counted.or_else(|| mean(self.during(|sample| sample.power_w)))
    }

    fn is_stale(&self) -> bool {
        let readings = |sample: &GpuSample| (sample.utilisation, sample.power_w, sample.energy_j);
        self.samples.iter().all(|sample| readings(sample) == readings(self.samples[0]))
    }
}

impl Gpu {
    pub(crate) fn of(
        run: &Run,
        (start, span): (RunTime, Nanos),
        output_tokens: Option<u64>,
    ) -> Option<Self> {
        let mut all = BTreeMap::<&str, Series>::new();
        for entry in &run.log {
            if let Entry::Gpu(sample) = entry {
                let series = all.entry(&sample.gpu).or_insert(Series {
                    samples: Vec::new(),
                    start,
                    end: start + span,
                });
                series.samples.push(sample);
            }
        }
        let (busy, idle): (Vec<_>, Vec<_>) = all
            .values()
            .partition(|gpu| gpu.during(|sample| sample.utilisation).any(|share| share > 0.0));
        let (any_work, gpus) = (!busy.is_empty(), if busy.is_empty() { idle } else { busy });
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
            is_stale: gpus.iter().all(|gpu| gpu.is_stale()),
        })
    }
}
