"""A ``LightningEvaluator`` records the metrics of the weights that it saves, also across a resume."""

import copy
import errno
import gc
import math
import time
import weakref
from contextlib import suppress
from functools import partial
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import (
    EarlyStopping,
    EMAWeightAveraging,
    LambdaCallback,
    LearningRateFinder,
    ModelCheckpoint,
    ModelPruning,
    OnExceptionCheckpoint,
    StochasticWeightAveraging,
    Timer,
)
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.strategies import DDPStrategy
from torch import nn
from torch.nn.utils import prune
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import SumMetric

from trp_lightning import ChoiceSpace, InputError, LightningEvaluator, ReportCallback, Study, Trial

INPUTS = torch.randn(24, 3, generator=torch.Generator().manual_seed(0))
TARGETS = INPUTS[:, :1] * INPUTS[:, 1:2] + 2
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
BEST_CHECKPOINT = partial(ModelCheckpoint, monitor="val_loss")


class Model(lightning.LightningModule):
    """Three batches an epoch. Its training depends on the random states and on a plateau scheduler."""

    def __init__(self, lr, norm=nn.Identity):
        super().__init__()
        self.save_hyperparameters("lr")
        self.layers = nn.Sequential(nn.Linear(3, 8), norm(8), nn.Tanh(), nn.Dropout(0.2), nn.Linear(8, 1))
        self.epoch_count = SumMetric()

    def forward(self, inputs):
        return self.layers(inputs)

    def training_step(self, batch):
        return nn.functional.mse_loss(self(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log_dict({"val_loss": self.training_step(batch), "norm": compute_norm(self)})

    def on_train_epoch_end(self):
        self.epoch_count.update(1)
        self.log("epoch_count", self.epoch_count.compute())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr, momentum=0.5)


class PlateauModel(Model):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "min", 0.5, patience=0)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "epoch_count"}}


class FreezingModel(Model):
    def on_train_epoch_start(self):
        if self.current_epoch == 1:
            self.layers[0].requires_grad_(False)
            self.layers[3].eval()


class OvershootingModel(Model):
    """Its validation loss is lowest in the second epoch, since it ascends the gradient after that."""

    def training_step(self, batch):
        loss = super().training_step(batch)
        return -loss if self.training and self.current_epoch >= 2 else loss


class Meter:
    def __init__(self, layer):
        self.layer = layer
        self.norms = []

    def update(self):
        self.norms.append(self.layer.weight.norm())


class StatefulModel(Model):
    """Its loss depends on attributes that no ``state_dict`` holds."""

    def __init__(self, lr, meter_class=Meter):
        super().__init__(lr)
        self.validation_count = 0
        self.first_loss = None  # the sanity check sets it
        self.meter = meter_class(self.layers[0])
        self.generator = np.random.default_rng(0)
        self.hparams.scale = 1.0
        self.transform = lambda loss: loss

    def on_train_start(self):
        self.initial_weight = self.layers[0].weight.detach().clone()
        self.weight_view = self.layers[0].weight.data

    def on_train_epoch_start(self):
        self.meter.update()
        self.hparams.scale *= 0.9
        self.layers[3].p *= 0.5
        self.weight_view *= 0.99

    def training_step(self, batch):
        loss = super().training_step(batch)
        if not self.training:
            return loss
        loss = loss + (self.layers[0].weight - self.initial_weight).square().sum()
        factor = self.hparams.scale * self.generator.random() * self.validation_count / self.first_loss
        return loss * factor / sum(self.meter.norms).item()

    def validation_step(self, batch):
        super().validation_step(batch)
        self.validation_count += 1
        self.first_loss = self.first_loss or self.training_step(batch).item()


class ManualModel(Model):
    def __init__(self, lr):
        super().__init__(lr)
        self.automatic_optimization = False

    def on_train_start(self):
        self.optimizer = self.optimizers()
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimizer.optimizer, 3, 0.5)

    def training_step(self, batch):
        loss = super().training_step(batch)
        if self.training:
            self.optimizer.zero_grad()
            self.manual_backward(loss)
            self.optimizer.step()
        return loss

    def on_train_epoch_end(self):
        super().on_train_epoch_end()
        self.scheduler.step()


