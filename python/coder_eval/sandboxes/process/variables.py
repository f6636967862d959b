"""Which of the host's variables a command gets."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from coder_eval.sandboxes.base import Command, Site
from coder_eval.spec.sandbox import Sandbox

MARK = "CODER_EVAL_SCRATCH"
"""Every command has this variable, by which those of a killed run can be found."""

CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    *("GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE"),
)
_BASICS = ("LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "TERM", "USER", "LOGNAME", "SHELL")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_MIRRORS = ("PIP_INDEX_URL", "PIP_TRUSTED_HOST", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "NPM_CONFIG_REGISTRY", "GOPROXY")


def small_environment(env: Mapping[str, str]) -> dict[str, str]:
    """The basics, proxies, certificates, and package mirrors whose address holds no login."""
    mirrors = {name: value for name, value in pick(env, (*_MIRRORS, "npm_config_registry")).items() if "@" not in value}
    return pick(env, (*_BASICS, *_PROXIES, *map(str.lower, _PROXIES), *CERTIFICATES)) | mirrors


def pick(env: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    return {name: env[name] for name in names if name in env}


@lru_cache(maxsize=1024)
def named_in(script: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\$\{?#?([A-Za-z_]\w*)", script))


def granted(command: Command, spec: Sandbox, env: Mapping[str, str]) -> dict[str, str]:
    """The host's variables that the task passes to this command, by a grant or by naming them in its text."""
    grading = spec.grading.env_passthrough if command.role == "grader" else ()
    variables = pick(env, (*spec.env_passthrough, *grading, *named_in(command.script)))
    if command.gateway_port is not None:
        direct = ",".join(filter(None, (env.get("no_proxy") or env.get("NO_PROXY"), "127.0.0.1")))
        # The user's proxy cannot reach the gateway, which is on this machine's loopback.
        variables |= dict.fromkeys(("NO_PROXY", "no_proxy"), "*" if direct.startswith("*,") else direct)
    return variables


def task_places(site: Site) -> dict[str, str]:
    """For every role but the agent's."""
    places = {"TASK_DIR": site.task_dir, "REFERENCE_DIR": site.reference}
    return {name: str(path) for name, path in places.items() if path}


def search_path(env: Mapping[str, str]) -> list[str]:
    """PATH without its relative entries, which would lead into the workspace."""
    return [folder for folder in dict.fromkeys(env.get("PATH", os.defpath).split(":")) if os.path.isabs(folder)]
