"""Ranking with all the space's other tasks as further scores. These runs use other tasks' labels."""

import pandas as pd

from experiments.curves import grow
from experiments.harness import TASKS, measure, options, over_seeds, publish, study_of, table


def compare(space: str, task: str, seed: int) -> list[dict]:
    sources = pd.DataFrame({t: table(s, t).validation for s, t in TASKS if s == space and t != task})
    helped, alone = study_of(space, task, seed=seed, scores=sources), study_of(space, task, seed=seed)
    rows = []
    for size in (8, 32):
        with_sources, without = (
            grow(study, table(space, task).validation, size) for study in (helped, alone)
        )
        taus = {
            "with other tasks' labels": with_sources,
            "without": without,
            "paired gain": with_sources - without,
        }
        rows += [{"labels": size, "method": method, "tau": tau} for method, tau in taus.items()]
    return rows


def main() -> None:
    chosen = options(__doc__, seeds=20)
    tasks = TASKS[-1:] if chosen.quick else TASKS
    jobs = [{"space": space, "task": task, "seed": seed} for space, task in tasks for seed in chosen.seeds]
    taus = over_seeds(measure("transfer", compare, jobs, chosen), ["space", "labels", "method"], "tau")
    publish("transfer", {"Mean tau": taus.unstack(sort=False)}, chosen)


if __name__ == "__main__":
    main()
