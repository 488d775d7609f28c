"""The settings that a user gives to `train`, from all the places where they can be given."""

from collections.abc import Mapping
from pathlib import Path

from earsmith.settings.loading import Tables, asked_settings, flattened, validated
from earsmith.settings.names import check_named_again
from earsmith.settings.run import Settings


def train_overrides(
    config: str | Path | None,
    settings: Mapping[str, object] | None,
    flags: Mapping[str, object],
    lengths: Mapping[str, object],
) -> Tables:
    """`lengths` are the flags for the run's length. One of them replaces any length in a file."""
    tables = asked_settings(config, settings, flags)
    given = {key: value for key, value in lengths.items() if value is not None}
    if given and isinstance(length := tables.get("length", {}), dict):
        tables["length"] = {key: length[key] for key in length.keys() - lengths.keys()} | given
    if (name := validated(Settings, tables).model.name) and config:
        typed = asked_settings(None, settings, flags).get("model", {}).get("name")
        check_named_again(name, typed, Path(config))
    return tables


def recorded_keys(
    config: str | Path | None, settings: Mapping[str, object] | None, flags: Mapping[str, object]
) -> list[str]:
    """If `config` is a run's own, the keys that nothing else gives."""
    if not config or not Path(config).with_name("state.json").exists():
        return []
    typed = flattened(asked_settings(None, settings, flags))
    return [key for key in flattened(asked_settings(config, None, flags)) if key not in typed]
