from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest
from compatibility.programs import use_every_command
from released import Version, released_source
from support import shared

import earsmith


@dataclass(frozen=True)
class Work:
    """What one version wrote and returned in `use_every_command`. Tests must not change it."""

    folder: Path
    results: dict


@pytest.fixture(scope="session")
def release(pytestconfig, tmp_path_factory):
    cache = getattr(pytestconfig, "cache", None)
    source = released_source(cache.mkdir("release") if cache else tmp_path_factory.mktemp("source"))
    with closing(Version(source, tmp_path_factory.mktemp("release"))) as version:
        yield version


@pytest.fixture(scope="session")
def today(tmp_path_factory):
    source = Path(earsmith.__file__).parents[1]
    with closing(Version(source, tmp_path_factory.mktemp("today"))) as version:
        yield version


@pytest.fixture(scope="session")
def corpora(corpus):
    return {
        "speech": corpus,
        "keywords": shared("speech-commands-10"),
        "faulty": shared("messy-common-voice/de"),
    }


@pytest.fixture(scope="session")
def work_futures(release, today, corpora, tmp_path_factory):
    """Both versions work at once, since each spends a minute compiling on one core."""

    def work(version, folder):
        return Work(folder, version.call(use_every_command, folder, **corpora))

    pool = ThreadPoolExecutor(2)
    futures = {
        "release": pool.submit(work, release, tmp_path_factory.mktemp("released-work")),
        "today": pool.submit(work, today, tmp_path_factory.mktemp("todays-work")),
    }
    pool.shutdown()
    return futures


@pytest.fixture(scope="session")
def released_work(work_futures):
    return work_futures["release"].result()


@pytest.fixture(scope="session")
def todays_work(work_futures):
    return work_futures["today"].result()