class AnnealedModel(Model):
    temperature = 1.0

    def forward(self, inputs):
        return self.layers(inputs) * self.temperature

    def on_train_epoch_end(self):
        super().on_train_epoch_end()
        self.temperature *= np.float64(0.9)
        if self.current_epoch == 0:
            self.trainer.gradient_clip_val = 0.5
            self.trainer.fit_loop.max_epochs += 1


def create_compiled_model(lr):
    return torch.compile(Model(lr), backend="eager")


class PrunedModel(Model):
    def __init__(self, lr):
        super().__init__(lr)
        prune.l1_unstructured(self.layers[4], "weight", 0.25)


class RestoreBest(lightning.Callback):
    """Early stopping as users write it, without a ``state_dict``."""

    best_loss = math.inf
    wait_count = 0

    def on_validation_end(self, trainer, module):
        loss = trainer.callback_metrics["val_loss"]
        self.wait_count += 1
        if loss < self.best_loss:
            self.best_loss = loss
            self.best_layers = copy.deepcopy(module.layers)
            self.wait_count = 0
        trainer.should_stop |= self.wait_count == 2

    def on_train_end(self, trainer, module):
        module.layers.load_state_dict(self.best_layers.state_dict())


class ShadowWeights(lightning.Callback):
    """Validates an average of the weights, and never copies it into the module."""

    def on_train_start(self, trainer, module):
        self.shadow = copy.deepcopy(module.state_dict())

    def on_train_batch_end(self, trainer, module, *_):
        self.shadow = {name: (self.shadow[name] + value) / 2 for name, value in module.state_dict().items()}

    def on_validation_start(self, trainer, module):
        self.backup = copy.deepcopy(module.state_dict())
        module.load_state_dict(getattr(self, "shadow", self.backup))

    def on_validation_end(self, trainer, module):
        module.load_state_dict(self.backup)


class Data(lightning.LightningDataModule):
    def train_dataloader(self):
        return DataLoader(TensorDataset(INPUTS, TARGETS), 8, shuffle=True)

    def val_dataloader(self):
        return DataLoader(TensorDataset(INPUTS, TARGETS), 24)


def compute_loss(module):
    return nn.functional.mse_loss(module.eval()(INPUTS), TARGETS).item()


def compute_norm(module):
    return module.layers[0].weight.norm().item()


def shrink_weights(trainer, module):
    with torch.no_grad():
        module.layers[0].weight /= 2


def stop_at_step(step):
    def stop(trainer, *_):
        trainer.should_stop |= trainer.global_step == step

    return LambdaCallback(on_train_batch_end=stop)


def create_study(storage="study", direction="minimize", **arguments):
    return Study(
        ChoiceSpace({"lr": [0.05, 0.06]}), direction, "search", evaluations=1, storage=storage, **arguments
    )


def optimize(module, options, monitor=("val_loss", "norm", "epoch_count"), data=None, **arguments):
    evaluator = LightningEvaluator(module, data or Data(), monitor, {"accelerator": "cpu"} | options)
    study = create_study(**arguments)
    study.optimize(evaluator)
    return study, evaluator


def get_results(study):
    trial = study.history.trials[-1]
    assert trial.state == "complete", trial.cause
    return {"val_loss": trial.value, **trial.results}


def assert_results_match_weights(study, evaluator):
    module = evaluator.load(study)
    results = get_results(study)
    assert results["val_loss"] == pytest.approx(compute_loss(module), rel=1e-5)
    assert results["norm"] == pytest.approx(compute_norm(module), rel=1e-5)


