from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import CSVLogger

from trp_lightning import InputError
from trp_lightning.runtime import quiet_lightning

pytestmark = pytest.mark.filterwarnings("ignore")
LOADER = torch.utils.data.DataLoader(torch.ones(3, 1))


class Module(lightning.LightningModule):
    """Its validation accuracy is `width` plus the epoch, until the epoch `plateau`."""

    def __init__(self, width, plateau=99, shape=(1, 1)):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(*shape)

    def training_step(self, batch):
        self.log("train_loss", 0.25, on_step=False, on_epoch=True)
        self.log("batch_loss", 0.5)
        return self.layer(batch).sum()

    def validation_step(self, batch):
        self.log("val_acc", float(self.hparams.width + min(self.current_epoch, self.hparams.plateau)))

    def test_step(self, batch):
        self.log("test_acc", 1.0)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def create_trainer(max_epochs, **options):
    options |= {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}
    return lightning.Trainer(
        max_epochs=max_epochs, logger=CSVLogger("."), accelerator="cpu", log_every_n_steps=2, **options
    )


def fit(module, max_epochs, ckpt_path=None, **options):
    with quiet_lightning():
        trainer = create_trainer(max_epochs, **options)
        trainer.fit(module, LOADER, LOADER, ckpt_path=ckpt_path)
    return trainer


def test_versions_are_trials_with_curves(create_study):
    fit(Module(8), 4).test(dataloaders=LOADER, model=Module(8), verbose=False)
    fit(Module(16), 4)
    fit(Module(16, plateau=1), 4)
    with quiet_lightning():
        create_trainer(1).test(Module(32), LOADER, verbose=False)
    study = create_study({"val_acc": "maximize", "train_loss": "minimize"})
    assert study.read("lightning_logs") == 3
    assert study.told == [("width=8", 11), ("width=16", 19), ("width=16", 17)]
    assert study.history.trials[0].curve == {0: 8, 1: 9, 2: 10, 3: 11}
    assert study.trials.train_loss.tolist() == [0.25] * 3
    assert study.read("lightning_logs/version_1/metrics.csv") == 0


def test_resumed_version_continues_its_trial(create_study):
    fit(Module(8), 2).save_checkpoint("last.ckpt")
    study = create_study()
    study.read("lightning_logs", "val_acc")
    fit(Module(8), 5, ckpt_path="last.ckpt")
    study.read("lightning_logs", "val_acc")
    assert study.told == [("width=8", 12)]


def test_early_stopping_of_best_run_needs_short_runs(create_study):
    fit(Module(8), 6)
    fit(Module(64, plateau=1), 6, callbacks=EarlyStopping("val_acc", mode="max", patience=1))
    study = create_study()
    with pytest.raises(InputError, match="short_runs='complete'"):
        study.read("lightning_logs", "val_acc")
    study.read("lightning_logs", "val_acc", short_runs="stopped")
    assert study.best() == ("width=8", 13)
    study.read("lightning_logs", "val_acc", short_runs="complete")
    assert study.told == [("width=8", 13), ("width=64", 65)]


def test_hyperparameter_tags_construct_no_objects(create_study):
    Path("hparams.yaml").write_text("width: 8\nhook: !!python/object/apply:os.mkdir [created]\n")
    Path("metrics.csv").write_text("epoch,step,value\n0,2,0.5\n")
    study = create_study()
    study.read("metrics.csv")
    assert study.told == [("width=8", 0.5)]
    assert not Path("created").exists()
