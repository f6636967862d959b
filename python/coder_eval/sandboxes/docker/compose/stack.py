"""A task's Compose file with the image of each service, which a run makes once for all its trials."""

from collections.abc import Mapping
from pathlib import Path

from attrs import evolve, frozen

from coder_eval.errors import BadInput
from coder_eval.sandboxes.docker.compose.model import MAIN, ComposeFile, Service, ServiceBuild, read_compose
from coder_eval.sandboxes.docker.compose.safety import check_compose
from coder_eval.sandboxes.docker.engine import Engine, Image, fill, is_pulled
from coder_eval.sandboxes.process.variables import is_host_reference
from coder_eval.spec.docker import Build, Docker


@frozen
class Stack:
    compose: ComposeFile
    images: Mapping[str, Image]
    """The image of `MAIN` has that service's variables, user, working folder and command."""

    @property
    def main_image(self) -> Image:
        return self.images[MAIN]


def check_before_run(spec: Docker, path: Path) -> None:
    """Checks what does not depend on the host's variables. Raises `BadInput`."""
    written = spec.env | spec.compose_env
    values = {name: value for name, value in written.items() if not is_host_reference(value)}
    check_compose(read_compose(path, values, spec.compose_root), trusted=spec.compose_trusted)


async def load_stack(spec: Docker, engine: Engine, host_env: Mapping[str, str]) -> Stack:
    """Raises `BadInput` for a file that cannot be used, and `Fault` for an image that cannot be had."""
    values = fill(spec.env, host_env)
    for name, value in fill(spec.compose_env, host_env).items():
        if value:
            values[name] = value
    compose = read_compose(Path(str(spec.compose_file)), values, spec.compose_root)
    if compose.variables.missing:
        names = ", ".join(sorted(compose.variables.missing))
        raise BadInput(f"{compose.path.name} needs {names}; set it in the shell, and pass it in `docker.compose_env`")
    check_compose(compose, trusted=spec.compose_trusted)
    await engine.compose_command()

    main = compose.services[MAIN]
    images = {MAIN: await _main_image(spec, main, engine)}
    # A service may use an image that another one builds.
    built = {main.image: images[MAIN]}
    builders_first = sorted(compose.services.items(), key=lambda item: item[1].build is None)
    for name, service in builders_first:
        if name == MAIN:
            continue
        settings = Docker(build=Build(timeout=spec.build.timeout))
        if service.build:
            images[name] = built[service.image] = await _built(settings, service.build, engine)
        elif service.image in built:
            images[name] = built[service.image]
        else:
            images[name] = await _pulled(settings, service.image, engine)
    images[MAIN] = _as_the_service_has_it(images[MAIN], main)
    return Stack(compose, images)


async def _main_image(spec: Docker, main: Service, engine: Engine) -> Image:
    if main.build and (main.image or not is_pulled(spec)):
        return await _built(spec, main.build, engine)
    if main.image and not spec.dockerfile_path:
        return await _pulled(spec, main.image, engine)
    return await engine.image(spec)


async def _pulled(spec: Docker, image: str | None, engine: Engine) -> Image:
    try:
        settings = Docker(image=str(image), build=spec.build)
    except ValueError:
        raise BadInput(f"a Compose service has the image `{image}`, which is not an image's name") from None
    return await engine.image(settings)


async def _built(spec: Docker, build: ServiceBuild, engine: Engine) -> Image:
    settings = spec.build.model_copy(update={"extra_args": build.flags + spec.build.extra_args})
    spec = spec.model_copy(update={"dockerfile_path": str(build.dockerfile), "build": settings})
    return await engine.image(spec, build.context)


def _as_the_service_has_it(image: Image, service: Service) -> Image:
    entrypoint = service.words("entrypoint")
    return evolve(
        image,
        env={**image.env, **service.environment},
        user=str(service.other_keys.get("user", image.user)),
        workdir=service.other_keys.get("working_dir") or image.workdir,
        entrypoint=image.entrypoint if entrypoint is None else entrypoint,
        command=service.words("command") or (),
    )
