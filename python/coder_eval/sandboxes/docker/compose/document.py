"""The Compose file that one trial runs: the task's, with names, copies of files and networks of the trial's own."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from attrs import frozen

from coder_eval.sandboxes.access.network import PROXY_PORT, NetworkPolicy
from coder_eval.sandboxes.base import VERIFIER_LOGS
from coder_eval.sandboxes.docker.compose.model import MAIN, Service, Table, Volume
from coder_eval.sandboxes.docker.compose.stack import Stack
from coder_eval.sandboxes.docker.container import PRIVATE_VIEW_CAPABILITIES, InitLaunch
from coder_eval.sandboxes.docker.engine import cpu_limit
from coder_eval.spec.network import hosts_of
from coder_eval.spec.sandbox import Sandbox

OUTSIDE = "coder-eval-outside"
"""The network through which the agent's container reaches the outside, in a trial whose network is ever limited."""

_OUTSIDE_FOR_SERVICES = "coder-eval-outside-for-services"
_NOT_FOR_MAIN = ("deploy", "mem_reservation", "restart", "stdin_open", "stop_signal", "tty")
_NOT_IN_A_JOINED_NETWORK = ("dns", "dns_opt", "dns_search", "domainname", "expose", "extra_hosts", "hostname")
_NEEDED_BY_INIT = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID", *PRIVATE_VIEW_CAPABILITIES)
_NO_RELABELLING = "label=disable"


@frozen(kw_only=True)
class TrialLayout:
    stack: Stack
    spec: Sandbox
    folder: Path
    """A private folder of the trial's."""
    workspace: Path
    cwd: str
    """The workspace's path in the agent's container."""

    @property
    def is_ever_limited(self) -> bool:
        docker = self.spec.docker
        return self.spec.limits_network or docker.network == "none" or docker.setup_network is not None

    @property
    def main_may_go_outside(self) -> bool:
        main = self.stack.compose.services[MAIN]
        return self.spec.docker.network != "none" and not main.network_mode and self.is_on_open_network(main)

    def is_on_open_network(self, service: Service) -> bool:
        declared = self.stack.compose.networks
        return not all(declared.get(name, {}).get("internal") for name in service.networks or ["default"])


