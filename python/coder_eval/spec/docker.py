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
    timeout: float = Field(1800, gt=0, description="The time limit for building or pulling the image, in seconds.")


class Setup(Spec):
    """Prepares the agent's container. A process that it starts lives until the trial ends."""

    files: InputPath | None = Field(None, description="A folder to copy into the workspace before the command runs.")
    command: str | None = Field(
        None, description="A command that runs under `sh -c` in the workspace. If it fails, the trial is an `ERROR`."
    )
    user: str | None = Field(None, description="The user that runs the command. The default is the agent's user.")
    timeout: float = Field(600, gt=0, description="The time limit for one attempt, in seconds.")
    attempts: int = Field(1, ge=1, description="How many times to try the command, as for a health check.")
    interval: float = Field(5, ge=0, description="Seconds between attempts.")


class Docker(Spec):
    """Settings of the `docker` driver."""

    image: str | None = Field(
        None, pattern=r"^\w\S*$", description="The container image. If you name none, a default image is built."
    )
    dockerfile_path: InputPath | None = Field(
        None, description="A Dockerfile to build in place of `image`. Its folder is the build context."
    )
    build: Build = Field(Build(), description="How the Dockerfile is built.")
    compose_file: InputPath | None = Field(
        None, description="A Compose file. The agent works in its service `main`, and the others run beside it."
    )
    compose_root: str = Field(
        ".",
        pattern=r"^(\.|\.\.(/\.\.)*)$",
        description="The folder whose files the Compose file may use, relative to that file: `.` or `..`.",
    )
    compose_env: dict[str, str] = Field(
        {},
        description=(
            "Variables for the Compose file, besides `env`. A value of `${NAME}` or `${NAME:-default}` is read "
            "from the host."
        ),
    )
    compose_trusted: bool = Field(
        False, description="Let the Compose file use the host's files, devices and privileges."
    )
    skills_dir: str | None = Field(None, description="A folder of `<name>/SKILL.md` in the container, for the agent.")
    network: Literal["bridge", "none"] = Field(
        "bridge", description="`none` blocks all network access except to the model."
    )
    working_dir: Annotated[str, AfterValidator(_working_dir)] | None = Field(
        None,
        description=(
            "The workspace's path in the container, or `auto` for the image's working directory. The image's "
            "files there are kept."
        ),
    )
    user: str | None = Field(
        None, description="The user that commands run as: `name`, `uid` or `uid:gid`. The default is the image's user."
    )
    as_built: bool = Field(
        False, description="Keep the image's file owners, and start commands in its `WORKDIR` even if that is `/`."
    )
    entrypoint: bool = Field(False, description="Start the image's `ENTRYPOINT` as a service beside the agent.")
    setup: tuple[Setup, ...] = Field((), description="What to do in the container before the agent starts.")
    setup_network: Network | None = Field(
        None,
        description=(
            "Network access for `setup` and `entrypoint`, with the values of `sandbox.network`. The default is "
            "the agent's."
        ),
    )
    env: dict[str, str] = Field(
        {}, description="Environment variables. A value of `${NAME}` or `${NAME:-default}` is read from the host."
    )
    solution_env: dict[str, str] = Field({}, description="Like `env`, but only for `reference.script`.")
    env_passthrough: tuple[str, ...] = Field((), description="Names of host variables to pass in.")
    env_passthrough_extra: tuple[str, ...] = Field(
        (), description="More host variables to pass in. The lists of all layers are joined."
    )
    extra_mounts: tuple[Annotated[str, AfterValidator(_mount)], ...] = Field(
        (), description="Host paths to mount, as `source:target[:ro|rw]`. They are read-only by default."
    )

    @model_validator(mode="after")
    def _has_a_workspace(self) -> Self:
        if self.working_dir == "/" and not self.as_built:
            raise ValueError("`working_dir` cannot be `/`; write `auto`, or an absolute path other than `/`")
        return self

    def __hash__(self) -> int:
        """Pydantic makes a deep copy of a default that has no hash, each time that it validates a sandbox."""
        return hash((self.image, self.dockerfile_path))
