import pytest
from servers import IMPATIENT, serving

KEY = "sk-correct-horse"


@pytest.fixture(scope="session")
def server(streaming):
    """With default settings."""
    with serving(streaming) as running:
        yield running


@pytest.fixture(scope="session")
def strict(trained):
    """With an API key, low limits, and a model that does not stream."""
    limits = "--max-upload-mb=1", "--max-seconds=12", "--max-streams=2"
    with serving(trained, *limits, key=KEY, launcher=IMPATIENT) as running:
        running.key = KEY
        yield running
        assert KEY not in running.log