@pytest.fixture(autouse=True)
def _change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def interrupt_at_step(monkeypatch):
    """Return a function that makes one training fail with an I/O error, and returns the trained steps."""

    def interrupt(step, error=None):
        trained_steps = []
        errors = [error or OSError(errno.EIO, "Input/output error")]

        def on_train_batch_start(module, *_):
            if not isinstance(module, Model):  # the study's predictor
                return
            if module.global_step == step and errors:
                raise errors.pop()
            trained_steps.append(module.global_step)

        monkeypatch.setattr(lightning.LightningModule, "on_train_batch_start", on_train_batch_start)
        return trained_steps

    return interrupt


SWA = StochasticWeightAveraging(0.05, swa_epoch_start=2, annealing_epochs=1)
PRUNING = partial(ModelPruning, "l1_unstructured", amount=0.2, use_lottery_ticket_hypothesis=False)
BATCH_NORM_MODEL = partial(Model, norm=nn.BatchNorm1d)
# By name: the module, the Trainer's options, and the expected number of epochs.
SETUPS = {
    "plain": (Model, {"max_epochs": 4}, 4),
    "max_steps": (Model, {"max_steps": 11}, 4),
    "max_steps_and_epochs": (Model, {"max_steps": 100, "max_epochs": 4}, 4),
    "every_third_epoch": (Model, {"max_epochs": 4, "check_val_every_n_epoch": 3}, 4),
    "every_second_batch": (Model, {"max_epochs": 4, "val_check_interval": 2}, 4),
    "across_epochs": (Model, {"max_epochs": 4, "val_check_interval": 5, "check_val_every_n_epoch": None}, 4),
    "reloaded_data": (Model, {"max_epochs": 4, "reload_dataloaders_every_n_epochs": 2}, 4),
    "accumulation": (Model, {"max_epochs": 5, "accumulate_grad_batches": 2}, 5),
    "stop_between_validations": (
        Model,
        {"max_epochs": 9, "check_val_every_n_epoch": 3, "callbacks": [stop_at_step(11)]},
        4,
    ),
    "swa": (Model, {"max_epochs": 4, "callbacks": [SWA]}, 4),
    "swa_batch_norm": (BATCH_NORM_MODEL, {"max_epochs": 4, "callbacks": [SWA]}, 5),
    "ema": (BATCH_NORM_MODEL, {"max_epochs": 4, "callbacks": [EMAWeightAveraging(decay=0.7)]}, 4),
    "plateau": (PlateauModel, {"max_epochs": 5}, 5),
    "plateau_max_steps": (PlateauModel, {"max_steps": 15}, 5),
    "freezing": (FreezingModel, {"max_epochs": 4}, 4),
    "early_stopping": (
        OvershootingModel,
        {"max_epochs": 20, "callbacks": [EarlyStopping("val_loss", patience=2)]},
        4,
    ),
    "deferred_stop": (Model, {"max_epochs": 9, "min_epochs": 4, "callbacks": [stop_at_step(2)]}, 4),
    "best_epoch": (OvershootingModel, {"max_epochs": 4, "callbacks": [BEST_CHECKPOINT()]}, 2),
    "best_within_epoch": (
        OvershootingModel,
        {"max_epochs": 4, "val_check_interval": 2, "callbacks": [BEST_CHECKPOINT()]},
        2,
    ),
    "best_ema_weights_only": (
        OvershootingModel,
        {
            "max_epochs": 4,
            "callbacks": [EMAWeightAveraging(decay=0.3), BEST_CHECKPOINT(save_weights_only=True)],
        },
        2,
    ),
    "attributes": (StatefulModel, {"max_epochs": 4}, 4),
    "annealing": (AnnealedModel, {"max_epochs": 4}, 5),
    "manual_optimization": (ManualModel, {"max_epochs": 5}, 5),
    "callback_attributes": (OvershootingModel, {"max_epochs": 9, "callbacks": [RestoreBest()]}, 4),
    "shadow_weights": (Model, {"max_epochs": 4, "callbacks": [ShadowWeights()]}, 4),
    "pruning": (Model, {"max_epochs": 4, "callbacks": [PRUNING()]}, 4),
    "pruning_lottery_ticket": (
        Model,
        {"max_epochs": 4, "callbacks": [PRUNING(use_lottery_ticket_hypothesis=True)]},
        4,
    ),
    "pruning_not_permanent": (
        Model,
        {"max_epochs": 4, "callbacks": [PRUNING(make_pruning_permanent=False)]},
        4,
    ),
    "pruning_best_epoch": (
        OvershootingModel,
        {"max_epochs": 4, "callbacks": [PRUNING(), BEST_CHECKPOINT()]},
        2,
    ),
    "pruned_in_constructor": (PrunedModel, {"max_epochs": 4}, 4),
    "best_and_worst_checkpoints": (
        OvershootingModel,
        {"max_epochs": 4, "callbacks": [BEST_CHECKPOINT(mode="max"), BEST_CHECKPOINT(save_top_k=-1)]},
        2,
    ),
    "disabled_checkpoint": (
        OvershootingModel,
        {"max_epochs": 4, "callbacks": [BEST_CHECKPOINT(save_top_k=0)]},
        4,
    ),
    "other_monitor": (
        OvershootingModel,
        {"max_epochs": 4, "callbacks": [ModelCheckpoint(monitor="norm")]},
        4,
    ),
}


