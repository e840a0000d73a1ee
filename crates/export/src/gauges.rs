//! The figures that are exported, in base units. One that was not measured has no series.

use tokentime_analysis::{Latencies, Requests, ServerView, SloResult, Throughput};
use tokentime_record::Statistics;
use tokentime_summary::Summary;

pub(crate) type Labels = Vec<(&'static str, String)>;

pub(crate) struct Gauge {
    /// Without the prefix `tokentime_`.
    pub(crate) name: &'static str,
    pub(crate) help: &'static str,
    pub(crate) series: Vec<(Labels, f64)>,
}

#[derive(Default)]
struct Gauges {
    all: Vec<Gauge>,
    /// Each series that is added gets these.
    labels: Labels,
}

/// A run's own labels, and a series for each of its figures and findings.
pub(crate) fn of(summary: &Summary) -> Vec<Gauge> {
    let mut gauges = Gauges::default();
    let run = &summary.run;
    let source = match () {
        _ if summary.prediction.is_some() => "predicted",
        _ if summary.simulated => "simulated",
        _ if run.is_watched() => "metrics",
        _ => "measured",
    };
    let identity = [
        ("server", Some(run.server.url.clone())),
        ("model", run.server.model.clone()),
        ("source", Some(source.into())),
    ];
    let identity =
        Vec::from_iter(identity.into_iter().filter_map(|(name, value)| Some((name, value?))));
    gauges.labels = identity.clone();
    gauges.add("duration_seconds", "The time that the figures cover", &[], summary.duration_s);
    gauges.traffic(
        &summary.requests,
        &summary.latency_stats,
        &summary.throughput,
        summary.slo.as_ref(),
    );
    gauges.histograms(summary);
    gauges.diagnosis(summary);
    for view in [&summary.server, &summary.prefill_server].into_iter().flatten() {
        gauges.server(view);
    }
    for (name, class) in summary.classes.iter().flatten() {
        gauges.labels = [&identity[..], &[("class", name.clone())]].concat();
        gauges.traffic(&class.requests, &class.latency_ms, &class.throughput, class.slo.as_ref());
    }
    gauges.all
}

fn word(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().into()
}

impl Gauges {
    fn add(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: &[(&'static str, &str)],
        value: Option<f64>,
    ) {
        let Some(value) = value.filter(|value| value.is_finite()) else { return };
        let own = labels.iter().map(|&(name, value)| (name, value.to_owned()));
        let series = (
            self.labels.iter().cloned().chain(own).filter(|(_, value)| !value.is_empty()).collect(),
            value,
        );
        match self.all.iter_mut().find(|gauge| gauge.name == name) {
            Some(gauge) => gauge.series.push(series),
            None => self.all.push(Gauge { name, help, series: vec![series] }),
        }
    }

    fn traffic(
        &mut self,
        requests: &Requests,
        latencies: &Latencies<Statistics>,
        rates: &Throughput,
        slo: Option<&SloResult>,
    ) {
        let of_all = |count| requests.failures().map(|_| count);
        for (status, count) in [
            ("ok", requests.successes()),
            ("failed", requests.failures()),
            ("cancelled", of_all(requests.cancelled)),
            ("unfinished", of_all(requests.unfinished)),
        ] {
            self.add(
                "requests",
                "Requests, by how they ended",
                &[("status", status)],
                count.map(|count| count as f64),
            );
        }
        self.add("requests_per_second", "Requests that succeeded", &[], rates.requests_per_s);
        self.add(
            "output_tokens_per_second",
            "Output tokens of all requests together",
            &[],
            rates.output_tokens_per_s,
        );
        for (name, help, all) in [
            ("ttft_seconds", "Time to first token", latencies.ttft),
            ("tpot_seconds", "Time per output token after the first", latencies.tpot),
            ("itl_seconds", "Gap between token events", latencies.itl),
            ("e2e_seconds", "Time to the last token", latencies.e2e),
        ] {
            let Statistics { mean, p50, p90, p95, p99, max, .. } = all.unwrap_or_default();
            for (statistic, ms) in [
                ("mean", mean),
                ("p50", p50),
                ("p90", p90),
                ("p95", p95),
                ("p99", p99),
                ("max", max),
            ] {
                self.add(name, help, &[("statistic", statistic)], ms.map(|ms| ms / 1e3));
            }
        }
        let Some(slo) = slo else { return };
        self.add(
            "slo_met",
            "1 if the SLOs were met, and 0 if they were missed",
            &[],
            slo.met.map(f64::from),
        );
        self.add(
            "slo_attainment_ratio",
            "The share of requests within the SLOs",
            &[],
            slo.attainment,
        );
        self.add(
            "goodput_requests_per_second",
            "Requests that met the SLOs",
            &[],
            slo.goodput_requests_per_s,
        );
    }

    fn histograms(&mut self, summary: &Summary) {
        let help = "A percentile lies between these bounds of the server's own histogram";
        for (latency, figures) in summary.histograms.iter().flatten() {
            for (statistic, [least, most]) in
                [("p50", figures.p50), ("p90", figures.p90), ("p99", figures.p99)]
            {
                for (bound, ms) in [("lower", least), ("upper", most)] {
                    let labels = [
                        ("latency", &*latency.to_string()),
                        ("statistic", statistic),
                        ("bound", bound),
                    ];
                    self.add("latency_bound_seconds", help, &labels, ms.map(|ms| ms / 1e3));
                }
            }
        }
    }

    fn diagnosis(&mut self, summary: &Summary) {
        if let Some(limit) = summary.deployment.limit {
            let labels = [("kind", &*word(limit.kind)), ("pool", &*word(limit.pool))];
            self.add("limit", "What requests waited for", &labels, Some(1.0));
        }
        for finding in &summary.findings {
            let labels = [("code", &*word(finding.code)), ("severity", &*word(finding.severity))];
            self.add("finding", "Each finding that holds", &labels, Some(1.0));
        }
        self.add(
            "warnings",
            "Findings that are more than information",
            &[],
            Some(summary.warnings().count() as f64),
        );
        let queue = summary
            .latency_ms
            .queue
            .map(|part| part.mean)
            .or(summary.server.as_ref().and_then(|own| own.queue_ms));
        self.add(
            "queue_seconds",
            "The mean time in the server's queue",
            &[],
            queue.map(|ms| ms / 1e3),
        );
        let Some(answers) = &summary.answers else { return };
        for (kind, tally) in [
            ("degenerate", answers.degenerate()),
            ("wrong", answers.wrong()),
            ("crossed", answers.crossed()),
        ] {
            self.add(
                "bad_answers_ratio",
                "The share of replies that were bad",
                &[("kind", kind)],
                tally.share(),
            );
        }
    }

    fn server(&mut self, view: &ServerView) {
        let labels = [("pool", &*word(view.pool))];
        for (name, help, value) in [
            ("server_running_requests", "The mean of the server's own gauge", view.mean_running),
            ("server_waiting_requests", "The mean of the server's own gauge", view.mean_waiting),
            (
                "server_kv_cache_ratio",
                "The most of a KV cache that was in use",
                view.peak_kv_cache_usage,
            ),
            (
                "server_prefix_hit_ratio",
                "The share of prompt tokens that were cached",
                view.prefix_hit_rate,
            ),
            (
                "server_preemptions",
                "Running requests that were paused for want of cache",
                view.preemptions,
            ),
        ] {
            self.add(name, help, &labels, value);
        }
    }
}
