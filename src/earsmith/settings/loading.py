"""Settings from a TOML file and from `--set KEY=VALUE`, checked against their types."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from earsmith.errors import UserError
from earsmith.settings.suggestions import advice_on_setting
from earsmith.text.encoding import as_utf8

Tables = dict[str, Any]
Model = TypeVar("Model", bound=BaseModel)

MAX_FILE_BYTES = 1_000_000
_LANGUAGE_LINE = re.compile(r"""^[ \t]*(?:data\.)?language[ \t]*=[ \t]*["']([\w-]+)""", re.M)


def asked_settings(
    config: str | Path | None, settings: Mapping[str, Any] | None, flags: Mapping[str, Any]
) -> Tables:
    """The user's settings as nested tables. Flags override `settings`, which override the file."""
    tables = read_toml(Path(config), flags.get("data.language")) if config else {}
    given = {key: value for key, value in flags.items() if value is not None}
    for key, value in [*(settings or {}).items(), *given.items()]:
        # Split at most twice, since a key under data.replacements is free text and may hold dots.
        for part in reversed(key.split(".", 2)):
            value = {part: value}
        tables = merged(tables, value)
    return tables


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse KEY=VALUE pairs. A value is parsed as TOML if possible, and else kept as text."""
    settings = {}
    for assignment in assignments:
        key, sign, text = assignment.partition("=")
        if not sign or not key.strip():
            raise UserError(f"--set {assignment} has no value. Write it as KEY=VALUE.")
        try:
            settings[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except (tomllib.TOMLDecodeError, RecursionError):
            settings[key.strip()] = text
    return settings


def read_toml(path: Path, language: str | None = None) -> Tables:
    """The code page of a file that is not UTF-8 is that of `language`, or of the one it names."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ValueError("it is over 1 MB")
        if not language and (named := _LANGUAGE_LINE.search(data.decode("latin-1"))):
            language = named[1]
        text = b"".join(as_utf8([data], str(path), language)).decode()
        return tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror}). Check the path.") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not a TOML file of settings: {error}. Mend it.") from error


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> Tables:
    tables = dict(base)
    for key, value in over.items():
        both = isinstance(value, Mapping) and isinstance(tables.get(key), Mapping)
        tables[key] = merged(tables[key], value) if both else value
    return tables


def flattened(tables: Mapping[str, Any]) -> dict[str, Any]:
    """`{"batch": {"seconds": 20}}` as `{"batch.seconds": 20}`."""
    return {
        key if name is None else f"{key}.{name}": value
        for key, table in tables.items()
        for name, value in (table.items() if isinstance(table, Mapping) else [(None, table)])
    }


def validated(kind: type[Model], values: object, table: str = "") -> Model:
    """Validate the values, or raise a `UserError` whose key is prefixed with `table`."""
    try:
        return kind.model_validate(values)
    except ValidationError as errors:
        raise _refusal(errors.errors()[0], table, keys_of(kind, table)) from None


def check_each(kind: type[BaseModel], values: Tables, table: str, other_keys: list[str]) -> None:
    """Refuse a wrong key or value, but not values that do not fit each other's fallbacks.

    `other_keys` are settings outside `kind` that an unknown key may have meant.
    """
    try:
        kind.model_validate(values)
    except ValidationError as errors:
        if (error := errors.errors()[0])["loc"]:
            raise _refusal(error, table, keys_of(kind, table) + other_keys) from None


def _refusal(error: Mapping[str, Any], table: str, keys: list[str]) -> UserError:
    key = ".".join(map(str, filter(None, (table, *error["loc"]))))
    if error["type"] == "extra_forbidden":
        value = error["input"]
        while isinstance(value, dict) and value:
            name, value = next(iter(value.items()))
            key += f".{name}"
        advice = advice_on_setting(key, keys)
        sentences = f"There is no setting {key}.", advice, "docs/settings.md lists them all."
        return UserError(" ".join(filter(None, sentences)))
    cause = error["msg"].removeprefix("Value error, ").replace("Input should be", "it must be")
    if isinstance(error["input"], dict):
        return UserError(f"The settings under [{key}] do not fit: {cause}.")
    if error["type"] in ("model_type", "dict_type"):
        return UserError(f"{key} is a table of settings. Give one of its keys, as {key}.KEY=VALUE.")
    return UserError(f"The setting {key} cannot be {error['input']!r}: {cause}.")


def keys_of(kind: type[BaseModel], table: str = "") -> list[str]:
    keys = []
    for name, field in kind.model_fields.items():
        key = f"{table}.{name}" if table else name
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys += keys_of(field.annotation, key)
        else:
            keys.append(key)
    return keys
