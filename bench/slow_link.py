"""A TCP relay on loopback that holds every byte for a while, as a long link does."""

import asyncio
import contextlib
import threading
import time


class SlowLink:
    def __init__(self, round_trip_seconds: float) -> None:
        self.delay = round_trip_seconds / 2
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    def detour(self, port: int) -> int:
        """Opens a port that leads to `port`."""

        async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with contextlib.suppress(OSError), contextlib.closing(writer):
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
                await asyncio.gather(self.carry(reader, far_writer), self.carry(far_reader, writer))

        listen = asyncio.start_server(relay, "127.0.0.1", 0)
        opened: int = asyncio.run_coroutine_threadsafe(listen, self.loop).result().sockets[0].getsockname()[1]
        return opened

    async def carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        under_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

        async def deliver() -> None:
            with contextlib.closing(writer):
                while (piece := await under_way.get())[1]:
                    await asyncio.sleep(piece[0] - time.monotonic())
                    writer.write(piece[1])

        delivery = asyncio.create_task(deliver())
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                under_way.put_nowait((time.monotonic() + self.delay, data))
        under_way.put_nowait((0, b""))
        await delivery
