//! The two passes over a run's requests. Every figure is made from what they keep.

use std::collections::HashSet;
use std::sync::Arc;

use tokentime_record::{Damage, Failure, Nanos, ReadError, Request, Resends, Run, RunTime, Status};

use crate::audit::Doubts;
use crate::batch::{Overlap, Steps};
use crate::pooled::Census;
use crate::speculation::Drafts;
use crate::timeline::TokenTimeline;
use crate::{Distribution, Row, stalls};

#[derive(Default)]
pub(crate) struct Scan {
    pub(crate) rows: Vec<Row>,
    pub(crate) damage: Damage,
    pub(crate) warmups: u64,
    pub(crate) warmup_failures: Vec<Arc<Failure>>,
    /// The quickest of the warm-up.
    pub(crate) warmup_ttft: Option<Nanos>,
    pub(crate) resends: Resends,
    pub(crate) doubts: Doubts,
    pub(crate) drafts: Drafts,
    /// The first send, and the time from it to the last end.
    pub(crate) span: Option<(RunTime, Nanos)>,
    pub(crate) itl: Option<Distribution>,
    /// The share of gaps that are too short to be a step of the engine.
    pub(crate) burst_gaps: Option<f64>,
    pub(crate) timeline: TokenTimeline,
    pub(crate) decoding: Overlap,
    pub(crate) steps: Steps,
}

fn counts(request: &Request) -> bool {
    !request.warmup && request.status != Status::Failed
}

impl Scan {
    pub(crate) fn of(run: &Run) -> Result<Self, ReadError> {
        let (mut scan, mut gaps, mut failures) =
            (Self::default(), Census::default(), HashSet::new());
        let pace = stalls::pace(&run.manifest.slos);
        scan.damage = run.for_each(|request| {
            let error = request.error.as_ref().map(|failure| shared(&mut failures, failure));
            scan.add(request, Row::new(request, error, pace));
            if counts(request) {
                gaps.add(&request.gaps);
                scan.doubts.add(request);
                scan.drafts
                    .add_histogram(request.acceptance_histogram.as_deref().unwrap_or_default());
            }
        })?;
        scan.rows.sort_unstable_by_key(|row| row.index);
        scan.span = span(&scan.rows);
        scan.burst_gaps = gaps.share_below(stalls::BURST_GAP.get());
        scan.second_pass(run, gaps)?;
        Ok(scan)
    }

    /// Gathers what can be placed only once the whole run is known.
    fn second_pass(&mut self, run: &Run, gaps: Census) -> Result<(), ReadError> {
        let ((start, length), mut gaps) = (self.span.unwrap_or_default(), gaps.into_selection());
        self.timeline = TokenTimeline::new(start, length);
        (self.decoding, self.steps) = (Overlap::of_decoding(&self.rows), Steps::new(&self.rows));
        run.for_each(|request| {
            if counts(request) {
                gaps.add(&request.gaps);
                self.timeline.add(request);
                self.steps.add(request, &self.decoding);
            }
        })?;
        self.itl = gaps.finish();
        Ok(())
    }

    fn add(&mut self, request: &Request, row: Row) {
        self.resends.closed_socket =
            self.resends.closed_socket.saturating_add(request.resends.closed_socket);
        self.resends.refused_field =
            self.resends.refused_field.saturating_add(request.resends.refused_field);
        if request.warmup {
            self.warmups += 1;
            self.warmup_ttft = self.warmup_ttft.into_iter().chain(row.ttft()).min();
            self.warmup_failures.extend(row.error);
        } else {
            self.rows.push(row);
        }
    }
}

/// A million requests may fail alike, so each message is held once.
fn shared(known: &mut HashSet<Arc<Failure>>, failure: &Failure) -> Arc<Failure> {
    known.get(failure).cloned().unwrap_or_else(|| {
        let new = Arc::new(failure.clone());
        known.insert(new.clone());
        new
    })
}

fn span(rows: &[Row]) -> Option<(RunTime, Nanos)> {
    let start = rows.iter().filter_map(|row| row.sent).min()?;
    Some((start, rows.iter().map(|row| row.done).max()?.since(start)?))
}
