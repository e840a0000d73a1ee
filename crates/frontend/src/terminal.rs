//! The runner's front end for the command line: messages and the live view.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokentime_record::{Class, Load, Manifest, Nanos, RunTime, Workload};
use tokentime_report::{
    describe_bound, describe_caps, describe_extent, describe_point, describe_probe,
    describe_prompts, describe_traffic,
};
use tokentime_runner::ab::Round;
use tokentime_runner::observe::Listening;
use tokentime_runner::sweep::Estimate;
use tokentime_runner::{Event, Frontend};

use crate::config::Given;
use crate::lately::LatelyView;
use crate::output::say;
use crate::progress::LiveView;
use crate::signals::Signals;
use crate::tables::Measuring;

pub struct Terminal {
    command: Measuring,
    signals: Signals,
    shows_progress: bool,
    /// Those of the first of several runs. The others have much the same.
    has_said_notes: bool,
    view: Option<LiveView>,
    lately: Option<LatelyView>,
}

impl Terminal {
    pub fn new(given: &Given, signals: Signals) -> Self {
        let shows_progress = !given.values.contains("no_progress");
        Self {
            command: given.command,
            signals,
            shows_progress,
            has_said_notes: false,
            view: None,
            lately: None,
        }
    }

    /// Shows or removes the live view, and prints nothing else.
    pub fn show_progress(&mut self, event: &Event) {
        match event {
            Event::RunStarts { manifest, .. } if self.shows_progress => {
                self.view = Some(LiveView::new(
                    manifest.partition().of_workload(longest_workload(manifest)),
                    matches!(self.command, Measuring::Sweep | Measuring::Tune),
                ));
            }
            Event::Progress(progress) if let Some(view) = &mut self.view => view.show(progress),
            Event::Observing { .. } if self.shows_progress => self.lately = Some(LatelyView::new()),
            Event::Lately(summary) if let Some(view) = &mut self.lately => view.show(summary),
            Event::RunEnded => (self.view, self.lately) = (None, None),
            _ => {}
        }
    }
}

impl Frontend for Terminal {
    fn spell(&self, text: &str) -> String {
        crate::flags::spell(text)
    }

    fn stop_flag(&self) -> Arc<AtomicBool> {
        self.signals.defer().clone()
    }

    fn shows_progress(&self) -> bool {
        self.shows_progress
    }

    fn notify(&mut self, event: Event) {
        match &event {
            Event::Observing { manifest, listening } => announce_observing(manifest, *listening),
            Event::Note(text) if let Some(view) = &self.lately => view.say(&self.spell(text)),
            Event::RunStarts { manifest, start_at } if self.command == Measuring::Run => {
                announce(manifest, *start_at);
            }
            Event::RunStarts { manifest, .. }
                if matches!(self.command, Measuring::Sweep | Measuring::Ab)
                    && !self.has_said_notes =>
            {
                self.has_said_notes = true;
                for note in &manifest.notes {
                    say(note);
                }
            }
            Event::SweepStarts(estimate) => say(&describe_estimate(estimate)),
            Event::PointEnded(point) => say(&describe_point(point)),
            Event::RoundStarts(Round { number, count, axis, load, arm }) => {
                say(&format!("Round {number} of {count} at {axis} {load}: arm {arm}."));
            }
            Event::ProfileStarts(caps) => say(&self.spell(&describe_caps(*caps))),
            Event::ProbeStarts(probe) => say(&describe_probe(probe)),
            Event::VerifyingStarts(Manifest { workload, .. }) => {
                say(&format!(
                    "Verifying on the server: {}, for {}.",
                    describe_traffic(workload),
                    describe_extent(workload)
                ));
            }
            Event::Note(text) => say(&self.spell(text)),
            Event::ServerStarts { arm } => say(&format!("Starting the server of arm {arm}.")),
            Event::ServerOutput { arm, line } => say(&format!("  {arm}| {line}")),
            _ => {}
        }
        self.show_progress(&event);
    }
}

