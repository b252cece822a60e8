from functools import cache

import pandas as pd
import pytest

from trp_lightning.spaces import get_space


@pytest.fixture(scope="session")
def reference(data_dir):
    """Expected values of a space, by official string."""

    @cache
    def read(space):
        file = data_dir / "reference" / f"{space}.csv.gz"
        table = pd.read_csv(file, index_col="arch")
        return table.rename(index=get_space(space).normalize) if space == "darts" else table

    return read
