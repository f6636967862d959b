"""Keeps git from showing what coder-eval itself changes in a checkout."""

import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from coder_eval import _core
from coder_eval.errors import Fault
from coder_eval.sandboxes.base import Box, Command
from coder_eval.text import clipped

_GIT_SECONDS = 120
_EXCLUDE = ".git/info/exclude"

# The arguments are a checkout, an empty folder, and paths. A checkout's own settings can name programs to run, and
# this runs on the host, so git gets a new repository that has only the checkout's index.
_SKIP_TRACKED = r"""
set -e
unset $(git rev-parse --local-env-vars)
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_LITERAL_PATHSPECS=1
cd "$1"
scratch=$2
shift 2
format=$(git config --file .git/config extensions.objectFormat || echo sha1)
GIT_DEFAULT_HASH=$format git init -q --bare --template= "$scratch"
export GIT_DIR="$scratch" GIT_WORK_TREE="$PWD" GIT_INDEX_FILE="$PWD/.git/index"
git ls-files -z -- "$@" > "$scratch/tracked"
git update-index --skip-worktree -z --stdin < "$scratch/tracked"
"""


async def hide_from_git(box: Box, paths: Iterable[Path], scratch: Path) -> None:
    """Makes git overlook that these files were changed, added or removed. No commit or object is written."""
    by_checkout = defaultdict(list)
    for path in paths:
        checkout = _checkout_of(path, box.workspace)
        if checkout:
            by_checkout[checkout].append(str(path.relative_to(checkout)))
    for checkout, names in by_checkout.items():
        _exclude(checkout, names)
        if _is_plain_file(checkout / ".git/index"):
            await _skip_tracked(box, checkout, names, scratch)


def _checkout_of(path: Path, workspace: Path) -> Path | None:
    for folder in path.parents:
        if not folder.is_relative_to(workspace):
            break
        git_folder = folder / ".git"
        if git_folder.is_dir() and not git_folder.is_symlink():
            return folder
    return None


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and path.resolve() == path


def _exclude(checkout: Path, names: list[str]) -> None:
    lines = []
    if _is_plain_file(checkout / _EXCLUDE):
        lines = (checkout / _EXCLUDE).read_bytes().splitlines()
    for name in names:
        if os.path.lexists(checkout / name):
            literal = re.sub(r"([\\*?\[])", r"\\\1", name)
            lines.append(os.fsencode(f"/{literal}"))
    _core.write_file(checkout, _EXCLUDE, b"".join(line + b"\n" for line in lines))


async def _skip_tracked(box: Box, checkout: Path, names: list[str], scratch: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="git-", dir=scratch) as folder:
        command = Command(argv=("sh", "-c", _SKIP_TRACKED, "sh", str(checkout), folder, *names), role="host")
        output = await box.run(command, _GIT_SECONDS)
    if output.exit_code != 0:
        raise Fault("sandbox_setup_error", f"could not update git's index: {clipped(output.stderr.strip(), 500)}")
