from pathlib import Path

import pytest

from trp_lightning import ChoiceSpace, Study


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def exports():
    return Path(__file__).with_name("data")


@pytest.fixture
def create_study():
    """Return a factory for a study, by default one that maximizes over `width`."""

    def create(direction="maximize", choices=None, **arguments):
        space = ChoiceSpace(choices or {"width": [8, 16, 32, 64, 128, 256]})
        return Study(space, direction, **arguments)

    return create
