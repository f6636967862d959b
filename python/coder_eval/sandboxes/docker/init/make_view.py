"""Makes a private view of the container whose processes it shares, and sends the host its descriptors.

It imports all that it needs before it enters that container's files, and then runs none of them.
"""

import ctypes
import os
import socket
import sys

_CLONE_NEWNS = 0x20000
_MS_NOSUID = 2
_MS_NODEV = 4
_MS_BIND = 0x1000
_MS_REC = 0x4000
_MS_PRIVATE = 0x40000

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: object) -> None:
    if getattr(_libc, function)(*arguments) != 0:
        sys.exit(f"{function}: {os.strerror(ctypes.get_errno())}")


def make_view(folders: list[bytes]) -> list[int]:
    """Returns descriptors of a new mount namespace, of its root, and of the empty folders that only it has."""
    own_namespace = os.open("/proc/self/ns/mnt", os.O_RDONLY)
    call("setns", os.open("/proc/1/ns/mnt", os.O_RDONLY), _CLONE_NEWNS)
    try:
        # A mount cannot be removed or renamed, which would take the private folder on top of it away.
        for folder in folders:
            call("mount", folder, folder, None, _MS_BIND | _MS_REC, None)
        call("unshare", _CLONE_NEWNS)
        call("mount", None, b"/", None, _MS_PRIVATE | _MS_REC, None)
        descriptors = [os.open("/proc/self/ns/mnt", os.O_RDONLY), os.open("/", os.O_DIRECTORY)]
        for folder in folders:
            call("mount", b"tmpfs", folder, b"tmpfs", _MS_NOSUID | _MS_NODEV, b"mode=777")
            descriptors.append(os.open(folder, os.O_DIRECTORY))
        return descriptors
    finally:
        # Even reporting an error may import a module.
        if _libc.setns(own_namespace, _CLONE_NEWNS) != 0:
            os._exit(1)


def main(socket_path: str, *folders: str) -> None:
    descriptors = make_view(list(map(os.fsencode, folders)))
    host = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    host.connect(socket_path)
    socket.send_fds(host, [b"view"], descriptors)
    host.recv(1)  # An exit before the host has answered would look like a failure.
    os._exit(0)  # The socket closes with the process, which is how the host knows that it has gone.


if __name__ == "__main__":
    main(*sys.argv[1:])
