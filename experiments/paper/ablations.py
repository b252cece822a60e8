"""Figure 2 and the supplement: one switch at a time, at 32 labels, on one task a space."""

import argparse
from itertools import product

from experiments import harness
from experiments.paper import runs

DEFAULT = "default"
MODEL = "trp_paper"
SWITCHES: dict[str, dict] = {
    DEFAULT: {},
    **{f"lambda1={weight}": {"lambda1": weight} for weight in (0, 1, 20)},
    **{f"lambda2={weight}": {"lambda2": weight} for weight in (0, 1, 20)},
    "no contrastive loss": {"lambda1": 0, "lambda2": 0},
    "hinge": {"loss": "hinge"},
    "hard labels": {"soft_labels": False},
    "percentile votes": {"relative": False},
    "no pretraining": {"pretrain": False},
    "head only": {"tuned": "head"},
    # The default rate was tuned for the whole pretrained network, so these two get another.
    "no pretraining, rate 0.001": {"pretrain": False, "finetune_rate": 0.001},
    "head only, rate 0.1": {"tuned": "head", "finetune_rate": 0.1},
}


def jobs(chosen: argparse.Namespace) -> list[tuple[str, dict]]:
    """Each seed pretrains anew, so the intervals cover that stage too."""
    variants: dict[str, dict] = {name: {"options": options} for name, options in SWITCHES.items()}
    variants["Suite-Zero's scores"] = {"options": {}, "metrics": []}
    tasks, named = runs.ONE_TASK_A_SPACE, []
    if chosen.quick:
        tasks, variants = runs.QUICK_TASKS, dict(list(variants.items())[::4])
    for (name, variant), task, seed in product(variants.items(), tasks, chosen.seeds):
        arguments = variant | {"options": variant["options"] | {"pretrain_seed": seed}, "chosen_by": "itself"}
        named.append((name, runs.job(task, seed, MODEL, chosen, **arguments)))
    return named


def main() -> None:
    chosen = harness.options(__doc__, seeds=8)
    rows = runs.measure("paper_ablations", runs.rank, jobs(chosen), chosen)
    table = runs.paired(rows, DEFAULT, "space")
    table["mean"] = runs.paired(rows, DEFAULT, "model")[MODEL]
    tables = {f"{MODEL}: tau, and the paired change from each switch": table}
    harness.publish("paper_ablations", tables, chosen)


if __name__ == "__main__":
    main()
