"""A loopback stand-in for the providers' APIs, so that keys stay out of the sandbox and every token is metered."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

import anyio

from coder_eval._core import Ledger
from coder_eval.providers.gateway.lease import Lease
from coder_eval.providers.routes import Route, secrets_in
from coder_eval.providers.spending import Spending

if TYPE_CHECKING:
    from coder_eval.providers.gateway.server import Server

__all__ = ["Gateway", "Lease"]


class Gateway:
    """Costs nothing until the first lease, which starts its server."""

    def __init__(self, env: Mapping[str, str], spending: Spending) -> None:
        self._env = env
        self._spending = spending
        self._server: Server | None = None
        self._starting = anyio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._server:
            with anyio.CancelScope(shield=True):
                await self._server.stop()

    @asynccontextmanager
    async def lease(
        self,
        route: Route,
        ledger: Ledger,
        *,
        model: str | None = None,
        record_to: Path | None = None,
        replay_from: Path | None = None,
        places: Mapping[str, Path] | None = None,
    ) -> AsyncIterator[Lease]:
        """`places` names the folders whose paths differ from run to run, which a recording must not depend on."""
        from coder_eval.providers.gateway.tape import Tape

        async with self._starting:
            if not self._server:
                server = await anyio.to_thread.run_sync(self._load)
                await server.start()
                self._server = server
        tape = None
        if record_to or replay_from:
            secrets = (route.key, *secrets_in(self._env))
            tape = await anyio.to_thread.run_sync(Tape, record_to, replay_from, places or {}, secrets)
        async with self._server.lease(route, ledger, model, tape) as lease:
            yield lease

    def _load(self) -> "Server":
        """The slow imports, which would otherwise stall every trial at the first request."""
        from coder_eval.providers.gateway.server import Server
        from coder_eval.providers.prices import price_table

        price_table()
        return Server(self._env, self._spending)
