"""The API reference is current, and its examples run."""

import doctest
import runpy
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"
MAKER = runpy.run_path(str(DOCS / "make_api.py"))


def test_the_page_is_that_of_the_docstrings():
    assert (DOCS / "api.md").read_text("utf-8") == MAKER["page"](), "run make api"


@pytest.mark.parametrize("name", [name for name, thing in MAKER["PUBLIC"].items() if ">>>" in thing.__doc__])
def test_an_example_runs(name):
    thing = MAKER["PUBLIC"][name]
    example = doctest.DocTestParser().get_doctest(
        thing.__doc__, dict(vars(sys.modules[thing.__module__])), name, None, 0
    )
    assert doctest.DocTestRunner().run(example).failed == 0
