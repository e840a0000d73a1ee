"""Proxies on loopback that share the load among several servers."""

import itertools
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from harness import Server, free_port, started


def copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


class Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True
    # All the users of a closed loop connect at once.
    request_queue_size = 256


@contextmanager
def round_robin(ports: list[int]) -> Iterator[str]:
    """Give the proxy's URL."""
    turns = itertools.cycle(ports)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", next(turns))) as server:
                threading.Thread(target=copy, args=(self.request, server), daemon=True).start()
                copy(server, self.request)

    with Listener(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_address[1]}"
        finally:
            listener.shutdown()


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
