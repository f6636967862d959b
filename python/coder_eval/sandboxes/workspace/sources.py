"""Filling a workspace from a task's templates."""

import os
import stat
import sys
import sysconfig
import tempfile
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import AsyncExitStack, suppress
from functools import cached_property
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from coder_eval import _core
from coder_eval.errors import Fault
from coder_eval.sandboxes.base import Host
from coder_eval.sandboxes.process.launcher import Launcher, ProcessSpec, launcher_outside
from coder_eval.sandboxes.workspace.cache import Cache, cache_folder, key_of, limit_bytes
from coder_eval.sandboxes.workspace.prepared.spares import Spares
from coder_eval.sandboxes.workspace.toolchain import package_settings, toolchain_of
from coder_eval.spec.sandbox import Repo, Sandbox, StarterFiles, TemplateDir
from coder_eval.text import clipped

EVERYTHING = _core.TreeFilter()
BUILD_SECONDS = 1800
_OUR_FOLDERS = b"/.venv\n/node_modules\n/cli_mocks\n"
"""A checkout at the workspace's root must not show these as untracked."""
_EXECUTABLE = stat.S_IXUSR | stat.S_IXGRP | stat.S_IXOTH

# The arguments are a folder, a URL and a commit. Fetching one commit brings its past and nothing else. Not every
# server allows that, and none does for an abbreviated id, so the second way is through a mirror.
# Each submodule is fetched in the same way, since `git submodule update` would bring its later commits too.
_CHECK_OUT = r"""
set -e
unset $(git rev-parse --local-env-vars | grep -v CONFIG)
mirror=$1/mirror
here() { git --git-dir="$folder/.git" -c core.logAllRefUpdates=false -c core.autocrlf=false -c gc.auto=0 \
    -c core.hooksPath=/dev/null -c maintenance.auto=false -c protocol.version=2 "$@"; }
check_out() (
    folder=$1
    git init -q --template= -b main "$folder"
    here fetch -q --no-tags --no-recurse-submodules --update-shallow -- "$2" "$3" || {
        git clone -q --mirror -- "$2" "$mirror"
        commit=$(git -C "$mirror" rev-parse --verify --end-of-options "$3^{commit}")
        here -c protocol.file.allow=always fetch -q --no-tags --no-recurse-submodules --update-shallow -- \
            "$mirror" "$commit"
    }
    here --work-tree="$folder" reset -q --hard --no-recurse-submodules FETCH_HEAD
    rm -rf "$mirror" "$folder/.git/FETCH_HEAD" "$folder/.git/ORIG_HEAD"
    [ -f "$folder/.gitmodules" ] || exit 0

    # Git resolves the relative URLs. A URL that a repository names is trusted less than one that the task names,
    # unless that repository is on this machine.
    case $2 in /* | file://*) ;; *) export GIT_PROTOCOL_FROM_USER=0 ;; esac
    origin=$([ -d "$2" ] && git -C "$2" config remote.origin.url) || origin=$2
    git -C "$folder" -c remote.origin.url="$origin" submodule -q init
    here config --name-only --get-regexp '^submodule\..*\.url$' | while IFS= read -r key; do
        url=$(here config "$key")
        here config --unset "$key"
        [ "$(here config "${key%.url}.update")" != none ] || continue
        path=$(git config -f "$folder/.gitmodules" "${key%.url}.path")
        commit=$(here rev-parse --verify "HEAD:$path")
        # A clone on this machine mostly has its submodules, which spares the network and a login.
        if git --git-dir="$2/$path/.git" cat-file -e "$commit" 2>/dev/null; then url=$2/$path; fi
        check_out "$folder/$path" "$url" "$commit" </dev/null
    done
)
check_out "$1/repo" "$2" "$3"
"""


