//! The two passes over a run's requests. Every figure is made from what they keep.

use std::collections::HashSet;
use std::sync::Arc;

use tokentime_record::{Damage, Failure, Nanos, ReadError, Request, Resends, Run, RunTime, Status};

use crate::audit::Doubts;
use crate::peak::TokenTimeline;
use crate::pooled::Census;
use crate::{Distribution, Row};

#[derive(Default)]
pub(crate) struct Scan {
    pub(crate) rows: Vec<Row>,
    pub(crate) damage: Damage,
    pub(crate) warmups: u64,
    pub(crate) warmup_failures: Vec<Arc<Failure>>,
    pub(crate) resends: Resends,
    pub(crate) doubts: Doubts,
    /// The first send, and the time from it to the last end.
    pub(crate) span: Option<(RunTime, Nanos)>,
    pub(crate) itl: Option<Distribution>,
    pub(crate) peak_tokens_per_s: Option<f64>,
}

fn counts(request: &Request) -> bool {
    !request.warmup && request.status != Status::Failed
}

impl Scan {
    pub(crate) fn of(run: &Run) -> Result<Self, ReadError> {
        let (mut scan, mut gaps, mut failures) =
            (Self::default(), Census::default(), HashSet::new());
        scan.damage = run.for_each(|request| {
            scan.add(request, request.error.as_ref().map(|failure| shared(&mut failures, failure)));
            if counts(request) {
                gaps.add(&request.gaps);
                scan.doubts.add(request);
            }
        })?;
        scan.rows.sort_unstable_by_key(|row| row.index);
        scan.span = span(&scan.rows);

        let (start, length) = scan.span.unwrap_or_default();
        let (mut gaps, mut timeline) = (gaps.into_selection(), TokenTimeline::new(start, length));
        run.for_each(|request| {
            if counts(request) {
                gaps.add(&request.gaps);
                timeline.add(request);
            }
        })?;
        Ok(Self { itl: gaps.finish(), peak_tokens_per_s: timeline.peak_per_second(), ..scan })
    }

    fn add(&mut self, request: &Request, error: Option<Arc<Failure>>) {
        self.resends.closed_socket =
            self.resends.closed_socket.saturating_add(request.resends.closed_socket);
        self.resends.refused_field =
            self.resends.refused_field.saturating_add(request.resends.refused_field);
        if request.warmup {
            self.warmups += 1;
            self.warmup_failures.extend(error);
        } else {
            self.rows.push(Row::new(request, error));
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
