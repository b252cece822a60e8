"""The user's own LightningModule."""

import multiprocessing
import signal
import sys
from pathlib import Path

import lightning
import pytest
import pytorch_lightning
import torch
from torch import nn
from torch.utils.data import TensorDataset

from trp_lightning import ChoiceSpace, InputError, LightningEvaluator, ReportCallback, Study, Trial
from trp_lightning.plugins import source_of

CHOICES = {"width": [2, 4, 8, 16], "lr": [1e-4, 1e-3, 1e-2, 0.1]}
INPUTS = torch.randn(32, 3, generator=torch.Generator().manual_seed(0)) + 5
QUIET = {
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


def kit(package=lightning):
    class Model(package.LightningModule):
        epochs, hook = [], staticmethod(lambda module: None)

        def __init__(self, width, lr):
            super().__init__()
            self.save_hyperparameters()
            self.layers = nn.Sequential(nn.Linear(3, width), nn.ReLU(), nn.Linear(width, 1))

        def forward(self, x):
            return self.layers(x)

        def on_train_epoch_start(self):
            self.hook(self)
            self.epochs.append(self.current_epoch)

        def training_step(self, batch):
            return (self(batch[0]) - batch[1]).square().mean()

        def validation_step(self, batch):
            self.log_dict({"val_loss": self.training_step(batch), "size": float(self.hparams.width)})

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), self.hparams.lr)

    def data(batch_size=16):
        rows = TensorDataset(INPUTS, INPUTS[:, :1])
        return package.LightningDataModule.from_datasets(rows, rows, batch_size=batch_size)

    return Model, data


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def search(evaluator, direction="minimize", choices=CHOICES, **arguments):
    arguments = {"evaluations": 2, "storage": "run", "metrics": []} | arguments
    return Study(evaluator.space(choices), direction, "search", **arguments)


def loss(module):
    return (module(INPUTS) - INPUTS[:, :1]).square().mean().item()


@pytest.mark.parametrize("package", [lightning, pytorch_lightning])
def test_a_search_stops_early_and_keeps_the_winner(package):
    model, data = kit(package)
    evaluator = LightningEvaluator(model, data(), "val_loss", {"max_epochs": 10, "min_epochs": 10})
    study = search(evaluator, evaluations=6, steps=evaluator.steps, metrics=None)
    assert (
        torch.isin(study.space.probe("width=2|lr=0.1").inputs, INPUTS).all()
        and len(study.metrics.columns) > 3
    )
    study.optimize(evaluator)
    assert "stopped" in set(study.trials.state) and len(model.epochs) <= study.trials.step.sum() + len(
        study.history.stopped
    )
    assert all(list(trial.curve) == list(range(1, trial.step + 1)) for trial in study.history.trials)
    assert loss(evaluator.load(study)) == pytest.approx(study.best()[1], rel=1e-4)
    assert loss(model.load_from_checkpoint("run/winner.ckpt")) == pytest.approx(study.best()[1], rel=1e-4)
    assert len(list(Path("run/trainings").rglob("*.ckpt"))) == 1 and [p.name for p in Path().iterdir()] == [
        "run"
    ]


@pytest.mark.parametrize("is_damaged", [False, True])
def test_an_interrupted_training_resumes_from_its_checkpoint(is_damaged):
    model, data = kit()

    def stop(module):
        if module.current_epoch == 3:
            raise KeyboardInterrupt

    model.hook = staticmethod(stop)
    evaluator = LightningEvaluator(model, data, "val_loss", {"max_epochs": 5})
    with pytest.raises(KeyboardInterrupt):
        search(evaluator, evaluations=1, steps=5).optimize(evaluator)
    model.hook = staticmethod(lambda module: None)
    if is_damaged:
        next(Path().rglob("last.ckpt")).write_bytes(b"PK")
    (study := search(evaluator, evaluations=1, steps=5)).optimize(evaluator)
    assert model.epochs == [0, 1, 2, *range(0 if is_damaged else 3, 5)]
    assert study.trials.state.tolist() == ["interrupted", "complete"] and study.cost == 1
    assert list(study.history.trials[1].curve) == [1, 2, 3, 4, 5]


