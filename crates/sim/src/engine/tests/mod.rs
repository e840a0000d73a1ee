mod deployments;

use tokentime_record::Nanos;

use super::*;

const MS: fn(u64) -> Nanos = Nanos::from_millis;

/// An engine with jobs given as arrival, input and output. All share their prompt.
fn engine_with(config: &Config, jobs: &[(u64, u32, u32)]) -> Engine {
    let mut engine = Engine::new(config);
    for (&(arrived, input_tokens, output_tokens), id) in jobs.iter().zip(0..) {
        let blocks = (0..u64::from(input_tokens / BLOCK_TOKENS)).collect();
        engine.submit(Job {
            id,
            arrived: RunTime::from_millis(arrived),
            input_tokens,
            output_tokens,
            blocks,
            shared_tokens: 0,
            context: None,
            prefix: None,
        });
    }
    engine
}

fn play_until(engine: &mut Engine, millis: u64) -> (Vec<Token>, Vec<Step>) {
    let (mut tokens, mut steps) = (Vec::new(), Vec::new());
    while engine.advance(RunTime::from_millis(millis), &mut tokens) {
        steps.extend(engine.ended_step());
    }
    (tokens, steps)
}

fn play(config: &Config, jobs: &[(u64, u32, u32)]) -> (Vec<Token>, Vec<Step>) {
    play_until(&mut engine_with(config, jobs), 1 << 30)
}

/// Each job's token times, in ms.
fn token_times(config: Config, jobs: &[(u64, u32, u32)]) -> Vec<Vec<u64>> {
    let (tokens, _) = play(&config, jobs);
    let times = |id| tokens.iter().filter(|t| t.id == id).map(|t| t.at.get() / 1_000_000).collect();
    (0..jobs.len() as u64).map(times).collect()
}

fn costs() -> Costs {
    Costs { step: MS(10), prefill_per_token: MS(1), step_per_seq: MS(2), ..Costs::default() }
}

fn batching(max_seqs: usize) -> Config {
    Config { max_seqs, timing: Timing::Batching(costs()), ..Config::default() }
}

fn has_series(engine: &Engine, name: &str, replica: u32, value: f64) -> bool {
    let line = format!("vllm:{name}{{engine=\"{replica}\",model_name=\"simulated\"}} {value}\n");
    engine.prometheus().contains(&line)
}

fn fixed(max_seqs: usize) -> Config {
    Config { max_seqs, timing: Timing::Fixed { first: MS(100), gap: MS(10) }, ..Config::default() }
}

#[test]
fn a_newcomer_joins_at_the_next_step_and_slows_it() {
    // Steps: 10 + 20; 10 + 5 + 2; 10 + 2 + 2; 10 + 2.
    assert_eq!(
        token_times(batching(8), &[(0, 20, 4), (1, 5, 2)]),
        [vec![30, 47, 61, 73], vec![47, 61]]
    );
}

#[test]
fn jobs_past_the_limit_wait_and_an_idle_engine_starts_at_once() {
    assert_eq!(
        token_times(batching(1), &[(0, 20, 2), (0, 20, 2), (500, 20, 2)]),
        [[30, 42], [72, 84], [530, 542]]
    );
}

#[test]
fn with_fixed_timing_and_one_slot_each_job_waits_for_the_one_before() {
    let times = token_times(fixed(1), &[(0, 32, 11); 5]);
    assert_eq!(times.iter().map(|t| t[0]).collect::<Vec<_>>(), [100, 300, 500, 700, 900]);
    assert_eq!(times[4][10], 1000);
}

#[test]
fn a_cached_block_is_not_computed_again() {
    let config = Config { prefix_cache: true, ..batching(8) };
    assert_eq!(token_times(config, &[(0, 20, 1), (100, 20, 1)]), [[30], [114]]);
}

#[test]
fn a_full_kv_cache_preempts_the_newest_which_then_starts_over() {
    // After two tokens each they hold 24. The second comes back at 56, to compute 12 tokens.
    let config = Config { kv_tokens: Some(23), ..batching(8) };
    assert_eq!(token_times(config, &[(0, 10, 3), (0, 10, 3)]), [[30, 44, 56], [30, 44, 78]]);
}

#[test]
fn faults_change_when_tokens_leave() {
    let none = Faults::default();
    let cases: [(Faults, &[u64]); 5] = [
        (Faults { front_end: MS(80), ..none }, &[180, 190, 200, 210, 220]),
        (Faults { buffer: true, ..none }, &[140; 5]),
        (Faults { stall: MS(1000), ..none }, &[100, 110, 120, 1130, 1140]),
        (Faults { stop_after: Some(2), ..none }, &[100, 110]),
        (Faults { error: true, every: 2, ..none }, &[100, 110, 120, 130, 140]),
    ];
    for (faults, want) in cases {
        assert_eq!(token_times(Config { faults, ..fixed(1) }, &[(0, 8, 5)]), [want], "{faults:?}");
    }
}

