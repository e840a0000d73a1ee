//! What the forwarding thread hands to the recorder. It never waits for room: it drops instead.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokentime_engine::Secrets;
use tokentime_net::Clock;
use tokentime_record::{Api, Failure, RunTime};
use tokentime_wire::Stamp;

/// Some seconds of the heaviest traffic, should the disk stand still.
const MAX_BYTES: usize = 64 << 20;
const MAX_EVENTS: usize = 1 << 19;

pub(crate) enum Event {
    Begun(Box<(Api, RunTime, Secrets)>),
    /// The ranges are of the batch's bytes.
    Uploaded(Range<usize>),
    Sent(RunTime),
    /// Bytes of the reply, with its HTTP framing. None at all means that the server has closed.
    Read(Range<usize>, Stamp),
    Failed(Box<Failure>),
    /// The last event. If the reply was not over by then, the client has hung up.
    Left(RunTime),
}

#[derive(Default)]
pub(crate) struct Batch {
    /// Each with its request's number.
    pub(crate) events: Vec<(u64, Event)>,
    pub(crate) bytes: Vec<u8>,
    /// Requests that have lost an event, and will have no more.
    pub(crate) dropped: Vec<u64>,
    /// Those that lost even their first.
    pub(crate) never_begun: u64,
}

#[derive(Default)]
pub(crate) struct Queue {
    batch: Mutex<Batch>,
    requests: AtomicU64,
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, Batch> {
        self.batch.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Trades an emptied batch for the waiting one.
    pub(crate) fn swap(&self, batch: &mut Batch) {
        std::mem::swap(&mut *self.lock(), batch);
    }
}

/// The events of one request. Dropping it is the last.
pub(crate) struct Tap {
    queue: Arc<Queue>,
    number: u64,
    clock: Clock,
    /// Zero until its first event is in, and `DROPPED` once one is lost.
    events: AtomicU64,
}

const DROPPED: u64 = u64::MAX;

impl Tap {
    pub(crate) fn begin(queue: &Arc<Queue>, clock: Clock, api: Api, secrets: Secrets) -> Arc<Self> {
        let number = queue.requests.fetch_add(1, Ordering::Relaxed);
        let tap = Self { queue: queue.clone(), number, clock, events: 0.into() };
        tap.push(&[], |_| Event::Begun((api, clock.now(), secrets).into()));
        tap.into()
    }

    pub(crate) fn push(&self, bytes: &[u8], event: impl FnOnce(Range<usize>) -> Event) {
        let earlier = self.events.load(Ordering::Relaxed);
        if earlier == DROPPED {
            return;
        }
        let mut batch = self.queue.lock();
        let range = batch.bytes.len()..batch.bytes.len() + bytes.len();
        let has_room = range.end <= MAX_BYTES && batch.events.len() < MAX_EVENTS;
        if has_room {
            batch.bytes.extend_from_slice(bytes);
            batch.events.push((self.number, event(range)));
        } else if earlier == 0 {
            batch.never_begun += 1;
        } else {
            batch.dropped.push(self.number);
        }
        self.events.store(if has_room { earlier + 1 } else { DROPPED }, Ordering::Relaxed);
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.push(&[], |_| Event::Left(self.clock.now()));
    }
}

#[test]
fn a_full_queue_drops_whole_requests_and_counts_them() {
    let queue = Arc::default();
    let begin = || Tap::begin(&queue, Clock::start(), Api::Chat, Secrets::default());
    let (large, small) = (begin(), begin());
    large.push(&vec![0; MAX_BYTES + 1], Event::Uploaded);
    large.push(b"more", Event::Uploaded);
    (0..MAX_EVENTS).for_each(|_| small.push(&[], Event::Uploaded));
    drop((large, small, begin()));
    let batch = queue.lock();
    assert_eq!(
        (&batch.dropped[..], batch.never_begun, batch.events.len()),
        (&[0, 1][..], 1, MAX_EVENTS)
    );
}
