"""A dataset's rows: read, sampled, and put in place of `${row.x}`."""

import csv
import io
import json
import random
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import add
from typing import Any

import orjson
from attrs import frozen

from coder_eval.compiler import shell
from coder_eval.compiler.diagnostics import CompileError, Diagnostic, suggest
from coder_eval.compiler.documents import Document, KeyPath, Place
from coder_eval.compiler.reading import MAX_DATASET_MB, read_text
from coder_eval.compiler.request import Request
from coder_eval.compiler.specs import Dataset, folder_name
from coder_eval.compiler.validation import Locate, mistaken

PLACEHOLDER = re.compile(r"\$\{row\.([^{}|]*)(\|[^{}]*)?\}")
_ROW_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_REGEX_KEYS = ("pattern", "command_pattern", "exclude_pattern", "matches_regex")
_REGEX_WHEN = {"expected_stdout": "stdout_match", "expected": "operator"}
"""Keys that are regular expressions when this other key says `regex`."""


@frozen
class Row:
    fields: Mapping[str, Any]
    place: Place


def _refuse(message: str, place: Place, way_out: str) -> CompileError:
    return CompileError(Diagnostic("invalid-dataset", message, place, way_out))


def read_rows(path: str, named_at: Place, id_field: str) -> list[Row]:
    document = Document(path, read_text(path, named_at, MAX_DATASET_MB))
    return list(_table(document, id_field) if path.lower().endswith((".csv", ".tsv")) else _json_lines(document))


def _json_lines(document: Document) -> Iterator[Row]:
    for number, line in enumerate(document.text.split("\n"), 1):
        if line.strip():
            place, way_out = Place(document, point=(number, 1)), "write one JSON object on each line"
            try:
                fields = orjson.loads(line)
            except json.JSONDecodeError as error:
                raise _refuse(
                    f"not valid JSON: {error.msg}", Place(document, point=(number, error.colno)), way_out
                ) from None
            if not isinstance(fields, dict):
                raise _refuse("this row is not an object", place, way_out)
            yield Row(fields, place)


def _records(document: Document, delimiter: str, spaced: bool) -> Iterator[tuple[list[str], Place]]:
    reader, line = csv.reader(io.StringIO(document.text), delimiter=delimiter, skipinitialspace=spaced, strict=True), 1
    csv.field_size_limit(len(document.text) + (1 << 17))
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield cells, Place(document, point=(line, 1))
            line = reader.line_num + 1
    except csv.Error as error:
        way_out = 'put the cell in double quotes, and write `""` for a quote inside it'
        raise _refuse(f"not valid CSV: {error}", Place(document, point=(line, 1)), way_out) from None


def _table(document: Document, id_field: str) -> Iterator[Row]:
    """The header is the first line that has the id's column, which also shows the delimiter. It may be repeated."""
    header = re.search(rf"(?:^|([,;\t]))[ \"]*{re.escape(id_field)}[ \"]*(?:([,;\t])|$)", document.text, re.M)
    if not header:
        way_out = "add that column, or name another with `id_field`"
        raise _refuse(f"no header has a column `{id_field}`", Place(document, point=(1, 1)), way_out)
    names: list[str] = []
    delimiter = header[1] or header[2] or ","
    spaced = document.text.startswith(f"{delimiter} ", header.start() if header[1] else header.end() - 1)
    for cells, place in _records(document, delimiter, spaced):
        if not names:
            names = stripped if id_field in (stripped := [cell.strip() for cell in cells]) else []
            if twice := [name for name in names if name and names.count(name) > 1]:
                raise _refuse(f"two columns are called `{twice[0]}`", place, "rename one of them")
        elif any(map(str.strip, cells[len(names) :])):
            message = f"this row has {len(cells)} cells, and the header has {len(names)}"
            raise _refuse(message, place, "put a cell that holds the delimiter in double quotes")
        elif [cell.strip() for cell in cells] != names:
            yield Row({name: cell for name, cell in zip(names, cells, strict=False) if name}, place)