#[test]
fn a_long_prompt_gets_what_decoding_leaves_of_the_token_budget() {
    // Steps: 10 + 4; twice 10 + 2 + 9; 10 + 2 + the last 2, and 3 of the third prompt.
    let config = Config { max_batched_tokens: Some(10), ..batching(8) };
    let times = token_times(config, &[(0, 4, 4), (1, 20, 1), (1, 3, 1)]);
    assert_eq!(times, [vec![14, 35, 56, 73], vec![73], vec![73]]);
}

#[test]
fn drafted_tokens_count_against_the_token_budget() {
    let drafting = Some(Drafting { tokens: 3, acceptance: 0.0, decay: 1.0, cost: Nanos::ZERO });
    let config = Config { max_batched_tokens: Some(10), drafting, ..batching(8) };
    let (_, steps) = play(&config, &[(0, 4, 3), (1, 20, 1)]);
    assert_eq!(steps.iter().map(|step| step.prefill_tokens).collect::<Vec<_>>(), [4, 6, 6, 8]);
}

#[test]
fn with_prefill_first_decoding_waits_for_every_chunk() {
    // Steps: 10 + 4; twice 10 + 10; 10 + 2 + 2; 10 + 2.
    let config =
        Config { max_batched_tokens: Some(10), policy: Policy::PrefillFirst, ..batching(8) };
    assert_eq!(token_times(config, &[(0, 4, 3), (1, 20, 2)]), [vec![14, 68, 80], vec![54, 68]]);
}

#[test]
fn context_slows_decoding_until_its_sequence_ends() {
    // At 1 ms a token: 10 + 30; 10 + 4 + 11 + 21; 10 + 2 + 12.
    let timing = Timing::Batching(Costs { step_per_1k_context: MS(1000), ..costs() });
    let times = token_times(Config { timing, ..batching(8) }, &[(0, 10, 3), (0, 20, 2)]);
    assert_eq!(times, [vec![40, 86, 110], vec![40, 86]]);
}

#[test]
fn attention_costs_the_same_however_a_prompt_is_chunked() {
    // 20 tokens make 210 pairs, at 1 ms each. Each step adds 10.
    let timing = Timing::Batching(Costs { prefill_per_1m_pairs: MS(1_000_000), ..costs() });
    for (max_batched_tokens, want) in [(None, 240), (Some(8), 260)] {
        let config = Config { timing, max_batched_tokens, ..batching(8) };
        assert_eq!(token_times(config, &[(0, 20, 1)]), [[want]], "{max_batched_tokens:?}");
    }
}

#[test]
fn a_partly_filled_block_is_taken_whole() {
    // 60 tokens are three whole blocks of 16, and a prompt of 17 takes two.
    for (block_tokens, want) in [(1, [[44], [44]]), (16, [[27], [54]])] {
        let config = Config { kv_tokens: Some(60), block_tokens, ..batching(8) };
        assert_eq!(token_times(config, &[(0, 17, 1); 2]), want, "blocks of {block_tokens}");
    }
}

#[test]
fn growing_into_a_new_block_can_preempt() {
    // At 54 both hold 17 tokens and need a second block. The newer is computed again from 66.
    let config = Config { kv_tokens: Some(48), block_tokens: 16, ..batching(8) };
    assert_eq!(token_times(config, &[(0, 15, 3); 2]), [[40, 54, 66], [40, 54, 93]]);
}

#[test]
fn a_preempted_request_finds_the_blocks_that_were_not_needed_meanwhile() {
    // After three tokens both hold 33 tokens, and need a third block of the five. The newer is preempted, and its two
    // whole blocks stay. If the older ends at once, it computes 1 token. If that takes a fourth block, 17.
    let config =
        Config { kv_tokens: Some(80), block_tokens: 16, prefix_cache: true, ..batching(8) };
    for (older_output, want) in [(4, 1), (20, 17)] {
        let mut engine = Engine::new(&config);
        for (id, output_tokens) in [(0, older_output), (1, 4)] {
            let (arrived, blocks) = (RunTime::START, Vec::new());
            engine.submit(Job {
                id,
                arrived,
                input_tokens: 30,
                output_tokens,
                blocks,
                shared_tokens: 0,
                context: None,
                prefix: None,
            });
        }
        let (tokens, steps) = play_until(&mut engine, 10_000);
        assert_eq!(steps.last().unwrap().prefill_tokens, want);
        assert!(tokens.iter().all(|token| token.cached_tokens == 0));
    }
}

