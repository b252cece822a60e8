"""One job: pretrain, pay for labels, search, and write the run's folder."""

import json
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from trp_lightning.cli import advice, objects
from trp_lightning.cli.config import Config, JobSettings, defaults, name_unused_settings, public
from trp_lightning.cli.folder import claim, locked
from trp_lightning.errors import InputError
from trp_lightning.evaluators.tables import ManualEvaluator
from trp_lightning.evaluators.train import TrainEvaluator
from trp_lightning.files import digest, replacing
from trp_lightning.report import figures
from trp_lightning.report.record import RunRecord, evaluations_of, record_of
from trp_lightning.report.tracking import publish, tracking
from trp_lightning.runtime import quiet_lightning
from trp_lightning.study import loop
from trp_lightning.study.study import Study
from trp_lightning.tables.writing import write_csv
from trp_lightning.training.recipe import get_recipe

LOSS_POINTS = 50  # of pretraining that are logged


def run(config: Config, folder: Path) -> dict[str, Any]:
    """Returns the content of ``result.json``. Given a folder that holds labels, it resumes."""
    folder = folder.absolute()  # the user's function may change directory
    with locked(folder), loop.sigterm_as_ctrl_c(), quiet_lightning():
        vars(rank_zero_only)["rank"] = 0  # under srun it is SLURM_PROCID, and only rank 0 writes its log
        with tracking(objects.create(config, "logger", save_dir=folder), public(config)) as logger:
            record = (job := Job(config, folder, logger)).run()
            publish(record, folder, logger)
            write_csv(folder / "ranking.csv", figures.with_choices(job.study, record.ranking))
            write_csv(folder / "curve.csv", record.curve)
            if record.result["front"]:
                write_csv(folder / "front.csv", pd.DataFrame(record.result["front"]))
            with replacing(folder / "result.json") as partial:  # last, so it marks a finished run
                partial.write_text(json.dumps(record.result, indent=2) + "\n")
        return record.result


