//! A step takes 10 ms, 2 ms more for each sequence that decodes, and 1 ms for each token of a prompt.

use super::*;

fn split(prefill_replicas: u32, transfer_ms: u64) -> Config {
    let split = Split {
        prefill_replicas,
        transfer_per_1k_tokens: MS(1000 * transfer_ms),
        hand_over_steps: 0.0,
    };
    Config { split: Some(split), ..batching(8) }
}

#[test]
fn ranks_in_lockstep_each_have_slots_and_all_wait_for_the_slowest() {
    // The second rank reads its prompt from 42 to 152, and the first decodes only one token meanwhile.
    let times = token_times(Config { ranks: 2, ..batching(1) }, &[(0, 20, 4), (35, 100, 2)]);
    assert_eq!(times, [vec![30, 42, 152, 164], vec![152, 164]]);
}

#[test]
fn a_split_reads_prompts_apart_and_the_first_token_comes_from_the_decode_pool() {
    // The prompts are read by 30 and 140. The decode engine computes only each one's last token.
    let times = token_times(split(1, 0), &[(0, 20, 3), (1, 100, 2)]);
    assert_eq!(times, [vec![41, 53, 65], vec![151, 163]]);
    assert_eq!(token_times(split(2, 0), &[(0, 20, 3), (1, 100, 2)])[1], [122, 134]);
}

#[test]
fn a_link_takes_one_context_at_a_time() {
    // Both are read by 30, and each takes 100 ms on the link.
    assert_eq!(token_times(split(2, 5), &[(0, 20, 1), (0, 20, 1)]), [[141], [241]]);
}

#[test]
fn a_request_can_be_cancelled_in_either_pool() {
    for at in [10, 100] {
        let mut engine = engine_with(&split(1, 5), &[(0, 20, 2)]);
        play_until(&mut engine, at);
        engine.cancel(0, RunTime::from_millis(at));
        assert_eq!(play_until(&mut engine, 1000).0, []);
    }
}

#[test]
fn room_that_is_kept_for_output_makes_a_queue() {
    // Both prompts fit into 100 tokens, but not with 35 more for each.
    for (output_reserve, first_token) in [(0.0, 50), (1.0, 30 + 34 * 12 + 30)] {
        let config = Config { kv_tokens: Some(100), output_reserve, ..batching(8) };
        assert_eq!(token_times(config, &[(0, 20, 35), (0, 20, 35)])[1][0], first_token);
    }
}

/// Prefixes of 160 tokens, in a cache that has room for one beside a running request.
fn cached_and_first_token_ms(cpu_cache: Option<CpuCache>) -> Vec<(u32, u64)> {
    let config = Config { kv_tokens: Some(400), prefix_cache: true, cpu_cache, ..batching(8) };
    let mut engine = Engine::new(&config);
    for ((prefix, shared_tokens), id) in
        [(1, 0), (1, 160), (2, 0), (3, 0), (1, 160)].into_iter().zip(0..)
    {
        let (arrived, prefix) =
            (RunTime::from_millis(1000 * id), Some(Prefix { id: prefix, tokens: 160 }));
        engine.submit(Job {
            id,
            arrived,
            input_tokens: 200,
            output_tokens: 1,
            shared_tokens,
            prefix,
            ..Job::default()
        });
    }
    let tokens = play_until(&mut engine, 9000).0;
    tokens.iter().map(|token| (token.cached_tokens, token.at.get() / 1_000_000 % 1000)).collect()
}

#[test]
fn an_evicted_prefix_is_computed_again_unless_a_second_tier_has_it() {
    let (miss, hit) = ((0, 210), (160, 50));
    assert_eq!(cached_and_first_token_ms(None), [miss, hit, miss, miss, miss]);
    let cpu = CpuCache { tokens: 10_000, fetch_share: 0.1 };
    assert_eq!(cached_and_first_token_ms(Some(cpu)), [miss, hit, miss, miss, (160, 50 + 16)]);
}

#[test]
fn later_tokens_of_a_draft_are_accepted_less_often() {
    let drafting = Drafting { tokens: 3, acceptance: 0.8, decay: 0.5, cost: Nanos::ZERO };
    let want = 0.8 + 0.8 * 0.4 + 0.8 * 0.4 * 0.2;
    assert!((drafting.mean_accepted() - want).abs() < 1e-9);
    assert!(
        (Drafting { acceptance: 0.1, ..drafting }.accepting(want).acceptance - 0.8).abs() < 1e-5
    );
    let (tokens, _) = play(&Config { drafting: Some(drafting), ..batching(8) }, &[(0, 1, 20_000)]);
    let drafts = tokens[tokens.len() - 1].drafts;
    assert!((f64::from(drafts.accepted) / f64::from(drafts.steps) - want).abs() < 0.03);
}
