"""Answers the host's requests."""

import ctypes
import json
import os
import select
import signal
import socket
import stat
import sys
import time
from contextlib import suppress

from .commands import Account, become_command
from .files import SET_ID_BITS, is_real_folder, lay_over, link_into, remove, special_files, walk
from .limits import enforced_limits, oom_kills
from .owners import MountedFiles
from .processes import is_awake, is_in_foreground, other_processes, parent_pids, signal_each

_PR_SET_DUMPABLE = 4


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
        links_home: bool,
        service: bool,
        detach: bool,
        keep_leftovers: bool,
        private: bool,
    ) -> None:
        """The request's descriptors are stdin, stdout, stderr, and a pipe for lines such as `exit 0`."""
        account = Account(user)
        # Podman builds an image without its WORKDIR if no later instruction uses that, and engines make it on start.
        os.makedirs(cwd, exist_ok=True)
        if not os.path.isdir(env.setdefault("HOME", account.home)):
            env["HOME"] = home
        if links_home and env["HOME"] != home:
            link_into(env["HOME"], home, self._files.roots)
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
        lay_over(source, target)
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
                if uid or gid or mode & SET_ID_BITS or path == source:
                    owners[path.removeprefix(source)] = (uid, gid, mode)
        with open(owners_file, "w") as file:
            json.dump(owners, file)
        os.chmod(target, 0o755)
        self._files.give_to_host(target)
        self._files.give_to_host(owners_file)

    def which(self, program: str, path: str) -> bool:
        return any(os.access(f"{folder}/{program}", os.X_OK) for folder in path.split(":"))

    def limits(self) -> dict[str, bool]:
        return enforced_limits()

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
