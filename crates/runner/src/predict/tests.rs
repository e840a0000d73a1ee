//! Profiles a server that is itself a model, on a virtual clock, and sets the fit beside its true settings.

use tokentime_model::{Basis, Caps, Costs, Known, Model, Order, Prober, Scheduler, fit};
use tokentime_record::{Engine, Nanos, Run};
use tokentime_sim::Curve;

use super::fitting::source_of;
use super::{Changes, Player};
use crate::RunSpec;
use crate::profile::run_of;
use crate::spec::Preset;
use tokentime_infer::MissCause;

const CAPS: Caps = Caps { duration: Nanos::from_secs(120), concurrency: 320, tokens: None };

fn server(order: Order, [slots, budget, cache]: [u64; 3], prefix_cache: bool) -> Model {
    let reported = |value| Known { value, basis: Basis::Reported };
    let scheduler = Scheduler {
        order,
        max_num_seqs: reported(slots),
        max_num_batched_tokens: reported(budget),
        kv_tokens: reported(cache),
        replicas: 1,
        prefix_cache: Some(prefix_cache),
        ..Scheduler::default()
    };
    let costs = Costs {
        decode_ms: Curve(vec![[1.0, 20.0], [8.0, 21.0], [9.0, 24.0], [128.0, 40.0]]),
        per_1k_context_ms: 0.15,
        compute_ms: Curve(vec![[0.0, 0.0], [200.0, 4.0], [1200.0, 84.0]]),
        overhead_ms: 3.7,
        front_end_ms: 0.3,
        noise: 0.02,
        ..Costs::default()
    };
    Model { scheduler, costs, ..Model::default() }
}

/// The server tells nothing of itself.
fn profile(truth: &Model) -> Model {
    let (mut prober, mut sources) = (Prober::new(CAPS), Vec::new());
    while let Some(probe) = prober.next_probe() {
        let seed = sources.len() as u64;
        let mut spec = run_of(&RunSpec::default(), &probe, 0, seed);
        let length = Nanos::from_millis((CAPS.duration.millis() * probe.share) as u64);
        (spec.load.duration, spec.load.grace) = (Some(length), Some(length));
        let player = Player::new(truth, Vec::new(), &spec, seed).unwrap();
        let mut run = player.ask(&spec, &Changes::new()).unwrap().answer().unwrap().run;
        (run.manifest.prediction, run.manifest.server.engine) = (None, Engine::default());
        prober.learn(&probe, &tokentime_summary::analyse(&run).unwrap());
        sources.push(source_of(&run).unwrap());
    }
    fit(&sources).unwrap()
}

#[track_caller]
fn assert_near(got: f64, want: f64, share: f64) {
    assert!((got / want - 1.0).abs() <= share, "{got} for {want}");
}

#[test]
fn a_profile_finds_the_limits_and_the_costs() {
    for (order, limits, prefix_cache) in
        [(Order::Mixed, [24, 512, 30_000], true), (Order::PrefillFirst, [100, 2048, 40_000], false)]
    {
        let got = profile(&server(order, limits, prefix_cache));
        let own = &got.scheduler;
        assert_eq!((own.order, own.prefix_cache), (order, Some(prefix_cache)));
        assert_eq!(own.max_num_seqs, Known { value: limits[0], basis: Basis::Found });
        for (known, want) in [(own.max_num_batched_tokens, limits[1]), (own.kv_tokens, limits[2])] {
            assert_near(known.limit().unwrap_or(0) as f64, want as f64, 0.1);
        }
        assert_near(got.step_ms(8, 1000), 21.0 + 1.2, 0.02);
        assert_near(got.step_ms(9, 1000), 24.0 + 1.35, 0.04);
        assert_near(got.first_token_ms(500), 4.0 + 20.0 + 28.0, 0.05);
    }
}

#[test]
fn a_limit_that_was_not_reached_is_not_claimed() {
    let own = profile(&server(Order::Mixed, [1000, 100_000, 10_000_000], true)).scheduler;
    assert_eq!(
        [own.max_num_seqs, own.max_num_batched_tokens, own.kv_tokens].map(|known| known.basis),
        [Basis::NotReached; 3]
    );
}

