"""The gateway's connections to a provider."""

import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import aiohttp
import httpx
from yarl import URL

_LONGEST_HEADER = 64 << 10


class Upstream(httpx.AsyncBaseTransport):
    """aiohttp in the place of httpx's own transport, which takes several times the CPU for each event of a stream."""

    def __init__(self, tls: ssl.SSLContext, proxy: str | None) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, limit=0, keepalive_timeout=5),
            proxy=proxy,
            timeout=aiohttp.ClientTimeout(sock_connect=15, sock_read=600),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("accept", "content-type", "user-agent"),
            auto_decompress=False,
            max_field_size=_LONGEST_HEADER,
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        # httpx has made a header of any password in the address.
        url = URL(str(request.url), encoded=True).with_user(None)
        with _httpx_errors():
            response = await self._session.request(
                request.method, url, headers=request.headers.multi_items(), data=request.content, allow_redirects=False
            )
        return httpx.Response(response.status, headers=response.raw_headers, stream=_Body(response))

    async def aclose(self) -> None:
        await self._session.close()


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _httpx_errors():
            while chunk := await self._response.content.readany():
                yield chunk

    async def aclose(self) -> None:
        self._response.release()


@contextmanager
def _httpx_errors() -> Iterator[None]:
    try:
        yield
    except aiohttp.ClientResponseError as error:
        # Its full text has the proxy's address, password and all.
        raise httpx.TransportError(f"{type(error).__name__}: {error.status} {error.message}") from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
        raise httpx.TransportError(f"{type(error).__name__}: {error}") from None
