"""Passes Ethernet frames between two devices, each after a delay: DEVICE DEVICE MILLISECONDS."""

import select
import socket
import sys
import time
from collections import deque

ETH_P_ALL = 3
SOL_PACKET = 263
# With this option a frame keeps its note that checksums and segmenting are still to be done.
PACKET_VNET_HDR = 15
MAX_FRAME_BYTES = 1 << 17


def tap(device: str) -> socket.socket:
    frames = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    frames.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)
    frames.bind((device, ETH_P_ALL))
    return frames


def relay(one: socket.socket, other: socket.socket, delay_s: float) -> None:
    held: deque[tuple[float, socket.socket, bytes]] = deque()
    while True:
        timeout = max(held[0][0] - time.monotonic(), 0) if held else None
        for source in select.select([one, other], [], [], timeout)[0]:
            frame = source.recv(MAX_FRAME_BYTES)
            held.append((time.monotonic() + delay_s, other if source is one else one, frame))
        while held and held[0][0] <= time.monotonic():
            _, destination, frame = held.popleft()
            destination.send(frame)


if __name__ == "__main__":
    taps = tap(sys.argv[1]), tap(sys.argv[2])
    print("ready", flush=True)
    relay(*taps, float(sys.argv[3]) / 1e3)
