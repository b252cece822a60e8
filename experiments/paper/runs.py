"""The protocol that the paper's experiments share: one job, and paired comparisons of many."""

import argparse
from functools import cache
from typing import Any

import pandas as pd

from experiments import harness
from trp_lightning import Study, benchmarks
from trp_lightning.cli.config import defaults
from trp_lightning.report.figures import true_rank, true_tau

RIVALS = ("renas", "dele", "cap", "dclp", "arch_graph")
ONE_TASK_A_SPACE = [(space, benchmarks.tasks(space)[0]) for space in harness.SPACES]
QUICK_TASKS = [("transnas_macro", "class_object")]
LABELS = 32
BATCH = 4  # labels a round, as on the command line
TOP = 50  # the best predicted architectures that the paper's search evaluates

test_values = cache(benchmarks.test_values)


def job(
    task: tuple[str, str], seed: int, model: str, chosen: argparse.Namespace, **arguments: Any
) -> dict[str, Any]:
    """The arguments of ``labelled_study``. Quick mode cuts both stages to a few steps."""
    if chosen.quick:
        steps = {"pretrain_steps", "finetune_steps"} & defaults("model", model).keys()
        arguments["options"] = arguments.get("options", {}) | dict.fromkeys(steps, 2)
    return {"space": task[0], "task": task[1], "seed": seed, "model": model, **arguments}


def source_task(space: str, task: str) -> str:
    """Whose results Arch-Graph pretrains on. It is never the target."""
    sources = ("cifar10", "cifar100") if space == "nasbench201" else ("jigsaw", "class_object")
    return next(source for source in sources if source != task)


def labelled_study(
    space: str,
    task: str,
    seed: int,
    model: str,
    labels: int | None = LABELS,
    chosen_by: str = "random",
    options: dict[str, Any] | None = None,
    metrics: list[str] | None = None,
) -> Study:
    """A study with its labels paid for: a number of them, or with None what the Chebyshev rule wants.

    They are ``chosen_by`` ``random`` (the same for every model) or the model ``itself``.
    ``metrics`` names Suite-Zero's scores to use in place of ours; an empty list is all of them.
    """
    truth = harness.table(space, task).validation
    arguments = {"model_options": options or {}}
    if model == "arch_graph":  # the pretraining seed draws the source labels
        arguments["scores"] = harness.table(space, source_task(space, task)).validation.to_frame("source")
        arguments["model_options"] = {"pretrain_seed": seed} | arguments["model_options"]
    if metrics is not None:
        scores = benchmarks.suite_zero_scores(space)
        arguments["metrics"] = scores[metrics or scores.columns]
    study = harness.study_of(space, task, seed=seed, model=model, budget=labels, **arguments)
    if chosen_by == "itself":
        study.optimize(harness.lookup(truth), batch=BATCH)
        return study
    at_random = [study.pool.archs[position] for position in study.pool.shuffled[:labels]]
    return harness.told(study, truth, at_random)


def ranking_quality(study: Study, truth: pd.Series) -> dict[str, float]:
    """Tau over every architecture without a label, and the labels read, those of a source task included."""
    return {"tau": true_tau(study, truth), "n_labels": _paid(study)}


def search_quality(study: Study, space: str, task: str) -> dict[str, float]:
    """Of the evaluated architecture that is best on validation. Rank 1 is the optimum."""
    truth, (arch, value) = harness.table(space, task).validation, study.best()
    return {
        "validation": value,
        "test": float(test_values(space, task)[arch]),
        "rank": true_rank(study, truth),
        "n_evaluations": _paid(study),
    }


def _paid(study: Study) -> int:
    return len(study.told) + getattr(study.predictor, "n_source_labels", 0)


def rank(space: str, task: str, **arguments: Any) -> list[dict]:
    return [ranking_quality(labelled_study(space, task, **arguments), harness.table(space, task).validation)]


def rank_then_search(space: str, task: str, **arguments: Any) -> list[dict]:
    """The paper's search: rank once, then evaluate the best predicted."""
    study = labelled_study(space, task, **arguments)
    truth = harness.table(space, task).validation
    quality = ranking_quality(study, truth)
    harness.buy(study, truth, TOP, "top")
    return [quality | search_quality(study, space, task)]


def measure(
    name: str, function: Any, named_jobs: list[tuple[str, dict[str, Any]]], chosen: argparse.Namespace
) -> pd.DataFrame:
    """One row a job, with the name of its ``method``."""
    rows = harness.measure(name, function, [job for _, job in named_jobs], chosen)
    return rows.assign(method=[method for method, _ in named_jobs])


def by_method(rows: pd.DataFrame, across: str, column: str, digits: int = 3) -> pd.DataFrame:
    """Means with intervals: a row for each method and a column for each value of ``across``."""
    cells = harness.over_seeds(rows, ["method", across], column, digits).unstack(across)
    return cells.reindex(index=rows["method"].unique(), columns=rows[across].unique()).rename_axis("method")


def paired(rows: pd.DataFrame, reference: str, across: str, column: str = "tau") -> pd.DataFrame:
    """Each method minus the ``reference`` on the same task and seed. The reference shows its own value."""
    keys = ["space", "task", "seed"]
    is_reference = rows["method"] == reference
    base = rows[keys].join(rows[is_reference].set_index(keys)[column], on=keys)[column]
    table = by_method(rows.assign(gain=rows[column] - base.mask(is_reference, 0)), across, "gain")
    signed = table.map(lambda cell: cell if cell.startswith("-") else f"+{cell}")
    return pd.concat([table.loc[[reference]], signed.drop(reference)])
