"""A dataset's rows: read, checked and sampled."""

import csv
import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TextIO

import orjson

from coder_eval.compiler.diagnostics.found import CompileError, refusal
from coder_eval.compiler.diagnostics.places import Place, Streamed, shown
from coder_eval.compiler.diagnostics.validation import mistaken
from coder_eval.compiler.diagnostics.wording import suggest
from coder_eval.compiler.load.reading import opened
from coder_eval.compiler.load.specs import Dataset, folder_name
from coder_eval.compiler.request import Request

MAX_DATASET_MB = 512
MAX_ROWS = 2_000_000
_ROW_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")


class Row(NamedTuple):
    fields: Mapping[str, Any]
    source: Place
    """The file, or the task's list of rows."""
    number: int
    """Its line in the file, or its index in the list."""

    def place(self, *key: str) -> Place:
        if self.source.path:
            return self.source.below(self.number, *key)
        return Place(self.source.document, point=(self.number, 1))


def _refuse(message: str, place: Place, way_out: str) -> CompileError:
    return refusal("invalid-dataset", message, place, way_out)


def read_rows(path: str, named_at: Place, dataset: Dataset, used: set[str]) -> list[Row]:
    """Of a row that has all the `used` fields, only those are kept: a dataset often has large ones besides."""
    source, kept = Place(Streamed(path)), {*used, dataset.id_field, dataset.stratify_field}
    rows: list[Row] = []
    with opened(path, named_at, MAX_DATASET_MB) as file:
        is_table = path.lower().endswith((".csv", ".tsv"))
        for fields, line in _table(file, source, dataset.id_field) if is_table else _json_lines(file, source):
            if rows and used <= fields.keys():
                fields = {name: fields[name] for name in kept if name in fields}
            rows.append(Row(fields, source, line))
            if len(rows) > MAX_ROWS:
                raise refusal("too-large", f"`{shown(path)}` has more than {MAX_ROWS:,} rows", named_at, "split it")
    return rows


def _at(source: Place, line: int, column: int = 1) -> Place:
    return Place(source.document, point=(line, column))


def _json_lines(file: TextIO, source: Place) -> Iterator[tuple[dict[str, Any], int]]:
    way_out = "write one JSON object on each line"
    for number, line in enumerate(file, 1):
        if line.strip():
            try:
                fields = orjson.loads(line.removesuffix("\n"))
            except orjson.JSONDecodeError as error:
                raise _refuse(f"not valid JSON: {error.msg}", _at(source, number, error.colno), way_out) from None
            if not isinstance(fields, dict):
                raise _refuse("this row is not an object", _at(source, number), way_out)
            yield fields, number


def _records(file: TextIO, source: Place, id_field: str) -> Iterator[tuple[list[str], int]]:
    """Each one's cells and first line. The delimiter is the one beside the id's column in the header."""
    column = re.compile(rf"(?:^|([,;\t]))[ \"]*{re.escape(id_field)}[ \"]*(?:([,;\t])|$)")
    if not (header := next(filter(None, map(column.search, file)), None)):
        way_out = "add that column, or name another with `id_field`"
        raise _refuse(f"no header has a column `{id_field}`", _at(source, 1), way_out)
    delimiter = header[1] or header[2] or ","
    spaced = header.string.startswith(f"{delimiter} ", header.start() if header[1] else header.end() - 1)
    file.seek(0)
    csv.field_size_limit(MAX_DATASET_MB << 20)
    reader, line = csv.reader(file, delimiter=delimiter, skipinitialspace=spaced, strict=True), 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield cells, line
            line = reader.line_num + 1
    except csv.Error as error:
        way_out = 'put the cell in double quotes, and write `""` for a quote inside it'
        raise _refuse(f"not valid CSV: {error}", _at(source, line), way_out) from None


def _table(file: TextIO, source: Place, id_field: str) -> Iterator[tuple[dict[str, Any], int]]:
    """The header is the first line that has the id's column. It may be repeated."""
    names: list[str] = []
    for cells, line in _records(file, source, id_field):
        stripped = [cell.strip() for cell in cells]
        if not names:
            names = stripped if id_field in stripped else []
            if twice := [name for name, count in Counter(names).items() if name and count > 1]:
                raise _refuse(f"two columns are called `{twice[0]}`", _at(source, line), "rename one of them")
        elif any(stripped[len(names) :]):
            message = f"this row has {len(cells)} cells, and the header has {len(names)}"
            raise _refuse(message, _at(source, line), "put a cell that holds the delimiter in double quotes")
        elif stripped != names:
            yield {name: cell for name, cell in zip(names, cells, strict=False) if name}, line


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
        if row.fields.get(id_field) is None:
            raise _refuse(f"this row has no `{id_field}`", row.place(), "add it, or name another field with `id_field`")
        name = str(row.fields[id_field]).strip()
        if not _ROW_ID.fullmatch(name):
            way_out = "use letters, digits, `_`, `.` and `-`, and start with one of the first three"
            raise refusal("unsafe-id", f"`{name:.80}` cannot be a row's id", row.place(id_field), way_out)
        try:
            first, other = found.setdefault(folder_name(name).lower(), (name, row))
        except ValueError as error:
            raise CompileError(mistaken(error, row.place(id_field))) from None
        if other is not row:
            note = f"`{first}` is at {other.place().position()}"
            raise refusal("duplicate-id", f"two rows have the id `{name}`", row.place(id_field), "rename one", note)
    return list(found.values())
