"""Reads a git repository. Nothing is checked out here, and none of its code runs."""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

from attrs import frozen

from coder_eval.errors import BadInput
from coder_eval.git import without_hook_variables

LINK = "120000"
EXECUTABLE = "100755"
SUBMODULE = "160000"
ABSENT = "000000"
_PAGE = 200


@frozen
class Commit:
    id: str
    parents: tuple[str, ...]
    message: str


@frozen
class ChangedFile:
    path: str
    old_mode: str
    mode: str

    @property
    def is_added(self) -> bool:
        return self.old_mode == ABSENT

    @property
    def is_deleted(self) -> bool:
        return self.mode == ABSENT


class Repository:
    def __init__(self, folder: Path, url: str | None, env: Mapping[str, str]) -> None:
        self.folder = folder
        self.url = url
        """None for a repository on this machine."""
        self._env = without_hook_variables(env) | {"GIT_TERMINAL_PROMPT": "0", "GIT_LITERAL_PATHSPECS": "1"}

    @staticmethod
    def open(source: str, scratch: Path, env: Mapping[str, str]) -> "Repository":
        """A folder is read where it is, and a URL is cloned into `scratch`."""
        if os.path.isdir(source):
            inside = Repository(Path(source).resolve(), None, env)
            if inside.text("rev-parse", "--is-bare-repository") == "true":
                return inside
            return Repository(Path(inside.text("rev-parse", "--show-toplevel")), None, env)
        if ":" not in source:
            raise BadInput(f"`{source}` is no folder; give a clone's folder, or a URL that `git clone` takes")
        if re.match(r"https?://[^/]*@", source):
            raise BadInput("the URL holds a login, which every task would keep; clone it, and give the folder")
        Repository(scratch, None, env).git("clone", "--quiet", "--bare", "--", source, "clone")
        return Repository(scratch / "clone", source, env)

    @property
    def name(self) -> str:
        return re.split("[/:]", (self.url or str(self.folder)).rstrip("/"))[-1].removesuffix(".git")

    @property
    def is_shallow(self) -> bool:
        return self.text("rev-parse", "--is-shallow-repository") == "true"

    def git(self, *arguments: str) -> bytes:
        done = self._run(*arguments)
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
            raise BadInput(f"git cannot read {self.url or self.folder}: {reason}")
        return done.stdout

    def text(self, *arguments: str) -> str:
        return self.git(*arguments).decode(errors="replace").strip()

    def resolve(self, revision: str) -> str | None:
        done = self._run("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
        return done.stdout.decode().strip() or None

    def commits(self, *selection: str) -> Iterator[Commit]:
        """The newest first. They are read a page at a time, since most of a long history is never wanted."""
        skipped = 0
        while True:
            page = (f"--skip={skipped}", f"--max-count={_PAGE}")
            listing = self.text("rev-list", "--encoding=UTF-8", "--format=%P%n%B%x00", *page, *selection, "--")
            entries = listing.split("\0")[:-1]
            for entry in entries:
                header, parents, message = entry.lstrip().split("\n", 2)
                yield Commit(header.removeprefix("commit "), tuple(parents.split()), message.strip())
            if len(entries) < _PAGE:
                return
            skipped += _PAGE

    def changed_files(self, old: str, new: str) -> list[ChangedFile]:
        fields = self.git("diff-tree", "-r", "-z", "--no-renames", old, new).split(b"\0")
        files = []
        for header, path in zip(fields[0::2], fields[1::2], strict=False):
            old_mode, mode, *_ = header.decode().removeprefix(":").split()
            files.append(ChangedFile(os.fsdecode(path), old_mode, mode))
        return files

    def patch(self, old: str, new: str, paths: list[str], *flags: str) -> bytes:
        if not paths:
            return b""
        return self.git("diff-tree", "-r", "-p", "--no-renames", *flags, old, new, "--", *paths)

    def files_with_word(self, commit: str, word: str) -> list[str]:
        listing = self._run("grep", "-I", "-l", "-z", "-w", "-F", "-e", word, commit).stdout
        return [os.fsdecode(entry).removeprefix(f"{commit}:") for entry in listing.split(b"\0")[:-1]]

    def matching_lines(self, commit: str, pattern: str, folder: str) -> list[str]:
        found = self._run("grep", "-I", "-h", "--no-line-number", "-E", "-e", pattern, commit, "--", folder or ".")
        return found.stdout.decode(errors="replace").splitlines()

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        argv = ("git", "-c", "core.fsmonitor=false", "-c", "color.ui=false", "-c", "color.grep=false", *arguments)
        try:
            return subprocess.run(argv, cwd=self.folder, env=self._env, stdin=subprocess.DEVNULL, capture_output=True)
        except FileNotFoundError:
            raise BadInput("`mine` needs git; install it") from None


class Tree:
    """The files of one commit."""

    def __init__(self, repository: Repository, commit: str) -> None:
        self.repository = repository
        self.commit = commit
        self._contents: dict[str, bytes] = {}

    @cached_property
    def paths(self) -> frozenset[str]:
        paths = set()
        for entry in self.repository.git("ls-tree", "-r", "-z", self.commit).split(b"\0")[:-1]:
            header, _, path = entry.partition(b"\t")
            if b" blob " in header:
                paths.add(os.fsdecode(path))
        return frozenset(paths)

    def content(self, path: str) -> bytes:
        """It is empty for a file that the commit lacks."""
        if path not in self.paths:
            return b""
        if path not in self._contents:
            self._contents[path] = self.repository.git("cat-file", "blob", f"{self.commit}:{path}")
        return self._contents[path]

    def text(self, path: str) -> str:
        return self.content(path).decode("utf-8-sig", errors="replace").replace("\r\n", "\n")

    def with_files(self, other: "Tree", paths: Iterable[str]) -> "Tree":
        """This commit's files, with some of another's laid over them."""
        tree = Tree(self.repository, self.commit)
        tree._contents = {path: other.content(path) for path in paths}
        tree.paths = self.paths.union(tree._contents)
        return tree
