"""Tables 4 and 5: the architecture that each search chooses on validation, with every evaluation counted."""

from itertools import product

import numpy as np

from experiments import harness
from experiments.paper import ranking, runs


def geometric(cell: str) -> str:
    """A mean of logarithms with its interval, as a factor and its two ends."""
    mean, half_width = map(float, cell.split("±"))
    return "{:.2f} ({:.2f} to {:.2f})".format(*np.exp([mean, mean - half_width, mean + half_width]))


def main() -> None:
    chosen = harness.options(__doc__, ranking.SEEDS)
    rows = ranking.measure(chosen)
    rows["method"] += f", then top {runs.TOP}"
    rows["log_rank"] = np.log(rows["rank"])
    reference = ranking.method("trp_paper", "32 random") + f", then top {runs.TOP}"
    ratios = runs.paired(rows, reference, "space", "log_rank").drop(reference).map(geometric)
    tables = {
        "True rank of the best found, geometric mean": runs.by_method(rows, "space", "log_rank").map(
            geometric
        ),
        f"Paired ratio to the rank of {reference}": ratios,
        "Evaluations": runs.by_method(rows, "space", "n_evaluations", digits=0),
    }
    for (space, part), split in product(rows.groupby("space", sort=False), ("validation", "test")):
        table = runs.by_method(part, "task", split)
        optima = [harness.table(space, task).validation.idxmax() for task in table]
        values = [
            harness.table(space, task).validation if split == "validation" else runs.test_values(space, task)
            for task in table
        ]
        table.loc["the best on validation"] = [
            f"{v[arch]:.3f}" for v, arch in zip(values, optima, strict=True)
        ]
        tables[f"{split.capitalize()} result on {space}"] = table
    harness.publish("paper_search", tables, chosen)


if __name__ == "__main__":
    main()
