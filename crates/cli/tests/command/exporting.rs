//! Prometheus text, its live page, and OTLP.

use serde_json::json;

use crate::mock::{Mock, fetch, fine, status};
use crate::tool::{Observer, Tool, fixture, wait_until};
use crate::watching::{out_of_slots, serving};

#[test]
fn gauges_are_in_seconds_and_what_was_not_measured_has_no_series() {
    let (tool, server) = (Tool::new(), Mock::new(fine));
    let summary = tool.run(&server.url, r#"--requests 5 --model 'a"b\c' --label gpu=h100"#).json();
    let page = tool.call("report run --format prometheus").out;
    let value = |name: &str, label: &str| {
        let line = page.lines().find(|line| line.starts_with(name) && line.contains(label))?;
        assert!(
            line.contains(r#"model="a\"b\\c""#) && line.contains(r#"label_gpu="h100""#),
            "{line}"
        );
        line.rsplit(' ').next()?.parse::<f64>().ok()
    };
    assert_eq!(value("tokentime_requests{", r#"status="ok""#), Some(5.0));
    let ttft_ms = 1e3 * value("tokentime_ttft_seconds{", r#"statistic="p50""#).unwrap();
    assert!((ttft_ms - summary["latency_ms"]["ttft"]["p50"].as_f64().unwrap()).abs() < 1e-6);
    assert_eq!(value("tokentime_server_waiting_requests", ""), None);
}

#[test]
fn a_collector_gets_a_span_for_each_request_and_one_that_fails_costs_a_message() {
    let (tool, server) = (Tool::new(), Mock::new(fine));
    let collector = Mock::with_routes(|_| status(200, json!({})));
    assert_eq!(
        tool.run(&server.url, &format!("--requests 5 --otlp-endpoint {}", collector.url)).code,
        Some(0)
    );
    let [traces, metrics] = &collector.seen()[..] else { panic!("two calls were expected") };
    assert!(
        traces.head.starts_with("POST /v1/traces ")
            && metrics.head.starts_with("POST /v1/metrics ")
    );
    assert_eq!(
        String::from_utf8_lossy(&traces.bytes).matches("gen_ai.usage.output_tokens").count(),
        5
    );
    assert!(String::from_utf8_lossy(&metrics.bytes).contains("gen_ai.client.operation.duration"));

    let down = Mock::with_routes(|_| status(503, json!({})));
    let ran = tool.call(&format!("report run --otlp-endpoint {}", down.url));
    assert!(
        ran.code == Some(0)
            && ran.out.contains("TTFT")
            && ran.err.contains("did not take the traces"),
        "{}",
        ran.err
    );
}

#[test]
fn a_watch_serves_its_findings_and_the_dashboard_asks_only_for_gauges_that_exist() {
    let (tool, server) = (Tool::new(), serving(out_of_slots));
    let watch =
        Observer::start(tool.command(&format!("watch {} --metrics-port 0", server.url)), "scrape");
    let url = watch.url("can scrape");
    wait_until("a finding", || {
        fetch(&url, "GET /metrics HTTP/1.1", "").contains(r#"code="server-queueing""#)
    });

    let source = std::fs::read_to_string(fixture("../../export/src/gauges.rs")).unwrap();
    let dashboard =
        std::fs::read_to_string(fixture("../../../examples/grafana-dashboard.json")).unwrap();
    let names = Vec::from_iter(
        dashboard
            .split("tokentime_")
            .skip(1)
            .map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()),
    );
    assert!(names.len() > 10);
    for name in names {
        assert!(source.contains(&format!("\"{name}\"")), "{name}");
    }
}
