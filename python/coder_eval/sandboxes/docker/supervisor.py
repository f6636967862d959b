"""The first process of every container. It starts commands for the host, which hands it their pipes over a socket.

It runs on the host's Python, mounted read-only, so it asks nothing of the image and uses only the standard library.
When the host's end of the socket closes, for whatever reason, it exits, and the container goes with it.
"""

import ctypes
import json
import os
import select
import signal
import socket
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36
_SET_ID = stat.S_ISUID | stat.S_ISGID


def read(*paths: str) -> str:
    """The first of these files that can be read, or nothing."""
    for path in paths:
        with suppress(OSError), open(path, errors="replace") as file:
            return file.read()
    return ""


def identify(user: str) -> tuple[int, int, list[int], str]:
    """The ids and home of `name[:group]`, from the image's files: the host's C library cannot load the image's NSS."""
    users, groups = ([line.split(":") for line in read(f"/etc/{name}").splitlines()] for name in ("passwd", "group"))
    name, _, group = user.partition(":")
    entry = next((row for row in users if len(row) > 5 and name in (row[0], row[2])), None)
    if not entry and not name.isdigit() and name != "root":
        raise ValueError(f"the image has no user `{name}`")
    name, _, uid, gid, _, home, *_ = entry or (name, "", name.replace("root", "0"), "0", "", "")
    groups = [row for row in groups if len(row) > 3]
    gid = next((row[2] for row in groups if row[0] == group), group or gid)
    return int(uid), int(gid), [int(row[2]) for row in groups if name in row[3].split(",")], home


def link_into(home: str, source: str) -> None:
    """Adds a harness's files to the user's own home, where the image's tools and the task's tests look."""
    for name in os.listdir(source):
        place = f"{home}/{name}"
        if not os.path.lexists(place):
            os.symlink(f"{source}/{name}", place)
        elif not os.path.islink(place) and os.path.isdir(place) and os.path.isdir(f"{source}/{name}"):
            link_into(place, f"{source}/{name}")


def parents() -> dict[int, int]:
    """Every process but this one, with its parent."""
    rows = {
        int(name): read(f"/proc/{name}/stat").rpartition(")")[2].split()
        for name in os.listdir("/proc")
        if name.isdigit()
    }
    return {pid: int(row[1]) for pid, row in rows.items() if row and pid != 1}


def oom_kills() -> int:
    words = read("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control").split()
    return int(words[words.index("oom_kill") + 1]) if "oom_kill" in words else 0


def entries(roots: list[str]) -> Iterator[tuple[str, os.stat_result]]:
    pending = list(roots)
    while pending:
        path = pending.pop()
        with suppress(OSError):
            yield path, (status := os.lstat(path))
            if stat.S_ISDIR(status.st_mode):
                pending += (f"{path}/{name}" for name in os.listdir(path))


def own(path: str, now: os.stat_result, uid: int, gid: int, mode: int) -> None:
    if (now.st_uid, now.st_gid, now.st_mode) != (uid, gid, mode):
        with suppress(OSError):  # A read-only mount.
            os.lchown(path, uid, gid)
            if not stat.S_ISLNK(mode):
                os.chmod(path, stat.S_IMODE(mode))