class Job:
    def __init__(self, config: Config, folder: Path, logger: Logger) -> None:
        self.config, self.folder, self.logger = config, folder, logger
        self.settings = JobSettings(config["batch"], config["goal"].get("extra", 0), config["retrain"]["top"])
        self.final_goal = "top" if config["chosen"]["goal"] == "top" else "search"
        self.rounds: list[dict[str, float]] = []  # the figures after each
        self.further: dict[str, Any] = {"seconds": {}}  # what the stages add to the result
        with self._timed("setup"):
            space = objects.make_space(config)
            self.task = objects.task_of(config, space)
            offered = {"space": space, "task": self.task, "objectives": objects.objectives_of(config)}
            self.evaluator = objects.create(config, "evaluator", folder=folder, **offered)
            self.truth = None if self.evaluator.table is None else self.evaluator.table.validation
            if self.settings.top:  # a fault shows here, before any label is paid for
                if not isinstance(self.evaluator, TrainEvaluator):
                    raise InputError("retrain.top needs evaluator=train.")
                get_recipe(config["retrain"]["recipe"])
            claim(folder, config, space)
            name_unused_settings(config)
            self.team = objects.team_of(config, self.evaluator, folder)
            if isinstance(self.evaluator, ManualEvaluator):
                self.trials = advice.read_sheet(self.evaluator, folder, space, config["backfill"])
        with self._timed("pretraining"):
            self.study = objects.make_study(config, space, self.evaluator, folder)
        history = self.study.predictor.history
        for step in range(0, len(history), max(1, len(history) // LOSS_POINTS)):
            losses = {f"pretrain/{name}": loss for name, loss in history[step].items()}
            logger.log_metrics({"pretrain/step": step, **losses}, step=step)

    def run(self) -> RunRecord:
        (self.folder / "result.json").unlink(missing_ok=True)
        is_manual = isinstance(self.evaluator, ManualEvaluator)
        curve = self._advise() if is_manual else self._pay()
        study = self.study
        study.worker.guards.warn_equal_results()
        if study.measure:
            measured = pd.DataFrame.from_dict(dict(study.history.measurements), orient="index")
            write_csv(self.folder / "measurements.csv", measured.rename_axis("arch").reset_index())
        evaluations = evaluations_of(self.trials if is_manual else study.history.trials, study)
        if study.storage != self.folder:  # otherwise the storage keeps this file
            write_csv(
                self.folder / "evaluations.csv", evaluations.map(lambda cell: cell if cell == cell else "nan")
            )
        with self._timed("ranking"):
            record = record_of(study, public(self.config), self.rounds[-1], curve, self.evaluator.table)
            study.save(self.folder / "predictor.ckpt")
        if isinstance(self.evaluator, TrainEvaluator):
            stopped = np.nansum([trial.seconds for trial in study.history.spent if trial.state == "stopped"])
            self.further["training_seconds"] = round(
                self.evaluator.seconds(list(study.history.latest)) + stopped, 3
            )
            if self.settings.top:
                self._retrain(self.evaluator, study.top(self.settings.top))
        return replace(record, evaluations=evaluations, result=record.result | self._about() | self.further)

    def _pay(self) -> pd.DataFrame:
        """Returns the curve. A resumed run looks at its earlier rounds again, so it stops where it did."""
        study, batch, paid = self.study, self.settings.batch, 0
        is_shared = bool(self.config["storage"]) and study.storage is not None
        with self._timed("labels"):
            bought = self._buy_at_once() if "engine" in self.team or is_shared else None
            while True:
                if bought is None:
                    self._buy(paid)
                history = study.history
                before = np.cumsum([0, *(trial.cost for trial in history.spent)]).round(9)
                within = history.spent[: (before <= paid - 1).sum()]  # each began while a full one fitted
                then = (
                    study if len(history.trials) == len(within) else study.given(within, history.measurements)
                )
                self._end_round(then)
                if (then.is_done() or paid - history.cost >= 1) if bought is None else paid >= bought:
                    break
                paid = min(self._round_end(paid), paid + then.remaining() if bought is None else bought)
            curve = figures.curve_table(then, self.rounds)
        with self._timed("search"):
            if self.settings.extra:
                total = paid + self.settings.extra
                study.optimize(self.evaluator, total, batch=batch, goal=self.final_goal, **self.team)
        return curve

    def _buy(self, paid: int) -> None:
        """Train up to that cost. If no rule reads the rounds, they only pause the loop between its batches.

        A cap would cut the last batches ever shorter, where most trainings are stopped early.
        """
        study, batch = self.study, self.settings.batch
        if study.needs_curve or not paid:
            study.optimize(self.evaluator, paid, workers=1, batch=batch)
        else:
            loop.run(study, self.evaluator, study.goal, batch, None, is_halted=lambda: study.cost >= paid)

    def _round_end(self, paid: int) -> int:
        """A round's figures cost more than its proposals, so it is several batches if no rule reads them."""
        batch, study = self.settings.batch, self.study
        least = paid + (1 if batch or study.needs_curve else max(4, paid // 4))
        while paid < least:
            paid += batch or loop.round_size(study.goal, paid)
        return paid

    def _buy_at_once(self) -> int:
        """Workers know no rounds, so the storage remembers at what cost the study had enough."""
        study = self.study
        rule = [self.config["budget"], self.config["goal"].get("evaluations")]
        if (key := f"enough {digest(rule)}") not in study.log.attributes or study.goal == "search":
            study.optimize(self.evaluator, batch=self.settings.batch, **self.team)
            with study.log.transaction():
                if key not in study.log.attributes or study.goal == "search":
                    study.log.set_attribute(key, math.ceil(study.cost))
        return study.log.attributes[key]

    def _advise(self) -> pd.DataFrame:
        """Returns the curve, as ``_pay`` does."""
        study = self.study = advice.with_sheet(self.study, self.trials, self.folder / "predictor.ckpt")
        self._end_round(study)
        path = self.folder / "next.csv"
        self.further["advice"] = advice.advise(study, path, self.settings.batch, self.final_goal)
        return figures.curve_table(study, self.rounds)

    def _end_round(self, study: Study) -> None:
        self.rounds.append(figures.progress(study, self.truth))
        self.logger.log_metrics(self.rounds[-1], step=len(self.rounds) - 1)

    def _retrain(self, trainer: TrainEvaluator, archs: list[str]) -> None:
        with self._timed("retraining"):
            table = trainer.retrain(
                archs, self.config["retrain"]["recipe"], ddp=self.config["trainer"]["ddp"]
            )
        write_csv(self.folder / "retrained.csv", table.reset_index())
        self.further["retrained"] = json.loads(table.reset_index().to_json(orient="records"))

    def _about(self) -> dict[str, Any]:
        """What only the command knows of the result."""
        model, target = self.config["chosen"]["model"], self.config["model"]["_target_"]
        return {
            "task": self.task,
            "model": model if target == defaults("model", model).get("_target_") else target,
            "goal": self.config["chosen"]["goal"],
            "source": self.evaluator.source,
            "source_tasks": public(objects.sources(self.config)) or list(self.study.earlier),
        }

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.further["seconds"][stage] = round(time.perf_counter() - start, 3)
