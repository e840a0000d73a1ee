//! Draws varied worlds, each with one planted cause or none.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng as Rng;
use tokentime_record::{Arrival, Load, Nanos};
use tokentime_sim::{Config, Costs, Pauses, Policy, Timing};

use crate::world::*;

const REQUESTS: usize = 120;
/// Prefill is no cause of its own while it is under this share of TPOT.
const QUIET_PREFILL_SHARE: f64 = 0.2;
/// A cause that does not take hold in this many worlds is planted wrongly.
const MAX_DRAWS: usize = 200;

/// Spread evenly over the orders of magnitude.
pub(crate) fn between(rng: &mut Rng, low: f64, high: f64) -> f64 {
    rng.random_range(low.ln()..high.ln()).exp()
}

fn closed(concurrency: f64) -> Load {
    Load::Closed { concurrency: concurrency.ceil() as u32 }
}

fn nanos(value: f64) -> Nanos {
    Nanos::new(value as u64)
}

fn lengths(rng: &mut Rng, input: f64, output: f64) -> Vec<(u32, u32)> {
    let spread = *[0.0, 0.3, 0.8].choose(rng).unwrap();
    let mut length =
        |mean: f64| (mean * (1.0 + spread * rng.random_range(-1.0..1.0))).max(4.0) as u32;
    (0..REQUESTS).map(|_| (length(input), length(output))).collect()
}

fn batching_engine(rng: &mut Rng, step: f64, prefill_per_token: f64) -> Config {
    let costs = Costs {
        step: nanos(step),
        step_per_seq: nanos(step * between(rng, 0.002, 0.03)),
        step_per_1k_context: nanos(step * between(rng, 0.0005, 0.01)),
        prefill_per_token: nanos(prefill_per_token),
        // Attention costs as much as the rest of prefill in a prompt of 10,000 to 100,000 tokens.
        prefill_per_1m_pairs: nanos(prefill_per_token * 2e6 / between(rng, 1e4, 1e5)),
    };
    Config {
        timing: Timing::Batching(costs),
        kv_tokens: Some(1 << 20),
        block_tokens: 16,
        max_batched_tokens: *[None, Some(512), Some(2048), Some(8192)].choose(rng).unwrap(),
        policy: if rng.random_bool(0.3) { Policy::PrefillFirst } else { Policy::Mixed },
        noise: *[0.0, 0.02, 0.05].choose(rng).unwrap(),
        seed: rng.random(),
        ..Config::default()
    }
}

/// A server with room for its load.
fn healthy(rng: &mut Rng) -> World {
    let (input, output) = (between(rng, 32.0, 2000.0), between(rng, 16.0, 120.0));
    let concurrency = between(rng, 0.6, 32.0).ceil();
    let step = between(rng, 4e6, 30e6);
    // One prompt for each user takes little of a reply's time, and is too short to be a stall.
    let most_prefill = (QUIET_PREFILL_SHARE * output * step).min(3e8) / concurrency / input;
    let prefill_per_token = between(rng, 1e4, 2e5).min(most_prefill);
    let engine = if rng.random_bool(0.8) {
        batching_engine(rng, step, prefill_per_token)
    } else {
        let timing = Timing::Fixed { first: nanos(between(rng, 2e7, 5e8)), gap: nanos(step) };
        Config { timing, ..Config::default() }
    };
    let mut world = World {
        engine: Config {
            max_seqs: 1000,
            prefix_cache: rng.random(),
            stream_interval: if rng.random_bool(0.1) { rng.random_range(2..=6) } else { 1 },
            replica_speeds: vec![1.0; if rng.random_bool(0.1) { 2 } else { 1 }],
            ..engine
        },
        reports: *[Reports::Nothing, Reports::Metrics, Reports::EachRequest].choose(rng).unwrap(),
        scrape_interval: Some(MS(1000)),
        lengths: lengths(rng, input, output),
        jitter: nanos(between(rng, 2e4, 1e6)),
        seed: rng.random(),
        ..World::fixed_timing(1, closed(concurrency), 0)
    };
    if rng.random() {
        world.load =
            open(capacity(&world, concurrency as usize) * rng.random_range(0.1..0.7), None, rng);
    }
    world
}

fn open(rate: f64, cap: Option<u32>, rng: &mut Rng) -> Load {
    Load::Open {
        rate,
        cap,
        arrival: *[Arrival::Poisson, Arrival::Poisson, Arrival::Constant].choose(rng).unwrap(),
    }
}

/// The requests a second that the server finishes with this many in flight.
pub(crate) fn capacity(world: &World, in_flight: usize) -> f64 {
    let played =
        World { load: closed(in_flight as f64), reports: Reports::Nothing, ..world.clone() }.play();
    played.requests.len() as f64 * 1e9
        / played.requests.iter().map(|request| request.end.get()).max().unwrap() as f64
}

