"""Proxies on loopback that share the load among several servers, or record it."""

import io
import itertools
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from http.client import parse_headers
from pathlib import Path

from lab_runs import Server, free_port, started


def copy(source: socket.socket, sink: socket.socket, kept: bytearray | None = None) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            sink.sendall(data)
            if kept is not None:
                kept += data
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


class Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True
    # All the users of a closed loop connect at once.
    request_queue_size = 256


@contextmanager
def listening(handler: type[socketserver.BaseRequestHandler]) -> Iterator[str]:
    with Listener(("127.0.0.1", 0), handler) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_address[1]}"
        finally:
            listener.shutdown()


def round_robin(
    ports: list[int], sent: list[bytearray] | None = None
) -> AbstractContextManager[str]:
    """Give the proxy's URL. `sent` gets what the client sends on each connection."""
    turns = itertools.cycle(ports)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", next(turns))) as server:
                kept = None
                if sent is not None:
                    sent.append(kept := bytearray())
                upload = (self.request, server, kept)
                threading.Thread(target=copy, args=upload, daemon=True).start()
                copy(server, self.request)

    return listening(Handler)


@contextmanager
def recording(port: int) -> Iterator[tuple[str, list[tuple[str, bytes]]]]:
    """Give the proxy's URL, and a list that gets each POST's path and body when it closes."""
    sent: list[bytearray] = []
    requests: list[tuple[str, bytes]] = []
    with round_robin([port], sent) as url:
        yield url, requests
    for connection in map(io.BytesIO, sent):
        while first_line := connection.readline().decode():
            body = connection.read(int(parse_headers(connection).get("Content-Length", 0)))
            if first_line.startswith("POST"):
                requests.append((first_line.split()[1], body))


NGINX = """
daemon off;
pid {folder}/nginx.pid;
events {{}}
http {{
    access_log off;
    client_max_body_size 0;
    client_body_buffer_size 4m;
    client_body_temp_path {folder};
    proxy_temp_path {folder};
    upstream replicas {{ {balance} {servers} keepalive 64; }}
    server {{
        listen 127.0.0.1:{port};
        location / {{
            proxy_pass http://replicas;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_buffering off;
        }}
    }}
}}
"""


def nginx(ports: list[int], folder: Path, sticky_on: str | None) -> AbstractContextManager[Server]:
    """Give each request to the next server in turn, or to the one that its header selects."""
    port = free_port()
    variable = (sticky_on or "").lower().replace("-", "_")
    config = NGINX.format(
        folder=folder,
        port=port,
        balance=f"hash $http_{variable};" if sticky_on else "",
        servers=" ".join(f"server 127.0.0.1:{own};" for own in ports),
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "nginx.conf").write_text(config)
    command = ["nginx", "-e", "stderr", "-c", str(folder / "nginx.conf")]
    return started(command, port, folder / "nginx.log")
