"""What a Compose file may ask for. Keys are listed as harmless, so a key that Compose gains later is refused."""

from collections.abc import Iterator
from pathlib import Path

from coder_eval.errors import BadInput
from coder_eval.sandboxes.docker.compose.model import ComposeFile, Service

_HARMLESS_KEYS = {
    "cap_drop",
    "command",
    "cpu_shares",
    "cpus",
    "deploy",
    "dns",
    "dns_opt",
    "dns_search",
    "domainname",
    "entrypoint",
    "expose",
    "extra_hosts",
    "healthcheck",
    "hostname",
    "init",
    "mem_limit",
    "mem_reservation",
    "memswap_limit",
    "pids_limit",
    "read_only",
    "restart",
    "shm_size",
    "stdin_open",
    "stop_signal",
    "sysctls",
    "tmpfs",
    "tty",
    "ulimits",
    "user",
    "working_dir",
}
_HARMLESS_CAPABILITIES = {
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "IPC_LOCK",
    "KILL",
    "NET_ADMIN",
    "NET_BIND_SERVICE",
    "NET_RAW",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
    "SYS_NICE",
    "SYS_PTRACE",
}
"""These act only inside the container's own namespaces."""
_HARMLESS_NETWORK_KEYS = {"attachable", "enable_ipv6", "internal", "ipam", "labels", "name"}
_HARMLESS_VOLUME_KEYS = {"labels", "name"}


def check_compose(compose: ComposeFile, *, trusted: bool) -> None:
    """Raises `BadInput` for a GPU, and unless the file is `trusted`, for whatever would reach the host."""
    for name, service in compose.services.items():
        if _wants_gpu(service):
            raise BadInput(f"the service `{name}` needs a GPU, which coder-eval cannot give; run it with Harbor")
    requests = [] if trusted else list(_host_access(compose))
    if requests:
        way_out = "remove that, or set `sandbox.docker.compose_trusted: true` to let the task and its agent have it"
        raise BadInput(f"{compose.path.name} asks for access to the host: {', '.join(requests)}; {way_out}")


def _wants_gpu(service: Service) -> bool:
    resources = (service.other_keys.get("deploy") or {}).get("resources") or {}
    return bool(service.other_keys.get("gpus") or (resources.get("reservations") or {}).get("devices"))


def _host_access(compose: ComposeFile) -> Iterator[str]:
    for name, service in compose.services.items():
        for request in _host_access_of(service, compose.root):
            yield f"{request} for `{name}`"
    for name, keys in compose.networks.items():
        for key, value in keys.items():
            if value and key not in _HARMLESS_NETWORK_KEYS and (key, value) != ("driver", "bridge"):
                yield f"`{key}` for the network `{name}`"
    for name, keys in compose.volumes.items():
        for key, value in keys.items():
            if value and key not in _HARMLESS_VOLUME_KEYS and (key, value) != ("driver", "local"):
                yield f"`{key}` for the volume `{name}`"


def _host_access_of(service: Service, folder: Path) -> Iterator[str]:
    for volume in service.volumes:
        if volume.kind == "bind" and not Path(volume.source).is_relative_to(folder):
            yield f"a mount of {volume.source}"
    mode = service.network_mode
    if mode and mode != "none" and not mode.startswith("service:"):
        yield f"`network_mode: {mode}`"
    for key, value in service.other_keys.items():
        if key == "cap_add":
            for capability in value or ():
                if str(capability).upper().removeprefix("CAP_") not in _HARMLESS_CAPABILITIES:
                    yield f"the capability {capability}"
        elif key == "security_opt":
            for option in value or ():
                if not str(option).startswith("no-new-privileges"):
                    yield f"the security option `{option}`"
        elif value and key not in _HARMLESS_KEYS:
            yield f"`{key}`"
