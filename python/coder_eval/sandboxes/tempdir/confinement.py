"""The kinds of isolation. Each applies a policy by turning a command into a confined one."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Protocol

from attrs import evolve, frozen

from coder_eval.errors import Fault
from coder_eval.sandboxes.access.policy import Access, Policy, access_to
from coder_eval.sandboxes.process.launcher import ProcessSpec


@frozen
class Alias:
    """A folder that a command also sees at a second path."""

    folder: str
    path: str
    is_writable: bool


@frozen
class MountPlan:
    """What one command may reach."""

    policy: Policy
    scratch_paths: Mapping[str, Access]
    """The trial's own paths in the run's scratch folder. They are kept apart so that trials can share a policy."""
    temp: str
    aliases: Sequence[Alias] = ()
    offline: bool = False
    """The command is kept from the network, as far as the kind of isolation can do that."""
    blocked_ports: Sequence[int] = ()
    """What an offline command is kept from besides the ports below 1024, if only ports can be told apart."""


class Confinement(Protocol):
    name: str
    """The value of `sandbox.isolation` that asks for this kind."""
    has_aliases: bool
    """Whether it can show a folder at a second path."""

    def __init__(self, system_path: str, scratch: str) -> None: ...

    def confine(self, process_spec: ProcessSpec, plan: MountPlan) -> ProcessSpec: ...


class Unconfined:
    name = "none"
    has_aliases = False

    def __init__(self, system_path: str, scratch: str) -> None:
        pass

    def confine(self, process_spec: ProcessSpec, plan: MountPlan) -> ProcessSpec:
        return process_spec


_BWRAP_FLAGS = ("--die-with-parent", "--new-session", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL")
_BWRAP_STATUS_FD = "100"
"""Bubblewrap reports here that the command started, so that its own failure is not taken for the command's."""
_Mount = tuple[str, ...]
"""One of bubblewrap's options, with its arguments."""


class Bubblewrap:
    name = "bubblewrap"
    has_aliases = True

    def __init__(self, system_path: str, scratch: str) -> None:
        program = shutil.which("bwrap", path=system_path)
        if not program:
            raise Fault("sandbox_setup_error", "`bwrap` is not on PATH")
        self._program = program
        self._scratch = scratch

    def confine(self, process_spec: ProcessSpec, plan: MountPlan) -> ProcessSpec:
        mounts = _all_mounts(plan, _policy_mounts(plan.policy, self._scratch, _proc_mounts()))
        return self._wrap(process_spec, plan, [*mounts, "--remount-ro", "/"])

    def _wrap(self, process_spec: ProcessSpec, plan: MountPlan, mounts: Iterable[str]) -> ProcessSpec:
        argv = [self._program, *_BWRAP_FLAGS]
        if plan.offline:
            argv.append("--unshare-net")
        argv += mounts
        argv += ["--json-status-fd", _BWRAP_STATUS_FD]
        argv += ["--chdir", str(process_spec.cwd)]
        argv += ["--", *process_spec.argv]
        orders = (*process_spec.orders, f"b{_BWRAP_STATUS_FD}")
        return ProcessSpec(tuple(argv), process_spec.env, "/", orders, process_spec.descriptors, wrappers=2)


class BubblewrapWithBuiltRoot(Bubblewrap):
    """The same sandbox, which starts sooner where the kernel allows a command mounts of its own.

    The supervisor makes the mounts in a folder (`R`) from the words of bubblewrap's options (`M`). Bubblewrap takes
    that folder as its root, and adds /proc, since only it has the sandbox's processes.
    """

    def __init__(self, system_path: str, scratch: str) -> None:
        super().__init__(system_path, scratch)
        self._root = f"{scratch}/root"
        os.makedirs(self._root, exist_ok=True)
        self._root_mounts = ["--dev-bind", self._root, "/", *chain.from_iterable(_proc_mounts())]
        if os.geteuid() != 0 and _is_root():
            # Bubblewrap protects these from such a user only when it makes /dev itself.
            for folder in ("/proc/irq", "/proc/bus"):
                self._root_mounts += _bwrap_mount(folder, Access.READ)

    def confine(self, process_spec: ProcessSpec, plan: MountPlan) -> ProcessSpec:
        if _touches_proc(plan.policy):
            return super().confine(process_spec, plan)
        mounts = _all_mounts(plan, _policy_mounts(plan.policy, self._scratch, (("--dir", "/proc"),)))
        if "\0" in "".join(mounts):
            raise Fault("sandbox_setup_error", "a path of the sandbox holds a NUL character")
        orders = (*process_spec.orders, f"R{self._root}", "M" + "\0M".join(mounts))
        return self._wrap(evolve(process_spec, orders=orders), plan, self._root_mounts)


