"""A program that turns one document into text and pictures: `documents.py FORMAT < FILE` prints them as JSON.

A document comes from the agent and may be made to hang a parser or to fill the memory, so this runs in a process of its
own, under limits. It imports nothing of coder-eval, so that it starts quickly.
"""

import base64
import io
import json
import posixpath
import re
import resource
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

CPU_SECONDS = 60
EXIT_DAMAGED = 3
"""The exit code when the fault is in the file, and not in the limits or the libraries of this program."""

_MEMORY_BYTES = 2 << 30
_LIMITS_OF_PYPDF = ("DependencyError", "FileNotDecryptedError", "LimitReachedError")
_PICTURE = re.compile(r"\.(png|jpe?g|gif|webp|bmp|tiff?)$", re.IGNORECASE)
_WORD_PART = re.compile(r"word/(header|footer|footnotes|endnotes|comments)\d*\.xml")
_DRAWN_PART = re.compile(r"\w+/(charts/chart|diagrams/data|drawings/drawing)\d*\.xml")
_RELATIONSHIP_ID = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"
_TEXT_AFTER = {"p": "\n", "br": "\n", "tab": "\t", "tc": "| ", "tr": "\n", "v": " ", "si": "\n", "row": "\n"}
_NOT_SHOWN = {"del", "pPr", "Fallback"}
"""Deleted text, a paragraph's tab stops, and the second copy of a text box."""

Pieces = Iterator[str | bytes]
"""Text, and the bytes of pictures."""


def _xlsx(data: bytes) -> Pieces:
    import openpyxl

    formulas = openpyxl.load_workbook(io.BytesIO(data), read_only=True)
    values = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    for sheet, computed in zip(formulas.worksheets, values.worksheets, strict=True):
        yield f"## Sheet {sheet.title} ({sheet.sheet_state})\n"
        # Some programs record a wrong size for a sheet.
        sheet.reset_dimensions()
        computed.reset_dimensions()
        for cells, results in zip(sheet.iter_rows(), computed.iter_rows(values_only=True), strict=True):
            shown = [_cell(cell, result) for cell, result in zip(cells, results, strict=True) if cell.value is not None]
            if shown:
                yield " | ".join(shown) + "\n"
    yield from _drawings(zipfile.ZipFile(io.BytesIO(data)))


def _cell(cell: Any, result: object) -> str:
    if cell.data_type != "f":
        return f"{cell.coordinate}: {cell.value}"
    formula = getattr(cell.value, "text", cell.value)
    return f"{cell.coordinate}: {formula} -> {'(not computed)' if result is None else result}"


def _docx(data: bytes) -> Pieces:
    archive = zipfile.ZipFile(io.BytesIO(data))
    yield _text_of(archive, "word/document.xml")
    for name in filter(_WORD_PART.fullmatch, archive.namelist()):
        yield f"## {posixpath.basename(name)}\n{_text_of(archive, name)}"
    yield from _drawings(archive)


def _pptx(data: bytes) -> Pieces:
    archive = zipfile.ZipFile(io.BytesIO(data))
    slides = _related(archive, "ppt/presentation.xml")
    presentation = ElementTree.fromstring(archive.read("ppt/presentation.xml"))
    for number, slide in enumerate(presentation.iterfind("{*}sldIdLst/{*}sldId"), 1):
        name = slides[slide.attrib[_RELATIONSHIP_ID]]
        yield f"## Slide {number}\n{_text_of(archive, name)}"
        for part in _related(archive, name).values():
            if "/notesSlides/" in part:
                yield f"### Notes\n{_text_of(archive, part)}"
    yield from _drawings(archive)


def _related(archive: zipfile.ZipFile, part: str) -> dict[str, str]:
    """The names of the parts that this one refers to, by id."""
    folder, name = posixpath.split(part)
    parts = {}
    with suppress(KeyError):
        for link in ElementTree.fromstring(archive.read(f"{folder}/_rels/{name}.rels")):
            parts[link.attrib["Id"]] = posixpath.normpath(posixpath.join(folder, link.attrib["Target"])).lstrip("/")
    return parts


