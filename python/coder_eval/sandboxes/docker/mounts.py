"""Which of the host's files a container gets, and where."""

import os
import re
import shlex
import shutil
import ssl
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

from attrs import frozen

from coder_eval import _core
from coder_eval.errors import BadInput
from coder_eval.sandboxes.access.policy import Access, Policies, access_to
from coder_eval.sandboxes.base import Host
from coder_eval.sandboxes.docker.engine import Image, expand
from coder_eval.spec.docker import MOUNT
from coder_eval.spec.sandbox import Grants, Sandbox

HOST_ROOT = "/.wrk/host"
"""The host's programs are mounted under this folder, so that they hide nothing of the image's."""
HOST_PROGRAMS = "/.wrk/bin"
"""This folder is on the agent's PATH, and holds the scripts that start the host's programs."""

_HAS_CERTIFICATES = " || ".join(
    (
        '[ -n "$SSL_CERT_FILE$SSL_CERT_DIR" ]',
        "[ -s /etc/ssl/certs/ca-certificates.crt ]",
        "[ -s /etc/pki/tls/certs/ca-bundle.crt ]",
        "[ -s /etc/ssl/ca-bundle.pem ]",
        "[ -s /etc/ssl/cert.pem ]",
    )
)
"""A shell test for the certificate bundles of Debian, Fedora, SUSE and Alpine."""


@frozen(order=True)
class Mount:
    target: str
    source: str
    writable: bool = False

    @staticmethod
    def under_host_root(path: str | Path) -> "Mount":
        return Mount(f"{HOST_ROOT}{path}", str(path))

    @property
    def flag(self) -> str:
        fields = ["type=bind", f"source={self.source}", f"target={self.target}"]
        if not self.writable:
            fields.append("readonly")
        return "--mount=" + ",".join(map(_csv_quoted, fields))


def _csv_quoted(field: str) -> str:
    escaped = field.replace('"', '""')
    return f'"{escaped}"'


