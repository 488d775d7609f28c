import pytest
from small_whisper import small_whisper

from earsmith.families.building import load_published_model


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small-whisper")
    small_whisper(folder)
    return folder


@pytest.fixture
def model(base):
    return load_published_model(str(base))[0]