def test_choices_reach_the_data_and_the_trainer_and_results_have_names():
    model, data = kit()
    evaluator = LightningEvaluator(
        lambda config: model(config["width"], 0.01),
        data,
        "val_loss",
        lambda epochs: {"max_epochs": epochs},
    )
    study = search(
        evaluator,
        {"val_loss": "minimize", "size": "minimize"},
        {"width": [2, 9], "batch_size": [8], "epochs": [2, 3]},
        evaluations=4,
    )
    study.optimize(evaluator)
    assert (study.trials["size"] == study.trials.width).all() and (
        study.trials.step == study.trials.epochs
    ).all()
    for row in study.front().itertuples():
        assert loss(evaluator.load(study, row.arch)) == pytest.approx(row.val_loss, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "steps", "reported"),
    [
        ({"max_epochs": 3}, None, [1, 2, 3]),
        ({"max_epochs": 4, "check_val_every_n_epoch": 2}, 4, [2, 4]),
        ({"max_epochs": 2, "val_check_interval": 0.5}, 100, [25, 50, 75, 100]),
        ({"max_steps": 6, "val_check_interval": 3, "check_val_every_n_epoch": None}, 6, [3, 6]),
    ],
)
def test_the_callback_alone_counts_in_the_studys_steps(options, steps, reported):
    (model, data), seen = kit(), []
    trial = Trial("a", steps=steps, reporter=lambda value, step: bool(seen.append(step)))
    lightning.Trainer(callbacks=[ReportCallback(trial, "val_loss")], **options, **QUIET).fit(
        model(2, 0.1), data()
    )
    assert seen == reported


def test_the_signal_that_submitit_ignores_does_not_end_a_training():
    model, data = kit()
    model.hook = staticmethod(lambda module: signal.raise_signal(signal.SIGTERM))
    evaluator = LightningEvaluator(model, data, "val_loss", {"max_epochs": 2})
    old = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        (study := search(evaluator)).optimize(evaluator)
    finally:
        signal.signal(signal.SIGTERM, old)
    assert study.trials.state.tolist() == ["complete"] * 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"monitor": "loss"}, "does not log 'loss'. It logs val_loss, size"),
        ({"trainer": {}}, "how long a training is"),
        ({"trainer": {"max_epoch": 2}}, "no option 'max_epoch'"),
        ({"trainer": {"max_epochs": 1, "devices": 4}}, "several workers"),
        ({"trainer": {"max_epochs": 1, "limit_val_batches": 0}}, "ran no validation"),
        ({"module": lambda config: nn.Linear(1, 1)}, "not a LightningModule"),
        ({"module": nn.Linear(1, 1)}, "a function or a class"),
        ({"data": [1]}, "must be a LightningDataModule"),
    ],
)
def test_a_mistake_is_named_and_bans_no_architecture(changes, message):
    model, data = kit()
    with pytest.raises(InputError, match=message):
        evaluator = LightningEvaluator(
            **{"module": model, "data": data, "monitor": "val_loss", "trainer": {"max_epochs": 1}} | changes
        )
        search(evaluator).optimize(evaluator)
    assert not Path("run").exists() or not Study.load("run").told


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"width": [2], "lr": [0.1], "learning_rate": [0.1, 1]}, "is named learning_rate"),
        ({"width": [2, 3]}, "missing a required argument: 'lr'"),
    ],
)
def test_a_choice_must_reach_something(choices, message):
    with pytest.raises(InputError, match=message):
        LightningEvaluator(*kit(), "val_loss", {"max_epochs": 1}).space(choices)


def test_the_monitor_must_be_the_main_result():
    evaluator = LightningEvaluator(*kit(), "val_loss", {"max_epochs": 1})
    with pytest.raises(InputError, match="main result is size, and monitor is val_loss"):
        search(evaluator, {"size": "maximize"}).optimize(evaluator)
    evaluator = LightningEvaluator(*kit(), ["val_loss", "size"], {"max_epochs": 1})
    (study := search(evaluator, {"size": "maximize"})).optimize(evaluator)
    assert all(trial.curve == {1: trial.value} for trial in study.history.trials[-2:])


