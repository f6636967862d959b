"""Filling a workspace from a task's templates."""

import os
import stat
import sys
import sysconfig
import tempfile
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from coder_eval import _core
from coder_eval.errors import Fault
from coder_eval.sandboxes.base import Host
from coder_eval.sandboxes.process.launcher import Job, Launcher
from coder_eval.sandboxes.workspace.ignore import tree_filter
from coder_eval.spec.sandbox import Repo, Sandbox, StarterFiles, TemplateDir

EVERYTHING = _core.TreeFilter()
_BUILD_SECONDS = 1800

# A fetch of one commit brings its past and nothing else. Not every server allows it, and none for a short name.
_CHECK_OUT = """
set -e
unset $(git rev-parse --local-env-vars | grep -v CONFIG)
git init -q --template= -b main "$1/repo"
here() { git --git-dir="$folder/repo/.git" -c core.logAllRefUpdates=false -c core.autocrlf=false -c gc.auto=0 \
    -c core.hooksPath=/dev/null -c maintenance.auto=false -c protocol.version=2 "$@"; }
folder=$1
here fetch -q --no-tags --update-shallow -- "$2" "$3" || {
    git clone -q --mirror -- "$2" "$1/mirror"
    commit=$(git -C "$1/mirror" rev-parse --verify --end-of-options "$3^{commit}")
    here fetch -q --no-tags --update-shallow -- "$1/mirror" "$commit"
}
here --work-tree="$1/repo" reset -q --hard FETCH_HEAD
rm -rf "$1/mirror" "$1/repo/.git/FETCH_HEAD" "$1/repo/.git/ORIG_HEAD"
"""


class Sources:
    """What workspaces are made from. Whatever must be fetched or built is made once a run."""

    def __init__(self, host: Host, launcher: Launcher) -> None:
        self.host = host
        self.launcher = launcher
        self._built: dict[Hashable, Path] = {}
        self._building = defaultdict[Hashable, anyio.Lock](anyio.Lock)

    async def lay(self, spec: Sandbox, workspace: Path) -> list[tuple[str, str]]:
        """Applies the templates. Returns the folders that it copied, each with where it went."""
        origins = []
        for source in spec.template_sources or ():
            if isinstance(source, TemplateDir):
                kept = tree_filter(spec.ignore_patterns, source.include_patterns)
                at = os.path.normpath(source.mount_point)
                await run_sync(partial(_core.copy_tree, source.path, workspace, kept, at, spare_folders=True))
                origins.append((source.path, "" if at == "." else at))
            elif isinstance(source, StarterFiles):
                await run_sync(_write_starters, source, workspace)
            elif os.path.lexists(workspace / "repo"):
                raise Fault("git_clone_error", f"{workspace}/repo exists, and a checkout would damage it; move it away")
            else:
                checkout = await self._check_out(source) / "repo"
                await run_sync(_core.copy_tree, checkout, workspace, EVERYTHING, "repo")
                origins.append((str(checkout), "repo"))
        if spec.mock_path_dirs:
            await run_sync(_enable_mocks, spec, workspace)
        return origins

    async def checkouts(self, spec: Sandbox) -> list[tuple[str, str]]:
        """What `lay` would return for the task's repositories."""
        repos = [source for source in spec.template_sources or () if isinstance(source, Repo)]
        return [(str(await self._check_out(repo) / "repo"), "repo") for repo in repos]

    async def once(self, key: Hashable, build: Callable[[Path], Awaitable[None]]) -> Path:
        """A folder that `build` has filled."""
        if key not in self._built:
            async with self._building[key]:
                if key not in self._built:
                    folder = Path(tempfile.mkdtemp(prefix="built-", dir=self.host.scratch)).resolve()
                    await build(folder)
                    self._built[key] = folder
        return self._built[key]

    async def set_up(self, what: str, category: str, argv: tuple[str, ...], cwd: Path) -> None:
        """Runs a step on the host, where the user's logins to git servers and registries are."""
        env = {**self.host.env, "GIT_TERMINAL_PROMPT": "0"}
        done = await self.launcher.run(Job(argv, env, cwd), _BUILD_SECONDS)
        if done.exit_code != 0:
            cause = "it timed out" if done.exit_code is None else (done.stderr.strip() or done.stdout.strip())[-2000:]
            raise Fault(category, f"could not {what}: {cause}", retryable=True)

    async def make_venv(self, folder: Path) -> bool:
        """Makes an empty virtual environment. False where there is no Python, which a subclass may find."""
        await run_sync(_make_venv, folder)
        return True

    async def _check_out(self, repo: Repo) -> Path:
        async def fetch(folder: Path) -> None:
            argv = ("sh", "-c", _CHECK_OUT, "sh", str(folder), repo.url, repo.commit or "HEAD")
            await self.set_up("check the repository out", "git_clone_error", argv, self.host.project)

        return await self.once(repo, fetch)


def _make_venv(folder: Path) -> None:
    import venv

    venv.create(folder, system_site_packages=True, symlinks=True)
    if not Path(sysconfig.get_path("purelib", vars={"base": sys.base_prefix}), "pip").is_dir():
        # pip runs from the wheel that Python ships, which spares the seconds that installing it takes.
        homes = (sysconfig.get_config_var("WHEEL_PKG_DIR"), f"{sysconfig.get_path('stdlib')}/ensurepip/_bundled")
        wheel = next((wheel for home in homes if home for wheel in Path(home).glob("pip-*.whl")), "")
        Path(sysconfig.get_path("purelib", "venv", {"base": folder}), "pip.pth").write_text(f"{wheel}\n")


def _write_starters(source: StarterFiles, workspace: Path) -> None:
    for file in source.files:
        if (place := workspace / file.path).is_dir() and not place.is_symlink():
            raise Fault("sandbox_setup_error", f"the starter file {file.path} would replace a folder")
        _core.write_file(workspace, os.path.normpath(file.path), file.content.encode())


def _enable_mocks(spec: Sandbox, workspace: Path) -> None:
    stubbed = {stub.tool for stub in spec.record_cli or ()}
    for folder in spec.mock_path_dirs or ():
        for mock in (workspace / folder).glob("*"):
            if mock.name in stubbed:
                raise Fault("sandbox_setup_error", f"`{mock.name}` is in both `record_cli` and {folder}; keep one")
            if mock.is_file() and mock.resolve().is_relative_to(workspace):
                mock.chmod(mock.stat().st_mode | stat.S_IXUSR | stat.S_IXGRP | stat.S_IXOTH)
