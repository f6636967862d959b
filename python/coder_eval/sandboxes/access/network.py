"""Which hosts a command may reach, and how it is told the way to them. Every driver applies this one policy."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from attrs import frozen

from coder_eval.sandboxes.base import Command
from coder_eval.spec.network import HostPattern, hosts_of
from coder_eval.spec.sandbox import Sandbox

ENFORCING = ("bubblewrap", "container")
"""The kinds of isolation that give a command a network of its own."""

PROXY_PORT = 61_380
"""The proxy's port in a network of its own. It lies above those that the kernel hands out, as to the gateway."""

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_FIRST_UNPRIVILEGED_PORT = 1024
_GIT_PORT = 9418
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy")


@frozen
class NetworkPolicy:
    """All that one command may reach."""

    patterns: tuple[HostPattern, ...]

    def allows(self, host: str, port: int) -> bool:
        return any(pattern.matches(host, port) for pattern in self.patterns)

    @property
    def forwarded_ports(self) -> list[int]:
        """The ports of the host's loopback that appear on the sandbox's own, since clients use no proxy for those."""
        return sorted({pattern.port for pattern in self.patterns if pattern.port and _is_forwarded(pattern)})

    def variables(self, proxy_port: int, direct: Iterable[str] = ()) -> dict[str, str]:
        """The `direct` hosts need no proxy. Nor do the command's own servers, unless the policy claims their name."""
        proxied = [f".{pattern.host}" for pattern in self.patterns if not _is_forwarded(pattern)]
        own = [name for name in _LOOPBACK if not any(host.endswith(f".{name}") for host in proxied)]
        variables = dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{proxy_port}")
        return variables | dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join([*own, *direct]))

    def ports_to_block(self, host_variables: Mapping[str, str]) -> list[int]:
        """For an isolation that tells only ports apart: git's, and those of the host's proxies and mirrors."""
        ports = {_GIT_PORT}
        for name, value in host_variables.items():
            if name.lower() == "no_proxy":
                continue
            for address in value.split(","):
                with suppress(ValueError):
                    ports.add(urlsplit(address if "//" in address else f"//{address}").port or _GIT_PORT)
        return sorted(ports.difference(self.forwarded_ports))


def network_policy(spec: Sandbox, command: Command) -> NetworkPolicy | None:
    """None if the command has the host's network."""
    hosts = spec.allowed_hosts(command.network_role or command.role)
    if command.network:
        hosts = hosts_of(command.network)
    if hosts is None:
        return None
    return policy_with_model(hosts, command)


def policy_with_model(hosts: Iterable[str], command: Command) -> NetworkPolicy:
    patterns = list(map(HostPattern.parse, (*hosts, *command.model_hosts)))
    if command.gateway_port:
        patterns.append(HostPattern("127.0.0.1", command.gateway_port))
    return NetworkPolicy(tuple(patterns))


def _is_forwarded(pattern: HostPattern) -> bool:
    if pattern.host not in ("localhost", "127.0.0.1") or pattern.port in (None, PROXY_PORT):
        return False
    return (pattern.port or 0) >= _FIRST_UNPRIVILEGED_PORT
