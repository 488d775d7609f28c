"""A corpus in object storage as a file tree. Its files are read in place, and none is copied."""

import posixpath
from typing import IO

from earsmith.corpora.trees import Children, FileStat, FileTree, remote_stat
from earsmith.remote.url import Entries, Url


class RemoteTree(FileTree):
    """Names are absolute within the bucket, and may lie outside the corpus that the user named.

    Sizes come from listings, since one request per file would take hours.
    """

    def __init__(self, url: Url, *, is_folder: bool) -> None:
        super().__init__(url)
        self._url, self._is_folder = url, is_folder
        self._folders: dict[str, Entries] = {}
        if is_folder:
            self._folders[url.path] = Entries([], {})
            for name, stat in url.files_below().items():
                folder, base = posixpath.split(posixpath.join(url.path, name))
                self._add_folder(folder).files[base] = stat
        else:
            self._folders[url.parent.path] = url.parent.entries()

    def _add_folder(self, name: str) -> Entries:
        if name not in self._folders:
            parent, base = posixpath.split(name)
            self._add_folder(parent).folders.append(base)
            self._folders[name] = Entries([], {})
        return self._folders[name]

    def _entries(self, folder: str) -> Entries:
        if folder not in self._folders:
            # Walking down from the nearest folder that is known spares a request for each path
            # that a table has wrong.
            parent, base = posixpath.split(folder)
            is_absent = parent in self._folders and base not in self._folders[parent].folders
            is_listed = self._is_folder and folder.startswith(f"{self._url.path.rstrip('/')}/")
            if is_absent or is_listed or not folder.startswith("/") or ".." in folder.split("/"):
                return Entries([], {})
            self._folders[folder] = (self._url / folder).entries(may_be_hidden=True)
        return self._folders[folder]

    def _list(self, folder: str) -> Children:
        entries = self._entries(folder)
        folders = [n for n in entries.folders if not self._is_store(posixpath.join(folder, n))]
        return Children(folders, list(entries.files))

    def _is_store(self, folder: str) -> bool:
        """A store may lie inside its corpus, where its index would pass for a Parquet corpus."""
        return folder in self._folders and "audio-00000.tar" in self._folders[folder].files

    def stat(self, name: str) -> FileStat | None:
        folder, base = posixpath.split(name)
        found = self._entries(folder).files.get(base)
        return remote_stat(found) if found else None

    def open(self, name: str) -> IO[bytes]:
        if (stat := self.stat(name)) is None:
            raise FileNotFoundError(2, "No such file", self.describe(name))
        return (self._url / name).open(stat.size)

    def describe(self, name: str) -> str:
        return str(self._url / name)

    def name_of(self, path: str) -> str:
        bucket = str(self._url / "/")
        return path.removeprefix(bucket) if path.startswith(f"{bucket}/") else path