def _drawings(archive: zipfile.ZipFile) -> Pieces:
    for name in archive.namelist():
        if _DRAWN_PART.fullmatch(name):
            yield f"## {name}\n{_text_of(archive, name)}\n"
        elif "/media/" in name and _PICTURE.search(name):
            yield archive.read(name)


def _text_of(archive: zipfile.ZipFile, part: str) -> str:
    text = "".join(_texts_in(ElementTree.fromstring(archive.read(part))))
    return text.replace("\n| ", " | ")


def _texts_in(element: ElementTree.Element) -> Iterator[str]:
    tag = element.tag.rpartition("}")[2]
    if tag in _NOT_SHOWN:
        return
    if tag in ("t", "v"):
        yield element.text or ""
    for child in element:
        yield from _texts_in(child)
    yield _TEXT_AFTER.get(tag, "")


def _salvaged(data: bytes) -> Pieces:
    """An office program may open a file that a library refuses."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    yield "(The file's structure is damaged or unusual. This is the text in each of its parts.)\n"
    for name in archive.namelist():
        text = _text_of(archive, name).strip() if name.endswith(".xml") else ""
        if text:
            yield f"## {name}\n{text}\n"


def _pdf(data: bytes) -> Pieces:
    import pypdf

    reader = pypdf.PdfReader(io.BytesIO(data))
    for number, page in enumerate(reader.pages, 1):
        yield f"## Page {number}\n{page.extract_text()}\n"
        try:
            yield from (picture.data for picture in page.images if picture.data)
        except (NotImplementedError, OSError, ValueError, pypdf.errors.PyPdfError, pypdf.errors.DependencyError):
            yield "(a picture on this page is not available)\n"
    for name, field in (reader.get_fields() or {}).items():
        yield f"Form field {name}: {field.get('/V', '')}\n"


def _notebook(data: bytes) -> Pieces:
    for number, cell in enumerate(json.loads(data)["cells"], 1):
        yield f"## Cell {number} ({cell['cell_type']})\n{''.join(cell['source'])}\n"
        for output in cell.get("outputs", ()):
            shown = output.get("data", {})
            text = output.get("text") or shown.get("text/plain") or ()
            yield f"### Output\n{''.join(text)}{' '.join(output.get('traceback', ()))}\n"
            for media_type, content in shown.items():
                if media_type in ("image/png", "image/jpeg", "image/gif"):
                    yield base64.b64decode("".join(content))
                elif media_type in ("text/markdown", "text/html", "text/latex", "image/svg+xml"):
                    yield "".join(content) + "\n"


_READERS: dict[str, Callable[[bytes], Pieces]] = {
    "xlsx": _xlsx,
    "docx": _docx,
    "pptx": _pptx,
    "pdf": _pdf,
    "ipynb": _notebook,
}


def _read(kind: str, data: bytes) -> list[str | bytes]:
    try:
        return list(_READERS[kind](data))
    except Exception as error:
        if isinstance(error, ImportError) or not data.startswith(b"PK"):
            raise
        return list(_salvaged(data))


def _may_be_sound(error: Exception) -> bool:
    """Whether a valid file could have caused the error, as an encrypted or a very large one does."""
    if isinstance(error, ImportError | MemoryError | NotImplementedError):
        return True
    return type(error).__name__ in _LIMITS_OF_PYPDF


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    with suppress(ValueError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    data = sys.stdin.buffer.read()
    try:
        pieces = _read(sys.argv[1], data)
    except Exception as error:
        if _may_be_sound(error):
            raise
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        sys.exit(EXIT_DAMAGED)
    text = "".join(piece for piece in pieces if isinstance(piece, str))
    pictures = dict.fromkeys(base64.b64encode(piece).decode() for piece in pieces if isinstance(piece, bytes))
    json.dump({"text": text, "pictures": list(pictures)}, sys.stdout)


if __name__ == "__main__":
    main()
