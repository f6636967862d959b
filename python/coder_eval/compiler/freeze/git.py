"""Pins a git source by commit, which is the compiler's only use of the network."""

import re
from functools import cache

from coder_eval.compiler.load.project import Project
from coder_eval.git import GitFailed, run_git
from coder_eval.plan.checkouts import Checkouts
from coder_eval.spec.base import Mistake

_WHOLE_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_SHORT_ID = re.compile(r"[0-9a-f]{4,63}")
_WAY_OUT = "write a branch, a tag or a commit's id"


class Commits:
    def __init__(self, project: Project, checkouts: Checkouts) -> None:
        self._project = project
        self._checkouts = checkouts
        self.pin = cache(self._pin)
        self._refs = cache(self._list_refs)

    def _pin(self, url: str, wanted: str | None) -> tuple[str, str | None]:
        """The commit, and why it could not be checked, if so. Raises `Mistake`."""
        name = wanted or "HEAD"
        if _WHOLE_ID.fullmatch(name):
            return name, None
        is_remote = ":" in url
        if not is_remote:
            url = self._project.absolute(url)
        refs = self._refs(url)
        if isinstance(refs, str):
            if len(name) >= 7 and _SHORT_ID.fullmatch(name) and is_remote:
                return name, f"cannot check whether the repository has `{name}`: {refs}"
            raise Mistake("unpinned-repo", f"cannot read the repository: {refs}", "correct `url`, or write a `commit`")
        for ref in (f"{name}^{{}}", name, f"refs/tags/{name}^{{}}", f"refs/tags/{name}", f"refs/heads/{name}"):
            if ref in refs:
                return refs[ref], None
        if not (_SHORT_ID.fullmatch(name) and self._has_commit(url, name)):
            raise Mistake("unpinned-repo", f"the repository has no `{name}`", _WAY_OUT)
        # It stays short, so that the plan is the same whether or not the repository could be asked.
        return name, None

    def _list_refs(self, url: str) -> dict[str, str] | str:
        """Commits by name, or why there are none."""
        try:
            listing = self._git("ls-remote", "--", url)
        except GitFailed as failure:
            return str(failure)
        commits = {}
        for line in listing.splitlines():
            commit, ref = line.split()
            commits[ref] = commit
        return commits

    def _has_commit(self, url: str, short_id: str) -> bool:
        """No server resolves a short id, so the history is fetched, without its files where the server allows."""
        clone = self._checkouts.new_folder()
        try:
            self._git("clone", "--quiet", "--mirror", "--filter=tree:0", "--", url, clone)
            commits = self._git("--git-dir", clone, "rev-list", "--all").split()
        except GitFailed as failure:
            raise Mistake("unpinned-repo", f"cannot look `{short_id}` up: {failure}", "write the whole id") from None
        matches = sum(commit.startswith(short_id) for commit in commits)
        if matches > 1:
            raise Mistake("unpinned-repo", f"{matches} commits start with `{short_id}`", "write the whole id")
        return matches == 1

    def _git(self, *args: str) -> str:
        return run_git(*args, env=self._project.env)