@pytest.mark.parametrize("name", SETUPS)
def test_result_matches_loaded_weights_with_and_without_resume(name, interrupt_at_step):
    module, options, epoch_count = SETUPS[name]
    expected, evaluator = optimize(module, options, storage="uninterrupted")
    assert_results_match_weights(expected, evaluator)
    assert get_results(expected)["epoch_count"] == epoch_count

    trained_steps = interrupt_at_step(7)
    resumed, evaluator = optimize(module, options)
    assert resumed.trials.state.tolist() == ["interrupted", "complete"]
    assert trained_steps.count(3) == 1
    assert_results_match_weights(resumed, evaluator)
    assert get_results(resumed) == get_results(expected)
    assert resumed.history.trials[1].curve == expected.history.trials[0].curve
    assert not list(Path("study").glob("trainings/*/last.ckpt"))


@pytest.mark.parametrize(
    "options",
    [
        {"max_epochs": 9, "check_val_every_n_epoch": 3, "callbacks": [Timer({"seconds": 0})]},
        {"max_epochs": 3, "callbacks": [ShadowWeights()]},
        {"max_epochs": 4, "callbacks": [ShadowWeights(), BEST_CHECKPOINT()]},
        {"max_epochs": 4, "callbacks": [SWA, BEST_CHECKPOINT()], "enable_progress_bar": True},
        {"max_epochs": 2, "callbacks": [LambdaCallback(on_train_epoch_end=shrink_weights)]},
    ],
)
def test_result_matches_loaded_weights(options):
    assert_results_match_weights(*optimize(Model, options, monitor=["val_loss", "norm"], steps=4))


@pytest.mark.parametrize("hook", ["on_train_end", "on_fit_end"])
def test_weights_changed_by_final_hook_are_saved_and_validated(hook):
    module = type("ShrinkingModel", (Model,), {hook: lambda self: shrink_weights(None, self)})
    unchanged, _ = optimize(Model, {"max_epochs": 2}, storage="unchanged")
    study, evaluator = optimize(module, {"max_epochs": 2, "enable_progress_bar": True})
    assert_results_match_weights(study, evaluator)
    assert get_results(study)["norm"] == pytest.approx(get_results(unchanged)["norm"] / 2)


def test_resume_with_learning_rate_finder_equals_uninterrupted_training(interrupt_at_step):
    options = {"max_epochs": 4, "callbacks": [LearningRateFinder(num_training_steps=5)]}
    expected, _ = optimize(Model, options, storage="uninterrupted")
    interrupt_at_step(7)
    resumed, _ = optimize(Model, options)
    assert resumed.trials.state.tolist() == ["interrupted", "complete"]
    assert get_results(resumed) == get_results(expected)


