"""Runs a predictor's stage in a Lightning Trainer that leaves no trace in the program around it."""

import os
import signal
import threading
from collections.abc import Sequence

from lightning import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment

from trp_lightning.runtime import ignoring_signals, quiet_lightning

_kept = threading.local()


def run_trainer(
    module: LightningModule, data: LightningDataModule, epochs: int = 1, callbacks: Sequence[Callback] = ()
) -> None:
    """Fit in this process, on the CPU, writing no files. The cluster that it may run on is ignored."""
    on_ctrl_c = signal.getsignal(signal.SIGINT)
    with quiet_lightning():
        # Making one takes as long as a fit, so the one for a search's single steps is kept.
        is_plain = epochs == 1 and not callbacks
        trainer = (is_plain and vars(_kept).pop("trainer", None)) or _new_trainer(epochs, callbacks)
        trainer.fit_loop.epoch_progress.reset()
        try:
            trainer.fit(module, datamodule=data)
        except SystemExit as error:
            if isinstance(error.__context__, KeyboardInterrupt):  # Lightning ignores SIGINT from then on
                signal.signal(signal.SIGINT, on_ctrl_c)
                raise KeyboardInterrupt from None
            raise
        if is_plain and not trainer.global_step:  # which the next fit would count on from
            _kept.trainer = trainer


class _CPUTrainer(Trainer):
    def _run_stage(self) -> None:
        """Lightning's own saves the GPUs' generators around a sanity check, and so initialises CUDA."""
        self.lightning_module.zero_grad()
        self.fit_loop.run()


def _new_trainer(epochs: int, callbacks: Sequence[Callback]) -> Trainer:
    trainer = _CPUTrainer(
        accelerator="cpu",
        devices=1,
        plugins=[LightningEnvironment()],
        barebones=True,
        max_epochs=epochs,
        callbacks=list(callbacks),
        default_root_dir=os.devnull,  # under SLURM it would load any hpc_ckpt_*.ckpt that it finds there
    )
    return ignoring_signals(trainer)
