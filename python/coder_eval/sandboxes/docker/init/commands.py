"""Turns a forked process into a command, as one of the image's users."""

import ctypes
import os
import signal
from contextlib import suppress

from .files import read

_PR_SET_KEEPCAPS = 8
_PR_CAPBSET_READ = 23
_PR_CAPBSET_DROP = 24
_PR_SET_CHILD_SUBREAPER = 36
_PR_CAP_AMBIENT = 47
_PR_CAP_AMBIENT_RAISE = 2
_CAPABILITY_VERSION = 0x20080522
_CAP_LEASE = 28
"""Only private commands hold it. A process cannot look into one that has a capability which it lacks."""


def read_table(path: str, columns: int) -> list[list[str]]:
    rows = [line.split(":") for line in read(path).splitlines()]
    return [row for row in rows if len(row) >= columns]


class Account:
    """A user of the image. Its files are read directly, as the host's C library cannot load the image's NSS."""

    def __init__(self, user_and_group: str) -> None:
        user, _, group = user_and_group.partition(":")
        name, _, uid, gid, _, home = self._passwd_row(user)[:6]
        groups = read_table("/etc/group", columns=4)
        group_ids = (row[2] for row in groups if row[0] == group)
        self.uid = int(uid)
        self.gid = int(next(group_ids, group or gid))
        self.groups = [int(row[2]) for row in groups if name in row[3].split(",")]
        self.home = home

    @staticmethod
    def _passwd_row(user: str) -> list[str]:
        for row in read_table("/etc/passwd", columns=6):
            if user in (row[0], row[2]):
                return row
        if user == "root":
            return [user, "", "0", "0", "", ""]
        if user.isdigit():
            return [user, "", user, "0", "", ""]
        raise ValueError(f"the image has no user `{user}`")


def call(function: str, *arguments: object) -> int:
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments)
    if result < 0:
        raise OSError(f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def pass_on_lease_capability(is_passed: bool) -> None:
    """Decides whether the program that this process becomes has the capability, whichever user it runs as."""
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    sets = (ctypes.c_uint32 * 6)()
    inheritable = 2
    call("capget", header, sets)
    sets[inheritable] &= ~(1 << _CAP_LEASE)
    sets[inheritable] |= is_passed << _CAP_LEASE
    call("capset", header, sets)
    if is_passed:
        call("prctl", _PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, _CAP_LEASE, 0, 0)
    elif call("prctl", _PR_CAPBSET_READ, _CAP_LEASE, 0, 0, 0):
        call("prctl", _PR_CAPBSET_DROP, _CAP_LEASE, 0, 0, 0)


def become_command(
    argv: list[str],
    env: dict[str, str],
    cwd: str,
    account: Account,
    streams: list[int],
    detach: bool,
    private_root: int | None,
) -> None:
    """Runs in a forked child, and never returns."""
    try:
        for number, fd in enumerate(streams):
            os.dup2(fd, number)
        if private_root is None:
            pass_on_lease_capability(False)
        else:
            os.fchdir(private_root)
            os.chroot(".")
            call("prctl", _PR_SET_KEEPCAPS, 1, 0, 0, 0)
        os.closerange(3, 1024)
        os.setsid()
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        for fd in (1, 2):
            with suppress(OSError):
                os.fchmod(fd, 0o666)  # This lets any user open /dev/stdout.
        os.setgroups(account.groups)
        os.setgid(account.gid)
        os.setuid(account.uid)
        if private_root is not None:
            pass_on_lease_capability(True)
        os.chdir(cwd)
        if detach:
            if os.fork():
                os._exit(0)
            # Daemons that the command starts later stay its descendants, so they are known to be services.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        os.execvpe(argv[0], argv, env)
    except (OSError, ValueError) as error:
        os.write(2, f"{argv[0]} did not start in the container: {error}\n".encode())
    finally:
        os._exit(127)