class SeededData(Data):
    def __init__(self, batch_size=8, targets=TARGETS):
        super().__init__()
        self.batch_size = batch_size
        self.dataset = TensorDataset(INPUTS, targets)

    def train_dataloader(self):
        return DataLoader(
            self.dataset, self.batch_size, shuffle=True, generator=torch.Generator().manual_seed(1)
        )


@pytest.mark.parametrize("module, data", [(Model, SeededData), (StatefulModel, Data)])
def test_two_resumes_equal_uninterrupted_training(module, data, interrupt_at_step):
    expected, _ = optimize(module, {"max_epochs": 5}, data=data, storage="uninterrupted")
    for step in 4, 10:
        interrupt_at_step(step, KeyboardInterrupt())
        with pytest.raises(KeyboardInterrupt):
            optimize(module, {"max_epochs": 5}, data=data)
    resumed, _ = optimize(module, {"max_epochs": 5}, data=data)
    assert get_results(resumed) == get_results(expected)


def test_resume_keeps_double_precision(interrupt_at_step):
    options = {"max_epochs": 4, "precision": "64-true"}
    expected, _ = optimize(Model, options, storage="uninterrupted")
    interrupt_at_step(7)
    assert get_results(optimize(Model, options)[0]) == get_results(expected)


def test_compiled_module_is_trained_and_loaded():
    study, evaluator = optimize(create_compiled_model, {"max_epochs": 1})
    assert type(evaluator.load(study)) is Model
    assert_results_match_weights(study, evaluator)


def test_resume_keeps_start_time_and_shared_list_of_current_run(interrupt_at_step):
    start_times = []
    observed = []

    class TimedModel(Model):
        def __init__(self, lr):
            super().__init__(lr)
            self.observed = observed

        def on_train_start(self):
            self.start_time = time.perf_counter()
            start_times.append(self.start_time)

        def on_train_epoch_start(self):
            self.observed.append(self.start_time)

    interrupt_at_step(7)
    optimize(TimedModel, {"max_epochs": 4})
    assert observed == [start_times[0]] * 3 + [start_times[1]] * 2


@pytest.mark.parametrize("callback", [SWA, PRUNING(apply_pruning=lambda epoch: epoch < 3)])
def test_weights_equal_those_of_plain_trainer(callback):
    study, evaluator = optimize(Model, {"max_epochs": 4, "callbacks": [callback]})
    lightning.seed_everything(0)
    expected = Model(**study.params(study.best()[0]))
    lightning.seed_everything(0)
    lightning.Trainer(accelerator="cpu", max_epochs=4, callbacks=[copy.deepcopy(callback)], **QUIET).fit(
        expected, Data()
    )
    torch.testing.assert_close(evaluator.load(study).state_dict(), expected.state_dict())


def test_validated_weights_are_not_validated_again():
    epochs = []
    counter = LambdaCallback(on_validation_end=lambda trainer, module: epochs.append(trainer.current_epoch))
    optimize(Model, {"max_epochs": 3, "num_sanity_val_steps": 0, "callbacks": [counter]})
    assert epochs == [0, 1, 2]


@pytest.mark.parametrize("mode, direction", [("min", "minimize"), ("max", "maximize")])
def test_best_epoch_equals_that_of_model_checkpoint(mode, direction):
    class ConfiguredModel(OvershootingModel):
        def configure_callbacks(self):
            return BEST_CHECKPOINT(dirpath="checkpoints", mode=mode)

    study, _ = optimize(ConfiguredModel, {"max_epochs": 5}, direction=direction, steps=5)
    (path,) = Path("checkpoints").iterdir()
    expected = torch.load(path, weights_only=False)
    actual = torch.load("study/winner.ckpt", weights_only=False)
    assert actual["epoch"] == expected["epoch"]
    torch.testing.assert_close(actual["state_dict"], expected["state_dict"])
    assert study.history.trials[0].curve[5] == study.best()[1]


