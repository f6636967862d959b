"""The first process of every container. It starts commands for the host, which hands it their pipes over a socket.

It runs on the host's Python, mounted read-only, so it asks nothing of the image. It is one file, and imports little,
because every container pays for its start. When the host's end of the socket closes, for whatever reason, it exits,
and the container goes with it.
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

Ownership = tuple[int, int, int]
"""A file's user id, group id and mode."""

_PR_SET_DUMPABLE = 4
_PR_SET_KEEPCAPS = 8
_PR_CAPBSET_READ = 23
_PR_CAPBSET_DROP = 24
_PR_SET_CHILD_SUBREAPER = 36
_PR_CAP_AMBIENT = 47
_PR_CAP_AMBIENT_RAISE = 2
_CAPABILITY_VERSION = 0x20080522
_CAP_LEASE = 28
"""Only private commands hold it. A process cannot look into one that has a capability which it lacks."""
_SET_ID_BITS = stat.S_ISUID | stat.S_ISGID
_UNLIMITED = 2**60
_LIMIT_FILES = {
    "max_memory_mb": ("memory.max", "memory/memory.limit_in_bytes"),
    "max_cpus": ("cpu.max", "cpu/cpu.cfs_quota_us"),
    "max_pids": ("pids.max", "pids/pids.max"),
}


def read(path: str) -> str:
    """A file's text, which is empty if the file cannot be read."""
    with suppress(OSError), open(path, errors="replace") as file:
        return file.read()
    return ""


def read_control_group(version_2: str, version_1: str) -> list[str]:
    text = read(f"/sys/fs/cgroup/{version_2}") or read(f"/sys/fs/cgroup/{version_1}")
    return text.split()


def oom_kills() -> int:
    words = read_control_group("memory.events", "memory/memory.oom_control")
    if "oom_kill" not in words:
        return 0
    return int(words[words.index("oom_kill") + 1])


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


def link_into(home: str, source: str) -> None:
    """Adds a harness's files to the user's own home, where the image's tools and the task's tests look."""
    for name in os.listdir(source):
        original = f"{source}/{name}"
        link = f"{home}/{name}"
        if not os.path.lexists(link):
            os.symlink(original, link)
        elif is_real_folder(link) and os.path.isdir(original):
            link_into(link, original)


