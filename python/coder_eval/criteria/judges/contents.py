"""Turns the bytes of a file into what a model can read: text and images."""

import base64
import codecs
import io
import json
import mimetypes
import posixpath
import re
import subprocess
import sys
import tempfile

from coder_eval.criteria.judges import documents
from coder_eval.providers.models import Image, Part

SNIFFED_BYTES = 8192
_DOCUMENTS = {".xlsx": "xlsx", ".xlsm": "xlsx", ".docx": "docx", ".pptx": "pptx", ".pdf": "pdf", ".ipynb": "ipynb"}
_DOCUMENT_STARTS = {"pdf": b"%PDF", "ipynb": b""}
_ZIP_START = b"PK"
_IMAGE_START = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*", re.DOTALL)
_IMAGE_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")
_LONGEST_SIDE = 2000
"""Anthropic's API refuses a larger image in a request that has many."""
_LARGEST_IMAGE_BYTES = 1 << 20
_LARGEST_EXTRACT_BYTES = 256 << 20
_CONTROL = re.compile(rb"[\0-\x06\x0e-\x1a\x1c-\x1f]")
_WIDE_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_OTHER_TEXT_SUFFIXES = {".md", ".json", ".jsonl", ".yaml", ".yml", ".toml", ".log", ".ts", ".tsx", ".rs", ".go", ".sh"}


class CannotShow(Exception):
    """The file may be sound, but it cannot be turned into text or images. The text says why."""


class Damaged(CannotShow):
    """The file is not a valid one of the format that its name or its first bytes announce."""


def is_text(name: str, start: bytes) -> bool:
    """Whether a file with these first bytes is shown as it is. A stray control character does not hide a text."""
    if document_format(name, start) or _IMAGE_START.match(start):
        return False
    if start.startswith(tuple(_WIDE_MARKS)):
        return True
    return len(_CONTROL.findall(start)) * 20 <= len(start)


def can_convert(name: str, start: bytes) -> bool:
    return bool(document_format(name, start) or _IMAGE_START.match(start))


def should_be_readable(name: str) -> bool:
    """Whether the name is that of a text, an image or a document, so that other bytes in the file are junk."""
    suffix = _suffix(name)
    media_type = mimetypes.types_map.get(suffix, "")
    is_image = media_type.removeprefix("image/").upper() in _IMAGE_FORMATS
    return suffix in _DOCUMENTS or suffix in _OTHER_TEXT_SUFFIXES or media_type.startswith("text/") or is_image


def document_format(name: str, start: bytes) -> str | None:
    kind = _DOCUMENTS.get(_suffix(name))
    if kind and start.startswith(_DOCUMENT_STARTS.get(kind, _ZIP_START)):
        return kind
    return None


def _suffix(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def contents_of(name: str, data: bytes) -> list[Part]:
    """For a file that `is_text` or that `can_convert`. Raises `CannotShow`."""
    kind = document_format(name, data)
    if kind == "ipynb":
        try:
            return _extract(kind, data)
        except CannotShow:
            return [_decode(data)]
    if kind:
        return _extract(kind, data)
    if _IMAGE_START.match(data):
        return [_as_image(data)]
    return [_decode(data)]


def _decode(data: bytes) -> str:
    text = data.decode(_encoding_of(data), errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\ufffd")


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _WIDE_MARKS.items():
        if data.startswith(mark):
            return encoding
    return "utf-8-sig"


def _extract(kind: str, data: bytes) -> list[Part]:
    argv = (sys.executable, "-P", documents.__file__, kind)
    with tempfile.TemporaryFile() as output:
        done = subprocess.run(argv, input=data, stdout=output, stderr=subprocess.PIPE, check=False)
        if done.returncode:
            lines = done.stderr.decode(errors="replace").strip().splitlines() or ["it takes too long or is too large"]
            problem = f"it cannot be read as {kind}: {lines[-1][:200]}"
            if done.returncode == documents.EXIT_DAMAGED:
                raise Damaged(problem)
            raise CannotShow(problem)
        if output.tell() > _LARGEST_EXTRACT_BYTES:
            raise CannotShow(f"it holds over {_LARGEST_EXTRACT_BYTES >> 20} MB of text and pictures")
        output.seek(0)
        extracted = json.load(output)
    parts: list[Part] = [extracted["text"].encode(errors="replace").decode()]
    for picture in extracted["pictures"]:
        try:
            parts.append(_as_image(base64.b64decode(picture)))
        except CannotShow as problem:
            parts.append(f"(a picture in it is not available: {problem})")
    return parts


def _as_image(data: bytes) -> Image:
    """A provider refuses the whole request for one image that is damaged or too large, so each is decoded here."""
    import PIL.Image

    try:
        with PIL.Image.open(io.BytesIO(data), formats=(*_IMAGE_FORMATS, "JPEG2000")) as image:
            image.load()
            is_small = max(image.size) <= _LONGEST_SIDE and len(data) <= _LARGEST_IMAGE_BYTES
            if is_small and image.format in ("PNG", "JPEG"):
                return Image(f"image/{image.format.lower()}", data)
            colours = image.convert("RGBA")
    except PIL.Image.DecompressionBombError:
        raise CannotShow("the image has too many pixels") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise Damaged(f"it cannot be read as an image ({type(error).__name__})") from None
    colours.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    on_white = PIL.Image.new("RGB", colours.size, "white")
    on_white.paste(colours, mask=colours)
    encoded = io.BytesIO()
    on_white.save(encoded, "JPEG", quality=90)
    return Image("image/jpeg", encoded.getvalue())
