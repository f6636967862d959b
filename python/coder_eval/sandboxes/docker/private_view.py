"""Gives a running container a second view of its files, in which some folders are a private command's alone.

Making one takes `CAP_SYS_ADMIN`, which no program of a task's image may ever have. So another container does it: one
with no files but the host's Python, which joins the first one's processes for a moment.
"""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from coder_eval.errors import Fault
from coder_eval.sandboxes.docker.container import INIT_FOLDER, Container, descriptors_from
from coder_eval.sandboxes.docker.engine import Engine

_SCRIPT = INIT_FOLDER / "make_view.py"
_FLAGS = ("--network=none", "--cap-add=SYS_ADMIN", "--cap-add=SYS_PTRACE", "--security-opt=apparmor=unconfined")


async def open_private_view(engine: Engine, container: Container, folders: Sequence[str]) -> list[str]:
    """Returns the paths by which the container's init process reaches the private folders."""
    run_arguments = [*_FLAGS, f"--pid=container:{container.name}", await engine.empty_image()]
    folder = Path(tempfile.mkdtemp(dir=container.exchange.parent))
    try:
        descriptors = await descriptors_from(engine, _SCRIPT, run_arguments, folders, folder)
    except Fault as fault:
        message = f"the verifier's folders could not be kept from the processes in its container: {fault}"
        raise Fault(fault.category, message) from None
    try:
        paths: list[str] = await container.request("use_private_view", *descriptors)
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
    return paths
