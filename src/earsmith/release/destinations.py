"""Where `publish` puts a model's files: the Hub, or an archive or a folder, here or at a URL."""

import os
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from earsmith import hub
from earsmith.console import note
from earsmith.errors import UserError
from earsmith.release.card import files_listed
from earsmith.release.card_edits import OldCard
from earsmith.release.folders import building, check_destination
from earsmith.release.remote_folders import read_published, replaceable_files, upload_model
from earsmith.release.scratch import scratch_for
from earsmith.remote.places import is_url, place_named
from earsmith.remote.url import Url
from earsmith.runs.model import CARD, FACTS
from earsmith.settings.names import HUB_SCHEME, is_on_hub, is_repo_name

_ARCHIVE = re.compile(r"\.(zip|tar|tar\.gz|tgz)$")


@dataclass(frozen=True)
class Destination:
    kind: Literal["hub", "archive", "folder"]
    place: str
    url: Url | None = None
    """For an archive or a folder that is remote."""

    @classmethod
    def named(cls, name: str | Path) -> "Destination":
        if str(name).startswith(HUB_SCHEME):
            if not is_repo_name(repo := str(name).removeprefix(HUB_SCHEME).rstrip("/")):
                raise UserError(f"A repository on the Hub is written {HUB_SCHEME}OWNER/NAME.")
            return cls("hub", repo)
        if is_url(name):
            place = place_named(name)
            kind: Literal["archive", "folder"] = (
                "archive" if _ARCHIVE.search(str(place)) else "folder"
            )
            return cls(kind, str(place), place if isinstance(place, Url) else None)
        if _ARCHIVE.search(str(name)):
            return cls("archive", str(name))
        if isinstance(name, str) and is_on_hub(name):
            return cls("hub", name)  # `check` refuses it unless the user may write there.
        if isinstance(name, str) and is_repo_name(name):
            _check_is_not_own_repo(name)
        if isinstance(name, str) and "/" not in name and not Path(name).is_dir():
            raise UserError(
                f"{name} could be a repository or a folder. Write {HUB_SCHEME}OWNER/{name} for "
                f"the Hub, or ./{name} for a folder."
            )
        return cls("folder", str(name))

    @property
    def model_name(self) -> str:
        """What a user of the published model calls it."""
        if self.kind == "hub":
            return self.place
        return _ARCHIVE.sub("", (self.url or Path(self.place).resolve()).name)

    def check(self, public: bool, *, dry_run: bool) -> None:
        if self.kind == "hub":
            hub.check_repo(self.place, public)
        elif self.kind == "archive" and (self.url or Path(self.place)).exists():
            if not (self.url or dry_run):  # This clears up after a command killed at its very end.
                with suppress(OSError), scratch_for(Path(self.place)):
                    pass
            raise UserError(f"{self.place} exists, and is left as it is. Name another archive.")
        elif self.kind == "folder" and self.url:
            replaceable_files(self.url)
        elif self.kind == "folder":
            check_destination(Path(self.place))
        if self.url and not dry_run:
            (self.url if self.kind == "folder" else self.url.parent).check_writable()

    def old_card(self) -> OldCard | None:
        """The card that is there now, which the user may have edited."""
        if self.kind == "archive":
            return None
        if self.kind == "hub":
            card, facts = (hub.read_file(self.place, name) for name in (CARD, FACTS))
        elif self.url:
            card, facts = (read_published(self.url, name) for name in (CARD, FACTS))
        else:
            return OldCard.in_folder(Path(self.place))
        return OldCard.of(card, facts, self.model_name)

    def send(self, files: Mapping[str, Path], public: bool) -> str:
        """Returns the address or the path that the files went to."""
        if self.kind == "hub":
            earlier = files_listed(hub.read_file(self.place, FACTS))
            return hub.upload(self.place, files, public, earlier)
        if self.kind == "archive":
            self._send_archive({f"{self.model_name}/{name}": path for name, path in files.items()})
        elif self.url:
            upload_model(files, self.url)
        else:
            with building(Path(self.place)) as scratch:
                for name, path in files.items():
                    (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, scratch / name)
        return self.place

    def _send_archive(self, files: Mapping[str, Path]) -> None:
        if not self.url:
            _pack(Path(self.place), files)
            return
        with tempfile.TemporaryDirectory(prefix="earsmith-") as scratch:
            _pack(archive := Path(scratch) / self.url.name, files)
            self.url.write(archive)


def _check_is_not_own_repo(name: str) -> None:
    """`alice/model` beside a folder `alice` is a path, unless the user is alice on the Hub too."""
    owner = name.partition("/")[0]
    try:
        account = hub.own_account()
    except UserError:
        note(f"{name} is taken for a folder, as {owner} is one. For the Hub: {HUB_SCHEME}{name}")
        return
    if account and owner.lower() in account.owners:
        raise UserError(
            f"{owner} is both a folder here and yours on the Hub. Write {HUB_SCHEME}{name} for "
            f"the Hub, or ./{name} for the folder."
        )


def _pack(path: Path, files: Mapping[str, Path]) -> None:
    with scratch_for(path) as scratch, (scratch / "archive").open("wb") as file:
        if path.suffix == ".zip":
            with zipfile.ZipFile(file, "w", strict_timestamps=False) as zipped:
                for name, source in files.items():
                    zipped.write(source, name)
        else:
            mode: Literal["w", "w:gz"] = "w" if path.suffix == ".tar" else "w:gz"
            with tarfile.open(path.name, mode, file) as tar:
                for name, source in files.items():
                    member, stat = tarfile.TarInfo(name), source.stat()  # It names no owner.
                    member.size, member.mtime = stat.st_size, int(stat.st_mtime)
                    with source.open("rb") as content:
                        tar.addfile(member, content)
        file.flush()
        os.fsync(file.fileno())
        (scratch / "archive").replace(path)
