"""Regenerate the score tables that ship with the package: python -m experiments.score_tables [SPACE ...]"""

import sys

from trp_lightning import plugins
from trp_lightning.spaces import get_space
from trp_lightning.zero_shot.tables import SAMPLE_SIZE, SHIPPED, compute_data_free

if __name__ == "__main__":
    SHIPPED.mkdir(exist_ok=True)
    for name in sys.argv[1:] or plugins.names("spaces"):
        compute_data_free(get_space(name), SAMPLE_SIZE).to_csv(SHIPPED / f"{name}.csv", float_format="%.9g")
