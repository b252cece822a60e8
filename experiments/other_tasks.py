"""Tasks beyond the 17: hardware costs, where the metrics mislead, and DARTS's surrogate labels."""

from experiments.curves import own_tau, random_labels, tau_with
from experiments.harness import measure, options, over_seeds, publish
from trp_lightning.benchmarks import tasks

HARDWARE = [("nasbench201", task) for task in tasks("nasbench201") if task.endswith(("latency", "energy"))]


def compare(space: str, task: str, seed: int) -> list[dict]:
    ours = own_tau(space, task, seed, 32)
    sizes = (32, 128) if space == "darts" else (32,)
    forest = {n: tau_with(space, task, "forest", random_labels(space, task, seed, n), seed) for n in sizes}
    taus = {"trp at 32": ours, "paired lead at 32": ours - forest[32]}
    taus |= {f"forest at {size}": tau for size, tau in forest.items()}
    return [{"method": method, "tau": tau} for method, tau in taus.items()]


def main() -> None:
    chosen = options(__doc__, seeds=20)
    chosen_tasks = [*HARDWARE[: 1 if chosen.quick else None], ("darts", "cifar10")]
    jobs = [
        {"space": space, "task": task, "seed": seed} for space, task in chosen_tasks for seed in chosen.seeds
    ]
    taus = over_seeds(
        measure("other_tasks", compare, jobs, chosen), ["space", "task", "method"], "tau"
    ).unstack(sort=False)
    publish(
        "other_tasks",
        {
            "Hardware costs": taus.loc["nasbench201"].dropna(axis=1),
            "DARTS, surrogate labels": taus.loc["darts"],
        },
        chosen,
    )


if __name__ == "__main__":
    main()
