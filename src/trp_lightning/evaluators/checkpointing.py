"""The Callbacks that save a ``LightningEvaluator``'s weights, and its progress after each epoch."""

import io
import logging
from functools import partial
from pathlib import Path
from typing import Any

import lightning
import pytorch_lightning
import torch

from trp_lightning.evaluators.attribute_state import AttributeTracker, Key, get_numeric_attributes
from trp_lightning.evaluators.callback import ReportCallback
from trp_lightning.evaluators.module_state import Weights, get_transient_state, set_transient_state
from trp_lightning.evaluators.pruning import get_pruning_state, merge_masks, set_pruning_state
from trp_lightning.evaluators.trainer_internals import (
    call_after,
    clear_restart_state,
    dump_checkpoint,
    get_loop_state,
    reload_after_tuning,
    set_loop_state,
)
from trp_lightning.evaluators.training_settings import describe_data, describe_training, describe_validation
from trp_lightning.files import replacing
from trp_lightning.study.trial import Trial

CHECKPOINT_KEY = "trp_lightning"  # of our entry in an epoch's checkpoint; format 2 has none
ATTRIBUTES_KEY = "trp_lightning_attributes"  # in the saved weights: the numbers that the training changed

logger = logging.getLogger(__name__)


class IncompatibleCheckpointError(Exception):
    """An epoch's checkpoint is damaged, or belongs to another training."""


class ResultCallback(ReportCallback):
    """Selects one validation, whose metrics are the result and whose weights are saved.

    It is the best validation so far if a ``ModelCheckpoint`` monitors the metric, and otherwise the last.
    That callback's own files are not used, since other trials may share its directory, and with
    ``save_weights_only`` they hold other weights than ``WeightAveraging`` validates.

    Attributes:
        best_checkpoint: the bytes of the best validation's checkpoint, as a tensor, which pickles quickly.
    """

    def __init__(self, trial: Trial, monitor: str, *others: str) -> None:
        super().__init__(trial, monitor, *others)
        self.best_checkpoint: torch.Tensor | None = None
        self._initial_keys: set[str] = set()  # of the state_dict, before any pruning
        self._initial_attributes: dict[Key, Any] = {}
        self._validated_attributes: dict[Key, Any] = {}

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        super().on_fit_start(trainer, module)
        self._initial_keys = set(module.state_dict())
        self._initial_attributes = get_numeric_attributes(module)
        if self.checkpoint_mode is None:  # the ModelCheckpoint may have been removed before a resume
            self.best_checkpoint = None
        elif self.best_checkpoint is None:  # format 2 kept no weights to go with its restored metrics
            self.metrics = {}

    def create_checkpoint(self, trainer: Any, weights: Weights, weights_only: bool) -> dict[str, Any]:
        """Return a checkpoint of these weights, which a new instance of the module can load."""
        return dump_checkpoint(trainer, merge_masks(weights, self._initial_keys), weights_only)

    def save_weights(self, trainer: Any, path: Path) -> None:
        """Write the selected validation's checkpoint, once the training has ended."""
        with replacing(path) as temporary_path:
            if self.best_checkpoint is None:
                self._write_validated_weights(trainer, temporary_path)
            else:
                temporary_path.write_bytes(self.best_checkpoint.numpy().data)

    def _record_validated_state(self, module: Any) -> None:
        super()._record_validated_state(module)
        self._validated_attributes = dict(
            get_numeric_attributes(module).items() - self._initial_attributes.items()
        )

    def _record_best_validation(self, trainer: Any) -> None:
        super()._record_best_validation(trainer)
        buffer = io.BytesIO()
        self._write_validated_weights(trainer, buffer)
        self.best_checkpoint = torch.frombuffer(buffer.getbuffer(), dtype=torch.uint8)

    def _write_validated_weights(self, trainer: Any, file: Path | io.BytesIO) -> None:
        assert self._validated_weights is not None
        checkpoint = self.create_checkpoint(trainer, self._validated_weights, weights_only=True)
        torch.save(checkpoint | {ATTRIBUTES_KEY: self._validated_attributes}, file)