@lru_cache(maxsize=256)
def _touches_proc(policy: Policy) -> bool:
    return any(path in ("/", "/proc") or path.startswith("/proc/") for path in (*policy.paths, *policy.links))


def _is_root() -> bool:
    """In a user namespace, root may have another id. It still owns /proc."""
    return os.geteuid() in (0, os.stat("/proc").st_uid)


def _proc_mounts() -> tuple[_Mount, ...]:
    if _is_root():
        # Root needs no capability to change the kernel's settings, and through them to have it run a program.
        return (("--proc", "/proc"), ("--ro-bind", "/proc/sys", "/proc/sys"))
    return (("--proc", "/proc"),)


def _all_mounts(plan: MountPlan, policy_mounts: Iterable[str]) -> list[str]:
    arguments = ["--bind", plan.temp, "/tmp", *policy_mounts]
    for path, access in plan.scratch_paths.items():
        arguments += _bwrap_mount(path, access)
    for alias in plan.aliases:
        arguments += ["--bind" if alias.is_writable else "--ro-bind", alias.folder, alias.path]
    return arguments


@lru_cache(maxsize=256)
def _policy_mounts(policy: Policy, scratch: str, proc_mounts: tuple[_Mount, ...]) -> tuple[str, ...]:
    mounts: list[_Mount] = []
    for folder in _mount_parents_in_tmp(policy, scratch):
        mounts.append(("--tmpfs", folder))
    for path, access in policy.paths.items():
        mounts.append(_bwrap_mount(path, access))
    mounts += proc_mounts
    mounts.append(("--dev", "/dev"))

    # The last word of a mount is its target, and a folder must be mounted before what is inside it.
    mounts.sort(key=lambda mount: mount[-1])
    arguments: list[str] = []
    for mount in mounts:
        arguments += mount
    for link, target in policy.links.items():
        arguments += ["--symlink", target, link]
    return tuple(arguments)


def _mount_parents_in_tmp(policy: Policy, scratch: str) -> list[str]:
    """The folders of /tmp that will hold mount points.

    Each needs a tmpfs. The mount points would otherwise be made on disk, where a command could swap their
    parents for links.
    """
    folders = set()
    for path in (f"{scratch}/", *policy.paths, *policy.links):
        if not path.startswith("/tmp/"):
            continue
        name, slash, _ = path.removeprefix("/tmp/").partition("/")
        if slash:
            folders.add(f"/tmp/{name}")
    return sorted(folders - policy.paths.keys())


def _bwrap_mount(path: str, access: Access) -> _Mount:
    if access == Access.WRITE:
        return ("--bind-try", path, path)
    if access == Access.READ:
        return ("--ro-bind-try", path, path)
    if os.path.isdir(path):
        return ("--tmpfs", path)
    return ("--ro-bind", "/dev/null", path)


_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx", "/dev/pts")


class Landlock:
    """The supervisor applies Landlock.

    Its orders name a path to read (`r`), to write (`w`) or only to list (`l`), a process to protect (`p`), and a
    TCP port to block (`x`). Blocking ports takes a rule for each open one, which adds about 45 ms to a command.
    """

    name = "landlock"
    has_aliases = False

    def __init__(self, system_path: str, scratch: str) -> None:
        orders = [f"p{os.getpid()}", "r/proc"]
        for device in _DEVICES:
            orders.append(f"w{device}")
        # Python's multiprocessing needs /dev/shm, but granting it must not expose the run's own files.
        if not scratch.startswith("/dev/shm/"):
            orders.append("w/dev/shm")
        self._common_orders = "\0".join(orders)

    def confine(self, process_spec: ProcessSpec, plan: MountPlan) -> ProcessSpec:
        orders = [*process_spec.orders, self._common_orders, _landlock_rules(plan.policy)]
        for path, access in plan.scratch_paths.items():
            if access == Access.WRITE:
                orders.append(_landlock_rule(path, access))
            else:
                orders += _landlock_grant(path, access, plan.scratch_paths)
        orders += [f"x{port}" for port in plan.blocked_ports]
        return evolve(process_spec, orders=tuple(orders))