class Document:
    """Making one blocks on files, since it copies what the services mount."""

    def __init__(self, layout: TrialLayout, init: InitLaunch, label: str) -> None:
        self._layout = layout
        self._compose = layout.stack.compose
        self._main = self._compose.services[MAIN]
        self._init = init
        self._label = label
        self._host_paths: dict[str, str] = {}
        self._volumes: Table = {}
        self._networks: Table = {}
        self._share_workspace()
        services = {name: self._service(name, service) for name, service in self._compose.services.items()}
        self.content = {
            "x-podman": {"in_pod": False},
            "services": services,
            "networks": self._networks,
            "volumes": self._volumes,
        }

    def _share_workspace(self) -> None:
        """What the file mounts as the agent's working folder is the workspace, for every service that mounts it."""
        for volume in self._main.volumes:
            if volume.target == self._layout.cwd and volume.source:
                self._host_paths[volume.source] = str(self._layout.workspace)

    def _service(self, name: str, service: Service) -> Table:
        keys = {key: value for key, value in service.other_keys.items() if value is not None}
        keys |= {
            "image": self._layout.stack.images[name].name,
            "container_name": name_in(self._init.name, name),
            "labels": [self._label],
            "environment": dict(service.environment),
            "security_opt": [*keys.get("security_opt", ()), _NO_RELABELLING],
        }
        volumes = service.volumes
        if name == MAIN:
            taken = {VERIFIER_LOGS, *(mount.target for mount in self._init.mounts)}
            volumes = tuple(volume for volume in volumes if volume.target not in taken)
        keys["volumes"] = [self._volume(volume) for volume in volumes]
        if name == MAIN:
            self._run_init_process(keys)
        self._add_networks(name, service, keys)
        return keys

    def _run_init_process(self, keys: Table) -> None:
        for key in _NOT_FOR_MAIN:
            keys.pop(key, None)
        program, *arguments = self._init.argv
        keys |= {"entrypoint": [program], "command": arguments, "user": "0", "working_dir": "/", "init": False}
        keys.setdefault("healthcheck", {"disable": True})
        if keys.get("cap_drop"):
            keys["cap_drop"] = [name for name in keys["cap_drop"] if name.removeprefix("CAP_") not in _NEEDED_BY_INIT]
            keys["cap_add"] = sorted({*keys.get("cap_add", ()), *_NEEDED_BY_INIT})
        elif "MKNOD" not in keys.get("cap_add", ()):
            keys["cap_drop"] = ["MKNOD"]
        keys["cap_add"] = sorted({*keys.get("cap_add", ()), *PRIVATE_VIEW_CAPABILITIES})
        for mount in sorted(self._init.mounts):
            bind = {"type": "bind", "source": mount.source, "target": mount.target, "read_only": not mount.writable}
            keys["volumes"].append(bind)

        limits = self._layout.spec.limits
        if limits.max_memory_mb:
            keys["mem_limit"] = keys["memswap_limit"] = f"{limits.max_memory_mb}m"
        if limits.max_cpus:
            keys["cpus"] = cpu_limit(limits.max_cpus)
        if limits.max_pids:
            keys["pids_limit"] = limits.max_pids + 1

    def _volume(self, volume: Volume) -> Table:
        entry: Table = {"type": volume.kind, "target": volume.target, "read_only": volume.read_only}
        if volume.kind == "bind" or volume.source in self._host_paths:
            return entry | {"type": "bind", "source": self._host_path(volume.source)}
        if volume.source:
            self._volumes[volume.source] = self._resource(volume.source, self._compose.volumes)
            entry["source"] = volume.source
        return entry

    def _host_path(self, source: str) -> str:
        """Each source gets a copy apart from the others, so that no service can swap another's mount for a link."""
        if source in self._host_paths:
            return self._host_paths[source]
        if not Path(source).is_relative_to(self._compose.root):
            return source  # Only a trusted file has such a mount.
        copy = self._layout.folder / f"mount{len(self._host_paths)}"
        if os.path.isdir(source):
            shutil.copytree(source, copy, symlinks=True)
        elif os.path.exists(source):
            shutil.copy(source, copy)
        else:
            copy.mkdir()
        self._host_paths[source] = str(copy)
        return str(copy)

    def _resource(self, name: str, declared: Mapping[str, Table]) -> Table:
        """A network or a volume, under a name that no other trial has."""
        keys = {key: value for key, value in declared.get(name, {}).items() if value and key != "labels"}
        if keys.get("external"):
            return keys
        return keys | {"name": name_in(self._init.name, name)}

    def _add_networks(self, name: str, service: Service, keys: Table) -> None:
        if service.network_mode:
            keys["network_mode"] = service.network_mode
        elif name != MAIN and self._shares_mains_network(service):
            for key in _NOT_IN_A_JOINED_NETWORK:
                keys.pop(key, None)
            keys["network_mode"] = f"service:{MAIN}"
            keys["environment"] = self._proxy_variables() | keys["environment"]
        else:
            keys["networks"] = self._attachments(name, service)

    def _shares_mains_network(self, service: Service) -> bool:
        """As in Harbor, under a limit the services that name no network have the agent's loopback and its limit."""
        names_networks = service.networks or service.network_mode or self._main.networks
        return self._layout.is_ever_limited and not names_networks

    def _proxy_variables(self) -> dict[str, str]:
        spec = self._layout.spec
        hosts = spec.allowed_hosts("agent")
        if spec.docker.setup_network:
            hosts = hosts_of(spec.docker.setup_network)
        if not hosts:
            return {}
        return NetworkPolicy(()).variables(PROXY_PORT, direct=self._compose.host_names)

    def _attachments(self, name: str, service: Service) -> Table:
        layout = self._layout
        aliases = list(service.aliases)
        if name == MAIN:
            for other_name, other in self._compose.services.items():
                if other_name != MAIN and self._shares_mains_network(other):
                    aliases += [other_name, *other.aliases]

        attachments: Table = {}
        for network, settings in (service.networks or {"default": {}}).items():
            attachments[network] = {**settings, "aliases": [*settings.get("aliases", ()), *aliases]}
            self._networks[network] = self._resource(network, self._compose.networks)
            is_limited = network == "default" or network in self._main.networks
            if layout.is_ever_limited and is_limited:
                self._networks[network]["internal"] = True

        outside = None
        if layout.is_ever_limited and name == MAIN and layout.main_may_go_outside:
            outside = OUTSIDE
        elif layout.is_ever_limited and name != MAIN and service.networks and layout.is_on_open_network(service):
            outside = _OUTSIDE_FOR_SERVICES
        if outside:
            attachments[outside] = {}
            self._networks[outside] = self._resource(outside, {})
        return attachments


def name_in(project: str, name: str) -> str:
    """The engine's name for a project's container, network or volume. The agent's container has the project's."""
    if name == MAIN:
        return project
    return f"{project}-{name}"
