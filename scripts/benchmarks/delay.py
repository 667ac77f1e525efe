"""A relay that holds every byte back, as a long wire does. It does not look inside TLS."""

import asyncio
import threading
from concurrent.futures import Future


class Wire(asyncio.Protocol):
    """One end of a relayed connection."""

    def __init__(self, one_way: float) -> None:
        self.one_way = one_way
        self.other: asyncio.Future[asyncio.Transport] = asyncio.Future()
        self.queue: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()
        self.carrier = asyncio.create_task(self.carry())

    def data_received(self, data: bytes) -> None:
        self.queue.put_nowait((asyncio.get_running_loop().time() + self.one_way, data))

    def connection_lost(self, exc: Exception | None) -> None:
        self.data_received(b"")

    async def carry(self) -> None:
        other = await self.other
        while True:
            due, data = await self.queue.get()
            await asyncio.sleep(due - asyncio.get_running_loop().time())
            if not data or other.is_closing():
                return other.close()
            other.write(data)


class Entrance(Wire):
    requests = 0
    """How many requests of plain HTTP have come in, on any connection."""

    def __init__(self, one_way: float, port: int) -> None:
        super().__init__(one_way)
        self.port = port

    def data_received(self, data: bytes) -> None:
        Entrance.requests += data.count(b" HTTP/1.1\r\n")
        super().data_received(data)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self.dialling = asyncio.create_task(self.dial(transport))

    async def dial(self, client: asyncio.Transport) -> None:
        loop = asyncio.get_running_loop()
        # TCP's own handshake takes a round trip too.
        await asyncio.sleep(2 * self.one_way)
        server, back = await loop.create_connection(
            lambda: Wire(self.one_way), "127.0.0.1", self.port
        )
        back.other.set_result(client)
        self.other.set_result(server)


def start(port: int, round_trip: float) -> int:
    """Returns the port of a relay to `port`, which lasts as long as this process."""
    listening: Future[int] = Future()

    async def serve() -> None:
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: Entrance(round_trip / 2, port), "127.0.0.1")
        listening.set_result(server.sockets[0].getsockname()[1])
        await server.serve_forever()

    threading.Thread(target=lambda: asyncio.run(serve()), daemon=True).start()
    return listening.result()
