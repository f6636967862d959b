"""`sandbox.docker`: the container that a trial runs in."""

import posixpath
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from coder_eval.spec.base import InputPath, Spec
from coder_eval.spec.network import Network

MOUNT = re.compile(r"(?P<source>[^:]+):(?P<target>/[^:]*)(?::(?P<mode>ro|rw))?")


def _mount(text: str) -> str:
    if not MOUNT.fullmatch(text):
        raise ValueError(f"`{text}` is not `source:/absolute/target`, with an optional `:ro` or `:rw`")
    return text


def _working_dir(path: str) -> str:
    if path == "auto":
        return path
    normal = posixpath.normpath(path)
    if not posixpath.isabs(normal):
        raise ValueError("write `auto`, or an absolute path")
    return "/" + normal.lstrip("/")


class Build(Spec):
    """How the Dockerfile is built."""

    args: dict[str, str] = Field({}, description="Build arguments. Host variables are expanded at build time.")
    secrets: tuple[str, ...] = Field((), description="Values for `--secret`.")
    extra_args: tuple[str, ...] = Field((), description="Further arguments to the build command.")
    buildkit: bool | None = Field(None, description="Sets `DOCKER_BUILDKIT`.")
    timeout: float = Field(1800, gt=0, description="Seconds for the build, or for pulling `image`.")


class Setup(Spec):
    """Prepares the agent's container. A process that it starts lives until the trial ends."""

    files: InputPath | None = Field(None, description="A folder to lay over the workspace first.")
    command: str | None = Field(None, description="Runs under `sh -c` in the workspace. A failure is `ERROR`.")
    user: str | None = Field(None, description="Who runs it. Null is the agent's user.")
    timeout: float = Field(600, gt=0, description="Seconds for one attempt.")
    attempts: int = Field(1, ge=1, description="How often to try, as for a health check.")
    interval: float = Field(5, ge=0, description="Seconds between attempts.")


class Docker(Spec):
    """Settings of the `docker` driver."""

    image: str | None = Field(None, pattern=r"^\w\S*$", description="Any image. With none, a default one is built.")
    dockerfile_path: InputPath | None = Field(None, description="Wins over `image`. Its folder is the build context.")
    build: Build = Field(Build(), description="How the Dockerfile is built.")
    compose_file: InputPath | None = Field(
        None, description="A Compose file. The agent works in its service `main`, and the others run beside it."
    )
    compose_root: str = Field(
        ".", pattern=r"^(\.|\.\.(/\.\.)*)$", description="The folder whose files it may use, from its own: `.` or `..`."
    )
    compose_env: dict[str, str] = Field(
        {}, description="Variables for that file, besides `env`. A value `${NAME}` or `${NAME:-default}` is the host's."
    )
    compose_trusted: bool = Field(False, description="Let that file have the host's files, devices and privileges.")
    skills_dir: str | None = Field(None, description="A folder of `<name>/SKILL.md` in the container, for the agent.")
    network: Literal["bridge", "none"] = Field("bridge", description="`none` leaves only the way to the model.")
    working_dir: Annotated[str, AfterValidator(_working_dir)] | None = Field(
        None, description="The workspace's path, or `auto` for the image's. It starts with what the image has there."
    )
    user: str | None = Field(None, description="Who commands run as: `name`, `uid` or `uid:gid`. Null is the image's.")
    as_built: bool = Field(
        False, description="Keep the image's file owners, and start commands in its `WORKDIR` even if that is `/`."
    )
    entrypoint: bool = Field(False, description="Start the image's `ENTRYPOINT` as a service beside the agent.")
    setup: tuple[Setup, ...] = Field((), description="What to do in the container before the agent starts.")
    setup_network: Network | None = Field(
        None, description="What `setup` and `entrypoint` reach, in the terms of `sandbox.network`. Null is the agent's."
    )
    env: dict[str, str] = Field({}, description="Variables. A value `${NAME}` or `${NAME:-default}` is the host's.")
    solution_env: dict[str, str] = Field({}, description="Likewise, for `reference.script` alone.")
    env_passthrough: tuple[str, ...] = Field((), description="Names of host variables to pass in.")
    env_passthrough_extra: tuple[str, ...] = Field((), description="More names; these accumulate across layers.")
    extra_mounts: tuple[Annotated[str, AfterValidator(_mount)], ...] = Field(
        (), description="`source:target[:ro|rw]`, read-only by default."
    )

    @model_validator(mode="after")
    def _has_a_workspace(self) -> Self:
        if self.working_dir == "/" and not self.as_built:
            raise ValueError("`working_dir` cannot be `/`; write `auto`, or an absolute path other than `/`")
        return self

    def __hash__(self) -> int:
        """Pydantic makes a deep copy of a default that has no hash, each time that it validates a sandbox."""
        return hash((self.image, self.dockerfile_path))
