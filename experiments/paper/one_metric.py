"""Table 1: trp_paper pretrained on one of Suite-Zero's CIFAR-10 scores, against no pretraining."""

from itertools import product

from experiments import harness
from experiments.paper import runs

DATASETS = ("cifar10", "cifar100", "ImageNet16-120", "ninapro", "svhn", "scifar100")
NONE = "no pretraining"


def variant(name: str, seed: int) -> dict:
    """With one metric and rho = 0, a pair's label is simply that metric's order."""
    options = {"pretrain_seed": seed}
    if name == NONE:
        return {"options": options | {"pretrain": False}}
    if name == "all":
        return {"options": options, "metrics": []}
    return {"options": options | {"rho": 0}, "metrics": [name]}


def main() -> None:
    chosen = harness.options(__doc__, seeds=10)
    names = (NONE, "nwot", "synflow", "snip", "jacov", "all")
    jobs = [
        (name, runs.job(("nasbench201", dataset), seed, "trp_paper", chosen, **variant(name, seed)))
        for name, dataset, seed in product(names, ["svhn"] if chosen.quick else DATASETS, chosen.seeds)
    ]
    rows = runs.measure("paper_one_metric", runs.rank, jobs, chosen)
    heading = f"Tau at {runs.LABELS} random labels, and the paired gain from pretraining"
    harness.publish("paper_one_metric", {heading: runs.paired(rows, NONE, "task")}, chosen)


if __name__ == "__main__":
    main()
