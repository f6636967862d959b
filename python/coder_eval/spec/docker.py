"""`sandbox.docker`: the container that a trial runs in."""

from typing import Literal

from pydantic import Field

from coder_eval.spec.base import InputPath, Spec


class Build(Spec):
    """How the Dockerfile is built."""

    args: dict[str, str] = Field({}, description="Build arguments. Host variables are expanded at build time.")
    secrets: tuple[str, ...] = Field((), description="Values for `--secret`.")
    extra_args: tuple[str, ...] = Field((), description="Further arguments to the build command.")
    buildkit: bool | None = Field(None, description="Sets `DOCKER_BUILDKIT`.")


class Docker(Spec):
    """Settings of the `docker` driver."""

    image: str | None = Field(None, description="Any image. With none, a default one is built.")
    dockerfile_path: InputPath | None = Field(None, description="Wins over `image`. Its folder is the build context.")
    build: Build = Field(Build(), description="How the Dockerfile is built.")
    network: Literal["bridge", "none"] = Field("bridge", description="The container's network.")
    working_dir: str | None = Field(None, description="The workspace's path in the container, or `auto`.")
    env_passthrough: tuple[str, ...] = Field((), description="Names of host variables to pass in.")
    env_passthrough_extra: tuple[str, ...] = Field((), description="More names; these accumulate across layers.")
    extra_mounts: tuple[str, ...] = Field((), description="`source:target[:ro|rw]`, read-only by default.")
