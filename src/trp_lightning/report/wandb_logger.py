"""``logger=wandb``: the CSV log, and a W&B run of the job's own beside it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import wandb
from lightning.pytorch.loggers import CSVLogger

from trp_lightning.errors import InputError, require_one_of
from trp_lightning.report.record import RunRecord
from trp_lightning.report.run_page import top_table
from trp_lightning.report.terminal import caveat, heading

X_AXES = {
    "pretrain/step": ["pretrain/*"],
    "labels": [
        "kendall_tau",
        "estimated_tau",
        "estimated_low",
        "estimated_high",
        "marginal_benefit",
        "finetune/*",
    ],
    "budget/labels": ["budget/*"],
    "evaluations": ["best_so_far", "results/*"],
}


class WandbAndCSVLogger(CSVLogger):
    """Lightning's own WandbLogger would reuse an open run, and never marks one as failed."""

    def __init__(
        self, save_dir: Path, mode: Any, project: str, entity: str | None, group: str | None, name: str | None
    ) -> None:
        super().__init__(save_dir, name="logs", version="")
        require_one_of("logger.mode", mode, ["online", "offline", "disabled"])
        if mode != "online":
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # or the client reports on itself even so
        names = {"project": project, "entity": entity, "group": group, "name": name}
        try:
            self.run = wandb.init(
                dir=save_dir,
                mode=mode,
                reinit="create_new",
                settings=wandb.Settings(silent=True, console="off"),
                **{key: str(value) for key, value in names.items() if value is not None},  # type: ignore[arg-type]
            )
        except wandb.Error as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"W&B could not start a run: {cause} With no account or network, use logger.mode=offline."
            ) from error
        for axis, metrics in X_AXES.items():
            self.run.define_metric(axis)
            for metric in metrics:
                self.run.define_metric(metric, step_metric=axis)

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        super().log_metrics(dict(metrics), step)
        self.run.log(dict(metrics))  # without the step, which starts again in each stage

    def log_config(self, config: dict[str, Any]) -> None:
        self.run.config.update(config)

    def log_record(self, record: RunRecord) -> None:
        result = record.result
        mark = f" [{caveat(result)}]" if caveat(result) else ""
        # The dashboard groups by these, so a run with a caveat is never averaged with one without.
        series = {
            "by_task": heading(result) + mark,
            "by_space": heading(result | {"task": None}) + mark,
            "by_model": result["model"] + mark,
        }
        self.run.config.update({"task": result["task"], **series}, allow_val_change=True)
        top = top_table(record)
        rows = top.astype(object).where(top.notna(), None).to_numpy().tolist()
        self.run.log({"top_architectures": wandb.Table(columns=list(top.columns), data=rows)})
        if front := result["front"]:
            table = wandb.Table(columns=list(front[0]), data=[list(row.values()) for row in front])
            self.run.log({"front": table})
        self.run.summary.update({key: value for key, value in result.items() if key != "front"})

    def close(self, failed: bool) -> None:
        self.run.finish(exit_code=int(failed))
