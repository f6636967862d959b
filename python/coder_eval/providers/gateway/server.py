"""The gateway's listener: it knows each lease by its token."""

import asyncio
import logging
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import cache, partial

from aiohttp import web
from attrs import evolve

from coder_eval._core import Ledger
from coder_eval.providers.gateway.calls import KEY_HEADERS, prefix, read_call
from coder_eval.providers.gateway.lease import GRACE, Lease
from coder_eval.providers.gateway.relay import Relay, refusal
from coder_eval.providers.gateway.tape import Tape
from coder_eval.providers.gateway.throttle import Throttle
from coder_eval.providers.gateway.upstream import Upstream
from coder_eval.providers.network import proxy_for, trust
from coder_eval.providers.routes import Route
from coder_eval.providers.spending import Spending

_LARGEST_REQUEST = 100 << 20


class Server:
    def __init__(self, env: Mapping[str, str], spending: Spending) -> None:
        self._spending = spending
        self._relays: dict[str, Relay] = {}
        self._throttles: defaultdict[tuple[str, str], Throttle] = defaultdict(Throttle)
        self._tls = trust(env)
        self._proxy_for = cache(partial(proxy_for, env=env))

    async def start(self) -> None:
        self._upstream = Upstream(self._tls)
        app = web.Application(client_max_size=_LARGEST_REQUEST)
        app.router.add_route("*", "/{path:.*}", self._handle)
        # What an agent sends to the port is not for the user's terminal.
        silent = logging.Logger("gateway", logging.CRITICAL)
        self._runner = web.AppRunner(app, access_log=None, logger=silent, handler_cancellation=True, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start()

    async def stop(self) -> None:
        await self._runner.cleanup()
        await self._upstream.close()

    @asynccontextmanager
    async def lease(self, route: Route, ledger: Ledger, model: str | None, tape: Tape | None) -> AsyncIterator[Lease]:
        port, token = self._runner.addresses[0][1], f"coder-eval-{secrets.token_hex(24)}"
        local = evolve(route, base_url=f"http://127.0.0.1:{port}{prefix(route)}", key=token)
        lease = Lease(route=local, port=port, ledger=ledger)
        send = partial(self._upstream.send, proxy=self._proxy_for(route.base_url))
        self._relays[token] = Relay(lease, route, model, send, self._throttles, self._spending, tape)
        try:
            yield lease
        finally:
            del self._relays[token]
            await lease.close()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        offered = [request.headers.get(name, "").rpartition(" ")[2] for name in KEY_HEADERS]
        relay = next(filter(None, map(self._relays.get, (*offered, request.query.get("key", "")))), None)
        body = await request.read() if relay else b""
        if not relay or relay.lease.closed:
            return refusal(401, "the token is not that of a running trial")
        call = read_call(relay.route, request.raw_path, request.headers, body) if request.method == "POST" else None
        if not call:
            return refusal(404, "only requests to the model are carried")
        task = asyncio.create_task(relay.serve(call, request))
        relay.lease.requests.add(task)
        task.add_done_callback(relay.lease.requests.discard)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            asyncio.get_running_loop().call_later(GRACE, task.cancel)
            raise
