import pytest

from tests.support.documents import FIXTURE_DIRECTORY


@pytest.fixture(autouse=True)
def fixture_working_directory(monkeypatch):
    """Changes to `FIXTURE_DIRECTORY`, because the fixtures were generated with input paths relative to it."""
    monkeypatch.chdir(FIXTURE_DIRECTORY)
