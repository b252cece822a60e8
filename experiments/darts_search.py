"""The whole loop on DARTS with real trainings, beside random architectures trained the same way.

    python -m experiments.darts_search IMAGES [--quick]

IMAGES is a folder or archive with train/ and test/, one folder a class. It resumes.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.harness import FIRST_SEED, RESULTS, markdown
from trp_lightning import plugins
from trp_lightning.evaluators.train import TrainEvaluator
from trp_lightning.spaces import get_space

SMALL = {"train_images": 3000, "epochs": 3}
TINY = {"train_images": 64, "epochs": 1, "width": 4, "depth": 3}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--folder", type=Path, default=Path("outputs/experiments/darts_search"))
    chosen = parser.parse_args()
    changes, labels, top, drawn = (TINY, 3, 1, 2) if chosen.quick else (SMALL, 16, 4, 8)
    folder = chosen.folder / ("quick" if chosen.quick else "full")
    overrides = [
        *("experiment=darts_paper", "recipe=cpu", "retrain.recipe=${recipe}", f"retrain.top={top}"),
        *(f"recipe.{key}={value}" for key, value in changes.items()),
        *("budget=fixed", f"budget.labels={labels}", f"seed={FIRST_SEED}"),
        *(f"evaluator.data='{chosen.images}'", f"hydra.run.dir='{folder}'"),
    ]
    subprocess.run([sys.executable, "-m", "trp_lightning", *overrides], check=True)
    finalists = pd.DataFrame(json.loads((folder / "result.json").read_text())["retrained"])

    space, recipe = get_space("darts"), plugins.settings("recipe", "cpu") | changes
    evaluator = TrainEvaluator(space, None, folder / "random", recipe, chosen.images)
    random = evaluator.retrain(space.sample(drawn, np.random.default_rng(FIRST_SEED + 1)), recipe)
    groups = {
        "the pick": finalists[:1],
        f"the top {top} predicted, mean": finalists,
        f"{drawn} random, best on validation": random[:1],
        f"{drawn} random, mean": random,
    }
    columns = ["val_error", "test_error", "params"]
    table = (
        pd.DataFrame({name: rows[columns].mean() for name, rows in groups.items()}).T.astype(float).round(1)
    )
    spread = f"Standard deviation of the random architectures' test error: {random.test_error.std():.1f}."
    text = f"{markdown(table.rename_axis('architectures'))}\n\n{spread}\n"
    ((folder if chosen.quick else RESULTS) / "darts_search.md").write_text(text)
    print(text)


if __name__ == "__main__":
    main()
