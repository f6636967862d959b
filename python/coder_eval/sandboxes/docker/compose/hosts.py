"""Writes the services' addresses into their `/etc/hosts`, under Podman.

Podman has one name server for the whole machine, which restarts whenever any container comes or goes. With trials
in parallel it can miss a service, and the agent would be blamed. Docker's name server needs no help.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from coder_eval.sandboxes.docker.compose.model import Table


def write_hosts(containers: Sequence[Table]) -> None:
    """Each container, as the engine's `inspect` describes it, learns of those that it shares a network with."""
    for container in containers:
        is_podmans = "OCIRuntime" in container
        if not is_podmans or not container.get("HostsPath"):
            continue
        with suppress(OSError), open(container["HostsPath"], "r+", errors="replace") as file:
            known = file.read().splitlines()
            for line in _lines_for(container, containers):
                if line not in known:
                    file.write(f"{line}\n")


def _lines_for(container: Table, peers: Sequence[Table]) -> Iterator[str]:
    for peer in peers:
        for name, attachment in _networks_of(peer).items():
            if name in _networks_of(container) and attachment.get("IPAddress") and attachment.get("Aliases"):
                yield " ".join([attachment["IPAddress"], *attachment["Aliases"]])


def _networks_of(container: Table) -> dict[str, Any]:
    return container["NetworkSettings"].get("Networks") or {}