class Sources:
    """What workspaces are made from. Whatever must be fetched or built is made at most once a run."""

    def __init__(self, host: Host, launcher: Launcher) -> None:
        self.host = host
        self.launcher = launcher
        self._built: dict[Hashable, Path] = {}
        self._build_locks: dict[Hashable, anyio.Lock] = defaultdict(anyio.Lock)
        self._held_entries = AsyncExitStack()
        self._outside = launcher_outside()
        if self._outside:
            self._held_entries.push_async_callback(self._outside.close)
        self.spares = Spares(host.scratch)
        self.prepared_keys: dict[str, str] = {}
        """The cache's key for each sandbox with `prepare`, which takes reading its templates to work out."""

    @cached_property
    def cache(self) -> Cache:
        """Where the user's cache cannot be written, there is one that lasts for the run."""
        folder = cache_folder(self.host.env)
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            self.host.note(f"{folder} cannot be written, so nothing that is installed is kept for the next run")
            folder = self.host.scratch / "cache"
        return Cache(folder, limit_bytes(self.host.env))

    def machine(self, commands: Sequence[str] = ()) -> object:
        """What a build with these commands gets from where it runs."""
        return toolchain_of(self.host.env, commands)

    async def close(self) -> None:
        await self._held_entries.aclose()
        # What the run was using could not be evicted until now.
        if "cache" in vars(self):
            with suppress(OSError):
                await run_sync(self.cache.trim)

    async def copy_templates(self, spec: Sandbox, workspace: Path) -> list[tuple[str, str]]:
        """Applies the templates. Returns the folders that it copied, each with where it went."""
        origins = []
        for source in spec.template_sources or ():
            if isinstance(source, TemplateDir):
                mount_point = await run_sync(_copy_template, source, workspace)
                origins.append((source.path, mount_point))
            elif isinstance(source, StarterFiles):
                await run_sync(_write_starter_files, source, workspace)
            else:
                checkout = await self._copy_repo(source, workspace)
                origins.append((checkout, source.subfolder))
        if spec.mock_path_dirs:
            await run_sync(_make_mocks_executable, spec, workspace)
        return origins

    async def build_once(self, key: Hashable, build: Callable[[Path], Awaitable[None]]) -> Path:
        """A folder that `build` has filled. Later calls with the same key get the same folder."""
        if key not in self._built:
            async with self._build_locks[key]:
                if key not in self._built:
                    folder = Path(tempfile.mkdtemp(prefix="built-", dir=self.host.scratch)).resolve()
                    await build(folder)
                    self._built[key] = folder
        return self._built[key]

    async def build_cached(self, key: Hashable, build: Callable[[Path], Awaitable[None]]) -> Path:
        """Like `build_once`, but later runs get the folder too."""
        if key not in self._built:
            async with self._build_locks[key]:
                if key not in self._built:
                    full_key = key_of(key, await run_sync(self.machine), package_settings(self.host.env))
                    self._built[key] = await self._held_entries.enter_async_context(self.cache.use(full_key, build))
        return self._built[key]

    async def run_step(self, purpose: str, category: str, argv: tuple[str, ...], cwd: Path) -> None:
        """Runs a step of a build on the host, where the user's logins to git servers and registries are."""
        env = {**self.host.env, "GIT_TERMINAL_PROMPT": "0"}
        launcher = self._outside or self.launcher
        output = await launcher.run(ProcessSpec(argv, env, cwd), BUILD_SECONDS)
        if output.exit_code == 0:
            return
        cause = output.stderr.strip() or output.stdout.strip()
        if output.exit_code is None:
            cause = "it timed out"
        raise Fault(category, f"could not {purpose}: {clipped(cause, 3000)}", retryable=True)

    async def make_venv(self, folder: Path) -> bool:
        """Makes an empty virtual environment. Returns False if there is no Python, as in some images."""
        await run_sync(_make_venv, folder)
        return True

    async def _copy_repo(self, repo: Repo, workspace: Path) -> str:
        target = workspace / repo.subfolder
        is_taken = os.path.lexists(target) if repo.subfolder else bool(os.listdir(target))
        if is_taken:
            raise Fault("git_clone_error", f"{target} exists, and a checkout would damage it; move it away")
        checkout = await self._check_out(repo)
        await run_sync(_core.copy_tree, checkout, workspace, EVERYTHING, repo.subfolder or ".")
        if not repo.subfolder:
            await run_sync(_core.write_file, workspace, ".git/info/exclude", _OUR_FOLDERS)
        return checkout

    async def _check_out(self, repo: Repo) -> str:
        async def fetch(folder: Path) -> None:
            commit = repo.commit or "HEAD"
            argv = ("sh", "-c", _CHECK_OUT, "sh", str(folder), repo.url, commit)
            await self.run_step("check the repository out", "git_clone_error", argv, self.host.project)

        folder = await self.build_once(repo, fetch)
        return f"{folder}/repo"


def _make_venv(folder: Path) -> None:
    import venv

    venv.create(folder, system_site_packages=True, symlinks=True)
    system_packages = sysconfig.get_path("purelib", vars={"base": sys.base_prefix})
    if Path(system_packages, "pip").is_dir():
        return
    # Pip can run from the wheel that Python ships, which spares the seconds that installing it takes.
    packages = sysconfig.get_path("purelib", "venv", {"base": folder})
    Path(packages, "pip.pth").write_text(f"{_bundled_pip_wheel()}\n")


def _bundled_pip_wheel() -> str:
    """The path of the wheel, or an empty text if this Python ships none."""
    stdlib = sysconfig.get_path("stdlib")
    folders = (sysconfig.get_config_var("WHEEL_PKG_DIR"), f"{stdlib}/ensurepip/_bundled")
    for folder in filter(None, folders):
        for wheel in Path(folder).glob("pip-*.whl"):
            return str(wheel)
    return ""


def _copy_template(source: TemplateDir, workspace: Path) -> str:
    """Returns where in the workspace the template went, which is empty for its root."""
    mount_point = os.path.normpath(source.mount_point)
    # The path is that of the run's snapshot, which has no ignored file.
    _core.copy_tree(source.path, workspace, EVERYTHING, mount_point, spare_folders=True)
    if mount_point == ".":
        return ""
    return mount_point


def _write_starter_files(source: StarterFiles, workspace: Path) -> None:
    for file in source.files:
        target = workspace / file.path
        if target.is_dir() and not target.is_symlink():
            raise Fault("sandbox_setup_error", f"the starter file {file.path} would replace a folder")
        _core.write_file(workspace, os.path.normpath(file.path), file.content.encode())


def _make_mocks_executable(spec: Sandbox, workspace: Path) -> None:
    stubbed = {stub.tool for stub in spec.record_cli or ()}
    for folder in spec.mock_path_dirs or ():
        for mock in (workspace / folder).glob("*"):
            if mock.name in stubbed:
                raise Fault("sandbox_setup_error", f"`{mock.name}` is in both `record_cli` and {folder}; keep one")
            if mock.is_file() and mock.resolve().is_relative_to(workspace):
                mock.chmod(mock.stat().st_mode | _EXECUTABLE)