class LandlockWithAliases(Landlock):
    """Where the kernel allows a command mounts of its own. The orders name a folder (`A`), then its path (`P`).

    A rule belongs to a folder and not to its path, so it holds for the alias too.
    """

    has_aliases = True

    def confine(self, process_spec: ProcessSpec, plan: MountPlan) -> ProcessSpec:
        orders = list(process_spec.orders)
        for alias in plan.aliases:
            orders += [f"A{alias.folder}", f"P{alias.path}"]
        return super().confine(evolve(process_spec, orders=tuple(orders)), plan)


def _landlock_rule(path: str, access: Access) -> str:
    if access == Access.WRITE:
        return f"w{path}"
    return f"r{path}"


@lru_cache(maxsize=256)
def _landlock_rules(policy: Policy) -> str:
    rules: list[str] = []
    for path, access in policy.paths.items():
        rules += _landlock_grant(path, access, policy.paths)
    return "\0".join(rules)


def _landlock_grant(path: str, access: Access, paths: Mapping[str, Access]) -> Iterator[str]:
    """Landlock only adds rights, so a folder with something hidden in it is granted entry by entry."""
    if access == Access.HIDDEN:
        return
    restricted = _first_restricted_inside(path, access, paths)
    if restricted is None:
        yield _landlock_rule(path, access)
        return
    if access == Access.WRITE:
        problem = f"Landlock cannot keep {restricted} {paths[restricted].value} inside {path}, which is writable"
        raise Fault("sandbox_setup_error", f"{problem}; choose a folder that does not hold it, or install bubblewrap")

    yield f"l{path}"
    if not os.access(path, os.R_OK):
        return
    for name in os.listdir(path):
        entry = os.path.join(path, name)
        if entry not in paths and not os.path.islink(entry):
            yield from _landlock_grant(entry, access_to(entry, paths), paths)


def _first_restricted_inside(folder: str, access: Access, paths: Mapping[str, Access]) -> str | None:
    """The first path inside a folder that has fewer rights than the folder."""
    prefix = folder.rstrip("/") + "/"
    for path in paths:
        if path.startswith(prefix) and paths[path] not in (access, Access.WRITE):
            return path
    return None


# The profile follows those that Codex and sandbox-runtime publish, and has not been run on a Mac.
# A rule that names an operation beats one with a wildcard, whatever their order, so allowing and denying must use the
# same names. `file-read-metadata` stays allowed, since finding a real path looks at each folder above it.
_READ = "file-read-data file-read-xattr"
_WRITE = "file-write*"

# Mach services stay allowed, since TLS asks the security server for certificates. The user's keychain is a file in
# the hidden home folder.
_SEATBELT_PROFILE = f"""(version 1)
(allow default)
(deny {_READ} {_WRITE} appleevent-send lsopen job-creation)
(deny signal process-info*)
(allow signal process-info* (target same-sandbox))
(deny network-outbound (remote unix-socket))
(allow network-outbound (literal "/private/var/run/mDNSResponder"))
(allow {_READ} (literal "/") (subpath "/dev"))
(allow {_WRITE} (subpath "/dev/fd") (regex #"^/dev/(null|zero|tty.*|ptmx|dtracehelper)$"))"""
_SEATBELT_OFFLINE = """(deny network-outbound (remote ip "*:*"))
(allow network-outbound (remote ip "localhost:*"))"""
_SEATBELT_RULES = {
    Access.HIDDEN: (f"deny {_READ} {_WRITE} network-outbound",),
    Access.READ: (f"allow {_READ}", f"deny {_WRITE}"),
    Access.WRITE: (f"allow {_READ} {_WRITE} network-outbound",),
}


class Seatbelt:
    name = "seatbelt"
    has_aliases = False

    def __init__(self, system_path: str, scratch: str) -> None:
        pass

    def confine(self, process_spec: ProcessSpec, plan: MountPlan) -> ProcessSpec:
        # Of the rules for one operation, the last that matches decides, and a policy has each path after its ancestors.
        rules = [_SEATBELT_PROFILE]
        if plan.offline:
            rules.append(_SEATBELT_OFFLINE)
        for paths in (plan.policy.paths, plan.scratch_paths):
            for path, access in paths.items():
                quoted = json.dumps(path, ensure_ascii=False)
                for rule in _SEATBELT_RULES[access]:
                    rules.append(f"({rule} (subpath {quoted}))")
        argv = ("/usr/bin/sandbox-exec", "-p", "\n".join(rules), *process_spec.argv)
        return evolve(process_spec, argv=argv)


CONFINEMENTS: Mapping[str, type[Confinement]] = {
    Bubblewrap.name: Bubblewrap,
    Landlock.name: Landlock,
    Seatbelt.name: Seatbelt,
    Unconfined.name: Unconfined,
}