def is_real_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def remove(path: str) -> None:
    import shutil

    if is_real_folder(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def process_fields(pid: int | str) -> list[str]:
    """The fields of a process's `stat` file from its state on. A process that has gone has none."""
    return read(f"/proc/{pid}/stat").rpartition(")")[2].split()


def is_in_foreground(pid: int, group: int) -> bool:
    """Whether Ctrl-C would reach it. A shell makes the jobs that it starts with `&` ignore that signal."""
    fields = process_fields(pid)
    if not fields or int(fields[2]) != group:
        return False
    ignored_signals = int(fields[30])
    return not ignored_signals & 1 << signal.SIGINT - 1


def is_awake(pid: int) -> bool:
    return process_fields(pid)[:1] in (["R"], ["S"])


def signal_each(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def other_processes(spared: set[int]) -> set[int]:
    """Every process that is neither one of these nor the descendant of one."""
    parents = parent_pids()
    spared = set(spared)
    while True:
        children = {pid for pid, parent in parents.items() if parent in spared}
        if children <= spared:
            return parents.keys() - spared
        spared |= children


def parent_pids() -> dict[int, int]:
    """The parent of every process but this one."""
    parents = {}
    for name in os.listdir("/proc"):
        if not name.isdigit() or name == "1":
            continue
        fields = process_fields(name)
        if fields:
            parents[int(name)] = int(fields[1])
    return parents


def walk(roots: list[str]) -> Iterator[tuple[str, Ownership]]:
    """Yields each path under the roots, a folder before its contents, and follows no link."""
    pending = list(roots)
    while pending:
        path = pending.pop()
        with suppress(OSError):
            status = os.lstat(path)
            yield path, (status.st_uid, status.st_gid, status.st_mode)
            if stat.S_ISDIR(status.st_mode):
                for name in os.listdir(path):
                    pending.append(f"{path}/{name}")


def change_ownership(path: str, current: Ownership, wanted: Ownership) -> None:
    if current == wanted:
        return
    uid, gid, mode = wanted
    with suppress(OSError):  # The path is on a read-only mount.
        os.lchown(path, uid, gid)
        if not stat.S_ISLNK(mode):
            os.chmod(path, stat.S_IMODE(mode))


class MountedFiles:
    """The mounted files that a command's user owns while it runs, and the host's user owns in between."""

    def __init__(self, exchange: str, folders: list[str]) -> None:
        self._roots = [exchange, *folders]
        self._host_user = os.stat(exchange)
        self._after_last_command: dict[str, Ownership] = {}
        self._given_to_non_root = False
        self._adopted: tuple[str, ...] = ()

    def adopt(self, folder: str, owners: dict[str, list[int]]) -> None:
        """From now on the folder's files have the image's owners. `owners` leaves out those that are plainly root's."""
        self._adopted = (f"{folder}/",)
        os.chmod(folder, stat.S_IMODE(owners[""][2]) & ~_SET_ID_BITS)
        for path, current in walk([folder]):
            uid, gid, mode = owners.get(path.removeprefix(folder)) or (0, 0, current[2])
            if (uid, gid, mode) != current:
                self._after_last_command[path] = (uid, gid, mode)

    def give_to(self, account: Account, home: str) -> None:
        """Puts back the owners that the last command left, and gives the other files to a user who is not root.

        That user also gets all of `home`, which may have been another user's in an earlier step.
        """
        if account.uid != 0:
            self._given_to_non_root = True
        if not self._given_to_non_root and not self._after_last_command:
            return
        for path, current in walk(self._roots):
            mode = current[2]
            earlier = self._after_last_command.get(path)
            if account.uid != 0 and f"{path}/".startswith(f"{home}/"):
                earlier = None
            if earlier and earlier[2] & ~_SET_ID_BITS == mode:
                change_ownership(path, current, earlier)
            elif account.uid != 0 and not f"{path}/".startswith(self._adopted):
                change_ownership(path, current, (account.uid, account.gid, mode))

    def give_back(self) -> None:
        self._after_last_command = {}
        for path, current in walk(self._roots):
            wanted = self._for_host(current)
            if current != wanted or self._given_to_non_root:
                self._after_last_command[path] = current
            change_ownership(path, current, wanted)

    def give_to_host(self, folder: str) -> None:
        for path, current in walk([folder]):
            change_ownership(path, current, self._for_host(current))

    def _for_host(self, current: Ownership) -> Ownership:
        mode = current[2] & ~_SET_ID_BITS
        return self._host_user.st_uid, self._host_user.st_gid, mode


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


def special_files(folder: str, names: list[str]) -> list[str]:
    """The pipes, sockets and devices among a folder's entries."""
    ordinary = (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK)
    return [name for name in names if stat.S_IFMT(os.lstat(f"{folder}/{name}").st_mode) not in ordinary]


class InitProcess:
    """The host's requests name its public methods. One command runs at a time."""

    def __init__(self, files: MountedFiles) -> None:
        self._files = files
        self._started_ns = time.time_ns()
        self._private_root: int | None = None
        self._leftover_pids: set[int] = set()
        """What the agent left running. They are paused between commands, while the host handles the shared files."""
        self._keeps_leftovers = False
        self._was_interrupted = False
        self._service_pids: set[int] = set()
        self._request_fds: list[int] = []
        self._command_pid = 0
        self._status_fd = 0
        self._is_service = False
        self._reported_descendants = 0
        self._earlier_oom_kills = 0

    def start(
        self,
        argv: list[str],
        env: dict[str, str],
        cwd: str,
        user: str,
        home: str,
        service: bool,
        detach: bool,
        keep_leftovers: bool,
        private: bool,
    ) -> None:
        """The request's descriptors are stdin, stdout, stderr, and a pipe for lines such as `exit 0`."""
        account = Account(user)
        if not os.path.isdir(env.setdefault("HOME", account.home)):
            env["HOME"] = home
        if env["HOME"] != home:
            link_into(env["HOME"], home)
        self._files.give_to(account, home)
        # Children go on first and stop last, so that no shell sees one of its jobs stopped.
        signal_each(sorted(self._leftover_pids, reverse=True), signal.SIGCONT)

        self._earlier_oom_kills = oom_kills()
        self._reported_descendants = 0
        self._is_service = service
        self._keeps_leftovers = keep_leftovers
        self._was_interrupted = False
        private_root = self._private_root if private else None
        pid = os.fork()
        if pid == 0:
            become_command(argv, env, cwd, account, self._request_fds[:3], detach, private_root)
        self._command_pid = pid
        self._status_fd = self._request_fds.pop()

    def kill(self, number: int) -> None:
        if self._command_pid:
            self._was_interrupted = True
            os.kill(self._command_pid, number)

    def finish(self) -> None:
        """Ends the command with all that it started and may not leave, and gives the host its files back."""
        while self._keeps_leftovers and self._command_pid:
            self.kill(signal.SIGKILL)
            time.sleep(0.001)
            self._reap()
        self._end_command_processes()
        if self._status_fd:
            os.close(self._status_fd)
            self._status_fd = 0
            self._files.give_back()

    def has_leftovers(self) -> bool:
        return bool(self._leftover_pids)

    def end_leftovers(self) -> None:
        self._leftover_pids.clear()
        self._end_command_processes()

    def adopt(self, folder: str, owners: dict[str, list[int]]) -> None:
        self._files.adopt(folder, owners)

    def remove_changes(self, folders: list[str]) -> bool:
        """Leaves these folders with only the image's files. Returns whether no other process is alive."""
        for folder in folders:
            if not is_real_folder(folder):
                remove(folder)
                os.makedirs(folder)
            for path, (_, _, mode) in list(walk([folder])):
                if not stat.S_ISDIR(mode) and os.lstat(path).st_ctime_ns >= self._started_ns:
                    os.unlink(path)
        return not parent_pids()

    def use_private_view(self) -> list[str]:
        """The request's descriptors are a mount namespace, its root and its own folders. Returns paths to those."""
        _, self._private_root, *folders = self._request_fds
        self._request_fds = []  # They stay open, and so the namespace lasts.
        return [f"/proc/self/fd/{fd}" for fd in folders]

    def listen(self, port: int) -> socket.socket:
        return socket.create_server(("127.0.0.1", port))

    def copy(self, source: str, target: str) -> None:
        """Replaces `target` with a copy that anyone may read."""
        remove(target)
        self.merge(source, target)
        for path, (_, _, mode) in walk([target]):
            if stat.S_ISDIR(mode):
                os.chmod(path, stat.S_IMODE(mode) | 0o755)
            elif stat.S_ISREG(mode):
                os.chmod(path, stat.S_IMODE(mode) | 0o644)

    def merge(self, source: str, target: str, for_host: str = "") -> None:
        """Lays a file or folder over `target`, with its modes, times and links. `for_host` is a folder to hand over."""
        import shutil

        if os.path.isdir(source):
            source += "/."  # A link to a folder is followed.
        os.makedirs(os.path.dirname(target), exist_ok=True)
        for path, (_, _, mode) in list(walk([source])):
            copy = os.path.normpath(f"{target}/{os.path.relpath(path, source)}")
            if stat.S_ISDIR(mode) and not os.path.isdir(copy):
                remove(copy)
                os.mkdir(copy)
                os.chmod(copy, mode & 0o777 | stat.S_IRWXU)
            elif stat.S_ISREG(mode):
                remove(copy)
                shutil.copy2(path, copy)
                os.chmod(copy, mode & 0o777 | stat.S_IRUSR | stat.S_IWUSR)
            elif stat.S_ISLNK(mode):
                remove(copy)
                os.symlink(os.readlink(path), copy)
        if for_host:
            self._files.give_to_host(for_host)

    def empty(self, folder: str) -> None:
        """Leaves an empty folder that any user may write in. The folder may be a mount."""
        if not os.path.isdir(folder):
            remove(folder)
            os.makedirs(folder)
        for name in os.listdir(folder):
            remove(f"{folder}/{name}")
        os.chmod(folder, 0o777)

    def clone(self, source: str, target: str, owners_file: str) -> None:
        """Gives the host a folder of the image, with its modes and links. A missing folder counts as empty."""
        import shutil

        owners = {}
        if os.path.exists(source):
            source = os.path.realpath(source)
            shutil.copytree(source, target, symlinks=True, ignore=special_files, dirs_exist_ok=True)
            for path, (uid, gid, mode) in walk([source]):
                if uid or gid or mode & _SET_ID_BITS or path == source:
                    owners[path.removeprefix(source)] = (uid, gid, mode)
        with open(owners_file, "w") as file:
            json.dump(owners, file)
        os.chmod(target, 0o755)
        self._files.give_to_host(target)
        self._files.give_to_host(owners_file)

    def which(self, program: str, path: str) -> bool:
        return any(os.access(f"{folder}/{program}", os.X_OK) for folder in path.split(":"))

    def limits(self) -> dict[str, bool]:
        """Which limits the kernel really applies, since an engine that cannot set one only warns."""
        enforced = dict.fromkeys(_LIMIT_FILES, False)
        for key, files in _LIMIT_FILES.items():
            words = read_control_group(*files)
            if words and words[0].isdigit():
                enforced[key] = int(words[0]) < _UNLIMITED
        return enforced

    def serve(self, control: socket.socket) -> None:
        """Answers requests until the host hangs up, and then ends every process."""
        try:
            self._answer_requests(control)
        finally:
            self._service_pids.clear()
            self._leftover_pids.clear()
            self._keeps_leftovers = False
            self.finish()

    def _answer_requests(self, control: socket.socket) -> None:
        wakeup_reader, wakeup_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # The first process gets no signal that it does not handle.
        while True:
            ready, _, _ = select.select([control.fileno(), wakeup_reader], [], [], 0.5)
            if wakeup_reader in ready:
                os.read(wakeup_reader, 4096)
            self._reap()
            if not ready and self._command_pid:
                self._report_descendants()
            if control.fileno() in ready:
                method, self._request_fds, _, _ = socket.recv_fds(control, 64, 8)
                if not method:
                    return
                self._answer(control, method.decode())

    def _answer(self, control: socket.socket, method: str) -> None:
        """A request is a method's name, with a file of arguments as its first descriptor."""
        with open(self._request_fds.pop(0)) as file:
            arguments = json.load(file)
        value = None
        reply: dict[str, object]
        try:
            value = getattr(self, method)(**arguments)
            reply = {"value": value}
        except (OSError, ValueError) as error:
            reply = {"error": str(error)[:2000]}
        for fd in self._request_fds:
            os.close(fd)
        if method == "kill":  # The host does not wait for this reply.
            return
        reply_fds = []
        if isinstance(value, socket.socket):
            reply = {"value": None}
            reply_fds.append(value.fileno())
        socket.send_fds(control, [json.dumps(reply).encode()], reply_fds)

    def _command_processes(self) -> set[int]:
        """Every process that is no service, no leftover, and no descendant of either."""
        alive = parent_pids().keys()
        self._service_pids &= alive
        self._leftover_pids &= alive
        return other_processes(self._service_pids | self._leftover_pids)

    def _end_command_processes(self) -> None:
        while pids := self._command_processes():
            if not self._service_pids and not self._leftover_pids:
                pids = {-1}  # This means every process at once, which none can escape by forking.
            signal_each(list(pids), signal.SIGKILL)
            time.sleep(0.001)
            self._reap()
        if self._leftover_pids:
            self._leftover_pids = self._pause()

    def _pause(self) -> set[int]:
        """Stops every process but the services, and returns their ids."""
        signalled: set[int] = set()
        while True:
            pids = other_processes(self._service_pids)
            pending = [pid for pid in sorted(pids) if pid not in signalled or is_awake(pid)]
            if not pending:
                return pids
            signal_each(pending, signal.SIGSTOP)
            signalled.update(pending)
            time.sleep(0.001)

    def _note_leftovers(self, group: int) -> None:
        """An agent that was interrupted may be several processes, such as a wrapper and the CLI. None is left over."""
        self._leftover_pids = self._pause()
        if self._was_interrupted:
            self._leftover_pids -= {pid for pid in self._leftover_pids if is_in_foreground(pid, group)}

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while True:
                pid, wait_status = os.waitpid(-1, os.WNOHANG)
                if pid == 0:
                    return
                if pid == self._command_pid:
                    self._command_exited(os.waitstatus_to_exitcode(wait_status))

    def _command_exited(self, exit_code: int) -> None:
        group = self._command_pid
        self._command_pid = 0
        if self._is_service and exit_code == 0:
            self._service_pids |= other_processes(self._leftover_pids)
        elif self._keeps_leftovers:
            self._note_leftovers(group)
        self._end_command_processes()
        if exit_code < 0:
            exit_code = 128 - exit_code  # A shell reports a signal in this way.
        kills = oom_kills() - self._earlier_oom_kills
        self._report(f"oom {kills}\nexit {exit_code}\n")

    def _report_descendants(self) -> None:
        count = len(self._command_processes()) - 1
        if count != self._reported_descendants:
            self._reported_descendants = count
            self._report(f"running {count}\n")

    def _report(self, lines: str) -> None:
        with suppress(BrokenPipeError):
            os.write(self._status_fd, lines.encode())


def main(exchange: str, *shared: str) -> None:
    # This process ends every other that it can see, which is safe only in a namespace of its own.
    if os.getpid() != 1:
        sys.exit("it is not the first process there; the engine must give each container its own PID namespace")
    # This closes /proc/1 and ptrace to commands, even to those that run as root.
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    control = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        control.connect(f"{exchange}/socket")
    except OSError as error:
        causes = "Docker Desktop, an engine on another machine and Docker's `userns-remap` all prevent that"
        sys.exit(f"it cannot reach a socket in a folder of the host's ({error}); {causes}")
    files = MountedFiles(exchange, list(shared))
    InitProcess(files).serve(control)


if __name__ == "__main__":
    if sys.argv[1:]:
        main(*sys.argv[1:])
    else:
        print(read("/proc/self/maps"))  # This tells the host which libraries to mount.
