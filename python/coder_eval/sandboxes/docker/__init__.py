"""The `docker` driver: trials in containers of any image, on Docker or Podman."""

import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import anyio

from coder_eval.errors import BadInput, Fault
from coder_eval.sandboxes.base import PROBE_SECONDS, Command, Host, Output, Site
from coder_eval.sandboxes.docker.box import ContainerBox
from coder_eval.sandboxes.docker.engine import Image, fill
from coder_eval.sandboxes.docker.state import DockerState
from coder_eval.spec.sandbox import Sandbox
from coder_eval.text import clipped

_ENFORCED_LIMITS = ("max_memory_mb", "max_cpus", "max_pids")


class DockerDriver:
    def __init__(self, host: Host) -> None:
        if sys.platform != "linux":
            raise BadInput("the `docker` driver needs Linux; run coder-eval in the engine's virtual machine")
        self._state = DockerState(host)
        self._checked_limits: set[tuple[str, ...]] = set()
        self._checking = anyio.Lock()

    async def preflight(self, spec: Sandbox) -> str:
        if spec.limits.max_disk_mb:
            raise BadInput("the `docker` driver cannot enforce `sandbox.limits.max_disk_mb`; remove it")
        # These two raise `BadInput` for a variable or a path that the host lacks.
        fill(spec.docker.env, self._state.host.env)
        self._state.host_mounts.granted(spec, for_grader=True)

        image = await self._image(spec)
        if image:
            try:
                await self._check_limits(spec, image)
            except Fault as fault:
                raise BadInput(f"containers cannot be run on this machine: {fault}") from None
        return ContainerBox.isolation

    async def image_id(self, spec: Sandbox) -> str | None:
        """What identifies the image on every machine, or None after a failed build."""
        image = await self._image(spec)
        if image is None:
            return None
        stack = await self._state.stack(spec.docker)
        if stack:
            return " ".join(stack.images[name].identity for name in sorted(stack.images))
        return image.identity

    async def probe(self, spec: Sandbox, argv: Sequence[str]) -> Output:
        """Also settles whether trials of this image use its own copy of the program, or the host's."""
        image = await self._image(spec)
        if image is None:
            return Output(exit_code=0, stdout="", stderr="", truncated=False, duration_seconds=0)
        try:
            return await self._probe(spec, image, argv)
        except Fault as fault:
            raise BadInput(f"`{argv[0]}` cannot be run in the task's container: {fault}") from None

    @asynccontextmanager
    async def open(self, spec: Sandbox, site: Site) -> AsyncIterator[ContainerBox]:
        image = await self._state.image(spec.docker)
        box = ContainerBox(self._state, image, spec, site)
        async with box.opened():
            yield box

    async def close(self) -> None:
        await self._state.close()

    async def _image(self, spec: Sandbox) -> Image | None:
        """None after a failed build. That stops no run, as `open` reports it for each trial that needs the image."""
        try:
            return await self._state.image(spec.docker)
        except Fault:
            return None

    async def _check_limits(self, spec: Sandbox, image: Image) -> None:
        """Checks each set of limits once. Checking the empty set shows that containers start at all."""
        limits = tuple(key for key in _ENFORCED_LIMITS if getattr(spec.limits, key))
        async with self._checking:
            if limits in self._checked_limits:
                return
            async with self._state.temporary_container(spec, image) as container:
                enforced = await container.request("limits")
            for key in limits:
                if not enforced[key]:
                    raise BadInput(f"the container engine cannot enforce `sandbox.limits.{key}` here; remove it")
            self._checked_limits.add(limits)

    async def _probe(self, spec: Sandbox, image: Image, argv: Sequence[str]) -> Output:
        program = argv[0]
        async with self._state.temporary_container(spec, image) as container:
            is_in_image = await container.request("which", program=program, path=image.env["PATH"])
        is_from_host = False
        if not is_in_image:
            is_from_host = self._state.host_mounts.add_program(program, image)

        bare = {"working_dir": None, "setup": (), "entrypoint": False, "compose_file": None}
        docker = spec.docker.model_copy(update=bare)
        bare_spec = Sandbox(driver=spec.driver, python=None, docker=docker, limits=spec.limits)
        async with ContainerBox(self._state, image, bare_spec, Site()).opened() as box:
            output = await box.run(Command(argv=tuple(argv), role="agent"), PROBE_SECONDS)
        if output.exit_code == 0 or is_in_image:
            return output

        if is_from_host:
            self._state.host_mounts.remove_program(program, image)
            cause = f"the host's does not start there ({clipped(output.stderr.strip(), 600)})"
        else:
            cause = "nor is it on PATH"
        raise BadInput(f"the container's image has no `{program}`, and {cause}; install it in the image")
