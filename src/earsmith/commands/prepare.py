"""`prepare`: check the clips of one or more corpora, and pack them into a store."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from earsmith.errors import UserError
from earsmith.remote.places import local_name, place_named
from earsmith.settings.data import Storage
from earsmith.settings.loading import asked_settings, validated
from earsmith.settings.run import Settings
from earsmith.store.building import build_store
from earsmith.store.setting_effects import check_only_data
from earsmith.store.summary import StoreSummary, summarise


def prepare(
    corpora: str | Path | Sequence[str | Path],
    output: str | Path,
    *,
    language: str | None = None,
    limit: str | int | None = None,
    exclude: str | Path | None = None,
    storage: Storage | None = None,
    all_validated: bool | None = None,
    include: str | Sequence[str] | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> StoreSummary:
    """Check every clip of a corpus, and pack the usable ones into the store `output`.

    It returns the store's summary, as `inspect` does.

    A corpus and the store may each be a URL, such as `s3://bucket/name`. `config` is a TOML file,
    of which only the `data` table is used, and `settings` maps dotted keys to values. `include`
    names parts of the corpus outside its splits to train on too.
    """
    paths = list(map(place_named, [corpora] if isinstance(corpora, str | Path) else corpora))
    if not paths:
        raise UserError("No corpus is named. Name a folder, an archive or a table.")
    flags = {
        "data.language": language,
        "data.limit": limit,
        "data.exclude": exclude and local_name(exclude, "--exclude"),
        "data.storage": storage,
        "data.all_validated": all_validated,
        "data.include": include,
    }
    asked = validated(
        Settings, asked_settings(config and local_name(config, "--config"), settings, flags)
    )
    check_only_data(settings or {})
    return summarise(build_store(paths, place_named(output), asked.data.of_store))
