"""The same grid of finetuning rates and steps for trp_paper and each rival, on seeds that no result uses."""

from itertools import product

from experiments import harness
from experiments.paper import runs

RATES = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03)
STEPS = (30, 100)


def main() -> None:
    chosen = harness.options(__doc__, seeds=5)
    tasks = runs.QUICK_TASKS if chosen.quick else runs.ONE_TASK_A_SPACE
    grid = product(RATES[:2], STEPS[:1]) if chosen.quick else product(RATES, STEPS)
    jobs = []
    for (rate, steps), model in product(grid, ("trp_paper", *runs.RIVALS)):
        options = {"finetune_rate": rate, "finetune_steps": steps}
        jobs += [
            (f"rate {rate}, {steps} steps", runs.job(task, seed, model, chosen, options=options))
            for task, seed in product(tasks, range(len(chosen.seeds)))
        ]
    rows = runs.measure("paper_tuning", runs.rank, jobs, chosen)
    means = rows.groupby(["method", "model"], sort=False).tau.mean().unstack(sort=False)
    table = runs.by_method(rows, "model", "tau")
    table.loc["best"] = means.idxmax()
    harness.publish("paper_tuning", {f"Tau at {runs.LABELS} random labels, one task a space": table}, chosen)


if __name__ == "__main__":
    main()
