"""A slow and lossy network between namespaces. It forwards packets itself, since many kernels lack netem."""

import fcntl
import os
import random
import select
import socket
import struct
import threading
import time
from collections import Counter, deque
from contextlib import suppress

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000


class Switch:
    def __init__(self, delay: float, loss: float) -> None:
        """`delay` is in seconds, each way."""
        self.delay, self.loss = delay, loss
        self.ports: dict[bytes, int] = {}
        # Sent and received, with IP headers, for each port.
        self.traffic: Counter[int] = Counter()
        self.poll, self.is_open = select.epoll(), True
        self.thread = threading.Thread(target=self.forward)

    def add_port(self, device: str, address: str) -> int:
        """Makes a device, which must then be moved to its namespace and given that address."""
        port = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        fcntl.ioctl(port, TUNSETIFF, struct.pack("16sH22x", device.encode(), IFF_TUN | IFF_NO_PI))
        self.ports[socket.inet_aton(address)] = port
        self.poll.register(port, select.EPOLLIN)
        return port

    def forward(self) -> None:
        chance = random.Random(1)
        under_way: deque[tuple[float, int, bytes]] = deque()
        while self.is_open:
            for port, _ in self.poll.poll(max(under_way[0][0] - time.monotonic(), 0) if under_way else 0.1):
                # It ends when there is no more to read.
                with suppress(OSError):
                    while packet := os.read(port, 2048):
                        to = self.ports.get(packet[16:20])
                        self.traffic[port] += len(packet)
                        if to is not None and chance.random() >= self.loss:
                            under_way.append((time.monotonic() + self.delay, to, packet))
            now = time.monotonic()
            while under_way and under_way[0][0] <= now:
                _, to, packet = under_way.popleft()
                self.traffic[to] += len(packet)
                # Its node may have stopped.
                with suppress(OSError):
                    os.write(to, packet)

    def __enter__(self) -> "Switch":
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.is_open = False
        self.thread.join()
        for port in self.ports.values():
            os.close(port)
