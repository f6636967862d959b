"""Reads a Compose file into one form, with its variables filled in. Nothing outside its root folder is read."""

import os
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, Literal

from attrs import frozen
from dotenv import dotenv_values

from coder_eval._core import parse_yaml
from coder_eval.errors import BadInput
from coder_eval.sandboxes.docker.compose.interpolation import Variables, map_texts

Table = dict[str, Any]

MAIN = "main"
"""The service that the agent works in."""

_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_UNUSED_KEYS = ("labels", "logging", "platform", "ports", "pull_policy", "stop_grace_period")
"""Ports are not published, since parallel trials would compete for them, and the services reach one another anyway."""
_OWN_VARIABLES = {"COMPOSE_PROJECT_NAME": "task"}
"""Each trial has networks of its own, so the names that a file makes from this need not differ."""
_BUILD_KEYS = {"context", "dockerfile", "args", "target", "cache_from", "labels", "platforms", "pull", "tags"}


@frozen
class Volume:
    kind: Literal["bind", "volume", "tmpfs"]
    source: str
    """The real path of a bind mount, or a volume's name. It is empty for an anonymous volume."""
    target: str
    read_only: bool = False


@frozen(kw_only=True)
class ServiceBuild:
    context: Path
    dockerfile: Path
    flags: tuple[str, ...]


@frozen(kw_only=True)
class Service:
    image: str | None
    build: ServiceBuild | None
    environment: Mapping[str, str]
    volumes: tuple[Volume, ...]
    depends_on: Mapping[str, str]
    """The condition that each other service must meet before this one starts."""
    networks: Mapping[str, Table]
    """It is empty unless the file names networks for this service."""
    network_mode: str | None
    aliases: tuple[str, ...]
    """Its host names besides the service's own name."""
    other_keys: Table
    """These go to Compose as they are."""

    def words(self, key: str) -> tuple[str, ...] | None:
        """Its `command` or `entrypoint`, if it has one."""
        value = self.other_keys.get(key)
        if isinstance(value, str):
            return tuple(shlex.split(value))
        return None if value is None else tuple(map(str, value))


@frozen(kw_only=True)
class ComposeFile:
    path: Path
    root: Path
    """The folder that holds the files which it may build from and mount."""
    services: Mapping[str, Service]
    """`MAIN` is always among them."""
    networks: Mapping[str, Table]
    volumes: Mapping[str, Table]
    variables: Variables

    @property
    def host_names(self) -> list[str]:
        names = []
        for name, service in self.services.items():
            names += [name, *service.aliases]
            for settings in service.networks.values():
                names += settings.get("aliases", ())
        return names

    def paths_used(self) -> Iterator[Path]:
        """What its services build from and mount."""
        for service in self.services.values():
            if service.build:
                yield from (service.build.context, service.build.dockerfile)
            yield from (Path(volume.source) for volume in service.volumes if volume.kind == "bind")

    def start_order(self) -> Iterator[tuple[str, ...]]:
        """Groups of services, each of which depends only on earlier groups."""
        sorter = TopologicalSorter({name: service.depends_on for name, service in self.services.items()})
        try:
            sorter.prepare()
        except CycleError as error:
            raise ValueError(f"its services depend on one another: {' -> '.join(error.args[1])}") from None
        while group := sorter.get_ready():
            yield group
            sorter.done(*group)


@frozen
class _Folder:
    """Where a file's relative paths start, and the folder that they may not leave."""

    start: Path
    root: Path

    def real_path(self, path: str | Path) -> str:
        return os.path.realpath(self.start / os.path.expanduser(path))

    def inside(self, path: str | Path) -> Path:
        real = Path(self.real_path(path))
        if not real.is_relative_to(self.root):
            written = os.path.relpath(self.start / path, self.start)
            raise ValueError(f"`{written}` leads out of the folder that it may use; move that into the file's folder")
        return real


