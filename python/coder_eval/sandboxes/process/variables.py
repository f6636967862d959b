"""Which of the host's variables a command gets."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from coder_eval.sandboxes.base import Command, Role, Site
from coder_eval.spec.sandbox import Sandbox
from coder_eval.variables import REFERENCE, name_of, names_in

RUN_MARKER = "WRK_ROOT"
"""Every command has this variable, so that the processes of a killed run can be found."""

CERTIFICATES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
)
TOOLCHAIN_SETTINGS = ("PYENV_VERSION", "RUSTUP_TOOLCHAIN", "JAVA_HOME", "GOROOT", "CONDA_PREFIX", "LD_LIBRARY_PATH")
_BASICS = ("LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "TERM", "USER", "LOGNAME", "SHELL")
_PROXIES = (
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
)
_MIRRORS = (
    "PIP_INDEX_URL",
    "PIP_TRUSTED_HOST",
    "UV_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "NPM_CONFIG_REGISTRY",
    "npm_config_registry",
    "GOPROXY",
)

SMALL_ENVIRONMENT = _BASICS + _PROXIES + CERTIFICATES + _MIRRORS + TOOLCHAIN_SETTINGS
"""The names of the host variables that a confined command may get without asking."""


def pick(env: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    return {name: env[name] for name in names if name in env}


def small_environment(env: Mapping[str, str]) -> dict[str, str]:
    """The basics, proxies, certificates, and package mirrors whose address holds no login."""
    variables = pick(env, _BASICS + _PROXIES + CERTIFICATES)
    for name, address in pick(env, _MIRRORS).items():
        if "@" not in address:
            variables[name] = address
    return variables


def granted_variables(command: Command, spec: Sandbox, env: Mapping[str, str]) -> dict[str, str]:
    """The host's variables that the task passes to this command, by a grant or by naming them in its text."""
    variables = pick(env, spec.env_passthrough)
    if command.role == "grader":
        variables |= pick(env, spec.grading.env_passthrough)
    variables |= pick(env, names_in(command.script))
    if command.gateway_port is not None:
        # The user's proxy cannot reach the gateway, which is on this machine's loopback.
        variables |= without_proxy_for(["127.0.0.1"], env)
    return variables


def without_proxy_for(hosts: Sequence[str], env: Mapping[str, str]) -> dict[str, str]:
    """The variables that add these hosts to those that `env` reaches with no proxy."""
    if not hosts:
        return {}
    earlier = env.get("no_proxy") or env.get("NO_PROXY")
    no_proxy = ",".join(hosts)
    if earlier and earlier.partition(",")[0] == "*":
        no_proxy = "*"  # Clients take the wildcard only when it stands alone.
    elif earlier:
        no_proxy = f"{earlier},{no_proxy}"
    return {"NO_PROXY": no_proxy, "no_proxy": no_proxy}


def task_path_variables(site: Site) -> dict[str, str]:
    """The variables that tell a command where the task's files are. The agent never gets them."""
    variables = {}
    if site.task_dir:
        variables["TASK_DIR"] = str(site.task_dir)
    if site.reference:
        variables["REFERENCE_DIR"] = str(site.reference)
    return variables


def search_path(env: Mapping[str, str]) -> list[str]:
    """PATH without its relative entries, which would lead into the workspace."""
    folders = dict.fromkeys(env.get("PATH", os.defpath).split(":"))
    return list(filter(os.path.isabs, folders))


def is_host_reference(value: str) -> bool:
    """Whether a value of `docker.env` stands for a variable of the host."""
    return value.startswith("${") and REFERENCE.fullmatch(value) is not None


def variables_given(spec: Sandbox, role: Role) -> tuple[str, ...]:
    """The sorted names of the host variables that a spec passes to the agent's or to the graders' commands.

    A command also gets the small environment, and the variables that its own text names.
    """
    names = set(spec.env_passthrough)
    if role == "grader":
        names.update(spec.grading.env_passthrough)
    if spec.driver == "tempdir":
        return tuple(sorted(names))

    docker = spec.docker
    names.update(docker.env_passthrough, docker.env_passthrough_extra)
    values = [*docker.env.values(), *docker.compose_env.values()]
    if role == "agent":
        values += docker.solution_env.values()
        for setup in docker.setup:
            names.update(names_in(setup.command or ""))
    texts = [*filter(is_host_reference, values), *docker.build.args.values(), *docker.extra_mounts]
    for text in texts:
        names.update(map(name_of, REFERENCE.finditer(text)))
    return tuple(sorted(names))


def relocated(variables: Mapping[str, str], project: Path, copy: Path, kept: Sequence[str | Path]) -> dict[str, str]:
    """Moves each path in `project` to the same place in `copy`, unless it lies under one of `kept`."""
    moved = dict(variables)
    for name, value in variables.items():
        # Certificates and toolchains are readable where they are.
        if not os.path.isabs(value) or name in CERTIFICATES or name in TOOLCHAIN_SETTINGS:
            continue
        paths = value.split(":")
        if not all(map(os.path.isabs, paths)):
            paths = [value]
        moved[name] = ":".join(_relocated_path(path, project, copy, kept) for path in paths)
    return moved


def _relocated_path(path: str, project: Path, copy: Path, kept: Sequence[str | Path]) -> str:
    real = Path(os.path.realpath(path))
    if any(real.is_relative_to(os.path.realpath(folder)) for folder in kept):
        return path
    real_project = os.path.realpath(project)
    written = Path(os.path.normpath(path))
    if real.is_relative_to(real_project):
        place = copy / real.relative_to(real_project)
    elif written.is_relative_to(project):
        place = copy / written.relative_to(project)
    else:
        return path
    if path.endswith("/"):
        return f"{place}/"
    return str(place)