def test_checkpoint_mode_that_contradicts_direction_is_refused():
    with pytest.raises(InputError, match=r"mode='min'.*direction='maximize'.*Pass mode='max'"):
        optimize(Model, {"max_epochs": 2, "callbacks": [BEST_CHECKPOINT()]}, direction="maximize")


def test_divergence_after_best_epoch_keeps_best_result():
    class DivergingModel(Model):
        def on_train_epoch_start(self):
            if self.current_epoch == 2:
                nn.init.constant_(self.layers[0].weight, math.nan)

    options = {"max_epochs": 9, "callbacks": [EarlyStopping("val_loss"), BEST_CHECKPOINT()]}
    assert_results_match_weights(*optimize(DivergingModel, options, steps=9))


@pytest.mark.parametrize("callbacks", [[], [SWA]])
def test_main_metric_logged_at_epoch_end_matches_weights(callbacks, caplog):
    class LateModel(Model):
        def validation_step(self, batch):
            self.loss = self.training_step(batch)

        def on_train_epoch_end(self):
            self.log("val_loss", self.loss)

    study, evaluator = optimize(LateModel, {"max_epochs": 4, "callbacks": callbacks}, monitor="val_loss")
    assert study.best()[1] == pytest.approx(compute_loss(evaluator.load(study)), rel=1e-5)
    assert ("before the change" in caplog.text) == bool(callbacks)


def test_load_restores_state_of_checkpoint_hooks():
    class CalibratedModel(Model):
        def on_save_checkpoint(self, checkpoint):
            checkpoint["threshold"] = self.global_step

        def on_load_checkpoint(self, checkpoint):
            self.threshold = checkpoint["threshold"]

    study, evaluator = optimize(CalibratedModel, {"max_epochs": 2})
    assert evaluator.load(study).threshold == 6


class AbsoluteErrorModel(Model):
    def training_step(self, batch):
        return nn.functional.l1_loss(self(batch[0]), batch[1])


class DecayedModel(Model):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr, momentum=0.5, weight_decay=0.1)


class DropoutModel(Model):
    def __init__(self, lr):
        super().__init__(lr)
        self.layers[3].p = 0.5