class Supervisor:
    """Its public methods are the requests. One command runs at a time."""

    def __init__(self, link: str, shared: list[str]) -> None:
        self.shared = shared
        self.host = os.stat(link)
        self.owners: dict[str, tuple[int, int, int]] = {}
        self.services: set[int] = set()
        self.fds: list[int] = []
        self.pid = self.status = self.running = self.oom_kills = 0
        self.service = self.lent = False

    def start(
        self, argv: list[str], env: dict[str, str], cwd: str, user: str, home: str, service: bool, detach: bool = False
    ) -> None:
        """The descriptors are stdin, stdout, stderr, and a pipe for lines such as `running 2` and `exit 0`."""
        uid, gid, groups, users_home = identify(user)
        if not os.path.isdir(users_home := env.setdefault("HOME", users_home)):
            env["HOME"] = users_home = home
        link_into(users_home, home)
        self.lent |= uid != 0
        for path, now in entries(self.shared if self.lent or self.owners else []):
            if (was := self.owners.get(path)) and was[2] & ~_SET_ID == now.st_mode:
                own(path, now, *was)
            elif uid:
                own(path, now, uid, gid, now.st_mode)
        self.oom_kills, self.running, self.service = oom_kills(), 0, service
        if pid := os.fork():
            self.pid, self.status = pid, self.fds.pop()
            return
        try:
            for number, fd in enumerate(self.fds[:3]):
                os.dup2(fd, number)
            os.closerange(3, 1024)
            os.setsid()
            for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(ignored, signal.SIG_DFL)
            for fd in (1, 2):
                with suppress(OSError):
                    os.fchmod(fd, 0o666)  # Lets any user open /dev/stdout.
            os.setgroups(groups)
            os.setgid(gid)
            os.setuid(uid)
            os.chdir(cwd)
            if detach:
                if os.fork():
                    os._exit(0)
                # Daemons that it starts later stay below it, where they are known for services.
                ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            os.execvpe(argv[0], argv, env)
        except (OSError, ValueError) as error:
            os.write(2, f"{argv[0]} did not start in the container: {error}\n".encode())
        finally:
            os._exit(127)

    def kill(self, number: int) -> None:
        if self.pid:
            os.kill(self.pid, number)

    def finish(self) -> None:
        """Ends the command with all that it started, and gives the host its files back."""
        self._end_processes()
        if self.status:
            os.close(self.status)
            self.status, self.owners = 0, {}
            for path, now in entries(self.shared):
                hosts = (self.host.st_uid, self.host.st_gid, now.st_mode & ~_SET_ID)
                if (was := (now.st_uid, now.st_gid, now.st_mode)) != hosts or self.lent:
                    self.owners[path] = was
                own(path, now, *hosts)

    def listen(self, port: int) -> socket.socket:
        return socket.create_server(("127.0.0.1", port))

    def copy(self, source: str, target: str, for_host: str = "") -> None:
        """Replaces `target` with a copy that anyone may read. The folder `for_host` is the host's, and gets no link."""
        import shutil

        if os.path.isdir(target) and not os.path.islink(target):
            shutil.rmtree(target)
        elif os.path.lexists(target):
            os.unlink(target)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        for path, now in list(entries([source])):
            made = target + path.removeprefix(source)
            if stat.S_ISDIR(now.st_mode):
                os.mkdir(made)
                os.chmod(made, now.st_mode & 0o777 | 0o755)
            elif stat.S_ISREG(now.st_mode):
                os.chmod(shutil.copyfile(path, made), now.st_mode & 0o777 | 0o644)
            elif stat.S_ISLNK(now.st_mode) and not for_host:
                os.symlink(os.readlink(path), made)
        if for_host:
            self._hand_over(for_host)

    def clone(self, source: str, target: str) -> None:
        """Gives the host a folder of the image, with its modes and links. One that is not there is empty."""
        import shutil

        def special(folder: str, names: list[str]) -> list[str]:
            kinds = (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK)
            return [name for name in names if stat.S_IFMT(os.lstat(f"{folder}/{name}").st_mode) not in kinds]

        if os.path.exists(source):
            shutil.copytree(source, target, symlinks=True, ignore=special, dirs_exist_ok=True)
        os.chmod(target, 0o755)
        self._hand_over(target)

    def _hand_over(self, folder: str) -> None:
        for path, now in entries([folder]):
            own(path, now, self.host.st_uid, self.host.st_gid, now.st_mode & ~_SET_ID)

    def which(self, program: str, path: str) -> bool:
        return any(os.access(f"{folder}/{program}", os.X_OK) for folder in path.split(":"))

    def limits(self) -> dict[str, bool]:
        """Which limits the kernel really applies: an engine that cannot set one only warns."""
        files = {
            "max_memory_mb": ("memory.max", "memory/memory.limit_in_bytes"),
            "max_cpus": ("cpu.max", "cpu/cpu.cfs_quota_us"),
            "max_pids": ("pids.max", "pids/pids.max"),
        }
        values = {key: read(*(f"/sys/fs/cgroup/{name}" for name in names)).split() for key, names in files.items()}
        return {key: bool(words) and words[0].isdigit() and int(words[0]) < 2**60 for key, words in values.items()}

    def _command_processes(self) -> set[int]:
        family = parents()
        self.services &= family.keys()
        spared = set(self.services)
        while children := {pid for pid, parent in family.items() if parent in spared} - spared:
            spared |= children
        return family.keys() - spared

    def _end_processes(self) -> None:
        while victims := self._command_processes():
            # -1 is every process at once, which none can escape by forking.
            for pid in victims if self.services else [-1]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.001)
            self._reap()

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self.pid:
                    self.pid = 0
                    if self.service and child[1] == 0:
                        self.services |= parents().keys()
                    self._end_processes()
                    code = os.waitstatus_to_exitcode(child[1])
                    self._report(f"oom {oom_kills() - self.oom_kills}\nexit {code if code >= 0 else 128 - code}\n")

    def _report(self, lines: str) -> None:
        with suppress(BrokenPipeError):
            os.write(self.status, lines.encode())

    def serve(self, control: socket.socket) -> None:
        woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # The first process gets no signal that it does not handle.
        while True:
            ready = select.select([control.fileno(), woken], [], [], 0.5)[0]
            if woken in ready:
                os.read(woken, 4096)
            self._reap()
            if not ready and self.pid and (count := len(self._command_processes()) - 1) != self.running:
                self.running = count
                self._report(f"running {count}\n")
            if control.fileno() in ready and not self._answer(control):
                return

    def _answer(self, control: socket.socket) -> bool:
        """A request is a method's name, with a file of arguments as its first descriptor."""
        name, self.fds, _, _ = socket.recv_fds(control, 64, 8)
        if not name:
            return False
        with open(self.fds.pop(0)) as file:
            arguments = json.load(file)
        try:
            value = getattr(self, name.decode())(**arguments)
            reply = {"value": None if isinstance(value, socket.socket) else value}
        except (OSError, ValueError) as error:
            value, reply = None, {"error": str(error)[:2000]}
        for fd in self.fds:
            os.close(fd)
        if name != b"kill":
            socket.send_fds(
                control, [json.dumps(reply).encode()], [value.fileno()] if name == b"listen" and value else []
            )
        return True


def main(link: str, *shared: str) -> None:
    if os.getpid() != 1:  # It ends every process that it can see.
        sys.exit("it is not the first process there; the engine must give each container its own PID namespace")
    # Closes /proc/1 and ptrace to commands, root's too.
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    control = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        control.connect(f"{link}/socket")
    except OSError as error:
        causes = "Docker Desktop, an engine on another machine and Docker's `userns-remap` all prevent that"
        sys.exit(f"it cannot reach a socket in a folder of the host's ({error}); {causes}")
    supervisor = Supervisor(link, [link, *shared])
    try:
        supervisor.serve(control)
    finally:
        supervisor.services.clear()
        supervisor.finish()


if __name__ == "__main__":
    if sys.argv[1:]:
        main(*sys.argv[1:])
    else:
        print(read("/proc/self/maps"))  # Tells the host which libraries to mount.
