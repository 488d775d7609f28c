import io
import os
import random
import shutil
import tarfile
import zipfile

import pytest
from support import index_of, rows_of, write_clip

import earsmith


def test_members_may_come_in_any_order(corpus, store, tmp_path):
    paths = sorted(path for path in corpus.rglob("*") if path.is_file())
    random.Random(0).shuffle(paths)
    with tarfile.open(tmp_path / "c.tgz", "w:gz", compresslevel=1) as archive:
        for path in paths:
            archive.add(path, f"./{path.relative_to(corpus)}")
    earsmith.prepare(tmp_path / "c.tgz", tmp_path / "store", language="en")
    ours, theirs = (
        [row | {"offset": 0} for row in index_of(s)] for s in (tmp_path / "store", store)
    )
    assert ours == theirs


def test_an_archive_reaches_nothing_outside_itself(tmp_path):
    outside = write_clip(tmp_path / "outside.wav")
    table = f"path,text\n../a.wav,in\nlink.wav,link\n{outside},out\n".encode()
    with tarfile.open(tmp_path / "c.tar", "w") as archive:
        archive.add(write_clip(tmp_path / "source/a.wav"), "../a.wav")
        link, member = tarfile.TarInfo("link.wav"), tarfile.TarInfo("t.csv")
        link.type, link.linkname, member.size = tarfile.SYMTYPE, str(outside), len(table)
        archive.addfile(link)
        archive.addfile(member, io.BytesIO(table))
    assert earsmith.prepare(tmp_path / "c.tar", tmp_path / "store")["clips"] == 1
    assert [row["reason"] for row in rows_of(tmp_path / "store/rejected.tsv")] == [
        "missing-audio"
    ] * 2
    assert not (tmp_path / "a.wav").exists()


@pytest.mark.parametrize("kind", ["gztar", "tar", "zip"])
def test_an_unfinished_download_is_refused(corpus, tmp_path, kind):
    with open(name := shutil.make_archive(tmp_path / "c", kind, corpus), "r+b") as file:  # noqa: PTH123
        file.truncate(file.seek(0, 2) * 79 // 100 // 512 * 512)
    with pytest.raises(earsmith.UserError, match="cut short"):
        earsmith.prepare(name, tmp_path / "store")
    assert not (tmp_path / "store").exists()


def test_a_tar_that_is_cut_between_two_members_is_refused(corpus, tmp_path):
    name = shutil.make_archive(tmp_path / "c", "tar", corpus)
    with tarfile.open(name) as archive:
        last_member_offset = archive.getmembers()[-1].offset
    os.truncate(name, last_member_offset)
    with pytest.raises(earsmith.UserError, match="cut short"):
        earsmith.prepare(name, tmp_path / "store")


def test_an_archive_that_expands_too_far_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "c.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.wav", b"x")
        archive.infolist()[0].file_size = 3_000_000_000
    with pytest.raises(earsmith.UserError, match="expands to more than"):
        earsmith.prepare(tmp_path / "c.zip", tmp_path / "store")
