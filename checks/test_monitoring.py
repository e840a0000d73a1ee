"""Real Prometheus scrapes a proxy, and a real OpenTelemetry collector, Rotel, takes its spans."""

import gzip
import json
import os
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlencode

from conftest import DIRECT
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from servers import free_port, proxied, simulated

DASHBOARD = Path(__file__).parent.parent / "examples/grafana-dashboard.json"


@contextmanager
def running(line, folder):
    environment = {**os.environ, "no_proxy": "127.0.0.1"}
    with subprocess.Popen(line.split(), cwd=folder, env=environment) as process:
        try:
            yield
        finally:
            process.kill()


def eventually(ask):
    for _ in range(300):
        with suppress(OSError):
            if answer := ask():
                return answer
        time.sleep(0.1)
    raise TimeoutError


def test_prometheus_answers_each_of_the_dashboards_queries(tokentime, tmp_path):
    page, own = free_port(), free_port()
    job = {"job_name": "t", "static_configs": [{"targets": [f"127.0.0.1:{page}"]}]}
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))

    def query(expression):
        url = f"http://127.0.0.1:{own}/api/v1/query?{urlencode({'query': expression})}"
        return json.load(DIRECT.open(url))["data"]["result"]

    with (
        running(f"{os.environ['PROMETHEUS']} --web.listen-address 127.0.0.1:{own}", tmp_path),
        simulated("--step 30ms --max-num-seqs 2") as server,
        proxied(server, tmp_path / "seen", f"--metrics-port {page} --slo ttft=1s") as (url, _),
    ):
        lengths = "--input-tokens 9-300 --output-tokens 10-30"
        tokentime(f"run {url} --concurrency 6 --requests 24 {lengths} --warmup 0")
        eventually(lambda: query('tokentime_requests{status="ok"} == 24'))
        assert query("tokentime_limit")[0]["metric"]["kind"] == "slots"
        for panel in json.loads(DASHBOARD.read_text())["panels"]:
            answers = [query(one["expr"].replace("$server", ".+")) for one in panel["targets"]]
            assert any(answers), panel["title"]


def test_a_collector_passes_on_spans_and_figures(tokentime, simulator, tmp_path):
    spans, metrics = [], {}

    class Backend(BaseHTTPRequestHandler):
        def do_POST(self):
            body = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path.endswith("traces"):
                for one in ExportTraceServiceRequest.FromString(body).resource_spans:
                    spans.extend(one.scope_spans[0].spans)
            else:
                for one in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                    metrics.update({own.name: own for own in one.scope_metrics[0].metrics})
            self.send_response(200)
            self.end_headers()

    backend, port = ThreadingHTTPServer(("127.0.0.1", 0), Backend), free_port()
    threading.Thread(target=backend.serve_forever, daemon=True).start()
    line = f"""{Path(find_spec("rotel").origin).with_name("rotel-agent")} start
        --otlp-http-endpoint 127.0.0.1:{port} --otlp-grpc-endpoint 127.0.0.1:{free_port()}
        --otlp-exporter-protocol http --otlp-exporter-endpoint http://127.0.0.1:{backend.server_port}"""
    with running(line, tmp_path):
        flags = f"--output-tokens 7 --format json --otlp-endpoint http://127.0.0.1:{port}"
        summary = json.loads(tokentime(f"run {simulator} --requests 200 --concurrency 4 {flags}"))
        eventually(lambda: len(spans) == 200 and metrics)
    attributes = {one.key: one.value for one in spans[0].attributes}
    assert attributes["gen_ai.operation.name"].string_value == "chat"
    assert attributes["gen_ai.usage.output_tokens"].int_value == 7
    total_ms = sum(one.end_time_unix_nano - one.start_time_unix_nano for one in spans) / 1e6
    assert abs(total_ms / 200 - summary["latency_ms"]["e2e"]["mean"]) < 0.001
    assert metrics["gen_ai.client.operation.duration"].histogram.data_points[0].count == 200
    assert "tokentime.ttft_seconds" in metrics
