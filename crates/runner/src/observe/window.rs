//! The last minute of what was observed, as a run of its own. Its memory is bounded.

use std::collections::{BTreeMap, HashMap, VecDeque};

use tokentime_record::{Ending, Entry, Manifest, Nanos, Request, Run, RunTime, ServerSample};

const LENGTH: Nanos = Nanos::from_secs(60);
/// Under heavy traffic the window is shorter, so that its analysis stays quick.
const MAX_REQUESTS: usize = 10_000;
const MAX_EVENTS: usize = 1_000_000;

#[derive(Default)]
pub(super) struct Window {
    start: RunTime,
    /// In the order of their ends.
    ended: VecDeque<Request>,
    events: usize,
    running: HashMap<u64, Request>,
    pages: BTreeMap<Option<u16>, VecDeque<ServerSample>>,
}

impl Window {
    pub(super) fn add(&mut self, request: Request) {
        self.forget(request.index);
        self.events += request.event_count();
        self.ended.push_back(Request { prefix: None, ..request });
    }

    pub(super) fn add_checkpoint(&mut self, checkpoint: &Request) {
        let later = checkpoint.clone();
        let so_far = match self.running.remove(&later.index) {
            Some(earlier) => earlier.followed_by(later),
            None => later,
        };
        self.running.insert(so_far.index, so_far);
    }

    pub(super) fn forget(&mut self, index: u64) {
        self.running.remove(&index);
    }

    pub(super) fn add_sample(&mut self, sample: ServerSample) {
        self.pages.entry(sample.page).or_default().push_back(sample);
    }

    pub(super) fn trim(&mut self, now: RunTime) {
        self.start = self.start.max(now.earlier_by(LENGTH));
        while let Some(oldest) = self.ended.front().filter(|own| {
            own.end < self.start || self.ended.len() > MAX_REQUESTS || self.events > MAX_EVENTS
        }) {
            (self.start, self.events) =
                (self.start.max(oldest.end), self.events - oldest.event_count());
            self.ended.pop_front();
        }
        for samples in self.pages.values_mut() {
            samples.retain(|sample| sample.at >= self.start);
        }
    }

    /// Its clock starts with it, since an analysis needs memory for all the time since the start.
    pub(super) fn run(&self, manifest: &Manifest, now: RunTime) -> Run {
        let mut requests = Vec::from_iter(self.ended.iter().chain(self.running.values()).cloned());
        let zero = requests.iter().map(|own| own.due).fold(self.start, Ord::min);
        let moved = |at: RunTime| RunTime::START + at.past(zero);
        requests.iter_mut().for_each(|own| own.move_times(moved));
        let samples = self.pages.values().flat_map(|samples| {
            samples
                .iter()
                .map(|own| ServerSample { at: moved(own.at), ..own.clone().since(&samples[0]) })
        });
        let end = Entry::End { at: moved(now), ending: Ending::Done, error: None };
        let log = samples.map(|sample| Entry::Server(sample.into())).chain([end]).collect();
        Run::new(Manifest { notes: Vec::new(), ..manifest.clone() }, log, requests)
    }
}

#[test]
fn a_day_of_traffic_leaves_only_its_last_minute() {
    let mut window = Window::default();
    let at = |second| RunTime::START + Nanos::from_secs(second);
    for second in 0..86_400 {
        let counts =
            tokentime_record::ServerCounts { requests: Some(second as f64), ..Default::default() };
        window.add_sample(ServerSample { at: at(second), counts, ..ServerSample::default() });
        window.add_checkpoint(&Request { index: second, ..Request::default() });
        window.add(Request {
            index: second,
            due: at(second),
            end: at(second),
            ..Request::default()
        });
        window.trim(at(second));
    }
    let log = window.run(&Manifest::default(), at(86_400)).log;
    assert!(
        matches!(&log[60], Entry::Server(last) if last.counts.requests == Some(60.0) && last.at == at(60))
    );
    assert_eq!((log.len(), window.ended.len(), window.running.len()), (62, 61, 0));
}