def read_compose(path: Path, values: Mapping[str, str], root: str = ".") -> ComposeFile:
    """`values` win over those of a `.env` beside the file. `root` starts at the file's folder. Raises `BadInput`."""
    path = path.parent.resolve() / path.name
    try:
        compose = _read(path, values, _Folder(path.parent, (path.parent / root).resolve()))
        _check_references(compose)
    except OSError as error:
        raise BadInput(f"{path.name} cannot be used: {error.filename}: {error.strerror}") from None
    except ValueError as error:
        raise BadInput(f"{path.name} cannot be used: {error.args[0]}") from None
    except KeyError as error:
        raise BadInput(f"{path.name} is not a valid Compose file: it lacks the key `{error.args[0]}`") from None
    except (TypeError, AttributeError) as error:
        raise BadInput(f"{path.name} is not a valid Compose file: a value has the wrong type ({error})") from None
    return compose


def _read(path: Path, values: Mapping[str, str], folder: _Folder) -> ComposeFile:
    variables = Variables(_OWN_VARIABLES | _read_env_file(folder, ".env", required=False) | dict(values))
    text = folder.inside(path.name).read_text("utf-8-sig", errors="replace")
    try:
        written = parse_yaml(text) or {}
    except ValueError as error:
        message, line, _ = error.args
        raise ValueError(f"line {line}: {message}") from None
    document = map_texts(written, variables.fill)
    if document.get("include"):
        raise ValueError("`include` is not supported; write the services in one file")

    services = {}
    for name, keys in {MAIN: {}, **(document.get("services") or {})}.items():
        keys = keys or {}
        # Compose starts a service that has profiles only when one of them is asked for. The agent's always runs.
        if not keys.pop("profiles", None) or name == MAIN:
            services[_checked(name)] = _service(keys, document, folder, variables)
    return ComposeFile(
        path=path,
        root=folder.root,
        services=services,
        networks=_by_name(document.get("networks")),
        volumes=_by_name(document.get("volumes")),
        variables=variables,
    )


def _check_references(compose: ComposeFile) -> None:
    for name, service in compose.services.items():
        if name != MAIN and service.image is None and service.build is None:
            raise ValueError(f"the service `{name}` has neither `image` nor `build`")
        for other in service.depends_on:
            if other not in compose.services:
                raise ValueError(f"the service `{name}` depends on `{other}`, which is not a service")
        for network in service.networks:
            if network != "default" and network not in compose.networks:
                raise ValueError(f"the service `{name}` is on the network `{network}`, which is not declared")
    if (compose.services[MAIN].network_mode or "").startswith("service:"):
        raise ValueError("`main` cannot join another service's network; give that one `network_mode: service:main`")
    for key in ("entrypoint", "command"):
        try:
            compose.services[MAIN].words(key)
        except ValueError:
            raise ValueError(f"the `{key}` of `main` has a quote that is not closed") from None
    list(compose.start_order())


def _service(written: Table, document: Table, folder: _Folder, variables: Variables) -> Service:
    keys = {key: value for key, value in written.items() if key not in _UNUSED_KEYS and not key.startswith("x-")}
    if "extends" in keys:
        raise ValueError("`extends` is not supported; use a YAML anchor")
    replicas = keys.pop("scale", None) or (keys.get("deploy") or {}).get("replicas", 1)
    if int(replicas) != 1:
        raise ValueError("a service must have one replica; write a service for each")

    network_mode = keys.pop("network_mode", None)
    if network_mode == "bridge":
        network_mode = None
    depends_on = _dependencies(keys.pop("depends_on", None), keys.pop("links", ()))
    if network_mode and network_mode.startswith("service:") and network_mode != f"service:{MAIN}":
        depends_on.setdefault(network_mode.removeprefix("service:"), "service_started")

    volumes = [_volume(entry, folder) for entry in keys.pop("volumes", None) or ()]
    volumes += _files(keys.pop("secrets", ()), document.get("secrets"), "/run/secrets", folder)
    volumes += _files(keys.pop("configs", ()), document.get("configs"), "/", folder)
    environment = _env_files(keys.pop("env_file", ()), folder)
    environment |= _assignments(keys.pop("environment", None), variables)
    # A container's name is its own to each trial, so the written one only serves as a host name.
    aliases = (keys.pop("container_name", None), keys.get("hostname"))
    return Service(
        image=keys.pop("image", None),
        build=_build(keys.pop("build", None), folder, variables),
        environment=environment,
        volumes=tuple(volumes),
        depends_on=depends_on,
        networks=_by_name(keys.pop("networks", None)),
        network_mode=network_mode,
        aliases=tuple(alias for alias in aliases if alias and _NAME.fullmatch(alias)),
        other_keys=keys,
    )


