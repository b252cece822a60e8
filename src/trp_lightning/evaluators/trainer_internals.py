"""The operations on a Lightning Trainer for which it has no public interface."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch


def call_after(loop: Any, method_name: str, function: Callable[[], None]) -> None:
    """Call ``function`` whenever a method of one of the Trainer's loops has returned.

    It replaces any function that was registered for that method before.
    """

    def call_both() -> None:
        getattr(type(loop), method_name)(loop)
        function()

    setattr(loop, method_name, call_both)


def uses_other_processes(trainer: Any) -> bool:
    """Return whether the strategy trains on several devices or nodes, or in a child process."""
    has_start_method = hasattr(trainer.strategy.launcher, "_start_method")
    return has_start_method or trainer.num_devices * trainer.num_nodes > 1


def run_validation(trainer: Any) -> None:
    """Validate once more after the last epoch, as a part of that epoch.

    ``Trainer.validate`` would call the ``setup`` hooks again, which may split the data or create layers anew.
    """
    module = trainer.lightning_module
    device = module.device
    stage = trainer.state.stage
    progress = trainer.fit_loop.epoch_progress.current
    completed_epochs = progress.completed
    validation_loop = trainer.fit_loop.epoch_loop.val_loop
    trainer.strategy.model_to_device()
    trainer.validating = True
    progress.completed = max(completed_epochs - 1, 0)
    validation_loop.restarting = False
    validation_loop.run()
    progress.completed = completed_epochs
    trainer.state.stage = stage
    module.to(device)


def dump_checkpoint(trainer: Any, state_dict: dict[str, Any], weights_only: bool) -> dict[str, Any]:
    """Return what ``Trainer.save_checkpoint`` would write if the module had this ``state_dict``.

    That method's write is not atomic across file systems.
    """
    connector = trainer._checkpoint_connector
    with patch.object(connector, "_get_lightning_module_state_dict", lambda: state_dict):
        return connector.dump_checkpoint(weights_only)


def get_train_loaders(trainer: Any) -> list[Any]:
    """Return the training's data loaders; none before the fit loop has started."""
    combined_loader = trainer.fit_loop._combined_loader
    return [] if combined_loader is None else combined_loader.flattened


def find_trainer_under_construction() -> Any | None:
    """Return the Trainer whose constructor is validating its callbacks in this call stack, if any."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_qualname == "_CallbackConnector.on_trainer_init":
            return frame.f_locals["self"].trainer
    return None


def select_checkpoint(trainer: Any, path: Path | None) -> None:
    """Make ``fit`` resume from ``path``, or from nothing.

    Given no path, Lightning would load any ``hpc_ckpt_*.ckpt`` in ``default_root_dir`` under SLURM, or the
    file of an ``OnExceptionCheckpoint``. Both may be of another training.
    """
    trainer.ckpt_path = path
    trainer._checkpoint_connector._user_managed = True


def is_raised_by_restore(trainer: Any, error: BaseException) -> bool:
    """Return whether ``error`` was raised while the Trainer restored a checkpoint."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(
        frame.f_locals.get("self") is trainer._checkpoint_connector and "restore" in frame.f_code.co_name
        for frame in frames
    )


def reload_after_tuning(trainer: Any, path: Path) -> None:
    """Load the checkpoint again if a ``LearningRateFinder`` or ``BatchSizeFinder`` has dropped it.

    They run in ``on_fit_start``, before Lightning has restored the progress and the optimizers.
    """
    connector = trainer._checkpoint_connector
    if not connector._loaded_checkpoint:
        connector._restore_modules_and_callbacks(path, weights_only=False)


def get_loop_state(trainer: Any) -> dict[str, Any]:
    """Return the state of the fit loop that Lightning's checkpoints leave out."""
    return {
        "should_stop": trainer.should_stop,  # which min_epochs may have deferred
        "reload_epoch": trainer.fit_loop._last_train_dl_reload_epoch,
    }


def set_loop_state(trainer: Any, state: dict[str, Any]) -> None:
    trainer.should_stop |= state["should_stop"]
    trainer.fit_loop._last_train_dl_reload_epoch = state["reload_epoch"]


def clear_restart_state(trainer: Any) -> None:
    """Make the first epoch after a resume an ordinary one, given a checkpoint from between two epochs.

    Under ``max_steps``, Lightning would run an epoch without batches, and call the epoch's hooks once more.
    """
    fit_loop = trainer.fit_loop
    fit_loop.epoch_progress.current.completed = fit_loop.epoch_progress.current.processed
    for loop in fit_loop, fit_loop.epoch_loop, fit_loop.epoch_loop.val_loop:
        loop.on_iteration_done()
