"""HTTP/2, against a server made with Python's h2, which shares no code with ours."""

import json
import socket
import threading

import h2.config
import h2.connection
import h2.events
import pytest


def answer(connection, stream, body):
    """Echoes the request's length as its prompt's, after three tokens."""
    if not body:
        connection.send_headers(stream, [(":status", "404")], end_stream=True)
        return
    connection.send_headers(stream, [(":status", "200"), ("content-type", "text/event-stream")])
    usage = {"prompt_tokens": len(json.loads(body)["prompt"]), "completion_tokens": 3}
    events = [{"choices": [{"text": "a"}]}] * 3
    for event in [*events, {"choices": [{"finish_reason": "length"}], "usage": usage}]:
        connection.send_data(stream, f"data: {json.dumps(event)}\n\n".encode(), pad_length=7)
    connection.ping(b"12345678")
    connection.end_stream(stream)


def serve(peer, served):
    connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
    connection.initiate_connection()
    body = b""
    with peer:
        while data := peer.recv(65536):
            for event in connection.receive_data(data):
                if isinstance(event, h2.events.DataReceived):
                    body += event.data
                    connection.acknowledge_received_data(len(event.data), event.stream_id)
                elif isinstance(event, h2.events.StreamEnded):
                    answer(connection, event.stream_id, body)
                    served.extend([event.stream_id] if body else [])
                    body = b""
            peer.sendall(connection.data_to_send())


@pytest.fixture
def server():
    served = []

    def accept(listener):
        while True:
            threading.Thread(target=serve, args=(listener.accept()[0], served), daemon=True).start()

    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=accept, args=(listener,), daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}", served


def test_requests_larger_than_the_window_share_a_connection_in_turn(measure, server):
    url, served = server
    run = measure(f"{url} --http2 --token-ids --input-tokens 50000 --requests 3")
    assert [(r["input_tokens"], len(r["gaps_ns"])) for r in run.requests] == [(50000, 2)] * 3
    assert served == [1, 3, 5, 7]
