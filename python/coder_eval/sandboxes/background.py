"""A service that runs for the length of a block."""

from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVarTuple

import anyio

Arguments = TypeVarTuple("Arguments")


@asynccontextmanager
async def in_background(
    serve: Callable[[*Arguments], Coroutine[Any, Any, None]], *arguments: *Arguments
) -> AsyncIterator[None]:
    """An error in the block comes out as itself, and not in a group."""
    try:
        async with anyio.create_task_group() as group:
            group.start_soon(serve, *arguments)
            yield
            group.cancel_scope.cancel()
    except ExceptionGroup as errors:
        raise (errors.exceptions[0] if len(errors.exceptions) == 1 else errors) from None