pub(crate) fn few_slots(world: &mut World, rng: &mut Rng) -> usize {
    world.engine.replica_speeds = vec![1.0];
    world.engine.max_seqs = between(rng, 1.0, 13.0) as usize;
    world.engine.max_seqs
}

pub(crate) fn queueing(world: &mut World, rng: &mut Rng) {
    world.load = closed(few_slots(world, rng) as f64 * between(rng, 1.3, 6.0));
    // From a single burst to a long run.
    let at_once = f64::from(world.load.slots().unwrap());
    world.lengths.truncate(between(rng, at_once, 120.0) as usize);
}

fn mean_input(world: &World) -> f64 {
    world.lengths.iter().map(|&(input, _)| f64::from(input)).sum::<f64>() / REQUESTS as f64
}

fn mean_output(world: &World) -> f64 {
    world.lengths.iter().map(|&(_, output)| f64::from(output)).sum::<f64>() / REQUESTS as f64
}

/// One batching replica, whose mean prompt takes as long as this many steps.
fn with_prefill_steps(world: &mut World, rng: &mut Rng, steps: f64) {
    let step = between(rng, 8e6, 30e6);
    let engine = batching_engine(rng, step, step * steps / mean_input(world));
    world.engine = Config { max_seqs: 1000, ..engine };
}

/// The cache holds a few whole requests, and there are several times as many users.
fn small_kv_cache(world: &mut World, rng: &mut Rng) {
    with_prefill_steps(world, rng, 0.3);
    let fitting = between(rng, 4.0, 12.0);
    world.engine.kv_tokens = Some((fitting * (mean_input(world) + mean_output(world))) as u64);
    world.load = closed(fitting * between(rng, 2.0, 4.0));
}

/// Replies outgrow their short prompts, so more start than the cache can finish.
fn preemption(world: &mut World, rng: &mut Rng) {
    for (input, output) in &mut world.lengths {
        *input = (*input).min(*output * 2);
    }
    small_kv_cache(world, rng);
    world.reports = Reports::Metrics;
}

fn prefill_overload(world: &mut World, rng: &mut Rng) {
    let (input, output) = (between(rng, 2000.0, 8000.0), between(rng, 16.0, 60.0));
    world.lengths = lengths(rng, input, output);
    let steps = between(rng, 10.0, 30.0);
    with_prefill_steps(world, rng, steps);
    world.engine.max_batched_tokens = Some(*[1024, 2048].choose(rng).unwrap());
    world.engine.kv_tokens = Some(1 << 23);
    world.load = open(capacity(world, REQUESTS) * between(rng, 1.5, 3.0), None, rng);
}

/// In the time of one reply, the other users' prompts take about as long as its decoding.
fn prefill_interference(world: &mut World, rng: &mut Rng) {
    let (input, output) = (between(rng, 1000.0, 4000.0), between(rng, 60.0, 160.0));
    world.lengths = lengths(rng, input, output);
    // Users whose replies are equally long would stay in step, and prefill together.
    for (_, reply) in &mut world.lengths {
        *reply = (output * rng.random_range(0.5..1.5)) as u32;
    }
    let users = between(rng, 6.0, 20.0);
    let steps = between(rng, 0.8, 1.6) * output / users;
    with_prefill_steps(world, rng, steps);
    world.engine.max_batched_tokens = *[None, Some(2048), Some(8192)].choose(rng).unwrap();
    world.load = closed(users);
}

/// The engine stands still for 10% to 25% of its time, in 5 to 10 pauses.
fn pauses(world: &mut World, rng: &mut Rng) {
    with_prefill_steps(world, rng, 0.5);
    let users = rng.random_range(3..10);
    world.load = closed(users as f64);
    let every = (REQUESTS as f64 / capacity(world, users) / between(rng, 5.0, 10.0)).max(1.5) * 1e9;
    let length = every * between(rng, 0.1, 0.25);
    world.engine.pauses = Some(Pauses { every: nanos(every), length: nanos(length) });
}

fn slow_replica(world: &mut World, rng: &mut Rng) {
    with_prefill_steps(world, rng, 0.5);
    world.engine.replica_speeds = vec![1.0; rng.random_range(2..=3)];
    world.engine.replica_speeds[1] = 1.0 / between(rng, 1.6, 3.0);
    world.load = closed(between(rng, 8.0, 24.0));
}

/// The front end passes a half to a quarter of the requests that the engine could serve.
fn serial_front_end(world: &mut World, rng: &mut Rng) {
    with_prefill_steps(world, rng, 0.5);
    let users = rng.random_range(8..24);
    world.load = closed(users as f64);
    world.engine.faults.serial_front_end =
        nanos(1e9 * between(rng, 2.0, 4.0) / capacity(world, users));
}

/// What requests really waited for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Limit {
    Nothing,
    Slots,
    KvCache,
    Prefill,
    FrontEnd,
}

