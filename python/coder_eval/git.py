"""Runs git, and reads the past of a repository on this machine without changing anything in it."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from functools import cache

_SECONDS = 120
_SUBMODULE_MODE = "160000"
_SET_BY_GIT_HOOKS = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_PREFIX",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
)
_PLAIN_INDEX = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false", "-c", "core.fsmonitor=false")


class GitFailed(ValueError):
    """Its text is git's own reason."""


def without_hook_variables(env: Mapping[str, str]) -> dict[str, str]:
    """A git hook sets variables that would lead every command to the hook's own repository."""
    return {name: value for name, value in env.items() if name not in _SET_BY_GIT_HOOKS}


def run_git(*args: str, env: Mapping[str, str], stdin: str = "", seconds: int = _SECONDS) -> str:
    env = {**env, "GIT_TERMINAL_PROMPT": "0"}
    try:
        done = subprocess.run(("git", *args), env=env, input=os.fsencode(stdin), capture_output=True, timeout=seconds)
    except OSError as error:
        raise GitFailed(f"git failed: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise GitFailed(f"git failed: no answer in {seconds} s") from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise GitFailed(reason.removeprefix("fatal: ").replace("; ", ", "))
    return os.fsdecode(done.stdout)


def work_tree_around(path: str) -> str | None:
    """The top folder of the nearest repository that holds the path, which need not exist."""
    folder = os.path.realpath(path)
    while not os.path.exists(f"{folder}/.git"):
        if folder == os.path.dirname(folder):
            return None
        folder = os.path.dirname(folder)
    return folder


class Repository:
    """The paths that it takes and gives are relative to `top`. Its methods raise `GitFailed`."""

    def __init__(self, top: str, env: Mapping[str, str]) -> None:
        self.top = top
        self._env = without_hook_variables(env) | {"GIT_OPTIONAL_LOCKS": "0"}
        self.commit_of = cache(self._commit_of)
        self.entries = cache(self._entries)
        self.changed_since = cache(self._changed_since)
        self.unversioned = cache(self._unversioned)

    def _git(self, *args: str) -> str:
        return run_git("-C", self.top, *args, env=self._env)

    def _paths(self, command: str, *args: str) -> list[str]:
        return [path.removesuffix("/") for path in self._git(command, "-z", *args).split("\0") if path]

    def relative(self, path: str) -> str:
        return os.path.relpath(os.path.realpath(path), self.top)

    def _commit_of(self, name: str) -> str:
        """The whole id of the commit that a branch, a tag or any other revision names."""
        is_shallow = self._git("rev-parse", "--is-shallow-repository").strip() == "true"
        try:
            # A name such as `:/subject` takes no suffix, so it is resolved first.
            found = self._git("rev-parse", "--verify", "--end-of-options", name).strip()
            return self._git("rev-parse", "--verify", "--end-of-options", f"{found}^{{commit}}").strip()
        except GitFailed:
            raise GitFailed(self._why_unknown(name, is_shallow)) from None

    def _why_unknown(self, name: str, is_shallow: bool) -> str:
        problem = f"the repository has no commit `{name}`"
        for remote in self._git("for-each-ref", "--format=%(refname:short)", "refs/remotes").split():
            if remote.partition("/")[2] == name:
                return f"{problem}; did you mean `{remote}`?"
        if is_shallow:
            way_out = "fetch it, as with `git fetch --unshallow`, or with `fetch-depth: 0` in `actions/checkout`"
            return f"{problem}, and is a shallow clone; {way_out}"
        return f"{problem}; name a branch, a tag or a commit's id, and fetch it if need be"

    def _entries(self, commit: str) -> dict[str, str | None]:
        """The commit's files, and its submodules, each of which has its own commit as its value."""
        entries = {}
        for line in self._paths("ls-tree", "-r", commit):
            details, _, path = line.partition("\t")
            mode, _, object_id = details.split()
            entries[path] = object_id if mode == _SUBMODULE_MODE else None
        return entries

    def _changed_since(self, commit: str) -> list[str]:
        """The paths at which the working tree differs from the commit, apart from those that git ignores."""
        edited = self._paths("diff", "--name-only", "--no-renames", "--ignore-submodules=none", commit, "--")
        return edited + self._paths("ls-files", "--others", "--exclude-standard")

    def _unversioned(self) -> list[str]:
        """What no commit would hold in the working tree: ignored paths, and folders without files."""
        others = ("ls-files", "--others", "--exclude-standard", "--directory")
        ignored = self._paths(*others, "--ignored")
        untracked = self._paths(*others)
        with_files = self._paths(*others, "--no-empty-directory")
        return sorted({*ignored, *untracked} - set(with_files))

    def export(self, commit: str, wanted: Callable[[str], bool], target: str) -> None:
        """Writes the wanted files below `target` as a checkout would, which `git archive` does not."""
        entries = {path: own_commit for path, own_commit in self.entries(commit).items() if wanted(path)}
        git_folder = self._git("rev-parse", "--absolute-git-dir").removesuffix("\n")
        os.makedirs(target, exist_ok=True)
        options = (*_PLAIN_INDEX, "-C", target, "--git-dir", git_folder, "--work-tree", ".")
        with tempfile.TemporaryDirectory(dir=os.path.dirname(target)) as scratch:
            env = self._env | {"GIT_INDEX_FILE": f"{scratch}/index"}
            run_git(*options, "read-tree", "--no-recurse-submodules", commit, env=env)
            run_git(*options, "checkout-index", "--force", "-z", "--stdin", env=env, stdin="\0".join(entries))

        for path, own_commit in entries.items():
            # A submodule that was never fetched is an empty folder in the working tree too.
            if own_commit and os.path.exists(f"{self.top}/{path}/.git"):
                submodule = Repository(f"{self.top}/{path}", self._env)
                submodule.export(submodule.commit_of(own_commit), lambda _: True, f"{target}/{path}")