@pytest.mark.parametrize(
    "module, data, changed_name",
    [
        (AbsoluteErrorModel, SeededData, "training_step"),
        (DecayedModel, SeededData, "optimizer"),
        (PlateauModel, SeededData, "scheduler"),
        (DropoutModel, SeededData, "layer options"),
        (Model, partial(SeededData, batch_size=9), "batch_size"),
        (Model, partial(SeededData, targets=TARGETS + 1), "dataset"),
    ],
)
def test_checkpoint_of_changed_training_is_not_continued(
    module, data, changed_name, interrupt_at_step, caplog
):
    expected, _ = optimize(module, {"max_epochs": 4}, data=data, storage="expected")
    interrupt_at_step(7, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        optimize(Model, {"max_epochs": 4}, data=SeededData)
    study, _ = optimize(module, {"max_epochs": 4}, data=data)
    assert get_results(study) == get_results(expected)
    assert study.history.trials[1].curve == expected.history.trials[0].curve
    assert f"written with another {changed_name}." in caplog.text


def test_best_value_of_changed_validation_is_not_kept(interrupt_at_step):
    class RescaledModel(OvershootingModel):
        def validation_step(self, batch):
            self.log("val_loss", 100 * self.training_step(batch))

    options = {"max_epochs": 4, "callbacks": [BEST_CHECKPOINT()]}
    interrupt_at_step(7, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        optimize(OvershootingModel, options, monitor="val_loss")
    study, evaluator = optimize(RescaledModel, options, monitor="val_loss")
    assert study.best()[1] == pytest.approx(100 * compute_loss(evaluator.load(study)), rel=1e-5)


def test_attribute_of_missing_class_does_not_restart_training(interrupt_at_step, monkeypatch, caplog):
    trained_steps = interrupt_at_step(7, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        optimize(StatefulModel, {"max_epochs": 4})
    monkeypatch.delitem(globals(), "Meter")
    optimize(StatefulModel, {"max_epochs": 4})
    assert trained_steps[7:] == list(range(6, 12))
    assert "resumes without module.meter (" in caplog.text


def test_checkpoint_omits_study_held_by_module(interrupt_at_step):
    study = create_study("private_location")

    class ObservingModel(Model):
        def on_train_epoch_start(self):
            self.study = study

    interrupt_at_step(7, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        optimize(ObservingModel, {"max_epochs": 4})
    (path,) = Path("study").rglob("last.ckpt")
    assert b"private_location" not in path.read_bytes()


def test_checkpoint_is_continued_with_warning_after_other_change(interrupt_at_step, caplog):
    trained_steps = interrupt_at_step(7, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        optimize(PlateauModel, {"max_epochs": 4, "logger": CSVLogger("logs", "monday")})
    optimize(PlateauModel, {"max_epochs": 5, "logger": CSVLogger("logs", "tuesday")})
    assert trained_steps[7:] == list(range(6, 15))
    assert "another version of the code" in caplog.text


@pytest.mark.parametrize("damage", ["truncated", "wrong_shape"])
def test_unusable_checkpoint_restarts_training(damage, interrupt_at_step, caplog):
    trained_steps = interrupt_at_step(7, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        optimize(Model, {"max_epochs": 4})
    (path,) = Path("study").rglob("last.ckpt")
    if damage == "truncated":
        path.write_bytes(path.read_bytes()[:9000])
    else:
        checkpoint = torch.load(path, weights_only=False)
        checkpoint["state_dict"]["layers.0.bias"] = torch.ones(1)
        torch.save(checkpoint, path)
    assert_results_match_weights(*optimize(Model, {"max_epochs": 4}))
    assert trained_steps[7:] == list(range(12))
    assert "first epoch again" in caplog.text


def test_unrelated_error_on_resume_keeps_checkpoint(interrupt_at_step, monkeypatch):
    interrupt_at_step(7, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        optimize(Model, {"max_epochs": 4})
    (path,) = Path("study").rglob("last.ckpt")
    content = path.read_bytes()
    monkeypatch.setattr(
        lightning.LightningModule, "on_fit_start", lambda module: isinstance(module, Model) and 1 / 0
    )
    with suppress(InputError):
        optimize(Model, {"max_epochs": 4})
    assert "ZeroDivisionError" in Study.load("study").history.trials[1].cause
    assert path.read_bytes() == content


@pytest.mark.parametrize("callbacks", [[], [OnExceptionCheckpoint(".", "hpc_ckpt_1")]])
def test_checkpoint_of_another_training_is_not_loaded(callbacks, monkeypatch):
    expected, _ = optimize(Model, {"max_epochs": 2}, storage="expected")
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, **QUIET)
    trainer.fit(Model(0.3), Data())
    trainer.save_checkpoint("hpc_ckpt_1.ckpt")
    monkeypatch.setenv("SLURM_NTASKS", "1")
    monkeypatch.setenv("SLURM_JOB_NAME", "search")
    study, _ = optimize(Model, {"max_epochs": 2, "default_root_dir": ".", "callbacks": callbacks})
    assert get_results(study) == get_results(expected)


def test_choice_of_module_is_not_merged_by_unrelated_build():
    space = ChoiceSpace({"lr": [0.01, 0.02]}, lambda config: nn.Linear(3, 1), (3,))
    evaluator = LightningEvaluator(Model, Data(), "val_loss", {"max_epochs": 1})
    assert list(evaluator.space(space).training_choices) == ["lr"]


def test_finished_modules_are_freed():
    modules = weakref.WeakSet()
    live_counts = []

    def count_modules(trainer, module):
        modules.add(module)
        live_counts.append(len(modules))
        if len(live_counts) == 2:
            raise ValueError("a failed training is freed too")

    options = {"max_epochs": 1, "callbacks": [LambdaCallback(on_train_start=count_modules)]}
    study = Study(ChoiceSpace({"lr": [0.01, 0.02, 0.03]}), "minimize", "search", evaluations=3)
    gc.disable()
    try:
        study.optimize(LightningEvaluator(Model, Data(), "val_loss", options))
    finally:
        gc.enable()
    assert live_counts == [1, 1, 1]
    assert not modules


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "ddp_spawn"},
        {"strategy": "fsdp"},
        {"strategy": "deepspeed_stage_2"},
        {"strategy": DDPStrategy(start_method="fork")},
        {"num_nodes": 2},
    ],
)
def test_unsupported_strategy_error_gives_remedy(options):
    with pytest.raises(InputError, match=r"strategy='auto'.*devices=1.*workers"):
        optimize(Model, {"max_epochs": 1} | options)


@pytest.mark.parametrize("strategy, devices", [("ddp_fork", 1), ("ddp_spawn", 1), ("ddp", 2), ("auto", 2)])
def test_report_callback_refuses_training_in_child_processes(strategy, devices, monkeypatch):
    launcher = "lightning.pytorch.strategies.launchers._SubprocessScriptLauncher.launch"
    monkeypatch.setattr(launcher, lambda *args, **kwargs: pytest.fail("the script was started again"))
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("MASTER_PORT", "0")

    def train(arch, trial):
        callbacks = [ReportCallback(trial, "val_loss")]
        options = {"accelerator": "cpu", "devices": devices, "strategy": strategy, "max_epochs": 1}
        lightning.Trainer(callbacks=callbacks, **options, **QUIET).fit(Model(**trial.params), Data())

    study = create_study()
    with pytest.raises(InputError, match="devices=1"):
        study.optimize(train)
    assert not study.told


@pytest.mark.parametrize(
    "options, expected_steps",
    [
        ({"max_steps": 2}, [12]),
        ({"max_steps": 4}, [9, 12]),
        ({"max_epochs": 3, "check_val_every_n_epoch": 2}, [8, 12]),
        ({"max_epochs": 3, "callbacks": [SWA]}, [4, 8, 12, 12]),
    ],
)
def test_report_callback_ends_with_metrics_of_final_weights(options, expected_steps):
    reports = []
    trial = Trial("a", steps=12, reporter=lambda value, step: bool(reports.append((value, step))))
    callback = ReportCallback(trial, "val_loss", "epoch_count")
    module = Model(0.05)
    options = options | {"callbacks": [callback, *copy.deepcopy(options.get("callbacks", []))]}
    trainer = lightning.Trainer(accelerator="cpu", **options, **QUIET)
    trainer.fit(module, Data())
    assert [step for _, step in reports] == expected_steps
    assert reports[-1][0] == callback.value == pytest.approx(compute_loss(module), rel=1e-5)
    assert callback.metrics["epoch_count"] == trainer.current_epoch


def test_report_callback_result_equals_best_model_score():
    checkpoint = BEST_CHECKPOINT(dirpath="checkpoints")

    def train(arch, trial):
        callbacks = [ReportCallback(trial, "val_loss"), checkpoint, EarlyStopping("val_loss", patience=2)]
        options = QUIET | {"accelerator": "cpu", "max_epochs": 9, "enable_checkpointing": True}
        lightning.Trainer(callbacks=callbacks, **options).fit(OvershootingModel(**trial.params), Data())

    study = create_study()
    study.optimize(train)
    best = OvershootingModel.load_from_checkpoint(checkpoint.best_model_path)
    assert study.best()[1] == checkpoint.best_model_score.item() == pytest.approx(compute_loss(best))


def test_report_callback_leaves_early_stopping_callback_accessible():
    early_stopping = EarlyStopping("val_loss")
    callbacks = [ReportCallback(Trial("a", reporter=lambda *_: False), "val_loss"), early_stopping]
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, callbacks=callbacks, **QUIET)
    trainer.fit(Model(0.05), Data())
    assert trainer.early_stopping_callback is early_stopping