def _dependencies(depends_on: Any, links: list[str]) -> dict[str, str]:
    conditions = {link.partition(":")[0]: "service_started" for link in links}
    for name, settings in _by_name(depends_on).items():
        conditions[name] = settings.get("condition", "service_started")
    return conditions


def _build(written: Any, folder: _Folder, variables: Variables) -> ServiceBuild | None:
    if written is None:
        return None
    keys = {"context": written} if isinstance(written, str) else written
    for key in keys:
        if key not in _BUILD_KEYS:
            raise ValueError(f"`build.{key}` is not supported; remove it")
    flags = []
    for name, value in _assignments(keys.get("args"), variables).items():
        flags.append(f"--build-arg={name}={value}")
    if keys.get("target"):
        flags.append(f"--target={keys['target']}")
    context = folder.inside(keys.get("context", "."))
    dockerfile = folder.inside(context / keys.get("dockerfile", "Dockerfile"))
    return ServiceBuild(context=context, dockerfile=dockerfile, flags=tuple(flags))


def _volume(entry: Any, folder: _Folder) -> Volume:
    if isinstance(entry, str):
        entry = _long_volume(entry)
    kind = entry.get("type", "volume")
    source = entry.get("source") or ""
    if kind == "bind":
        source = folder.real_path(source)
    elif kind not in ("volume", "tmpfs"):
        raise ValueError(f"a volume of the type `{kind}` is not supported")
    elif source:
        _checked(source)
    return Volume(kind, source, _target(entry["target"]), bool(entry.get("read_only")))


def _long_volume(text: str) -> Table:
    if ":" not in text:
        return {"target": text}
    source, target, *options = text.split(":")
    kind = "bind" if source.startswith((".", "/", "~")) else "volume"
    return {"type": kind, "source": source, "target": target, "read_only": "ro" in ",".join(options).split(",")}


def _files(entries: list[Any], declared: Table | None, default_folder: str, folder: _Folder) -> Iterator[Volume]:
    """Secrets and configs are files that are mounted read-only."""
    for entry in entries:
        keys = {"source": entry} if isinstance(entry, str) else entry
        file = (declared or {}).get(keys["source"], {}).get("file")
        if file is None:
            raise ValueError(f"the secret or config `{keys['source']}` must be declared with a `file`")
        target = posixpath.join(default_folder, keys.get("target", keys["source"]))
        yield Volume("bind", folder.real_path(file), _target(target), read_only=True)


def _target(path: str) -> str:
    """The engines' flags for a mount are separated by these marks."""
    if re.search('[,:"]', path):
        raise ValueError(f"the mount's target `{path}` may hold no comma, colon or quote")
    return posixpath.normpath(path)


def _env_files(written: Any, folder: _Folder) -> dict[str, str]:
    environment: dict[str, str] = {}
    for entry in [written] if isinstance(written, str) else written:
        keys = {"path": entry} if isinstance(entry, str) else entry
        environment |= _read_env_file(folder, keys["path"], required=bool(keys.get("required", True)))
    return environment


def _read_env_file(folder: _Folder, name: str, *, required: bool) -> dict[str, str]:
    path = folder.inside(name)
    if not required and not path.is_file():
        return {}
    with path.open(encoding="utf-8-sig") as file:
        values = dotenv_values(stream=file, interpolate=False)
    return {key: value for key, value in values.items() if value is not None}


def _assignments(written: Any, variables: Variables) -> dict[str, str]:
    """A mapping, or a list of `NAME=value`. A name alone takes the variable of that name, if it is set."""
    pairs = written or {}
    if isinstance(written, list):
        pairs = {}
        for entry in written:
            name, equals, text = entry.partition("=")
            pairs[name] = text if equals else None
    assigned = {}
    for name, value in pairs.items():
        if value is None:
            value = variables.get(name)
        if isinstance(value, bool):
            value = str(value).lower()
        if value is not None:
            assigned[name] = str(value)
    return assigned


def _by_name(written: Any) -> dict[str, Table]:
    """A mapping of names to their settings, which may be written as a list of names."""
    if isinstance(written, list):
        written = dict.fromkeys(written)
    return {_checked(name): settings or {} for name, settings in (written or {}).items()}


def _checked(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(f"the name `{name}` may have only letters, digits, `.`, `_` and `-`")
    return name
