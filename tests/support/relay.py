"""A loopback TCP relay that stands for a network which can fail."""

import asyncio
import threading
from contextlib import contextmanager, suppress

from shared.processes import LOOPBACK


class Relay:
    """Passes bytes between its own `port` and `target_port`, from a thread of its own."""

    def __init__(self, target_port):
        self._target_port = target_port
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._refusing = False
        self._connections = set()

    def __enter__(self):
        self._thread.start()
        self._server = self._run(asyncio.start_server(self._connect, LOOPBACK, 0))
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._server.close)
        self.cut()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def cut(self):
        """Close every connection, and each new one, until `mend`."""
        self._refusing = True
        self._run(self._close_connections())

    def freeze(self):
        """Hold all bytes back without closing anything, until `mend`."""
        self._loop.call_soon_threadsafe(self._flowing.clear)

    def mend(self):
        self._refusing = False
        self._loop.call_soon_threadsafe(self._flowing.set)

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _close_connections(self):
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _connect(self, from_client, to_client):
        self._connections.add(asyncio.current_task())
        with suppress(OSError, asyncio.CancelledError):
            if not self._refusing:
                from_target, to_target = await asyncio.open_connection(LOOPBACK, self._target_port)
                await asyncio.gather(
                    self._pump(from_client, to_target), self._pump(from_target, to_client)
                )
        to_client.transport.abort()
        self._connections.discard(asyncio.current_task())

    async def _pump(self, reader, writer):
        try:
            with suppress(OSError):
                while data := await reader.read(65536):
                    await self._flowing.wait()
                    writer.write(data)
                    await writer.drain()
        finally:
            writer.close()


@contextmanager
def relay_to_api_server(plane, directory):
    """A relay with a `kubeconfig` that leads through it."""
    with Relay(plane.port) as relay:
        server = f"https://{LOOPBACK}:{relay.port}"
        relay.kubeconfig = plane.write_kubeconfig(directory / "relayed", server=server)
        yield relay
