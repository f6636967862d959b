"""The output folder of `import` and `export`."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from coder_eval.errors import BadInput
from coder_eval.sandboxes.scratch import scratch_folder


def check_distinct(names: Sequence[str]) -> None:
    """Raises `BadInput` if two tasks would share a folder, also on a file system that ignores case."""
    counts = Counter(name.lower() for name in names)
    for name, count in counts.items():
        if count > 1:
            raise BadInput(f"more than one task would be written to `{name}`; rename one, or take them one by one")


@contextmanager
def new_folder(output: Path) -> Iterator[Path]:
    """Yields a draft folder, whose contents move to `output` only once they are whole."""
    if output.is_file():
        raise BadInput(f"{output} is a file; name a new folder")
    if output.exists() and any(output.iterdir()):
        raise BadInput(f"{output} is not empty; name a new folder")
    output.mkdir(parents=True, exist_ok=True)
    copy_of_inode: dict[int, str] = {}

    def copy_keeping_links(source: str, target: str) -> None:
        # Without hard links, each exported task would cost a whole copy of the package.
        inode = os.stat(source).st_ino
        try:
            os.link(copy_of_inode[inode], target)
        except (KeyError, OSError):
            copy_of_inode[inode] = shutil.copy2(source, target)

    with scratch_folder() as draft:
        yield draft
        for entry in draft.iterdir():
            shutil.move(entry, output, copy_function=copy_keeping_links)


class _BlockDumper(yaml.CSafeDumper):
    """Writes text of several lines as a block, so that prompts stay readable."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        if "\n" in value:
            style = "|"
        return super().represent_scalar(tag, value, style)


def write_yaml(path: Path, task: dict[str, Any]) -> None:
    text = yaml.dump(task, Dumper=_BlockDumper, sort_keys=False, allow_unicode=True, width=120)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
