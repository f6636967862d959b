"""The gateway's connections to the providers."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial

import aiohttp
from attrs import frozen
from yarl import URL

from coder_eval.providers.gateway.calls import Call

NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_LONGEST_HEADER = 64 << 10
LONGEST_SILENCE = 600.0
_IDLE_SECONDS = 4
"""Under the 5 after which many proxies close a connection, which would fail a request that was just sent on it."""

CROWD = 64
_READS_A_SECOND = 3000
_LONGEST_REST = 0.25


@frozen
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes = b""
    read: Callable[[], Awaitable[bytes]] | None = None
    """In the place of `body` while a model writes: gives what has come, and nothing at the end."""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")


class Upstream:
    def __init__(self, tls: ssl.SSLContext) -> None:
        self._open = 0
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(sock_connect=15),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("accept", "content-type", "user-agent"),
            max_field_size=_LONGEST_HEADER,
        )

    @asynccontextmanager
    async def send(self, call: Call, proxy: str | None) -> AsyncIterator[Reply]:
        url = URL(call.url, encoded=True)
        # A password in the address takes the place of a bearer token, as it does in the providers' SDKs.
        headers = [(name, value) for name, value in call.headers if not (url.user and name == "authorization")]
        async with asyncio.timeout(LONGEST_SILENCE):
            got = await self._session.post(url, headers=headers, data=call.body, proxy=proxy, allow_redirects=False)
        watch = asyncio.create_task(_end_on_silence(got.content))
        self._open += 1
        try:
            if call.generates and got.status < 300:
                yield Reply(got.status, got.headers, read=partial(self._read, got))
            else:
                yield Reply(got.status, got.headers, await got.read())
        finally:
            self._open -= 1
            watch.cancel()
            got.release()

    async def _read(self, got: aiohttp.ClientResponse) -> bytes:
        """In a crowd a stream rests between reads, and its events go on several at once.

        A read costs the same whatever it brings, and the event loop has trials to run too.
        """
        if waiting := got.content.read_nowait():
            return waiting
        if self._open > CROWD and got.content.total_bytes and got.connection and (socket := got.connection.transport):
            socket.pause_reading()
            await asyncio.sleep(min(self._open / _READS_A_SECOND, _LONGEST_REST))
            socket.resume_reading()
        return await got.content.readany()

    async def close(self) -> None:
        await self._session.close()


async def _end_on_silence(stream: aiohttp.StreamReader) -> None:
    """aiohttp's `sock_read` would do this by setting a timer for every event, at a tenth of the event's cost."""
    looks, quiet = 10, 0
    while quiet < looks:
        seen = stream.total_bytes
        await asyncio.sleep(LONGEST_SILENCE / looks)
        quiet = quiet + 1 if stream.total_bytes == seen else 0
    stream.set_exception(TimeoutError(f"nothing came for {LONGEST_SILENCE:g} s"))


def describe(error: Exception) -> str:
    # The full text of this kind has the proxy's address, password and all.
    said = f"{error.status} {error.message}" if isinstance(error, aiohttp.ClientResponseError) else error
    return f"{type(error).__name__}: {said}"
