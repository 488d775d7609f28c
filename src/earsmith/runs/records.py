"""Reading a run's JSON, which may be damaged, or be an earlier release's and have no checksum."""

import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

from earsmith.checksums import checked_record
from earsmith.files import JsonObject

_BITS = 32
_AS_WHITESPACE = bytes.maketrans(b"01", b" \t")
_type_hints = cache(get_type_hints)


def read_record(path: Path, kind: Any = JsonObject) -> JsonObject:
    """The object in a JSON file, or a `ValueError` whose text says what is wrong with it."""
    try:
        return _parsed(path.read_bytes(), kind)
    except FileNotFoundError:
        raise ValueError("it is missing") from None


def holds_checksum(path: Path) -> bool:
    """Whether a JSON file has a checksum of itself, which an earlier release's lacks."""
    with suppress(OSError, ValueError, TypeError, RecursionError):
        return "checksum" in json.loads(path.read_bytes())
    return False


def encode_line(record: Mapping[str, Any]) -> bytes:
    """One line of JSON, followed by its CRC-32 in spaces and tabs.

    Every JSON parser skips those, so programs that read such lines meet no further key. It is not
    XXH3, since a pod's first process has only the standard library.
    """
    text = json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace")
    return text + line_ending(zlib.crc32(text))


def line_ending(checksum: int) -> bytes:
    return f"{checksum:0{_BITS}b}\n".encode().translate(_AS_WHITESPACE)


def line_checksum(line: bytes) -> int | None:
    """None if the line has none. Raises `ValueError` if it is wrong."""
    text = line.rstrip(b" \t\n")
    if len(line) != len(text) + _BITS + 1:
        return None
    if not line.endswith(line_ending(checksum := zlib.crc32(text))):
        raise ValueError("its checksum is wrong")
    return checksum


def decode_line(line: bytes, kind: Any = JsonObject) -> JsonObject:
    """Undo `encode_line`, or raise `ValueError`."""
    line_checksum(line)
    return _parsed(line, kind)


def has_type(value: Any, kind: Any) -> bool:
    """Whether parsed JSON fits a type annotation. A `TypedDict` may have further keys."""
    origin, parts = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        return (
            isinstance(value, dict)
            and kind.__required_keys__ <= value.keys()
            and all(
                has_type(value[key], one) for key, one in _type_hints(kind).items() if key in value
            )
        )
    if origin in (Union, UnionType):
        return any(has_type(value, part) for part in parts)
    if origin is Literal:
        return value in parts
    if origin is list:
        return isinstance(value, list) and all(has_type(one, parts[0]) for one in value)
    if origin is dict:
        return isinstance(value, dict) and all(has_type(one, parts[1]) for one in value.values())
    if kind in (int, float):
        return type(value) in (int, kind) and abs(value) < 1e300  # This also refuses NaN.
    return kind is Any or isinstance(value, kind)


def _parsed(data: bytes, kind: Any) -> JsonObject:
    try:
        saved = json.loads(data.decode())
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON") from None
    if not isinstance(saved, dict):
        raise ValueError("it is not a JSON object")
    record = checked_record(saved)
    if kind is not JsonObject and not has_type(record, kind):
        raise ValueError("a value is missing, or of the wrong type")
    return record