class EpochCheckpointCallback(lightning.Callback, pytorch_lightning.Callback):  # type: ignore[misc]
    """Saves the whole training state between epochs, and restores the part that Lightning does not.

    No hook is late enough to save in: ``ReduceLROnPlateau`` steps after the last of them. This must precede
    the ``ResultCallback``, so that the curve of an incompatible checkpoint is not reported.
    """

    def __init__(self, path: Path, result_callback: ResultCallback) -> None:
        self._path = path
        self._result_callback = result_callback
        self._trial = result_callback.trial
        self._loaded_state: dict[str, Any] = {}
        self._settings: dict[str, Any] = {}

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if CHECKPOINT_KEY in checkpoint:
            self._loaded_state = checkpoint[CHECKPOINT_KEY]
            self._result_callback.best_checkpoint = self._loaded_state.pop("best_checkpoint")

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        self._settings = describe_training(trainer, module)  # before the optimizers are restored
        if self._result_callback.checkpoint_mode:  # the best value so far must be comparable with later ones
            self._settings |= describe_validation(module)
        self._attributes = AttributeTracker(trainer)
        if self._loaded_state:
            reload_after_tuning(trainer, self._path)
        if self._is_of_other_version():
            self._require_same_settings()
        call_after(trainer.fit_loop, "on_run_start", partial(self._restore_state, trainer))
        call_after(trainer.fit_loop, "on_advance_end", partial(self._save_checkpoint, trainer))

    def on_sanity_check_start(self, trainer: Any, module: Any) -> None:
        self._attributes.start_sanity_check()

    def on_sanity_check_end(self, trainer: Any, module: Any) -> None:
        self._attributes.end_sanity_check()

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._settings |= describe_data(trainer)  # the loaders exist only now
        if self._is_of_other_version():
            self._require_same_settings()
            logger.warning(
                "%s resumes from %s, which another version of the code wrote with the same %s. If the change "
                "affects the training, delete that file and run again.",
                self._trial.arch,
                self._path,
                ", ".join(self._settings),
            )

    def _is_of_other_version(self) -> bool:
        return bool(self._loaded_state) and self._loaded_state["fingerprint"] != self._trial.fingerprint

    def _require_same_settings(self) -> None:
        """A fingerprint also changes with a log path, so it alone does not justify training again."""
        stored_settings = self._loaded_state["settings"]
        changed_names = [name for name, value in self._settings.items() if value != stored_settings.get(name)]
        if changed_names:
            raise IncompatibleCheckpointError(
                f"{self._path} was written with another {', '.join(changed_names)}"
            )

    def _restore_state(self, trainer: Any) -> None:
        """This follows the module's ``on_train_start``, which may reset its metrics."""
        clear_restart_state(trainer)
        self._attributes.start_training()
        if self._loaded_state:
            set_loop_state(trainer, self._loaded_state["loop_state"])
            set_pruning_state(trainer, self._loaded_state["pruning_state"])
            self._attributes.set_state(self._loaded_state["attribute_state"])
            set_transient_state(trainer.lightning_module, self._loaded_state["transient_state"])
            self._loaded_state = {}

    def _save_checkpoint(self, trainer: Any) -> None:
        """The last epoch is not saved, since a fit with nothing left to do skips ``on_train_end``."""
        if trainer.fit_loop.done:
            return
        weights = trainer.lightning_module.state_dict()
        checkpoint = self._result_callback.create_checkpoint(trainer, weights, weights_only=False)
        checkpoint[CHECKPOINT_KEY] = {
            "fingerprint": self._trial.fingerprint,
            "settings": self._settings,
            "best_checkpoint": self._result_callback.best_checkpoint,
            "loop_state": get_loop_state(trainer),
            "pruning_state": get_pruning_state(trainer),
            "attribute_state": self._attributes.get_state(),
            "transient_state": get_transient_state(trainer.lightning_module),
        }
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self._path) as temporary_path:
            torch.save(checkpoint, temporary_path)
