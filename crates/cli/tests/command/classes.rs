//! Several classes of traffic at once.

use serde_json::{Value, json};

use crate::mock::{Mock, fine};
use crate::tool::{Tool, assert_not_revealed, codes};

const TWO: &str = r#"
output_tokens = "4-12"
input_tokens = "10-200"
duration = "3s"
[class.chat]
rate = 8
arrival = "constant"
output_tokens = 3
slo = ["ttft=60ms"]
extra_body = { priority = 0 }
[class.batch]
concurrency = 16
slo = ["e2e=60s"]
extra_body = { priority = 9 }
"#;

#[test]
fn each_class_has_its_verdict_and_the_server_one_diagnosis() {
    let tool = Tool::new();
    tool.write("two.toml", TWO);
    let server = tool.simulator("--max-num-seqs 4 --step 25ms");
    let ran = tool.run(&server.url, "--config two.toml --fail-under 99%");
    let (summary, verdicts) = (ran.json(), ["chat", "batch"]);
    assert_eq!(verdicts.map(|name| &summary["classes"][name]["slo"]["met"]), [false, true]);
    assert_eq!((ran.code, &summary["classes"]["chat"]["requests"]["total"]), (Some(1), &json!(24)));
    let place = |code| codes(&summary).iter().position(|own| *own == code).expect(code);
    assert_eq!(place("priority-ignored") + 1, place("class-interference"));
    let evidence = &summary["findings"][place("class-interference")]["evidence"];
    assert_eq!(
        [&evidence["cause"], &evidence["delayed"], &evidence["resource"]],
        ["batch", "chat", "slots"]
    );
    assert!(
        !tool.path("run/classes").exists()
            && tool.call("report run --format csv").out.contains(",chat\n")
    );
}

#[test]
fn a_class_sends_its_own_headers_and_body_and_stores_no_key() {
    let (tool, server) = (Tool::new(), Mock::new(fine));
    let flags = r#"--requests 3 --warmup 0 --header 'X-Team: all' --temperature 0.5 --class a.api_key=sk-class-a --class 'a.header=X-Tier: gold-secret-tier' --class a.top_k=5 --class b.temperature=0 --class b.requests=2"#;
    let ran = tool.call(&format!("run {} --out out --format json {flags}", server.url));
    let sent = server.seen().into_iter().map(|own| {
        (
            own.head.contains("sk-class-a"),
            own.head.contains("gold"),
            own.head.contains("X-Team"),
            own.body["temperature"] == 0.5,
        )
    });
    let mut sent = Vec::from_iter(sent);
    sent.sort();
    assert_eq!(
        sent,
        [vec![(false, false, true, false); 2], vec![(true, true, true, true); 3]].concat()
    );
    assert_not_revealed("sk-class-a", &tool, &ran, "a key");
    assert_not_revealed("gold-secret-tier", &tool, &ran, "a header");
    let prompts = std::collections::HashSet::<_>::from_iter(
        server.seen().iter().map(|own| own.body["messages"].to_string()),
    );
    assert_eq!(prompts.len(), 5);
    let again = tool.call("run --repeat out --out again --class b.requests=1 --format json");
    assert!(
        again.json()["requests"]["ok"] == 4 && again.err.contains("a.api_key"),
        "{}",
        again.err
    );
}

#[test]
fn a_sweep_raises_one_class_and_holds_the_others() {
    let (tool, server) = (Tool::new(), Mock::new(fine));
    tool.write("two.toml", "duration = \"1s\"\narrival = \"constant\"\n[class.chat]\nrate = [10, 20]\n[class.batch]\nrate = 5\n");
    let sweep = tool.call(&format!("sweep {} --config two.toml --format json", server.url)).json();
    let counts = |point: &Value| {
        json!(["chat", "batch"].map(|name| &point["classes"][name]["requests"]["ok"]))
    };
    assert_eq!(
        json!(Vec::from_iter(sweep["points"].as_array().unwrap().iter().map(counts))),
        json!([[10, 5], [20, 5]])
    );
}

#[test]
fn mistakes_in_classes_are_named() {
    for (line, want) in [
        ("run --class chat", "like chat.rate=5"),
        ("run --class ../x.rate=1", "a class's name"),
        ("run --class a.out=x", "cannot set `out`"),
        ("run --class a.rate=fast", "class a: invalid value 'fast'"),
        ("run --class a.rate=1 --rate 2", "--swept-class"),
        ("run --class a.rate=1 --check-answers", "cannot be used with classes"),
    ] {
        let ran = Tool::new().call(line);
        assert!(ran.code == Some(2) && ran.err.contains(want), "{line}: {}", ran.err);
    }
}