def test_the_winner_follows_the_limits_and_a_changed_space():
    model, data = kit()
    evaluator = LightningEvaluator(
        lambda config: model(config["width"], 0.1), data, "val_loss", {"max_epochs": 2}
    )
    for most in 99, 4, 2:
        study = search(evaluator, choices={"width": [2, 4, 8, 16]}, evaluations=4, limits={"size": most})
        study.optimize(evaluator)
        assert loss(model.load_from_checkpoint("run/winner.ckpt")) == pytest.approx(study.best()[1], rel=1e-4)
    study = search(evaluator, choices={"width": [2, 4, 8, 16], "new": [0, 1]}, backfill={"new": 0})
    assert loss(evaluator.load(study)) == pytest.approx(study.best()[1], rel=1e-4)


@pytest.mark.parametrize(
    "options", [{"max_steps": 1}, {"max_steps": 3}, {"max_epochs": 3, "check_val_every_n_epoch": 2}]
)
def test_the_label_is_that_of_the_last_weights_beside_the_users_own_checkpoints(options):
    own = {"callbacks": [lightning.pytorch.callbacks.ModelCheckpoint(save_last=True)]}
    evaluator = LightningEvaluator(*kit(), "val_loss", options | own)
    (study := search(evaluator)).optimize(evaluator)
    assert loss(evaluator.load(study)) == pytest.approx(study.best()[1], rel=1e-4)


def test_a_random_split_is_the_same_for_every_architecture():
    (model, data), draws = kit(), set()

    def splitting():
        draws.add(torch.rand(1).item())
        return data()

    study = search(evaluator := LightningEvaluator(model, splitting, "val_loss", {"max_epochs": 1}))
    draws.clear()
    study.optimize(evaluator)
    assert len(draws) == 1


def test_a_module_without_forward_is_searched_without_metrics(caplog):
    model, data = kit()
    del model.forward
    model.training_step = lambda self, batch: (self.layers(batch[0]) - batch[1]).square().mean()
    evaluator = LightningEvaluator(model, data, "val_loss", {"max_epochs": 1})
    (study := search(evaluator, metrics=None)).optimize(evaluator)
    assert study.results.count() == 2 and "no forward" in caplog.text


def test_a_better_result_from_elsewhere_costs_no_weights():
    evaluator = LightningEvaluator(*kit(), "val_loss", {"max_epochs": 1})
    (study := search(evaluator, evaluations=2)).optimize(evaluator)
    arch, value = study.best()
    study.tell(next(other for other in study.space.enumerate() if other not in study.results), -1.0)
    study.optimize(evaluator)
    assert not Path("run/winner.ckpt").exists()
    assert loss(evaluator.load(study, arch)) == pytest.approx(value, rel=1e-4)


@pytest.mark.parametrize("has_build", [False, True])
@pytest.mark.parametrize(("reader", "networks"), [(None, 3), ("data", 4), ("config", 4), ("trainer", 4)])
def test_a_choice_that_the_training_gets_stays_real_where_the_module_skips_it(reader, networks, has_build):
    class Model(lightning.LightningModule):
        def __init__(self, config):
            super().__init__()
            self.layer = nn.Linear(3, config["size"] if config["kind"] == "sized" else 2)

        def forward(self, x):
            return self.layer(x)

    _, data = kit()
    datas = {"data": lambda size: data(size), "config": lambda config: data(config["size"])}
    trainer = (lambda size: {"max_epochs": size}) if reader == "trainer" else {"max_epochs": 1}
    evaluator = LightningEvaluator(Model, datas.get(reader, data()), "val_loss", trainer)
    choices = {"kind": ["sized", "fixed"], "size": [4, 8]}
    given = ChoiceSpace(choices, Model, (3,)) if has_build else choices
    assert len(search(evaluator, choices=given, evaluations=10).ask(10)) == networks


def test_an_edit_to_the_modules_file_shows_in_its_space():
    model, data = kit()
    space = LightningEvaluator(model, data, "val_loss", {"max_epochs": 1}).space(CHOICES)
    assert source_of(space.builder) == Path(__file__).read_text("utf-8")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
def test_a_loaders_workers_take_a_class_that_no_other_process_can_import():
    class Local(TensorDataset):
        pass

    def data():
        rows = Local(INPUTS, INPUTS[:, :1])
        return lightning.LightningDataModule.from_datasets(rows, rows, batch_size=16, num_workers=1)

    evaluator = LightningEvaluator(kit()[0], data, "val_loss", {"max_epochs": 1})
    (study := search(evaluator)).optimize(evaluator)
    assert list(study.trials.state) == ["complete"] * 2 and study.space.can_build
    assert multiprocessing.get_start_method(allow_none=True) != "fork"