#[derive(Clone, Copy)]
pub(crate) struct Cause {
    pub(crate) name: &'static str,
    /// The run's one warning must be among these.
    pub(crate) codes: &'static [&'static str],
    pub(crate) limit: Limit,
    pub(crate) plant: fn(&mut World, &mut Rng),
    /// Whether the engine's own account shows this cause and no other. If not, it is drawn again.
    pub(crate) holds: fn(&Played) -> bool,
}

fn has_quiet_prefill(played: &Played) -> bool {
    played.true_steps.is_none_or(|steps| steps.prefill_share_of_tpot < QUIET_PREFILL_SHARE)
}

pub(crate) const HEALTHY: Cause = Cause {
    name: "healthy",
    codes: &[],
    limit: Limit::Nothing,
    plant: |_, _| {},
    holds: has_quiet_prefill,
};

/// A cause that is named after its code, and makes nothing wait in the server.
const fn cause(codes: &'static [&'static str], plant: fn(&mut World, &mut Rng)) -> Cause {
    Cause { name: codes[0], codes, plant, ..HEALTHY }
}

pub(crate) const SLOTS: Cause =
    Cause { limit: Limit::Slots, ..cause(&["server-queueing"], queueing) };
pub(crate) const KV_CACHE: Cause = Cause {
    name: "full KV cache",
    limit: Limit::KvCache,
    ..cause(&["server-queueing", "preemption"], small_kv_cache)
};
pub(crate) const INTERFERENCE: Cause = Cause {
    holds: |played| played.true_steps.is_some_and(|steps| steps.prefill_share_of_tpot > 0.35),
    ..cause(&["prefill-interference"], prefill_interference)
};
pub(crate) const PAUSES: Cause = Cause {
    holds: |played| {
        has_quiet_prefill(played)
            && played.true_steps.is_some_and(|steps| steps.paused_share > 0.08)
    },
    ..cause(&["server-pauses"], pauses)
};
pub(crate) const SLOW_REPLICA: Cause = cause(&["uneven-replicas"], slow_replica);

pub(crate) const CAUSES: [Cause; 16] = [
    SLOTS,
    Cause {
        limit: Limit::Slots,
        ..cause(&["overload"], |world, rng| {
            let slots = few_slots(world, rng);
            world.load = open(capacity(world, slots) * between(rng, 1.5, 4.0), None, rng);
        })
    },
    cause(&["rate-not-met"], |world, rng| {
        let cap = rng.random_range(1..8);
        world.load = open(capacity(world, cap) * between(rng, 1.3, 4.0), Some(cap as u32), rng);
    }),
    cause(&["warm-cache"], |world, rng| {
        world.engine.prefix_cache = true;
        world.distinct_prompts = rng.random_range(1..40);
    }),
    cause(&["short-outputs"], |world, rng| {
        world.engine.faults.stop_after =
            Some((mean_output(world) * rng.random_range(0.2..0.8)) as u32);
    }),
    cause(&["length-mismatch"], |world, rng| {
        world.context = (mean_input(world) * rng.random_range(0.2..0.8)) as u32;
    }),
    cause(&["buffered-stream"], |world, _| world.engine.faults.buffer = true),
    cause(&["stalls"], |world, rng| {
        world.engine.faults.stall = MS(rng.random_range(700..3000));
        world.engine.faults.every = rng.random_range(2..30);
    }),
    cause(&["not-steady"], |world, rng| {
        world.load = closed(between(rng, 0.6, 12.0));
        world.slowdown = between(rng, 1.6, 3.0);
    }),
    KV_CACHE,
    Cause {
        name: "preemption",
        plant: preemption,
        holds: |played| has_quiet_prefill(played) && played.preemptions > 0,
        ..KV_CACHE
    },
    Cause {
        name: "prefill overload",
        limit: Limit::Prefill,
        holds: |played| played.true_steps.is_some_and(|steps| steps.prefill_share > 0.6),
        ..cause(&["overload"], prefill_overload)
    },
    INTERFERENCE,
    PAUSES,
    SLOW_REPLICA,
    Cause {
        name: "serial front end",
        limit: Limit::FrontEnd,
        ..cause(&["server-queueing"], serial_front_end)
    },
];

/// Worlds with the cause in them, each with its run.
pub(crate) fn trials(salt: u64, count: u64, cause: Cause) -> impl Iterator<Item = (World, Played)> {
    let base: u64 = std::env::var("TOKENTIME_STUDY_SEED").map_or(0, |seed| seed.parse().unwrap());
    (0..count).map(move |number| {
        let mut rng = Rng::seed_from_u64(base << 32 | salt << 16 | number);
        let draw = || {
            let mut world = healthy(&mut rng);
            (cause.plant)(&mut world, &mut rng);
            let played = world.play();
            (world, played)
        };
        let mut draws = std::iter::repeat_with(draw).take(MAX_DRAWS);
        draws.find(|(_, played)| (cause.holds)(played)).expect(cause.name)
    })
}
