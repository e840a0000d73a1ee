//! Profiles a server that is itself a model, on a virtual clock, and sets the fit beside its true settings.

use tokentime_model::{Basis, Caps, Costs, Drafts, Known, Model, Order, Prober, Scheduler, fit};
use tokentime_record::{Changes, Engine, Lengths, Nanos, Run, SweepPlan};
use tokentime_sim::Curve;

use tokentime_summary::{Analysis, Sweep, next_setting};

use super::fitting::source_of;
use super::{Answer, Limit, Limits, Player};
use crate::RunSpec;
use crate::profile::run_of;
use crate::settings::Values;
use crate::spec::Preset;
use crate::sweep::{SweepSpec, aim};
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

fn means(model: &Model, users: u32) -> [f64; 2] {
    let mut spec = RunSpec::default();
    (spec.load.concurrency, spec.load.requests) = (Some(users), Some(200));
    spec.prompts.input_tokens = Some(Lengths::Uniform(600, 2400));
    let player = Player::new(model, Vec::new(), &spec, 1).unwrap();
    let latency =
        player.ask(&spec, &Changes::new()).unwrap().sketch(1.0).unwrap().summary.figures.latency_ms;
    [latency.ttft, latency.tpot].map(|own| own.unwrap().mean)
}

#[test]
fn a_profile_finds_the_kind_of_deployment_and_predicts_it() {
    let drafts = Drafts { tokens: 3, acceptance: 0.7, decay: 1.0, is_of_real_text: true };
    let changes: [&dyn Fn(&mut Model); 4] = [
        &|model| model.scheduler.ranks = Some(2),
        &|model| model.scheduler.stream_interval = Some(20),
        &|model| (model.scheduler.drafts, model.costs.draft_ms) = (Some(drafts), 1.0),
        &|model| {
            model.scheduler.prefill_replicas = Some(Known { value: 1, basis: Basis::Reported });
            (model.costs.prompt_step_ms, model.costs.hand_over_steps) = (15.0, 2.0);
        },
    ];
    let kind = |Model { scheduler: own, .. }: &Model| {
        let (drafts, slots) = (own.drafts.map(|own| own.tokens), own.max_num_seqs.value);
        (own.engines(), own.ranks, own.stream_interval, drafts, slots)
    };
    for change in changes {
        let mut truth = server(Order::Mixed, [16, 2048, 400_000], true);
        change(&mut truth);
        let got = profile(&truth);
        assert_eq!(kind(&got), kind(&truth));
        let ([ttft, tpot], [true_ttft, true_tpot]) = (means(&got, 12), means(&truth, 12));
        assert_near(ttft, true_ttft, 0.1);
        assert_near(tpot, true_tpot, 0.04);
    }
}

#[test]
fn a_run_of_agents_whose_contexts_were_evicted_can_be_fitted() {
    let truth = server(Order::Mixed, [100, 2048, 40_000], true);
    let mut spec = RunSpec::default();
    (spec.prompts.preset, spec.load.concurrency, spec.load.requests) =
        (Some(Preset::Agent), Some(10), Some(10));
    let answer = |model: &Model| {
        Player::new(model, Vec::new(), &spec, 1)
            .unwrap()
            .ask(&spec, &Changes::new())
            .unwrap()
            .answer()
            .unwrap()
    };
    let Answer { mut run, analysis } = answer(&truth);
    assert!(analysis.summary.deployment.misses.is_some());
    let mut requests = Vec::new();
    run.for_each(|request| requests.push(request.clone())).unwrap();
    requests.iter_mut().for_each(|request| request.server.cached_tokens = None);
    run.manifest.prediction = None;
    let model = fit(&[source_of(&Run::new(run.manifest, run.log, requests)).unwrap()]).unwrap();
    let ttft = |analysis: &Analysis| analysis.summary.latency_ms.ttft.unwrap().mean;
    assert_near(ttft(&answer(&model).analysis), ttft(&analysis), 0.15);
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

/// The truth is the rate at which half of all ten-minute runs pass.
#[test]
#[ignore = "takes minutes, unless it is built for release"]
fn by_hand_a_search_that_a_profile_aims_holds_the_limit_of_a_long_run() {
    const SEARCHES: u64 = 20;
    let truth = server(Order::Mixed, [256, 2048, 400_000], true);
    let mut values = Values::default();
    values.add("preset", ["chat"]);
    values.add("search", ["rate"]);
    values.add("slo", ["ttft:p99=1s", "tpot=50ms"]);
    let mut spec = SweepSpec::read(&values).unwrap();
    spec.run.url = vec!["http://127.0.0.1:1".into()];
    let passes_long = |rate: f64, seed| {
        let mut run = spec.run.clone();
        (run.load.rate, run.load.duration) = (Some(rate), Some(Nanos::from_secs(600)));
        run.load.grace = run.load.duration;
        let question =
            Player::new(&truth, Vec::new(), &run, seed).unwrap().ask(&run, &Changes::new());
        question.unwrap().sketch(1.0).unwrap().summary.figures.slo.unwrap().met == Some(true)
    };
    let holds = |[low, high]: [f64; 2], limit: f64| (low..=high).contains(&limit);
    let limit = (0..5).fold([6.0f64, 9.0], |[low, high], _| {
        let rate = (low * high).sqrt();
        if (0..21).filter(|&seed| passes_long(rate, seed)).count() > 10 {
            [rate, high]
        } else {
            [low, rate]
        }
    });
    let limit = limit[0].midpoint(limit[1]);
    let model = profile(&truth);
    let predicted =
        Limits::new(&model, &spec, 0).unwrap().of(&[Changes::new()], None).unwrap()[0].unwrap();
    let predicted =
        Limits::new(&model, &spec, 0).unwrap().typical(&Changes::new(), predicted).unwrap();
    let search =
        aim::aimed(&spec, spec.plan().unwrap().search.unwrap(), predicted.load, aim::WINDOW_S);
    let plan = SweepPlan { search: Some(search), ..spec.plan().unwrap() };
    let (server, own) = (Limits::new(&truth, &spec, 0).unwrap(), Changes::new());
    let find = |number: u64| {
        let limits = Limits::new(&model, &spec, 100 * number).unwrap();
        let seed = aim::seed_for(&spec, search, &limits, (&own, predicted)).unwrap().unwrap();
        let mut points = Vec::new();
        while let Some(setting) = next_setting(&plan, &points) {
            let at = Limit { load: setting["rate"].as_f64().unwrap(), ..predicted };
            points.push(server.short_point(&own, at, search.aim.unwrap().requests, seed).unwrap());
        }
        Sweep::new(&plan, points).best_range.unwrap().map(|end| end.unwrap().as_f64().unwrap())
    };
    let ranges = Vec::from_iter((0..SEARCHES).map(find));
    let held = ranges.iter().filter(|&&range| holds(range, limit)).count() as u64;
    println!(
        "the limit is {limit:.2} for a predicted {:.2}, and {held} of {SEARCHES} ranges held it: {ranges:?}",
        predicted.load
    );
    assert!(held * 10 >= SEARCHES * 9 && ranges.iter().all(|[low, high]| high / low <= 1.2));
}
