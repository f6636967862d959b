"""The files that are collected from the agent's containers, and that a separate verifier is given."""

import os
import posixpath
import re
from collections.abc import Sequence
from fnmatch import translate
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from anyio.to_thread import run_sync
from pydantic import Field, field_validator, model_validator

from coder_eval import _core
from coder_eval.errors import Fault
from coder_eval.spec.base import Spec, WorkspacePath

if TYPE_CHECKING:
    from coder_eval.sandboxes.docker.box import ContainerBox
    from coder_eval.sandboxes.docker.compose.project import Project

MAIN = "main"
_ALWAYS_COLLECTED = "/logs/artifacts"


class Artifact(Spec):
    """A file or folder to collect once the agent has finished. It is skipped if it does not exist."""

    source: str = Field(
        min_length=1, description="Its path in the agent's container. A separate verifier gets it at the same path."
    )
    destination: WorkspacePath | None = Field(
        None, description="Where to save it under `harbor/`. The default is the path in `source`."
    )
    exclude: tuple[str, ...] = Field((), description="What to leave out of a folder, as for `tar --exclude`.")
    service: str = Field(MAIN, description="The Compose service that has it.")

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, written: object) -> object:
        return {"source": written} if isinstance(written, str) else written

    @field_validator("source")
    @classmethod
    def _is_direct(cls, source: str) -> str:
        if ".." in source.split("/"):
            raise ValueError(f"`{source}` has `..` in it; write the path without that")
        return posixpath.normpath(source)

    @property
    def kept_at(self) -> PurePosixPath:
        return PurePosixPath((self.destination or self.source).lstrip("/"))


class CollectCommand(Spec):
    """A command that runs after the agent, before artifacts are collected. A failure is ignored."""

    command: str = Field(description="The shell command.")
    service: str = Field(MAIN, description="The Compose service to run it in.")
    timeout: float = Field(60, gt=0, description="The time limit, in seconds.")
    user: str | None = Field(None, description="The user that runs the command. The default is the image's user.")


def with_defaults(written: Sequence[Artifact]) -> list[Artifact]:
    artifacts = list(written)
    if not any(each.source == _ALWAYS_COLLECTED and each.service == MAIN for each in artifacts):
        artifacts.insert(0, Artifact(source=_ALWAYS_COLLECTED))
    return artifacts


async def collect(
    box: "ContainerBox", commands: Sequence[CollectCommand], artifacts: Sequence[Artifact], folder: Path
) -> None:
    """The agent's own container goes first. Of two artifacts that would overlap in `folder`, the first is kept."""
    taken: list[PurePosixPath] = []
    for in_main in (True, False):
        for command in commands:
            if (command.service == MAIN) == in_main:
                await _run(box, command)
        for artifact in artifacts:
            if (artifact.service == MAIN) == in_main and not _overlaps(artifact.kept_at, taken):
                taken.append(artifact.kept_at)
                await _download(box, artifact, folder / artifact.kept_at)


async def hand_over(artifacts: Sequence[Artifact], folder: Path, verifier: "ContainerBox") -> None:
    """A folder replaces what the verifier's image has at its path."""
    for artifact in artifacts:
        collected = folder / artifact.kept_at
        if collected.exists():
            await verifier.files.upload(collected, artifact.source, replace=True)


def _overlaps(path: PurePosixPath, others: Sequence[PurePosixPath]) -> bool:
    return any(path.is_relative_to(other) or other.is_relative_to(path) for other in others)


async def _run(box: "ContainerBox", command: CollectCommand) -> None:
    if command.service == MAIN:
        await box.run_inside(command.command, command.timeout, user=command.user, env={}, role="agent")
    else:
        argv = ("sh", "-c", command.command)
        await _services(box, command.service).run(command.service, argv, command.timeout, command.user)


async def _download(box: "ContainerBox", artifact: Artifact, target: Path) -> None:
    if artifact.service == MAIN:
        await box.files.download(artifact.source, target)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        await _services(box, artifact.service).copy_from(artifact.service, artifact.source, target)
    await run_sync(_prune, target, artifact.exclude)


def _services(box: "ContainerBox", wanted: str) -> "Project":
    if box.services is None:
        raise Fault("task_invalid", f"the verifier names the service `{wanted}`, and the task has no Compose file")
    return box.services


def _prune(root: Path, exclude: Sequence[str]) -> None:
    """Removes what is excluded, and each link that leads out, since in the verifier it could lead to an answer."""
    if root.is_symlink() or _is_special(root):
        root.unlink(missing_ok=True)
    # A pattern of tar's may start at any part of a name such as `./build/out.o`, and its `*` matches `/` too.
    patterns = [re.compile("(?s:.*/)?" + translate(pattern.rstrip("/"))) for pattern in exclude]
    for parent, folders, files in os.walk(root):
        for name in (*folders, *files):
            path = Path(parent, name)
            relative = f"./{path.relative_to(root)}"
            if any(pattern.match(relative) for pattern in patterns) or _is_special(path) or _leads_out(path, root):
                _core.remove_tree(path)


def _is_special(path: Path) -> bool:
    return not (path.is_symlink() or path.is_dir() or path.is_file())


def _leads_out(path: Path, root: Path) -> bool:
    if not path.is_symlink():
        return False
    return path.readlink().is_absolute() or not Path(os.path.realpath(path)).is_relative_to(root)
