"""``python -m trp_lightning.report.dashboard ENTITY`` saves a ready view of your runs in W&B."""

import argparse
import sys
from typing import Any

from trp_lightning import plugins
from trp_lightning.errors import InputError

# Each section's panels: title, x, y, and the config key whose runs are averaged.
SECTIONS = {
    "Kendall's tau against labels": [
        ("Each space and model", "labels", "kendall_tau", "by_space"),
        ("Each task and model", "labels", "kendall_tau", "by_task"),
        ("Each model", "labels", "kendall_tau", "by_model"),
        ("Estimated from the labels alone", "labels", "estimated_tau", "by_task"),
    ],
    "Budget and search": [
        ("Chebyshev fit", "budget/labels", "budget/chebyshev_fit", "by_task"),
        ("Marginal benefit", "budget/labels", "budget/marginal_benefit", "by_task"),
        ("Best so far", "evaluations", "best_so_far", "by_task"),
    ],
    "Losses": [
        ("Pretraining: rank", "pretrain/step", "pretrain/rank", "by_space"),
        ("Pretraining: contrastive", "pretrain/step", "pretrain/contrastive", "by_space"),
        ("Finetuning: rank", "labels", "finetune/rank", "by_task"),
        ("Finetuning: contrastive", "labels", "finetune/contrastive", "by_task"),
    ],
}


def workspace(entity: str, project: str) -> Any:
    """The view, not yet saved. Making it needs no network."""
    try:
        from wandb_workspaces import workspaces
        from wandb_workspaces.reports import v2 as reports
    except ModuleNotFoundError as error:
        raise InputError(
            'The dashboard needs its extra. In a clone, run: pip install ".[dashboard]"'
        ) from error

    def plot(title: str, x: str, y: str, key: str) -> Any:
        averaged: Any = {
            "groupby": reports.Config(key),
            "groupby_aggfunc": "mean",
            "groupby_rangefunc": "stderr",
        }
        return reports.LinePlot(title=title, x=x, y=[y], **averaged)

    sections = [
        workspaces.Section(name=name, panels=[plot(*panel) for panel in panels], is_open=True)
        for name, panels in SECTIONS.items()
    ]
    return workspaces.Workspace(entity=entity, project=project, name="TRP", sections=sections)


def main() -> None:
    import wandb

    parser = argparse.ArgumentParser(description="Save a dashboard of tau curves in your W&B project.")
    parser.add_argument("entity", help="your W&B user or team")
    parser.add_argument("--project", default=plugins.settings("logger", "wandb")["project"])
    arguments = parser.parse_args()
    try:
        workspace(arguments.entity, arguments.project).save()  # which prints the view's address
    except (InputError, wandb.Error) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
