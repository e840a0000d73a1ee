"""nginx in front of the simulator, which speaks no HTTP/2 itself."""

import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from harness import SERVER_CORE, Simulator, on_core, simulator

CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 8192; }}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    upstream simulator {{ server {address}; keepalive 4096; }}
    server {{
        listen 127.0.0.1:{port} {protocol} backlog=4096;
        location / {{
            proxy_pass http://simulator;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_buffering off;
        }}
    }}
}}
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def behind_nginx(itl: str, http2: bool, core: int = SERVER_CORE) -> Iterator[Simulator]:
    with simulator(itl=itl) as server:
        address, port = server.url.removeprefix("http://"), free_port()
        config = CONFIG.format(address=address, port=port, protocol="http2" if http2 else "")
        (server.folder / "nginx.conf").write_text(config)
        line = f"nginx -e stderr -p {server.folder} -c nginx.conf"
        nginx = subprocess.Popen(on_core(core, [*line.split()]))
        try:
            while nginx.poll() is None and not (server.folder / "nginx.pid").exists():
                time.sleep(0.01)
            yield replace(server, url=f"http://127.0.0.1:{port}")
        finally:
            nginx.terminate()
            nginx.wait()
