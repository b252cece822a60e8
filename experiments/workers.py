"""The rank that four asynchronous workers find, against one's. Trainings of uneven length are simulated."""

import heapq

import numpy as np

from experiments.harness import TASKS, geometric_mean, measure, options, publish, study_of, table

SIZES = (25, 50)


def search(space: str, task: str, seed: int, workers: int) -> list[dict]:
    """A training takes a third to three times the usual time. A size counts the first that were begun."""
    study = study_of(space, task, goal="search", seed=seed, evaluations=SIZES[-1])
    rng = np.random.default_rng(seed)
    truth, now, running = table(space, task).validation, 0.0, []
    while not study.enough():
        while len(running) < workers and (asked := study.ask()):
            heapq.heappush(running, (now + 3 ** rng.uniform(-1, 1), asked[0]))
        now, arch = heapq.heappop(running)
        study.tell(arch, truth[arch])
    found = study.sign * study.trials.value
    return [{"trainings": n, "log": np.log(1 + (study.sign * truth > found[:n].max()).sum())} for n in SIZES]


def main() -> None:
    chosen = options(__doc__, seeds=5)
    jobs = [
        {"space": space, "task": task, "seed": seed, "workers": workers}
        for seed in chosen.seeds
        for space, task in (TASKS[-1:] if chosen.quick else TASKS)
        for workers in (1, 4)
    ]
    logs = measure("workers", search, jobs, chosen).pivot_table(
        "log", ["trainings", "space", "seed"], "workers"
    )
    logs = logs.set_axis(["one worker", "four"], axis=1).assign(ratio=logs[4] - logs[1])
    tables = {
        "True rank found": logs.groupby(["trainings", "space"]).agg(geometric_mean),
        "Over the three spaces": logs.groupby(["trainings", "seed"])
        .mean()
        .groupby("trainings")
        .agg(geometric_mean),
    }
    publish("workers", tables, chosen)


if __name__ == "__main__":
    main()
