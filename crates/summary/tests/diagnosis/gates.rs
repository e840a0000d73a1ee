//! A seeded study of how often `--fail-if worse` fails a server that has not changed.
//! `--nocapture` shows its tables. With TOKENTIME_FULL_STUDY set, it has the size that the manual gives.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokentime_record::{ErrorKind, Failure, Status};
use tokentime_summary::{Analysis, Change, History, Listed, compare};

use crate::intervals::{LOADS, Server, THRESHOLD};

/// Apart from the seeds of the study of intervals.
const FIRST_SEED: u64 = 1 << 41;

fn is_full() -> bool {
    std::env::var_os("TOKENTIME_FULL_STUDY").is_some()
}

/// Each request fails with the chance `failing`.
fn run(server: Server, load: f64, requests: usize, failing: f64, number: usize) -> Analysis {
    let seed = FIRST_SEED + (requests * 10_000 + number) as u64;
    let (mut played, mut rng) =
        (server.play(load, requests, 1.0, seed), ChaCha8Rng::seed_from_u64(!seed));
    for request in played.requests.iter_mut().filter(|_| rng.random_bool(failing)) {
        (request.status, request.error) =
            (Status::Failed, Some(Failure::new(ErrorKind::Status, "HTTP 500")));
    }
    played.analysis()
}

fn study(server: Server) {
    let sizes = [4, 10, 20, 100, 400, 1000];
    // The small study allows two standard deviations over 5%.
    let (count, most, sizes) =
        if is_full() { (1000, 50, &sizes[..]) } else { (200, 16, &sizes[..4]) };
    for (load, failing) in LOADS.map(|load| (load, 0.0)).into_iter().chain([(0.5, 0.02)]) {
        let false_alarms = |&requests: &usize| {
            let runs = Vec::from_iter(
                (0..count).map(|number| run(server, load, requests, failing, number)),
            );
            let fails = |&at: &usize| {
                compare(&runs[at], &runs[(at + 1) % count], THRESHOLD)
                    .metrics
                    .values()
                    .any(Change::is_regression)
            };
            (0..count).filter(fails).count()
        };
        let alarms = Vec::from_iter(sizes.iter().map(false_alarms));
        println!("{server:?} at {load}, {failing} failing: {alarms:?} false alarms in {count}");
        assert!(alarms.iter().all(|&alarms| alarms <= most));
    }
}

#[test]
fn one_slot_passes_against_itself_95_times_in_100() {
    study(Server::OneSlot);
}

#[test]
fn a_batching_engine_passes_against_itself_95_times_in_100() {
    study(Server::Batching);
}

/// How many of 100 histories fail. Each night the machine is up to `spread` slower or quicker.
fn failed_histories(nights: u64, spread: f64, creep: f64) -> usize {
    let fails = |&history: &u64| {
        let mut rng = ChaCha8Rng::seed_from_u64(FIRST_SEED + history);
        let listed = |night: u64| {
            let slowdown = creep.powi(night as i32) * (1.0 + spread * rng.random_range(-1.0..1.0));
            let played =
                Server::Batching.play(0.3, 200, slowdown, FIRST_SEED + history * 100 + night);
            Listed::new(format!("{night:02}"), &played.analysis())
        };
        History::new((0..nights).map(listed).collect(), THRESHOLD)
            .newest
            .iter()
            .any(|one| one.change.is_regression())
    };
    (0..100).filter(fails).count()
}

#[test]
fn a_history_passes_on_a_noisy_machine_and_fails_on_a_creep() {
    let machines = [(10, 0.02), (3, 0.0), (10, 0.0), (10, 0.1), (30, 0.05)];
    for (nights, spread) in machines.into_iter().take(if is_full() { 5 } else { 1 }) {
        let [steady, creeping] = [1.0, 1.025].map(|creep| failed_histories(nights, spread, creep));
        println!(
            "{nights} nights within {spread}: {steady} steady and {creeping} creeping histories of 100 fail"
        );
        assert!(steady <= 5 && (nights < 10 || spread > 0.05 || creeping >= 95));
    }
}
