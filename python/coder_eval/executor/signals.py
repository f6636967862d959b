"""Ctrl-C, and the signals that mean the same."""

import signal
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from coder_eval.executor.observer import Observer


@asynccontextmanager
async def until_signalled(observer: Observer) -> AsyncIterator[anyio.Event]:
    """The first signal cancels the body, which ends the trials cleanly. A second one ends the process."""
    signalled = anyio.Event()
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    stops = [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]

    async def listen(receiver: AsyncIterator[signal.Signals], body: anyio.CancelScope) -> None:
        async for number in receiver:
            if signalled.is_set():
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)
            signalled.set()
            observer.note("stopping; press Ctrl-C again to quit at once")
            body.cancel()

    if threading.current_thread() is not threading.main_thread():
        yield signalled
        return
    with anyio.open_signal_receiver(*stops) as receiver:
        async with anyio.create_task_group() as group:
            with anyio.CancelScope() as body:
                group.start_soon(listen, receiver, body)
                yield signalled
            group.cancel_scope.cancel()