fn longest_workload(run: &Manifest) -> &Workload {
    run.classes
        .iter()
        .map(|class| &class.workload)
        .max_by_key(|own| own.bound.duration)
        .unwrap_or(&run.workload)
}

fn announce_observing(Manifest { server, notes, .. }: &Manifest, listening: Listening) {
    match listening.proxy {
        Some(address) => say(&format!(
            "Listening on http://{address}, and passing requests to {}. No text or key is stored; Ctrl-C stops.",
            server.url
        )),
        None => say(&format!("Watching {}, and sending it no load. Ctrl-C stops.", server.url)),
    }
    listening
        .metrics
        .into_iter()
        .for_each(|address| say(&format!("Prometheus can scrape http://{address}/metrics.")));
    notes.iter().for_each(|note| say(note));
}

fn announce(
    Manifest { server, workload, notes, shard, classes, .. }: &Manifest,
    start_at: Option<RunTime>,
) {
    let subject = match (server.simulated, &server.model) {
        (true, _) => "the simulator".into(),
        (false, Some(model)) => format!("{model} at {}", server.url),
        (false, None) => server.url.clone(),
    };
    if !classes.is_empty() {
        say(&format!("Measuring {subject}, with these classes at once; Ctrl-C stops early."));
        for Class { name, workload, .. } in classes {
            say(&format!(
                "  {name}: {}, for {}.",
                describe_traffic(workload),
                describe_extent(workload)
            ));
        }
        return notes.iter().for_each(|note| say(note));
    }
    let (traffic, bound) = (describe_traffic(workload), describe_extent(workload));
    say(&format!("Measuring {subject}: {traffic}, for {bound}."));
    if let (true, Load::Open { rate, .. }, Some(requests)) =
        (workload.replays_times(), workload.load, workload.bound.requests)
    {
        let length = Nanos::from_secs((requests as f64 / rate).ceil() as u64);
        say(&format!(
            "The trace lasts about {length}; --trace-window or --duration takes a part of it."
        ));
    }
    say(&format!("Prompts: {}.", describe_prompts(&workload.prompts)));
    let mut warmup = match workload.warmup.is_empty() {
        true => "There is no warm-up".into(),
        false => format!("First comes a warm-up of {}", describe_bound(workload.warmup)),
    };
    if let Some(size) = workload.warmup_wave {
        warmup += &format!(", and then {size} short ones together");
    }
    if workload.conversations.is_some_and(|each| each.start_part_way) {
        warmup += "; then the contexts of the sessions that start part-way are sent";
    }
    say(&format!("{warmup}. Timeout {}; Ctrl-C stops early.", workload.timeout));
    if let Some(shard) = shard {
        say(&format!("This is shard {} of {}.", shard.index, shard.count));
    }
    if let Some(at) = start_at {
        say(&format!("Measuring starts in {:.0} s.", at.past(RunTime::START).secs()));
    }
    for note in notes {
        say(note);
    }
}

pub fn describe_estimate(estimate: &Estimate) -> String {
    let &Estimate { points, is_search, each, needed_requests, grace, warmup } = estimate;
    let about = if is_search { "up to about " } else { "" };
    let noun = if points == 1 { "point" } else { "points" };
    if let Some(requests) = needed_requests {
        return format!(
            "Sweeping {about}{points} {noun}. Each runs until it is steady and {requests} or more requests have finished: at most {}, and {grace} for the last to finish. --duration sets a fixed length.",
            describe_bound(each)
        );
    }
    let point = each.duration.unwrap_or_default() + grace;
    let for_all = |span: Nanos| {
        humantime::format_duration(Duration::from_secs((span.secs() * points as f64).ceil() as u64))
    };
    format!(
        "Sweeping {about}{points} {noun} of {}, with up to {grace} for requests to finish. Estimate: up to {}, or {} if every warm-up is slow.",
        describe_bound(each),
        for_all(point),
        for_all(point + warmup),
    )
}
