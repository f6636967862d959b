"""Replaces text in a model's reply, where a stream may have cut it into pieces of any size."""

import base64
import re
import struct
import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from typing import Any

import orjson

Leaf = tuple[tuple[str, ...], Any, Any]
"""A string in a document: the keys that lead to it, what holds it, and its place there."""


def is_binary(content_type: str) -> bool:
    return "eventstream" in content_type


def strings(value: Any, path: tuple[str, ...] = ()) -> Iterator[Leaf]:
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, member in members:
        inner = (*path, key) if isinstance(key, str) else path
        if isinstance(member, str):
            yield inner, value, key
        else:
            yield from strings(member, inner)


def replace_in_reply(body: bytes, content_type: str, changes: Mapping[str, str]) -> bytes:
    if not changes:
        return body
    if is_binary(content_type):
        return _replace_in_frames(body, changes)
    parts = re.split(rb"(?m)^data: ?([^\r\n]*)", body) if "event-stream" in content_type else [b"", body]
    documents = _replace_in_documents(parts[1::2], changes)
    parts[1::2] = [b"data: " + document for document in documents] if "event-stream" in content_type else documents
    return b"".join(parts)


def _replace_in_frames(body: bytes, changes: Mapping[str, str]) -> bytes:
    """Bedrock's framing: two lengths, a checksum, headers, a payload and a checksum of it all."""
    headers, payloads, at = [], [], 0
    while at + 16 <= len(body):
        size, headers_size = struct.unpack_from(">II", body, at)
        if size < 16 + headers_size or at + size > len(body):
            break
        headers.append(body[at + 12 : at + 12 + headers_size])
        payloads.append(body[at + 12 + headers_size : at + size - 4])
        at += size
    # InvokeModel wraps each of the model's events in base64, and Converse does not.
    wrapped = [re.search(rb'"bytes": ?"([^"]*)"', payload) for payload in payloads]
    events = [
        base64.b64decode(inner[1]) if inner else payload for inner, payload in zip(wrapped, payloads, strict=True)
    ]
    frames = []
    for header, inner, event in zip(headers, wrapped, _replace_in_documents(events, changes), strict=True):
        payload = b'{"bytes":"%s"}' % base64.b64encode(event) if inner else event
        prelude = _checked(struct.pack(">II", 16 + len(header) + len(payload), len(header)))
        frames.append(_checked(prelude + header + payload))
    return b"".join(frames)


def _checked(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))


def _replace_in_documents(documents: list[bytes], changes: Mapping[str, str]) -> list[bytes]:
    """The pieces of one text sit at the same keys of successive events, in every provider's stream."""
    parsed: dict[int, Any] = {}
    texts: defaultdict[tuple[str, ...], list[tuple[Any, Any]]] = defaultdict(list)
    for index, document in enumerate(documents):
        with suppress(orjson.JSONDecodeError):
            parsed[index] = orjson.loads(document)
            for path, holder, key in strings(parsed[index]):
                texts[path].append((holder, key))
    joined = ["".join(holder[key] for holder, key in places) for places in texts.values()]
    others = {index: text.decode(errors="replace") for index, text in enumerate(documents) if index not in parsed}
    # A replay may know thousands of ids, of which a reply repeats few.
    everything = "\n".join((*joined, *others.values()))
    if not (present := [old for old in changes if old in everything]):
        return documents
    pattern = re.compile("|".join(map(re.escape, sorted(present, key=len, reverse=True))))
    for places, text in zip(texts.values(), joined, strict=True):
        _replace_in_pieces(places, pattern.finditer(text), changes)
    edited = {index: pattern.sub(lambda found: changes[found[0]], text).encode() for index, text in others.items()}
    return [edited[index] if index in edited else orjson.dumps(parsed[index]) for index in range(len(documents))]


def _replace_in_pieces(
    places: list[tuple[Any, Any]], matches: Iterator[re.Match[str]], changes: Mapping[str, str]
) -> None:
    """The matches are in the pieces' joined text. A replacement goes whole into the piece where its match starts."""
    starts = [0, *accumulate(len(holder[key]) for holder, key in places)]
    for found in reversed(list(matches)):
        first, last = bisect_right(starts, found.start()) - 1, bisect_right(starts, found.end() - 1) - 1
        for index in range(first, last + 1):
            (holder, key), start = places[index], starts[index]
            before, after = holder[key][: max(found.start() - start, 0)], holder[key][found.end() - start :]
            holder[key] = before + (changes[found[0]] if index == first else "") + after
