"""The gateway's connections to the providers."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial

import aiohttp
from attrs import frozen
from yarl import URL

from coder_eval.providers.gateway.requests import ModelRequest
from coder_eval.providers.routes import Route

NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
LONGEST_SILENCE_SECONDS = 600.0
_SILENCE_CHECKS = 10
_LONGEST_HEADER_BYTES = 64 << 10
_IDLE_SECONDS = 4
"""Many proxies close a connection after 5 idle seconds, which would fail a request that was just sent on it."""

MANY_STREAMS = 64
_READS_A_SECOND = 3000
_LONGEST_PAUSE_SECONDS = 0.25


@frozen
class UpstreamResponse:
    status: int
    headers: Mapping[str, str]
    body: bytes = b""
    read: Callable[[], Awaitable[bytes]] | None = None
    """Replaces `body` for a streamed reply. It returns the bytes that have arrived, and no bytes at the end."""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")


class Upstream:
    def __init__(self, tls: ssl.SSLContext) -> None:
        self._open_responses = 0
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(sock_connect=15),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("accept", "content-type", "user-agent"),
            max_field_size=_LONGEST_HEADER_BYTES,
        )

    @asynccontextmanager
    async def send(
        self, request: ModelRequest, route: Route, http_proxy: str | None
    ) -> AsyncIterator[UpstreamResponse]:
        url = URL(request.url, encoded=True)
        # A signature is made for each try, since it is good for only a few minutes.
        credential = await route.authorization(request.url, request.body)
        headers = [*request.headers, *credential.items()]
        if url.user:
            # A password in the address takes the place of a bearer token, as it does in the providers' SDKs.
            headers = [(name, value) for name, value in headers if name.lower() != "authorization"]
        async with asyncio.timeout(LONGEST_SILENCE_SECONDS):
            response = await self._client.post(
                url,
                headers=headers,
                data=request.body,
                proxy=http_proxy,
                allow_redirects=False,
            )

        watchdog = asyncio.create_task(_fail_on_silence(response.content))
        self._open_responses += 1
        try:
            if request.generates and response.status < 300:
                yield UpstreamResponse(response.status, response.headers, read=partial(self._read, response))
            else:
                body = await response.read()
                yield UpstreamResponse(response.status, response.headers, body)
        finally:
            self._open_responses -= 1
            watchdog.cancel()
            response.release()

    async def close(self) -> None:
        await self._client.close()

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        """With many streams open, reads each at intervals, so that the event loop stays free for the trials.

        A read costs the same however many events it brings.
        """
        buffered = response.content.read_nowait()
        if buffered:
            return buffered
        # The first bytes of a response are never delayed.
        if self._open_responses > MANY_STREAMS and response.content.total_bytes:
            connection = response.connection
            if connection and (socket := connection.transport):
                pause = min(self._open_responses / _READS_A_SECOND, _LONGEST_PAUSE_SECONDS)
                socket.pause_reading()
                try:
                    await asyncio.sleep(pause)
                finally:
                    socket.resume_reading()
        return await response.content.readany()


async def _fail_on_silence(stream: aiohttp.StreamReader) -> None:
    """aiohttp's `sock_read` timeout would set a timer for every event, which adds a tenth to the event's cost."""
    silent_checks = 0
    while silent_checks < _SILENCE_CHECKS:
        bytes_before = stream.total_bytes
        await asyncio.sleep(LONGEST_SILENCE_SECONDS / _SILENCE_CHECKS)
        if stream.total_bytes == bytes_before:
            silent_checks += 1
        else:
            silent_checks = 0
    stream.set_exception(TimeoutError(f"nothing came for {LONGEST_SILENCE_SECONDS:g} s"))


def describe(error: Exception) -> str:
    name = type(error).__name__
    if isinstance(error, aiohttp.ClientResponseError):
        # The full text of this error has the HTTP proxy's address, with its password.
        return f"{name}: {error.status} {error.message}"
    return f"{name}: {error}"
