"""The head's main settings tuned on all families but one, and scored on that one."""

from itertools import product

import pandas as pd

from experiments.curves import grow
from experiments.harness import measure, options, publish
from experiments.suite.jobs import QUICK
from experiments.suite.peer_runs import tau_of_others
from experiments.suite.tables import mean_text
from experiments.suite.tasks import BUILT_IN, FAMILIES, load
from trp_lightning.predictors.settings import Constants
from trp_lightning.predictors.trp import TRP

# Beside the option, factors on some of the kernel's constants.
GRID = [
    dict(zip(("reach", "pooled", "gates"), point, strict=True))
    for point in product((0.15, 1.0), (0.3, 3.0), (0.6, 1.5))
]
TUNING_SEEDS = range(2)


def constants_at(pooled: float, gates: float) -> Constants:
    """``pooled`` scales the weights of that block, and ``gates`` the spread of every gate."""
    usual = Constants()
    blocks = {name: b for name, b in usual._asdict().items() if hasattr(b, "gate_log_std")}
    blocks["pooled"] = usual.pooled._replace(
        linear=pooled * usual.pooled.linear, local=pooled * usual.pooled.local
    )
    return usual._replace(**{n: b._replace(gate_log_std=gates * b.gate_log_std) for n, b in blocks.items()})


def taus(family: str, task: str, seed: int, points: list[dict]) -> list[dict]:
    """Every point refits the 32 labels that the default chose."""
    table, rows = load(family, task), []
    study = table.study(seed=seed)
    default = grow(study, table.truth, 32)
    for point in points:
        study.predictor.settings = TRP.Options(reach=point["reach"])
        study.predictor.constants = constants_at(point["pooled"], point["gates"])
        scores = study.predictor.finetune(study.finetuning.observations).mean(
            study.pool.rows_of(table.truth.index)
        )
        tau = tau_of_others(table, scores, table.truth.index.get_indexer(study.results.index))
        rows.append(point | {"tau": tau, "change": tau - default})
    return rows


def main() -> None:
    chosen = options(__doc__, seeds=3)
    families = QUICK if chosen.quick else FAMILIES | BUILT_IN
    grid, seeds = (GRID[:2], TUNING_SEEDS[:1]) if chosen.quick else (GRID, TUNING_SEEDS)
    tasks = [{"family": family, "task": task} for family, own in families.items() for task in own]
    jobs = [task | {"seed": seed, "points": grid} for task, seed in product(tasks, seeds)]
    means = measure("settings_grid", taus, jobs, chosen).pivot_table("tau", list(GRID[0]), "family")
    best = {f: dict(zip(GRID[0], means.drop(columns=f).mean(axis=1).idxmax(), strict=True)) for f in families}
    jobs = [
        task | {"seed": seed, "points": [best[task["family"]]]} for task, seed in product(tasks, chosen.seeds)
    ]
    scored = measure("settings", taus, jobs, chosen).groupby(["family", "seed"])[["tau", "change"]].mean()
    table = pd.DataFrame(best).T.join(scored.groupby("family").agg(mean_text)).rename_axis("scored on")
    table = table.rename(columns={"tau": "tau at 32", "change": "less the default's"})
    publish("settings", {"Tuned on the other families": table}, chosen)


if __name__ == "__main__":
    main()
