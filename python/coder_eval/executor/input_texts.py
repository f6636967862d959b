"""Keeps the text of the inputs under test in the run directory, since reports read nothing else."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from coder_eval.executor.machine.snapshot import Snapshot
from coder_eval.plan import Cell, Plan
from coder_eval.redaction import redact
from coder_eval.rundir.input_texts import write_input_texts

_MOST_BYTES_OF_A_FILE = 200_000
_MOST_BYTES = 20_000_000
_MOST_FILES = 2000


def keep_input_texts(run_dir: Path, cells: Sequence[Cell], snapshot: Snapshot, secrets: Sequence[str]) -> None:
    """An input is kept whole or not at all, so that a file which was left out never looks deleted."""
    texts = {}
    bytes_left = _MOST_BYTES
    for index in under_test(snapshot.plan, cells):
        digest = snapshot.plan.inputs[index].digest
        folder = snapshot.places[index]
        if digest in texts:
            continue
        files = [path for path in folder.rglob("*") if path.is_file() and not path.is_symlink()]
        size = sum(path.stat().st_size for path in files)
        if len(files) > _MOST_FILES or size > bytes_left:
            continue
        bytes_left -= size
        texts[digest] = {_name(path, folder, secrets): _text_of(path, secrets) for path in sorted(files)}
    if texts:
        write_input_texts(run_dir, texts)


def under_test(plan: Plan, cells: Sequence[Cell]) -> Iterator[int]:
    """Every plugin, and the templates that some variant does not have."""
    variants_by_input = defaultdict(set)
    for cell in cells:
        for index in cell.agent.inputs:
            variants_by_input[index].add(cell.variant_id)
    for index in variants_by_input:
        if plan.inputs[index].kind == "plugin":
            yield index
    for index, variants in variants_by_input.items():
        if plan.inputs[index].kind == "template" and len(variants) < len(plan.variants):
            yield index


def _name(path: Path, folder: Path, secrets: Sequence[str]) -> str:
    # A file's name need not be UTF-8, but a record must be.
    return redact(str(path.relative_to(folder)).encode(errors="replace").decode(), secrets)


def _text_of(path: Path, secrets: Sequence[str]) -> str:
    """Only Markdown is kept as text, since settings and scripts may hold credentials. A digest stands for the rest."""
    data = path.read_bytes()
    if path.suffix.lower() != ".md" or len(data) > _MOST_BYTES_OF_A_FILE:
        return f"{len(data):,} bytes with the digest {hashlib.sha256(data).hexdigest()[:12]}"
    return redact(data.decode("utf-8-sig", errors="replace"), secrets)
