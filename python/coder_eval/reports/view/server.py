"""The HTTP server. No request names a file: it names a run that was found, and a trial of that run's plan."""

import os
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from coder_eval.errors import BadInput
from coder_eval.memory import gc_paused
from coder_eval.reports.formats import page
from coder_eval.reports.formats.exports import to_compact_json
from coder_eval.reports.formats.page import packing
from coder_eval.reports.loading import load
from coder_eval.reports.report import Report
from coder_eval.reports.view import listing
from coder_eval.reports.view.activity import Activity, stays_in_its_run
from coder_eval.reports.view.watching import Watcher

_LOOPBACK = "127.0.0.1"
_HOST_NAMES = (_LOOPBACK, "localhost")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_REST_PER_SECOND_OF_WORK = 5
"""A run that is too large to be read at every poll is read less often, so that its trials get the processor."""
_NICENESS = 5
"""The run goes first, but on a busy machine the server still gets enough time to answer."""


def serve(paths: Sequence[Path], baseline: Sequence[Path], port: int, announce: Callable[[str], None]) -> None:
    """Serves until it is interrupted. `announce` gets the address once the runs have been read."""
    for path in paths:
        if not path.is_dir():
            raise BadInput(f"{path} is not a run directory, or a folder of runs")
    site = _Site(list(dict.fromkeys(path.resolve() for path in paths)), load(baseline) if baseline else None)
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise BadInput(f"port {port} cannot be used: {error.strerror}; leave out --port for a free one") from None

    os.nice(_NICENESS)
    app = web.Application(middlewares=[_guard])
    app.router.add_get("/", site.page)
    app.router.add_get("/state", site.state)
    app.router.add_get("/summaries", site.summaries)
    app.router.add_get("/trial", site.trial)
    address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/"
    web.run_app(app, sock=listener, access_log=None, shutdown_timeout=1, print=lambda _: announce(address))


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    # A web site can point its own name at this machine. The port may differ, as it does through a tunnel.
    name, _, _ = request.headers.get("Host", "").lower().partition(":")
    if name not in _HOST_NAMES:
        raise web.HTTPForbidden(text=f"This server answers only as {' or '.join(_HOST_NAMES)}.")
    try:
        with gc_paused():
            response = await handler(request)
    except (BadInput, OSError) as error:
        response = web.Response(status=409, text=str(error))
    response.headers.update(_HEADERS)
    return response


class _Site:
    def __init__(self, paths: Sequence[Path], baseline: Report | None) -> None:
        self._paths = paths
        self._baseline = baseline
        self._opened = lru_cache(maxsize=4)(self._open)
        self._known_runs: dict[str, Path] = {}
        if self._are_all_runs():
            self._opened(tuple(paths))

    async def page(self, request: web.Request) -> web.Response:
        if "open" not in request.query and not self._are_all_runs():
            title = ", ".join(f"{path.name}/" for path in self._paths)
            return _html(listing.render(title, listing.find_runs(self._paths)))
        watcher, activity = self._chosen(request)
        watcher.refresh(thorough=True)
        night = _night(watcher.report, request)
        state = {"version": watcher.version, "activity": activity.of(night)}
        return _html(page.served(watcher.report, night, state))

    async def state(self, request: web.Request) -> web.Response:
        watcher, activity = self._chosen(request)
        began = time.process_time()
        watcher.refresh()
        night = _night(watcher.report, request)
        parts = None
        if request.query.get("seen") != watcher.version:
            parts = page.served_update(watcher.report, night).decode()
            watcher.rest((time.process_time() - began) * _REST_PER_SECOND_OF_WORK)
        return _json({"version": watcher.version, "parts": parts, "activity": activity.of(night)})

    async def summaries(self, request: web.Request) -> web.Response:
        by_task = defaultdict(list)
        for trial in self._shown(request).trials:
            by_task[trial.task_id].append((trial.name, packing.pack_summary(trial)))
        return _json(list(by_task.items()))

    async def trial(self, request: web.Request) -> web.Response:
        name = request.query.get("name", "")
        variant, _, rest = name.partition("/")
        task, _, _ = rest.rpartition("/")
        repeats = self._shown(request).cells.get(variant, {}).get(task, ())
        trial = next((trial for trial in repeats if trial.name == name), None)
        if not trial:
            return _json(None)
        if not stays_in_its_run(trial):
            raise BadInput(f"{trial.name} has a link that leads out of its run")
        return _json(packing.pack_trial(trial, whole=True))

    def _are_all_runs(self) -> bool:
        return all(map(listing.is_run, self._paths))

    def _open(self, paths: tuple[Path, ...]) -> tuple[Watcher, Activity]:
        if self._baseline and any(run.path in paths for run in self._baseline.runs):
            raise BadInput(f"{self._baseline.name} is also the baseline; name an earlier run to compare it with")
        return Watcher(paths, self._baseline), Activity()

    def _chosen(self, request: web.Request) -> tuple[Watcher, Activity]:
        names = set(request.query.getall("open", ()))
        if not names:
            return self._opened(tuple(self._paths))
        if not names <= self._known_runs.keys():
            self._known_runs = listing.find_runs(self._paths)
        if not names <= self._known_runs.keys():
            raise web.HTTPNotFound(text="There is no such run.")
        return self._opened(tuple(sorted(self._known_runs[name] for name in names)))

    def _shown(self, request: web.Request) -> Report:
        watcher, _ = self._chosen(request)
        return _night(watcher.report, request)


def _night(report: Report, request: web.Request) -> Report:
    name = request.query.get("run")
    return next((night for night in report.trend if night.name == name), report.latest)


def _html(body: bytes) -> web.Response:
    return web.Response(body=body, content_type="text/html", charset="utf-8")


def _json(value: object) -> web.Response:
    return web.Response(body=to_compact_json(value), content_type="application/json")