def choose(rows: list[Row], dataset: Dataset, place: Place, request: Request, seed: int) -> dict[str, Row]:
    """The rows that are kept, by id. Every row is checked, so that no seed hides a mistake."""
    if not rows:
        raise _refuse("the dataset has no rows", place, "add some, or remove `dataset`")
    ids = _ids(rows, dataset.id_field)
    each = request.sample_per_stratum or dataset.sample_per_stratum
    if request.sample:
        ids = _draw(ids, request.sample, random.Random(seed))
    elif each:
        field = dataset.stratify_field
        if "stratify_field" in dataset.model_fields_set and not any(field in row.fields for row in rows):
            raise _refuse(
                f"no row has a field `{field}`", place.below("stratify_field"), suggest(field, rows[0].fields)
            )
        strata: dict[str, list[tuple[str, Row]]] = {}
        for pair in ids:
            strata.setdefault(str(pair[1].fields.get(field, "")), []).append(pair)
        chance = random.Random(seed if dataset.sample_seed is None else dataset.sample_seed)
        ids = [pair for stratum in strata.values() for pair in _draw(stratum, each, chance)]
    return dict(ids)


def _draw(rows: list[tuple[str, Row]], count: int, chance: random.Random) -> list[tuple[str, Row]]:
    return rows if len(rows) <= count else chance.sample(rows, count)


def _ids(rows: Sequence[Row], id_field: str) -> list[tuple[str, Row]]:
    found: dict[str, tuple[str, Row]] = {}
    for row in rows:
        place = row.place.below(id_field)
        if row.fields.get(id_field) is None:
            raise _refuse(f"this row has no `{id_field}`", place, "add it, or name another field with `id_field`")
        name = str(row.fields[id_field]).strip()
        if not _ROW_ID.fullmatch(name):
            way_out = "use letters, digits, `_`, `.` and `-`, and start with one of the first three"
            raise CompileError(Diagnostic("unsafe-id", f"`{name:.80}` cannot be a row's id", place, way_out))
        try:
            first, other = found.setdefault(folder_name(name).lower(), (name, row))
        except ValueError as error:
            raise CompileError(mistaken(error, place)) from None
        if other is not row:
            note = f"`{first}` is at {other.place.position()}"
            raise CompileError(Diagnostic("duplicate-id", f"two rows have the id `{name}`", place, "rename one", note))
    return list(found.values())


def filler(value: Any, locate: Locate, path: KeyPath = (), parent: Any = None) -> Callable[[Row], Any]:
    """Gives `value` with a row's fields in each of its strings: literal in a command and in a regular expression."""
    if "${row." not in repr(value):
        return lambda _: value
    if isinstance(value, dict):
        fillers = {key: filler(item, locate, (*path, key), value) for key, item in value.items()}
        return lambda row: {key: fill(row) for key, fill in fillers.items()}
    if isinstance(value, list):
        items = [filler(item, locate, (*path, index)) for index, item in enumerate(value)]
        return lambda row: [fill(row) for fill in items]
    # Below these keys, the names are the author's own: a flag may be called `command`.
    key = (
        str(path[-1]) if parent and path[-2:-1] not in (("flags",), ("hidden",)) and "expected" not in path[:-1] else ""
    )
    is_regex = key in _REGEX_KEYS or (key in _REGEX_WHEN and parent.get(_REGEX_WHEN[key]) == "regex")
    first, *rest = PLACEHOLDER.split(value)
    placeholders = list(zip(rest[::3], rest[1::3], rest[2::3], strict=True))

    def fill(row: Row) -> str:
        try:
            pieces, texts = _cut(first, placeholders, row)
            if key == "command":
                return shell.fill(pieces, texts)
        except ValueError as error:
            raise CompileError(mistaken(error, locate(path), "invalid-placeholder")) from None
        return "".join(map(add, pieces, map(re.escape, texts) if is_regex else texts)) + pieces[-1]

    return fill


def _cut(first: str, placeholders: list[tuple[str, str | None, str]], row: Row) -> tuple[list[str], list[str]]:
    """The text around the placeholders, with each raw value in it, and the values that must stay literal."""
    pieces, texts = [first], []
    for name, option, after in placeholders:
        if option not in (None, "|raw"):
            raise ValueError(f"`{option}` is not an option of a placeholder; the only one is `|raw`")
        if name not in row.fields:
            way_out = f"add it to the row, or {suggest(name, row.fields).replace('did you mean', 'write').rstrip('?')}"
            raise ValueError(f"the row has no field `{name}`; {way_out}")
        if isinstance(field := row.fields[name], (dict, list)):
            raise ValueError(f"the row's `{name}` is a list or a mapping; store it as text")
        text = "" if field is None else str(field)
        if option:
            pieces[-1] += text + after
        else:
            texts.append(text)
            pieces.append(after)
    return pieces, texts
