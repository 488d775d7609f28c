"""Where `publish` puts a model's files: the Hub, an archive or a folder."""

import re
import shutil
import tarfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from earsmith import hub
from earsmith.errors import UserError
from earsmith.files import replacing
from earsmith.release.folders import building, check_destination
from earsmith.settings.names import is_on_hub

_ARCHIVE = re.compile(r"\.(zip|tar|tar\.gz|tgz)$")


@dataclass(frozen=True)
class Destination:
    kind: Literal["hub", "archive", "folder"]
    place: str

    @classmethod
    def named(cls, name: str | Path) -> "Destination":
        if _ARCHIVE.search(str(name)):
            return cls("archive", str(name))
        if isinstance(name, str) and is_on_hub(name):
            return cls("hub", name)
        if isinstance(name, str) and "/" not in name and not Path(name).is_dir():
            raise UserError(
                f"{name} could be a repository or a folder. Write OWNER/{name} for the Hub, or "
                f"./{name} for a folder."
            )
        return cls("folder", str(name))

    @property
    def model_name(self) -> str:
        """What a user of the published model calls it."""
        return (
            self.place if self.kind == "hub" else _ARCHIVE.sub("", Path(self.place).resolve().name)
        )

    def check(self, public: bool) -> None:
        if self.kind == "hub":
            hub.check_repo(self.place, public)
        elif self.kind == "folder":
            check_destination(Path(self.place))
        elif Path(self.place).exists():
            raise UserError(f"{self.place} exists, and is left as it is. Name another archive.")

    def send(self, files: Mapping[str, Path], public: bool) -> str:
        """Returns the address or the path that the files went to."""
        if self.kind == "hub":
            return hub.upload(self.place, files, public)
        if self.kind == "archive":
            _pack(Path(self.place), {f"{self.model_name}/{n}": path for n, path in files.items()})
            return self.place
        with building(Path(self.place)) as scratch:
            for name, path in files.items():
                (scratch / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(path, scratch / name)
        return self.place


def _pack(path: Path, files: Mapping[str, Path]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        if path.suffix == ".zip":
            with zipfile.ZipFile(partial, "w", strict_timestamps=False) as zipped:
                for name, source in files.items():
                    zipped.write(source, name)
            return
        mode: Literal["w", "w:gz"] = "w" if path.suffix == ".tar" else "w:gz"
        with partial.open("wb") as file, tarfile.open(path.name, mode, file) as tar:
            for name, source in files.items():
                member, stat = tarfile.TarInfo(name), source.stat()  # A new entry names no owner.
                member.size, member.mtime = stat.st_size, int(stat.st_mtime)
                with source.open("rb") as content:
                    tar.addfile(member, content)
