"""The Callback through which a Lightning Trainer reports to a study."""

import logging
import math
from functools import partial
from typing import Any

import lightning.pytorch
import pytorch_lightning

from trp_lightning.errors import Misuse
from trp_lightning.evaluators.module_state import Weights, copy_weights, has_weights
from trp_lightning.evaluators.trainer_internals import (
    call_after,
    find_trainer_under_construction,
    run_validation,
    uses_other_processes,
)
from trp_lightning.objectives import UNNAMED
from trp_lightning.study.trial import Trial

CHECKPOINT_TYPES = (lightning.pytorch.callbacks.Checkpoint, pytorch_lightning.callbacks.Checkpoint)
MODES = {"minimize": "min", "maximize": "max"}

logger = logging.getLogger(__name__)


# Lightning calls on_train_epoch_end after the module's own only for an EarlyStopping or a Checkpoint.
class ReportCallback(lightning.pytorch.callbacks.EarlyStopping, pytorch_lightning.callbacks.EarlyStopping):  # type: ignore[misc]
    """Reports each validation to the study, and stops the Trainer when the study says so.

    The fraction of ``max_epochs`` or ``max_steps`` that is done becomes that fraction of the study's
    ``steps``. If the training ends with weights that were not validated, as under ``max_time`` or weight
    averaging, one more validation runs. If a ``ModelCheckpoint`` monitors the metric, each report is the best
    validation so far. It works with both ``lightning`` and ``pytorch_lightning``.

    Args:
        trial: the one that ``optimize`` gives your function.
        monitor: the name under which your module logs the result.
        *others: the names of further results.

    Attributes:
        value: the last that was reported.
        metrics: that, the others, and the study's other results, by name. Your function may return it.
        stopped: whether the study has ended the training.
    """

    def __init__(self, trial: Trial, monitor: str, *others: str) -> None:
        self.trial = trial
        self.monitors = (monitor, *others)
        self.monitor = trial.names[0] if trial.names[0] in self.monitors else monitor
        self.metrics: dict[str, float] = {}
        self.stopped = False
        self._reports: list[tuple[float, int]] = []
        self._batch_count = 0  # in the current epoch
        self._validated_weights: Weights | None = None  # those that the last validation ran on
        self._has_unvalidated_batches = False
        self._is_report_deferred = False
        self._is_training_finished = False
        self.checkpoint_mode: str | None = None  # of the ModelCheckpoint that monitors the metric
        self._is_best_in_current_epoch = False
        self._metrics_at_validation: dict[str, float] = {}

    @property
    def value(self) -> float:
        return self.metrics.get(self.trial.names[0], math.nan)

    @property
    def state_key(self) -> str:
        """The Trainer's constructor reads this. No hook runs before ``ddp`` starts the script again."""
        if trainer := find_trainer_under_construction():
            _require_single_process(trainer)
        return "ReportCallback"

    def state_dict(self) -> dict[str, Any]:
        return {"reports": self._reports, "metrics": self.metrics}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._reports = list(state_dict["reports"])
        self.metrics = state_dict["metrics"]

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        """Run after the other callbacks, to see what they log, and before those that save this state."""
        _require_single_process(trainer)
        self._is_training_finished = False
        self.checkpoint_mode = self._get_checkpoint_mode(trainer)
        trainer.callbacks = sorted(
            trainer.callbacks, key=lambda callback: (isinstance(callback, CHECKPOINT_TYPES), callback is self)
        )

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        """This is the only hook that runs in the parent of a strategy's processes."""
        _require_single_process(trainer)

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        if not trainer.enable_validation:
            raise _create_no_validation_error(self.monitor)
        call_after(trainer.fit_loop, "run", partial(self._finish_training, trainer))

    def on_train_start(self, trainer: Any, module: Any) -> None:
        """A training that resumes from a checkpoint is a new trial, so the restored curve is reported."""
        restored_reports = self._reports
        self._reports = []
        for value, step in restored_reports:
            self._report(trainer, value, step)

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._batch_count = batch_idx + 1
        self._has_unvalidated_batches = True

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        self._validated_weights = None

    def on_validation_batch_start(
        self, trainer: Any, module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        """By now a callback such as ``WeightAveraging`` has swapped in the weights to validate."""
        if self._validated_weights is None and _is_fit_validation(trainer):
            self._record_validated_state(module)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if not _is_fit_validation(trainer) or not self._batch_count or self._is_training_finished:
            return
        self._has_unvalidated_batches = False
        self._metrics_at_validation = self._read_metrics(trainer)
        if trainer.fit_loop.epoch_loop.done:
            self._is_report_deferred = True  # until the values of on_train_epoch_end are logged too
        else:
            self._report_validation(trainer)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if self._is_report_deferred:
            self._is_report_deferred = False
            self._report_validation(trainer)
            self._require_monitors(trainer)
        if self._is_best_in_current_epoch:
            self._is_best_in_current_epoch = False
            self._add_epoch_end_metrics(trainer)

    def teardown(self, trainer: Any, module: Any, stage: str) -> None:
        if self._is_training_finished:  # on_fit_end may have changed the weights again
            self._validate_final_weights(trainer)

    def _record_validated_state(self, module: Any) -> None:
        self._validated_weights = copy_weights(module)

    def _get_checkpoint_mode(self, trainer: Any) -> str | None:
        modes = [
            callback.mode
            for callback in trainer.checkpoint_callbacks
            if getattr(callback, "monitor", None) == self.monitor and callback.save_top_k != 0
        ]
        if not modes:
            return None
        expected_mode = MODES[self.trial.direction] if self.trial.direction else modes[0]
        if expected_mode not in modes:
            raise Misuse(
                f"ModelCheckpoint(monitor={self.monitor!r}) has mode={modes[0]!r}, and the study "
                f"has direction={self.trial.direction!r}, so it would select the worst epoch. "
                f"Pass mode={expected_mode!r}, or correct the direction."
            )
        return expected_mode

    def _finish_training(self, trainer: Any) -> None:
        self._is_training_finished = True
        self._validate_final_weights(trainer)
        if not self.stopped:
            self._require_monitors(trainer)

    def _validate_final_weights(self, trainer: Any) -> None:
        previous_weights = self._validated_weights
        is_stale = self._has_unvalidated_batches or previous_weights is None
        if self.stopped or (not is_stale and has_weights(trainer.lightning_module, previous_weights or {})):
            return
        if not is_stale:  # the weights were replaced, so a value from before says nothing about them
            trainer.callback_metrics.pop(self.monitor, None)
        run_validation(trainer)
        self._has_unvalidated_batches = False
        if self._validated_weights is None:
            raise _create_no_validation_error(self.monitor)
        if is_stale or self.monitor in trainer.callback_metrics:
            self._report_validation(trainer)
        else:
            self._validated_weights = previous_weights
            logger.warning(
                "The weights changed after the last validation, and monitor=%r is not logged by a "
                "validation, so the result is that of the weights before the change. Log it in "
                "validation_step or on_validation_epoch_end.",
                self.monitor,
            )

    def _report_validation(self, trainer: Any) -> None:
        main_name = self.trial.names[0]
        if main_name not in (self.monitor, UNNAMED) and main_name in trainer.callback_metrics:
            raise Misuse(
                f"The study's main result is {main_name}, and monitor is {self.monitor}. Make them the same."
            )
        if self.monitor not in trainer.callback_metrics:
            raise _create_missing_metric_error(trainer, self.monitor)
        metrics = self._read_metrics(trainer)
        if self.checkpoint_mode is None:
            self.metrics = self.metrics | metrics
        elif self._is_improvement(metrics[main_name]):
            self.metrics = self.metrics | metrics
            self._record_best_validation(trainer)
        self._report(trainer, self.value, self._get_step(trainer))

    def _is_improvement(self, value: float) -> bool:
        if not math.isfinite(self.value):
            return True
        if not math.isfinite(value):
            return False
        return value < self.value if self.checkpoint_mode == "min" else value > self.value

    def _record_best_validation(self, trainer: Any) -> None:
        self._is_best_in_current_epoch = True

    def _add_epoch_end_metrics(self, trainer: Any) -> None:
        """Give a best validation from the middle of this epoch the values that are logged at its end."""
        for name, value in self._read_metrics(trainer).items():
            if name != self.trial.names[0] and value != self._metrics_at_validation.get(name):
                self.metrics[name] = value

    def _read_metrics(self, trainer: Any) -> dict[str, float]:
        """Return the results that are logged by now, under the study's names."""
        main_name, *other_names = self.trial.names
        result_names = {name: name for name in (*self.monitors, *other_names)} | {self.monitor: main_name}
        logged = trainer.callback_metrics
        return {result: float(logged[name]) for name, result in result_names.items() if name in logged}

    def _require_monitors(self, trainer: Any) -> None:
        for name in self.monitors:
            if name != self.monitor and name not in self.metrics and name not in trainer.callback_metrics:
                raise _create_missing_metric_error(trainer, name)

    def _report(self, trainer: Any, value: float, step: int) -> None:
        if self.stopped:
            return
        self._reports.append((value, step))
        self.stopped = self.trial.report(value, step)
        if self.stopped:
            trainer.should_stop = True
            trainer.fit_loop.min_epochs = 0  # Lightning would go on until these are reached
            trainer.fit_loop.epoch_loop.min_steps = 0

    def _get_step(self, trainer: Any) -> int:
        """Return the progress of the training, in the study's steps."""
        completed_epochs = trainer.current_epoch
        if self._is_training_finished:  # the last epoch is counted even if it was cut short
            completed_epochs -= 1
        epoch_fraction = self._batch_count / trainer.num_training_batches
        epochs = completed_epochs + (epoch_fraction or 1)  # a loader without a length has infinite batches
        limits = [(epochs, trainer.max_epochs), (trainer.global_step, trainer.max_steps)]
        fractions = [done / limit for done, limit in limits if limit and limit > 0]
        if not self.trial.steps:
            return math.ceil(epochs)
        if not fractions:
            return min(math.ceil(epochs), self.trial.steps)
        return max(1, math.floor(min(max(fractions), 1) * self.trial.steps + 1e-6))


def _is_fit_validation(trainer: Any) -> bool:
    return trainer.state.fn == "fit" and not trainer.sanity_checking


def _require_single_process(trainer: Any) -> None:
    if uses_other_processes(trainer):
        raise Misuse(
            f"The Trainer has strategy={type(trainer.strategy).__name__}, devices={trainer.num_devices} and "
            f"num_nodes={trainer.num_nodes}, so it trains in other processes, whose results cannot reach the "
            "study. Give the Trainer strategy='auto', devices=1 and num_nodes=1, and pass "
            "workers to optimize to use several devices."
        )


def _create_no_validation_error(monitor: str) -> Misuse:
    return Misuse(
        f"The training ran no validation, so monitor={monitor!r} has no value. Define validation_step and "
        "a val_dataloader that has batches, and keep limit_val_batches above 0."
    )


def _create_missing_metric_error(trainer: Any, name: str) -> Misuse:
    logged_names = ", ".join(trainer.callback_metrics) or "nothing"
    return Misuse(
        f"The module does not log {name!r}. It logs {logged_names}. Call self.log in validation_step."
    )
