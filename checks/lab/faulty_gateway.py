"""A gateway on loopback that spoils some of a real server's replies once it is busy.

It remembers each real reply, so that many trials with one workload cost the engine only one.
"""

import json
import random
import threading
import time
import urllib.request
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from lab_runs import DIRECT, Json
from proxy import listening

# Replies are held this long, so that remembered ones overlap as real ones do.
HOLD_S = 0.02


class Gateway:
    def __init__(self, healthy_url: str) -> None:
        self.healthy_url = healthy_url
        self._known: dict[str, str] = {}
        self._lock = threading.Lock()
        self._running = 0
        self.last_text = ""
        self.plant(None, share=0, from_running=0, seed=0)

    def plant(self, fault: "Fault | None", share: float, from_running: int, seed: int) -> None:
        self._fault, self._share, self._from_running = fault, share, from_running
        self.random = random.Random(seed)

    def ask(self, url: str, body: Json) -> Json:
        """The real reply of the server at `url`."""
        key = url + json.dumps(body, sort_keys=True)
        if key not in self._known:
            request = urllib.request.Request(
                f"{url}/v1/chat/completions",
                json.dumps(body).encode(),
                {"Content-Type": "application/json"},
            )
            self._known[key] = DIRECT.open(request, timeout=300).read().decode(errors="replace")
        return dict(json.loads(self._known[key]))

    def answer(self, body: Json) -> Json:
        with self._lock:
            self._running += 1
            is_hit = self._running >= self._from_running and self.random.random() < self._share
        try:
            time.sleep(HOLD_S)
            if self._fault and is_hit:
                return self._fault(self, body)
            reply = self.ask(self.healthy_url, body)
            self.last_text = reply["choices"][0]["message"]["content"]
            return reply
        finally:
            with self._lock:
                self._running -= 1


Fault = Callable[[Gateway, Json], Json]


def served_by(url: str) -> Fault:
    return lambda gateway, body: gateway.ask(url, body)


def with_text(change: Callable[[Gateway, str], str]) -> Fault:
    def fault(gateway: Gateway, body: Json) -> Json:
        reply = gateway.ask(gateway.healthy_url, body)
        message = reply["choices"][0]["message"]
        message["content"] = change(gateway, message["content"])
        return reply

    return fault


def with_body(change: Callable[[Json], Json]) -> Fault:
    return lambda gateway, body: gateway.ask(gateway.healthy_url, body | change(body))


def serving(gateway: Gateway) -> AbstractContextManager[str]:
    """Give its URL. It takes only chat requests that are not streamed."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            self.reply(200 if self.path == "/v1/models" else 404, {"data": [{"id": "lab"}]})

        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            is_chat = self.path == "/v1/chat/completions"
            self.reply(200 if is_chat else 404, gateway.answer(body) if is_chat else {})

        def reply(self, status: int, document: Json) -> None:
            data = json.dumps(document).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            # A client may have given the request up.
            with suppress(OSError):
                self.end_headers()
                self.wfile.write(data)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    return listening(Handler)