#[test]
fn a_batch_is_counted_on_its_own_replica() {
    let mut model = server(Order::Mixed, [100, 2048, 40_000], false);
    (model.scheduler.replicas, model.costs.noise) = (3, 0.0);
    (model.seen.batch_size, model.seen.context_tokens) = (4, 4096);
    let mut spec = RunSpec::default();
    (spec.load.concurrency, spec.load.requests) = (Some(24), Some(24));
    let player = Player::new(&model, Vec::new(), &spec, 1).unwrap();
    let outside =
        player.ask(&spec, &Changes::new()).unwrap().answer().unwrap().prediction().outside;
    // The replicas keep the same time, so their tokens alone would pass for one batch of 24.
    assert!(outside[0].message.starts_with("Up to 8 requests run together"), "{outside:?}");
}

#[test]
fn hits_on_the_chat_template_alone_show_a_prefix_cache() {
    let truth = server(Order::Mixed, [8, 2048, 40_000], true);
    let mut spec = RunSpec::default();
    (spec.load.concurrency, spec.load.requests) = (Some(2), Some(12));
    for (cached, want) in [(24, Some(true)), (0, None)] {
        let player = Player::new(&truth, Vec::new(), &spec, 1).unwrap();
        let mut run = player.ask(&spec, &Changes::new()).unwrap().answer().unwrap().run;
        let mut requests = Vec::new();
        run.for_each(|request| requests.push(request.clone())).unwrap();
        for request in &mut requests {
            request.asked_input_tokens = request.input_tokens.map(|all| all - 30);
            request.server.cached_tokens = Some(cached);
        }
        run.manifest.prediction = None;
        let source = source_of(&Run::new(run.manifest, run.log, requests)).unwrap();
        assert_eq!(fit(&[source]).unwrap().scheduler.prefix_cache, want);
    }
}

/// A session's context averages about 4,500 tokens beyond the system prompt.
#[test]
fn agents_miss_a_cache_that_is_too_small_or_that_another_replica_has() {
    let cause = |cache: u64, replicas: u64, header: Option<&str>| {
        let mut model = server(Order::Mixed, [100, 2048, cache], true);
        model.scheduler.replicas = replicas;
        let mut spec = RunSpec::default();
        (spec.prompts.preset, spec.sessions.session_header) =
            (Some(Preset::Agent), header.map(String::from));
        (spec.load.concurrency, spec.load.requests) = (Some(15), Some(30));
        let player = Player::new(&model, Vec::new(), &spec, 1).unwrap();
        let summary =
            player.ask(&spec, &Changes::new()).unwrap().answer().unwrap().analysis.summary;
        summary.deployment.misses.map(|misses| misses.cause)
    };
    assert_eq!(cause(400_000, 1, None), None);
    assert_eq!(cause(40_000, 1, None), Some(MissCause::Eviction));
    assert_eq!(cause(400_000, 2, None), Some(MissCause::Routing));
    assert_eq!(cause(400_000, 2, Some("X-Session")), None);
}

#[test]
fn a_run_of_agents_gives_a_model_with_no_system_prompt_in_its_template() {
    let truth = server(Order::Mixed, [100, 2048, 400_000], true);
    let mut spec = RunSpec::default();
    (spec.prompts.preset, spec.load.concurrency, spec.load.requests) =
        (Some(Preset::Agent), Some(6), Some(6));
    let ttft = |model: &Model| {
        let player = Player::new(model, Vec::new(), &spec, 1).unwrap();
        let answer = player.ask(&spec, &Changes::new()).unwrap().answer().unwrap();
        (answer.analysis.summary.latency_ms.ttft.unwrap().mean, answer.run)
    };
    let (want, mut run) = ttft(&truth);
    let mut requests = Vec::new();
    run.for_each(|request| requests.push(request.clone())).unwrap();
    // A real run leaves the system prompt out of its own counts, and vLLM gives no cached tokens.
    for request in &mut requests {
        request.asked_input_tokens = request.asked_input_tokens.map(|all| all - 2000);
        request.shared_tokens = request.shared_tokens.map(|all| all.saturating_sub(2000));
        request.server.cached_tokens = None;
    }
    run.manifest.prediction = None;
    let model = fit(&[source_of(&Run::new(run.manifest, run.log, requests)).unwrap()]).unwrap();
    assert_eq!((model.template_tokens, model.scheduler.prefix_cache), (0, Some(true)));
    assert_near(ttft(&model).0, want, 0.15);
}