#[test]
fn cancelled_sequences_give_back_their_cache_and_context() {
    let config = Config { kv_tokens: Some(100), max_batched_tokens: Some(10), ..batching(8) };
    let mut engine = engine_with(&config, &[(0, 4, 9), (0, 4, 9), (0, 50, 9)]);
    play_until(&mut engine, 21);
    assert!(has_series(&engine, "kv_cache_usage_perc", 0, 0.6));
    engine.cancel(0, RunTime::from_millis(21));
    engine.cancel(2, RunTime::from_millis(21));
    assert!(has_series(&engine, "kv_cache_usage_perc", 0, 0.05));
    let (_, steps) = play_until(&mut engine, 1000);
    assert_eq!((steps[1].decoding, steps[1].context_tokens, steps[1].prefill_tokens), (1, 6, 0));
    assert!(has_series(&engine, "kv_cache_usage_perc", 0, 0.0));
}

#[test]
fn noise_has_the_mean_and_spread_asked_for_and_follows_its_seed() {
    let durations = |seed| -> Vec<f64> {
        let (_, steps) = play(&Config { noise: 0.2, seed, ..batching(8) }, &[(0, 2, 10_000)]);
        steps.iter().map(|step| step.duration.millis()).collect()
    };
    let all = durations(1);
    let mean = all.iter().sum::<f64>() / 1e4;
    let deviation = (all.iter().map(|time| (time - mean).powi(2)).sum::<f64>() / 1e4).sqrt();
    // 20% of 12 ms is 2.4, so the mean's standard error is 0.024.
    assert!((mean - 12.0).abs() < 0.1 && (deviation - 2.4).abs() < 0.1, "{mean}, {deviation}");
    assert!(all == durations(1) && all != durations(2));
}

#[test]
fn a_pause_holds_up_only_the_work_that_it_overlaps() {
    // The engine stands still from 100 to 130, from 200 to 230, and so on.
    let pauses = Some(Pauses { every: MS(100), length: MS(30) });
    let cases = [
        ("ends as it begins", 0, 90, 100),
        ("runs into it", 90, 10, 140),
        ("arrives in it", 110, 10, 150),
        ("arrives after it", 130, 10, 150),
        ("spans two", 0, 190, 260),
    ];
    for (name, arrived, input, want) in cases {
        let times = token_times(Config { pauses, ..batching(8) }, &[(arrived, input, 1)]);
        assert_eq!(times, [[want]], "{name}");
    }
}

#[test]
fn a_stream_interval_holds_all_but_the_first_and_last_tokens() {
    let (tokens, _) = play(&Config { stream_interval: 3, ..fixed(1) }, &[(0, 8, 9)]);
    let events: Vec<_> =
        tokens.iter().map(|t| (t.at.get() / 1_000_000, t.number, t.count)).collect();
    assert_eq!(events, [(100, 1, 1), (130, 4, 3), (160, 7, 3), (180, 9, 2)]);
}

#[test]
fn replicas_take_requests_in_turn_and_keep_their_own_time() {
    // The first has two jobs: 10 + 20, then 10 + 4. The second has one: twice 10 + 10, and 10 + 2.
    let config = Config { replica_speeds: vec![1.0, 0.5], ..batching(8) };
    let mut engine = engine_with(&config, &[(0, 10, 2); 3]);
    play_until(&mut engine, 1);
    assert!(has_series(&engine, "num_requests_running", 0, 2.0));
    assert!(has_series(&engine, "num_requests_running", 1, 1.0));
    assert_eq!(token_times(config, &[(0, 10, 2); 3]), [[30, 44], [40, 64], [30, 44]]);
}

#[test]
fn a_serial_front_end_queues_requests_where_the_engine_cannot_see_them() {
    let faults = Faults { serial_front_end: MS(100), ..Faults::default() };
    let config = Config { faults, ..batching(8) };
    let jobs = [(0, 10, 1), (0, 10, 1), (500, 10, 1)];
    let mut engine = engine_with(&config, &jobs);
    play_until(&mut engine, 150);
    assert!(has_series(&engine, "num_requests_waiting", 0, 0.0));
    assert!(has_series(&engine, "num_requests_running", 0, 0.0));
    play_until(&mut engine, 1000);
    assert!(has_series(&engine, "request_queue_time_seconds_sum", 0, 0.0));
    assert_eq!(token_times(config, &jobs), [[120], [220], [620]]);
}

#[test]
fn a_step_says_where_its_time_went() {
    let pauses = Some(Pauses { every: MS(40), length: MS(7) });
    let (_, steps) = play(&Config { pauses, ..batching(8) }, &[(0, 20, 2), (1, 5, 1)]);
    assert_eq!((steps[0].duration, steps[0].prefill), (MS(30), MS(30)));
    let second = Step {
        replica: 0,
        end: RunTime::from_millis(54),
        duration: MS(10 + 2 + 5 + 7),
        prefill: MS(5),
        pause: MS(7),
        decoding: 1,
        context_tokens: 21,
        prefill_tokens: 5,
        first_tokens: 1,
    };
    assert_eq!(steps[1..], [second]);
}
