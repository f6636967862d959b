"""Finds a task's solution among the later commits of its repository, where an agent with the network can fetch it."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from coder_eval.git import GitFailed, run_git, without_hook_variables
from coder_eval.spec.network import HostPattern
from coder_eval.spec.sandbox import Repo, Sandbox

_GIT_SECONDS = 600
_TELLING_SHARE = 0.9
_PORTS = (443, 80, 22)


class Unreachable(Exception):
    """The repository could not be read."""


def repo_of(sandbox: Sandbox) -> Repo | None:
    return next((source for source in sandbox.template_sources or () if isinstance(source, Repo)), None)


def reachable_repo(sandbox: Sandbox) -> Repo | None:
    """The task's repository, if the agent's network is open or lets it reach the repository's server."""
    repo = repo_of(sandbox)
    hosts = sandbox.allowed_hosts("agent")
    if repo is None or (sandbox.driver == "docker" and sandbox.docker.network == "none"):
        return None
    if hosts is None or "*" in hosts:
        return repo
    server = urlsplit(repo.url if "://" in repo.url else f"//{repo.url.partition(':')[0]}")
    ports = [server.port] if server.port else _PORTS
    for pattern in map(HostPattern.parse, hosts):
        if any(pattern.matches(server.hostname or "", port) for port in ports):
            return repo
    return None


class Histories:
    """Each remote repository is cloned once, into `scratch`."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._clones: dict[str, str] = {}

    def future_holds(self, repo: Repo, paths: Iterable[str], diff: str) -> bool:
        """Whether later commits make nearly all the changes of `diff`, which is to these paths of the workspace."""
        prefix = f"{repo.subfolder}/" if repo.subfolder else ""
        inside = [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]
        added, removed = _changed_lines(diff)
        if not inside or not added ^ removed:
            return False
        # `--full-history` keeps the branches whose changes a merge dropped.
        log = ("log", "--all", "--full-history", "--patch", "--unified=0", "--format=", "--no-color")
        plain = ("--no-ext-diff", "--no-textconv", "--no-renames")
        later = _git("-C", self._folder(repo.url), *log, *plain, f"^{repo.commit or 'HEAD'}", "--", *inside)
        added_later, removed_later = _changed_lines(later)

        wanted, found = added - removed, added_later
        if not wanted:
            wanted, found = removed - added, removed_later
        return len(wanted & found) >= _TELLING_SHARE * len(wanted)

    def comes_back(self, repo: Repo | None, path: str, blob_id: str) -> bool:
        """Whether a later commit gives this content to the path, which is of the workspace."""
        if repo is None or not repo.commit:
            return False
        inside = path.removeprefix(f"{repo.subfolder}/")
        log = ("log", "--all", "--full-history", "-m", "--raw", "--no-abbrev", "--no-renames", "--format=")
        try:
            later = _git("-C", self._folder(repo.url), *log, f"^{repo.commit}", "--", inside)
        except Unreachable:
            return False
        return any(line.split()[3:4] == [blob_id] for line in later.splitlines())

    def _folder(self, url: str) -> str:
        if os.path.isdir(url):
            return url
        if url not in self._clones:
            folder = tempfile.mkdtemp(dir=self._scratch)
            _git("clone", "--quiet", "--bare", "--", url, folder)
            self._clones[url] = folder
        return self._clones[url]


def _changed_lines(diff: str) -> tuple[set[str], set[str]]:
    """The added and the removed lines, without their indentation."""
    added = set()
    removed = set()
    for line in diff.split("\n"):
        if line.startswith("+") and not line.startswith("+++ "):
            added.add(line[1:].strip())
        elif line.startswith("-") and not line.startswith("--- "):
            removed.add(line[1:].strip())
    return added - {""}, removed - {""}


def _git(*arguments: str) -> str:
    env = without_hook_variables(os.environ) | {"GIT_LITERAL_PATHSPECS": "1"}
    try:
        output = run_git(*arguments, env=env, seconds=_GIT_SECONDS)
    except GitFailed:
        raise Unreachable from None
    # The diff that it is compared with was decoded in this way.
    return os.fsencode(output).decode(errors="replace")
