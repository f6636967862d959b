"""Podman with settings and storage of the tests' own, and images made from this machine's files, as none is pulled."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from filelock import FileLock
from packaging.requirements import Requirement

from tests.project import require, skip_if_fast

STATE = Path(f"/var/tmp/coder-eval-podman-{os.getuid()}")
BARE = "localhost/coder-eval-test-bare"
"""Static busybox and two users: no C library."""
FULL = "localhost/coder-eval-test-full"
"""Also glibc, bash and Python, and in /opt/coder-eval the libraries that an exported task would install."""

_SETTINGS = {
    "CONTAINERS_CONF": '[containers]\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]\n'
    f'[engine]\nruntime = "runc"\ntmp_dir = "{STATE}/tmp"\n',
    "CONTAINERS_STORAGE_CONF": '[storage]\ndriver = "overlay"\n'
    f'graphroot = "{STATE}/images"\nrunroot = "{STATE}/run"\n',
    "CONTAINERS_REGISTRIES_CONF": "",
}
ENV = {name: str(STATE / name.lower()) for name in _SETTINGS} | {"CODER_EVAL_CONTAINER_ENGINE": "podman"}


def podman(*args, **options):
    done = subprocess.run(["podman", *map(str, args)], env=os.environ | ENV, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def container_sandbox(project, image=FULL, **docker):
    """Points the project at the tests' Podman, and returns a task's `sandbox` keys."""
    skip_if_fast("container")
    require(all(map(shutil.which, ("podman", "runc", "busybox"))), "needs podman, runc and busybox-static")
    require(os.getuid() == 0, "the tests' Podman is set up for root")
    _make_images()
    project.env |= ENV
    return {"driver": "docker", "docker": {"image": image, **docker}}


def containers_of(project):
    """Those that the project's runs have left."""
    rows = podman("ps", "--all", "--format", "{{.ID}} {{.Labels}}").splitlines()
    return [row.split()[0] for row in rows if project.env["TMPDIR"] in row]


@cache
def _make_images():
    libraries = sorted(_dependencies("coder-eval", {}).values(), key=lambda library: library.name)
    recipe = [Path(__file__).read_text(), sys.version, [(library.name, library.version) for library in libraries]]
    done = STATE / hashlib.sha256(repr(recipe).encode()).hexdigest()
    STATE.mkdir(exist_ok=True)
    with FileLock(STATE / "lock"), tempfile.TemporaryDirectory() as folder:
        if done.exists():
            return
        for name, text in _SETTINGS.items():
            Path(ENV[name]).write_text(text)
        root = Path(folder, "root")
        _add_busybox(root)
        _import(root, BARE)
        _add_python(root)
        for library in libraries:
            for file in library.files:
                if ".." not in file.parts and file.locate().exists():
                    _copy(file.locate(), root / "opt/coder-eval" / file)
        _import(root, FULL)
        done.touch()


def _dependencies(name, found):
    for needed in map(Requirement, distribution(name).requires or ()):
        if (not needed.marker or needed.marker.evaluate({"extra": ""})) and needed.name not in found:
            found[needed.name] = distribution(needed.name)
            _dependencies(needed.name, found)
    return found


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, target)


def _add_busybox(root):
    for folder in ("usr/bin", "etc", "root", "tmp"):
        (root / folder).mkdir(parents=True)
    root.chmod(0o755)
    (root / "tmp").chmod(0o1777)
    (root / "bin").symlink_to("usr/bin")
    _copy(shutil.which("busybox"), root / "usr/bin/busybox")
    for applet in set(subprocess.check_output(["busybox", "--list"], text=True).split()) - {"busybox"}:
        (root / "usr/bin" / applet).symlink_to("busybox")
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\ndev:x:1234:1234::/tmp:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\ndev:x:1234:\n")


def _add_python(root):
    stdlib = Path(sysconfig.get_path("stdlib"))
    unused = shutil.ignore_patterns(
        "site-packages", "test", "idlelib", "tkinter", "_tkinter*", "config-*", "*.opt-?.pyc"
    )
    shutil.copytree(stdlib, root / "usr/lib" / stdlib.name, ignore=unused)
    (root / "usr/bin/sh").unlink()  # busybox's runs its own programs, whatever PATH says.
    programs = {"python3": os.path.realpath(sys.executable), "bash": shutil.which("bash"), "sh": "/bin/sh"}
    for name, path in programs.items():
        _copy(path, root / "usr/bin" / name)
    (root / "usr/bin/python").symlink_to("python3")
    # A module may name its libraries by a relative path, so its original is asked.
    modules = [stdlib / "lib-dynload" / copy.name for copy in root.glob("usr/lib/*/lib-dynload/*.so")]
    linked = subprocess.check_output(["ldd", *programs.values(), *modules], text=True)
    found = {Path(path) for path in re.findall(r"(/\S+) \(0x", linked)}
    system = next(path.parent for path in found if path.name == "libc.so.6")
    # What the agent CLIs and the extension modules link to.
    found |= {
        system / name for name in ("libdl.so.2", "libpthread.so.0", "librt.so.1", "libgcc_s.so.1", "libstdc++.so.6")
    }
    for path in found:
        _copy(path, root / (path.parent if path.name.startswith("ld-") else system).relative_to("/") / path.name)


def _import(root, name):
    with subprocess.Popen(["tar", "-C", root, "-c", "."], stdout=subprocess.PIPE) as tar:
        podman("import", "--change", "ENV PATH=/usr/local/bin:/usr/bin:/bin", "-", name, stdin=tar.stdout)
