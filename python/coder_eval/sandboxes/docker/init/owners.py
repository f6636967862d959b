"""Who owns the files that the container shares with the host."""

import os
import stat
from contextlib import suppress

from .commands import Account
from .files import SET_ID_BITS, Ownership, walk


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
        self.roots = [exchange, *folders]
        self._host_user = os.stat(exchange)
        self._after_last_command: dict[str, Ownership] = {}
        self._given_to_non_root = False
        self._adopted: tuple[str, ...] = ()

    def adopt(self, folder: str, owners: dict[str, list[int]]) -> None:
        """From now on the folder's files have the image's owners. `owners` leaves out those that are plainly root's."""
        self._adopted = (f"{folder}/",)
        os.chmod(folder, stat.S_IMODE(owners[""][2]) & ~SET_ID_BITS)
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
        for path, current in walk(self.roots):
            mode = current[2]
            earlier = self._after_last_command.get(path)
            if account.uid != 0 and f"{path}/".startswith(f"{home}/"):
                earlier = None
            if earlier and earlier[2] & ~SET_ID_BITS == mode:
                change_ownership(path, current, earlier)
            elif account.uid != 0 and not f"{path}/".startswith(self._adopted):
                change_ownership(path, current, (account.uid, account.gid, mode))

    def give_back(self) -> None:
        self._after_last_command = {}
        for path, current in walk(self.roots):
            wanted = self._for_host(current)
            if current != wanted or self._given_to_non_root:
                self._after_last_command[path] = current
            change_ownership(path, current, wanted)

    def give_to_host(self, folder: str) -> None:
        for path, current in walk([folder]):
            change_ownership(path, current, self._for_host(current))

    def _for_host(self, current: Ownership) -> Ownership:
        mode = current[2] & ~SET_ID_BITS
        return self._host_user.st_uid, self._host_user.st_gid, mode