class HostMounts:
    """Works out the mounts of one run's containers."""

    def __init__(self, host: Host) -> None:
        self.programs: dict[str, set[Mount]] = defaultdict(set)
        """For each image's id, the mounts of the host's agent CLIs that the image lacks."""
        self._host = host
        self._scratch = host.scratch.resolve()
        self._policy = cache(Policies(host).make)
        self._blank_file = self._scratch / "blank"
        self._blank_file.touch()
        self._blank_folders: dict[str, str] = {}

    def granted(self, spec: Sandbox, *, for_grader: bool) -> list[Mount]:
        """The mounts that a task asks for. Raises `BadInput` if the host lacks one of the paths."""
        all_grants: list[Grants] = [spec]
        if for_grader:
            all_grants.append(spec.grading)
        mounts = []
        for grants in all_grants:
            for path in grants.readable:
                mounts.append(Mount(path, path))
            for path in grants.writable:
                mounts.append(Mount(path, path, writable=True))
        for match in filter(None, map(MOUNT.fullmatch, spec.docker.extra_mounts)):
            written = expand(match["source"], self._host.env)
            source = self._host.project / os.path.expanduser(written)
            target = os.path.normpath(match["target"])
            mounts.append(Mount(target, str(source), writable=match["mode"] == "rw"))

        for mount in mounts:
            if not os.path.exists(mount.source):
                problem = f"the container is to mount {mount.source}, which does not exist"
                raise BadInput(f"{problem}; create it or remove it")
        return mounts

    def with_policy_applied(
        self, mounts: Iterable[Mount], *, can_read_task_files: bool, hidden: tuple[str, ...] = ()
    ) -> set[Mount]:
        """Drops the mounts that the policy hides, and covers what it hides inside the others, such as a reference."""
        allowed = set()
        outside_scratch = []
        for mount in mounts:
            if Path(mount.source).is_relative_to(self._scratch):
                allowed.add(mount)
                allowed.update(self._inner_mounts(mount.source, mount.target, dict.fromkeys(hidden, Access.HIDDEN)))
            else:
                outside_scratch.append(mount)

        readable = sorted(mount.source for mount in outside_scratch if not mount.writable)
        writable = sorted(mount.source for mount in outside_scratch if mount.writable)
        policy = self._policy(can_read_task_files, tuple(readable), tuple(writable), str(self._scratch), hidden)
        for mount in outside_scratch:
            source = os.path.realpath(mount.source)
            if access_to(source, policy.paths) != Access.HIDDEN:
                allowed.add(mount)
                allowed.update(self._inner_mounts(source, mount.target, policy.paths))
        return allowed

    def _inner_mounts(self, source: str, target: str, paths: Mapping[str, Access]) -> Iterator[Mount]:
        """A mount for each path inside `source` that has an access of its own."""
        for path, access in paths.items():
            if not path.startswith(f"{source}/") or not os.path.exists(path):
                continue
            inner_target = target + path.removeprefix(source)
            if access != Access.HIDDEN:
                yield Mount(inner_target, path, writable=access == Access.WRITE)
            elif os.path.isdir(path):
                # A blank folder is writable only so that the engine can make mount points in it.
                yield Mount(inner_target, self._blank_folder(path), writable=True)
            else:
                yield Mount(inner_target, str(self._blank_file))

    def _blank_folder(self, hidden_path: str) -> str:
        if hidden_path not in self._blank_folders:
            self._blank_folders[hidden_path] = tempfile.mkdtemp(dir=self._scratch)
        return self._blank_folders[hidden_path]

    def add_program(self, name: str, image: Image) -> bool:
        """Puts the host's program on the PATH of this image's agents. Returns False if the host has none."""
        program = self._find_program(name)
        if program is None:
            return False
        needed = [_with_node_modules(program)]
        command = shlex.quote(f"{HOST_ROOT}{program}")
        lines = ["#!/bin/sh"]

        node = self._find_program("node")
        if node and _is_node_script(program):
            needed += _needed_by_node(node)
            # The image's own Node is the second choice, for an image in which the host's does not start.
            lines.append("node=" + shlex.quote(f"{HOST_ROOT}{node}"))
            lines.append('"$node" --version >/dev/null 2>&1 || node=node')
            command = f'"$node" {command}'
        certificates = ssl.get_default_verify_paths().cafile
        if certificates:
            # Many images trust no certificate. Copilot then makes no request at all, even to the gateway.
            needed.append(Path(certificates).resolve())
            lent = shlex.quote(f"{HOST_ROOT}{needed[-1]}")
            lines.append(f"{_HAS_CERTIFICATES} || export SSL_CERT_FILE={lent}")
        lines.append(f'exec {command} "$@"\n')

        script = f"programs/{name}"
        _core.write_file(self._scratch, script, "\n".join(lines).encode(), executable=True)
        mounts = self.programs[image.id]
        mounts.update(map(Mount.under_host_root, needed))
        mounts.add(Mount(f"{HOST_PROGRAMS}/{name}", f"{self._scratch}/{script}"))
        return True

    def remove_program(self, name: str, image: Image) -> None:
        """Takes a program that does not start off the PATH, so that a CLI can download its own."""
        mounts = self.programs[image.id]
        mounts -= {mount for mount in mounts if mount.target == f"{HOST_PROGRAMS}/{name}"}

    def _find_program(self, name: str) -> Path | None:
        found = shutil.which(name, path=self._host.env.get("PATH"))
        if found is None:
            return None
        return Path(found).resolve()


def _with_node_modules(program: Path) -> Path:
    """The outermost `node_modules` around a program, or else the program alone."""
    for folder in reversed(program.parents):
        if folder.name == "node_modules":
            return folder
    return program


def _is_node_script(program: Path) -> bool:
    with program.open("rb") as file:
        first_line = file.readline(200)
    return re.match(rb"#!.*node", first_line) is not None


def _needed_by_node(node: Path) -> list[Path]:
    libraries = node.parent.parent / "lib"
    if any(libraries.glob("libnode.so*")):
        return [node, libraries]
    return [node]
