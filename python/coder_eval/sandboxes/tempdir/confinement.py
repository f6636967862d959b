"""The ways to apply a policy: each turns a job into a confined one."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Protocol

from attrs import evolve, frozen

from coder_eval.errors import Fault
from coder_eval.sandboxes.process.launcher import Job
from coder_eval.sandboxes.tempdir.policy import Access, Policy, access_to

_STATUS = "100"
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx")


@frozen
class Reach:
    """What one command may reach."""

    policy: Policy
    own: Mapping[str, Access]
    """The trial's paths in the run's scratch folder. They are apart so that the rest is worked out once."""
    temp: str
    offline: bool


class Confinement(Protocol):
    def __init__(self, path: str, scratch: str) -> None: ...

    def confine(self, job: Job, reach: Reach) -> Job: ...


class Unconfined:
    def __init__(self, path: str, scratch: str) -> None:
        pass

    def confine(self, job: Job, reach: Reach) -> Job:
        return job


class Bubblewrap:
    def __init__(self, path: str, scratch: str) -> None:
        program = shutil.which("bwrap", path=path)
        if not program:
            raise Fault("sandbox_setup_error", "`bwrap` is not on PATH")
        self._start = (
            program,
            "--die-with-parent",
            "--new-session",
            "--unshare-pid",
            "--unshare-ipc",
            "--cap-drop",
            "ALL",
        )
        self._scratch = scratch

    def confine(self, job: Job, reach: Reach) -> Job:
        argv = (
            *self._start,
            *(("--unshare-net",) if reach.offline else ()),
            *("--bind", reach.temp, "/tmp"),
            *_mounts(reach.policy, self._scratch),
            *(word for path, access in reach.own.items() for word in _mount(path, access)),
            *("--remount-ro", "/", "--json-status-fd", _STATUS, "--chdir", str(job.cwd), "--"),
            *job.argv,
        )
        return Job(argv, job.env, "/", (*job.orders, f"b{_STATUS}"), job.descriptors, wrappers=2)


@lru_cache(maxsize=256)
def _mounts(policy: Policy, scratch: str) -> tuple[str, ...]:
    # Mount points in /tmp would be made on disk, where a command could swap their parents for links.
    in_tmp = (path.split("/") for path in (scratch + "/", *policy.paths, *policy.links) if path.startswith("/tmp/"))
    shields = sorted({"/".join(parts[:3]) for parts in in_tmp if len(parts) > 3} - policy.paths.keys())
    mounts = [*(("--tmpfs", folder) for folder in shields), *(_mount(*entry) for entry in policy.paths.items())]
    mounts += [("--proc", "/proc"), ("--dev", "/dev")]
    if os.geteuid() == 0:  # needs no capability to change the kernel's settings, and so to have it run a program
        mounts.append(("--ro-bind", "/proc/sys", "/proc/sys"))
    mounts.sort(key=lambda mount: mount[-1])
    mounts += [("--symlink", target, link) for link, target in policy.links.items()]
    return tuple(word for mount in mounts for word in mount)


def _mount(path: str, access: Access) -> tuple[str, ...]:
    if access == Access.HIDDEN:
        return ("--tmpfs", path) if os.path.isdir(path) else ("--ro-bind", "/dev/null", path)
    return ("--bind-try" if access == Access.WRITE else "--ro-bind-try", path, path)


class Landlock:
    def __init__(self, path: str, scratch: str) -> None:
        # Python's multiprocessing needs /dev/shm, which is not worth the whole run if that is where it lives.
        shared = ("/dev/pts",) if scratch.startswith("/dev/shm/") else ("/dev/pts", "/dev/shm")
        self._always = "\0".join((f"p{os.getpid()}", "r/proc", *(f"w{device}" for device in (*_DEVICES, *shared))))

    def confine(self, job: Job, reach: Reach) -> Job:
        own = (_rule(path, access) for path, access in reach.own.items())
        return evolve(job, orders=(*job.orders, self._always, _rules(reach.policy), *own))


def _rule(path: str, access: Access) -> str:
    return ("w" if access == Access.WRITE else "r") + path


@lru_cache(maxsize=256)
def _rules(policy: Policy) -> str:
    return "\0".join(rule for path, access in policy.paths.items() for rule in _grant(path, access, policy.paths))


def _grant(path: str, access: Access, paths: Mapping[str, Access]) -> Iterator[str]:
    """Landlock only adds rights, so a folder with something hidden in it is granted entry by entry."""
    if access == Access.HIDDEN:
        return
    prefix = path.rstrip("/") + "/"
    weaker = [inner for inner in paths if inner.startswith(prefix) and paths[inner] not in (access, Access.WRITE)]
    if not weaker:
        yield _rule(path, access)
    elif access == Access.WRITE:
        problem = f"Landlock cannot keep {weaker[0]} {paths[weaker[0]].value} inside {path}, which is writable"
        raise Fault("sandbox_setup_error", f"{problem}; choose a folder that does not hold it, or install bubblewrap")
    else:
        yield f"l{path}"
        for entry in _entries(path):
            if entry not in paths and not os.path.islink(entry):
                yield from _grant(entry, access_to(entry, paths), paths)


def _entries(folder: str) -> Iterable[str]:
    return [os.path.join(folder, name) for name in os.listdir(folder)] if os.access(folder, os.R_OK) else ()


class Seatbelt:
    _OPERATIONS: Mapping[Access, str] = {
        Access.HIDDEN: "(deny file-read-data file-read-xattr file-write* network-outbound {})",
        Access.READ: "(deny file-write* {0})(allow file-read* {0})",
        Access.WRITE: "(allow file-read* file-write* network-outbound {})",
    }
    _BASE = """(version 1)(allow default)
        (deny file-read-data file-read-xattr file-write* appleevent-send lsopen job-creation)
        (deny signal process-info*)(allow signal process-info* (target same-sandbox))
        (deny network-outbound (remote unix-socket))(allow network-outbound (literal "/private/var/run/mDNSResponder"))
        (deny mach-lookup (global-name "com.apple.SecurityServer"))
        (allow file-read* (literal "/") (subpath "/dev"))
        (allow file-write* (subpath "/dev/fd") (regex #"^/dev/(null|zero|tty.*|ptmx|dtracehelper)$"))"""

    def __init__(self, path: str, scratch: str) -> None:
        pass

    def confine(self, job: Job, reach: Reach) -> Job:
        # The last rule that matches decides, and a policy has each path after its ancestors.
        rules = (
            self._OPERATIONS[access].format(f"(subpath {json.dumps(path, ensure_ascii=False)})")
            for path, access in (*reach.policy.paths.items(), *reach.own.items())
        )
        return evolve(job, argv=("/usr/bin/sandbox-exec", "-p", "\n".join((self._BASE, *rules)), *job.argv))


CONFINEMENTS: Mapping[str, type[Confinement]] = {
    "bubblewrap": Bubblewrap,
    "landlock": Landlock,
    "seatbelt": Seatbelt,
    "none": Unconfined,
}
