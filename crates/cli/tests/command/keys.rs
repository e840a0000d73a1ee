//! Where keys go. A mock on loopback plays the proxy, and so sees what another host would get.

use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::mock::{Mock, fine, status};
use crate::tool::{Ran, Tool};

const KEY: &str = "sk-secret";
const HOST: &str = "http://llm.invalid";

/// Gives how it ended, and whether the key was sent. Without the key, every answer is 401.
fn through_proxy(line: &str, variables: &[(&str, &str)]) -> (Ran, bool) {
    let was_sent = Arc::new(Mutex::new(false));
    let flag = was_sent.clone();
    let proxy = Mock::with_routes(move |seen| {
        if !seen.head.contains(KEY) {
            return status(401, json!({"error": "no key"}));
        }
        *flag.lock().unwrap() = true;
        if seen.head.contains("completions") { fine(seen) } else { status(404, json!({})) }
    });
    let tool = Tool::new();
    let ran = tool.command(line).env("HTTP_PROXY", &proxy.url).envs(variables.to_vec()).output();
    (ran.unwrap().into(), *was_sent.lock().unwrap())
}

#[test]
fn a_providers_key_is_withheld_from_other_hosts_and_a_refusal_says_so() {
    let cases = [
        ("OPENAI_API_KEY", "run HOST"),
        ("OPENAI_API_KEY", "run HOST --api anthropic"),
        ("OPENAI_API_KEY", "run http://api.openai.com"),
        ("OPENAI_API_KEY", "bench serve --url HOST --num-prompts 1"),
        ("ANTHROPIC_API_KEY", "run HOST --api anthropic"),
        ("ANTHROPIC_AUTH_TOKEN", "run HOST --api anthropic"),
        ("AZURE_OPENAI_API_KEY", "run HOST/openai/deployments/d?api-version=2024-10-21"),
        ("AZURE_OPENAI_AD_TOKEN", "run HOST?api-version=2024-10-21"),
        ("ANTHROPIC_FOUNDRY_API_KEY", "run HOST?api-version=1 --api anthropic"),
    ];
    for (variable, line) in cases {
        let (ran, was_sent) = through_proxy(&line.replace("HOST", HOST), &[(variable, KEY)]);
        let says_so = ran.err.contains(&format!("{variable} was not sent"))
            && ran.err.contains("TOKENTIME_API_KEY");
        assert!(!was_sent && ran.code == Some(1) && says_so, "{variable}, {line}: {}", ran.err);
    }
}

#[test]
fn a_key_goes_where_the_user_sends_it() {
    let cases: [(&str, &[(&str, &str)]); 3] = [
        ("--api-key sk-secret", &[]),
        ("", &[("TOKENTIME_API_KEY", KEY), ("OPENAI_API_KEY", "other")]),
        ("", &[("OPENAI_API_KEY", KEY), ("OPENAI_BASE_URL", "http://llm.invalid/v1")]),
    ];
    for (flags, variables) in cases {
        let (ran, was_sent) = through_proxy(&format!("run {HOST} --requests 1 {flags}"), variables);
        assert!(was_sent && ran.code == Some(0), "{variables:?}: {}", ran.err);
    }
}

#[test]
fn loopback_is_reached_directly() {
    let (tool, server, proxy) = (Tool::new(), Mock::new(fine), Mock::new(fine));
    for variable in ["HTTP_PROXY", "all_proxy"] {
        for url in [server.url.clone(), server.url.replace("127.0.0.1", "localhost")] {
            let mut command = tool.command(&format!("run {url} --requests 1"));
            assert!(command.env(variable, &proxy.url).output().unwrap().status.success());
        }
    }
    assert_eq!(proxy.connections(), 0);
}

#[test]
fn a_command_that_chooses_its_own_load_is_bounded_where_tokens_may_cost() {
    let caps = |url: &str| {
        through_proxy(&format!("profile {url} --dry-run"), &[("TOKENTIME_API_KEY", KEY)]).0.out
    };
    assert!(caps(HOST).contains("200,000 tokens") && !caps("localhost").contains("200,000"));

    let search =
        format!("sweep {HOST} --search concurrency --slo e2e=9s --requests 2 --api-key {KEY}");
    let (ran, was_sent) = through_proxy(&search, &[]);
    assert!(!was_sent && ran.code == Some(2) && ran.err.contains("--max"), "{}", ran.err);
    assert!(through_proxy(&format!("{search} --max 2"), &[]).1);
}
