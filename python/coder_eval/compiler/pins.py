"""Pins what a task reads from this machine by digest, and what it clones by commit."""

import glob
import os
import re
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePath
from typing import Any

from attrs import evolve

from coder_eval.compiler.documents import shown
from coder_eval.compiler.plugins import inspect_plugin
from coder_eval.compiler.project import VARIABLE, Project, within
from coder_eval.plan import Input, InputKind
from coder_eval.sandboxes.workspace.ignore import CACHES
from coder_eval.spec.base import Mistake

_WORD = re.compile(r"""[^\s"'`;|&<>()=:,]+""")
_BELOW = re.compile(r"""(?:"?/["']?([^"'\n]*))?""")
_IMPORT = re.compile(r"^\s*(?:from\s+\.?|import\s+)(\w+)", re.M)
_WRITES = re.compile(r"""(>|\b(touch|mkdir|tee|rm)\s(\s*-\w+\s)*)\s*"?\Z""")
_NOT_FILES = ("REFERENCE_DIR", "HOME", "PWD", "OLDPWD", "VIRTUAL_ENV", "TMPDIR")
_OUTPUTS = (".git", ".venv", ".env", "runs", "plan.json")
"""What an input that is the whole project leaves out, since a run itself changes it."""


class Pins:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.inputs: list[Input] = []
        self.pin = cache(self._pin)
        self.plugin = cache(lambda path: inspect_plugin(project.absolute(path)))
        self.helpers = cache(self._helpers)
        self._refs = cache(self._list_refs)

    def _pin(self, path: str, kind: InputKind, **rules: Any) -> int:
        """The input's index. Raises `Mistake`."""
        found = Input(path=path, kind=kind, digest="", **rules)
        if path == "." and not found.only:
            found = evolve(found, ignore=(*found.ignore, *_OUTPUTS))
        try:
            self.inputs.append(evolve(found, digest=found.measure(self.project.absolute(path))))
        except (OSError, ValueError) as error:
            raise Mistake("unreadable-file", f"`{path}` cannot be read: {error}", "correct it, or ignore it") from None
        return len(self.inputs) - 1

    def folder(self, path: str, kind: InputKind, **rules: Any) -> int:
        if not os.path.isdir(place := self.project.absolute(path)):
            raise Mistake("missing-input", f"`{shown(place)}` is not a folder", "name a folder")
        return self.pin(path, kind, **rules)

    def _helpers(self, script: str, task_dir: str) -> tuple[tuple[int, ...], tuple[str, ...]]:
        """The project's files that a command names through `$TASK_DIR` or another variable, and those it lacks."""
        found: set[str] = set()
        missing = []
        for variable in VARIABLE.finditer(script):
            name = variable[1] or variable[2]
            start = task_dir if name == "TASK_DIR" else self.project.env.get(name, "")
            if name in _NOT_FILES or not os.path.isabs(start) or not within(os.path.realpath(start), self.project.root):
                continue
            rest = _BELOW.match(script, variable.end())[1] or ""  # type: ignore[index]
            # What a command writes is no input, and a variable alone is as likely to name an output.
            if _WRITES.search(script, 0, variable.start()) or (name != "TASK_DIR" and not re.match(r"[^\s$*]", rest)):
                continue
            named = _existing(os.path.realpath(start), rest)
            if rest and not named and name == "TASK_DIR":
                missing.append(rest.split()[0] if rest.strip() else rest)
            for path in named:
                found.update(_entries_named(script, path) if within(task_dir, path) else [path])
        files = sorted(path for path in self._with_imports(found, task_dir) if within(path, self.project.root))
        return tuple(self.pin(self.project.relative(path), "helper", ignore=CACHES) for path in files), tuple(missing)

    def _with_imports(self, found: set[str], task_dir: str) -> set[str]:
        """A Python helper's result also depends on the modules beside it and above it that it imports."""
        pending = list(found)
        while pending:
            if (file := pending.pop()).endswith(".py") and os.path.isfile(file):
                modules = set(_IMPORT.findall(Path(file).read_text(errors="replace")))
                folders = [folder for folder in map(str, PurePath(file).parents) if within(folder, self.project.root)]
                for path in (f"{at}/{module}{end}" for at in folders for module in modules for end in ("", ".py")):
                    if path not in found and os.path.exists(path) and not within(task_dir, path):
                        found.add(path)
                        pending.append(path)
        return {path for path in found if not any(str(parent) in found for parent in PurePath(path).parents)}

    def commit(self, url: str, wanted: str | None) -> str:
        """Asks the repository only when `wanted` is not a commit already."""
        if wanted and re.fullmatch(r"[0-9a-f]{7,64}", wanted):
            return wanted
        refs, name = self._refs(url if ":" in url else self.project.absolute(url)), wanted or "HEAD"
        if isinstance(refs, str):
            raise Mistake("unpinned-repo", f"cannot ask the repository: {refs}", "correct `url`, or write a `commit`")
        for ref in (f"{name}^{{}}", name, f"refs/tags/{name}^{{}}", f"refs/tags/{name}", f"refs/heads/{name}"):
            if ref in refs:
                return refs[ref]
        raise Mistake("unpinned-repo", f"the repository has no `{name}`", "write a branch, a tag or a commit's id")

    def _list_refs(self, url: str) -> dict[str, str] | str:
        """Commits by name, or why there are none."""
        env = {**self.project.env, "GIT_TERMINAL_PROMPT": "0"}
        try:
            argv = ("git", "ls-remote", "--", url)
            done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"git failed: {getattr(error, 'strerror', 'no answer in 60 s')}"
        if done.returncode:
            return done.stderr.strip().partition("\n")[0].removeprefix("fatal: ").replace("; ", ", ")
        return {ref: commit for commit, ref in map(str.split, done.stdout.splitlines())}


def _existing(start: str, rest: str) -> list[str]:
    """What `rest` names: whole if it was quoted, or else its first word, where a variable matches anything."""
    if os.path.exists(whole := os.path.normpath(f"{start}/{rest}")):
        return [whole]
    word = _WORD.match(rest)
    pattern = VARIABLE.sub("*", word[0]).partition("$")[0] if word else ""
    return [os.path.normpath(f"{start}/{path}") for path in glob.glob(pattern or ".", root_dir=start)]


def _entries_named(script: str, folder: str) -> Iterator[str]:
    """For `cd "$TASK_DIR" && sh check.sh`. The whole folder would hold the task file, and often other tasks."""
    for word in _WORD.findall(script):
        path = os.path.normpath(f"{folder}/{word}")
        if not word.startswith("/") and os.path.exists(path) and not within(folder, path):
            yield path
