"""Lightning does the predictor's work: each test fails if its part is bypassed."""

import inspect
import os
import random
import signal

import numpy as np
import pytest
import torch
from lightning import Trainer, seed_everything

from trp_lightning import ChebyshevBudget, ChoiceSpace, Predictor, Study
from trp_lightning.predictors.data import ProxyBatch, TargetBatch, TargetPairsDataModule
from trp_lightning.predictors.trainer import _kept
from trp_lightning.study.learning_curve import ChebyshevCallback, nodes

SPACE = ChoiceSpace({"a": list(range(8)), "b": list(range(8))})
ARCHS = SPACE.enumerate()
SIZES = {"size": {arch: len(arch) + n for n, arch in enumerate(ARCHS)}}


def value(arch):
    return np.dot(list(SPACE.parse(arch).values()), [1, 0.37])


def taught(count=16, **arguments):
    study = Study(SPACE, "maximize", **arguments)
    for arch in SPACE.sample(count, np.random.default_rng(0)):
        study.tell(arch, value(arch))
    return study


@pytest.fixture
def steps(monkeypatch):
    """The epoch and the batch of each training step."""
    steps, training_step = [], Predictor.training_step

    def spy(self, batch):
        steps.append((self.current_epoch, batch))
        return training_step(self, batch)

    monkeypatch.setattr(Predictor, "training_step", spy)
    return steps


def test_both_stages_go_through_training_step_and_an_epoch_is_a_chebyshev_node(steps, tmp_path, monkeypatch):
    monkeypatch.setenv("TRP_CACHE_DIR", str(tmp_path))
    study = taught(
        scores={"size": {arch: value(arch) for arch in ARCHS}}, model_options={"pretrain_steps": 3}
    )
    assert [type(batch) for _, batch in steps] == [ProxyBatch] * 3
    steps.clear()
    study.estimated_tau(), study.top(), study.ask()
    sizes = [16, *nodes(4, 16)[:-1]]
    assert [(epoch, len(batch.observations)) for epoch, batch in steps] == list(enumerate(sizes))
    assert [len(batch.pairs) for _, batch in steps] == [size * (size - 1) for size in sizes]


def test_the_papers_model_takes_its_adam_steps_there_too(steps, monkeypatch):
    adam_steps, step = [], torch.optim.Adam.step
    monkeypatch.setattr(
        torch.optim.Adam, "step", lambda *a, **k: adam_steps.append(len(steps)) or step(*a, **k)
    )
    taught(model="trp_paper", model_options={"finetune_steps": 5}).top()
    assert adam_steps == [1, 2, 3, 4, 5] and {type(batch) for _, batch in steps} == {TargetBatch}


@pytest.mark.parametrize("model", ["trp", "trp_paper"])
def test_the_model_learns_from_the_pairs_that_the_datamodule_serves(model, monkeypatch):
    usual, serve = taught(model=model).predict(ARCHS), TargetPairsDataModule.__iter__

    def swapped(self):
        for batch in serve(self):
            batch.pairs.label = batch.pairs.label.flip(1)
            yield batch

    monkeypatch.setattr(TargetPairsDataModule, "__iter__", swapped)
    assert np.abs(taught(model=model).predict(ARCHS) - usual).max() > 0.01


@pytest.mark.parametrize("model", ["trp", "forest"])
@pytest.mark.parametrize("slope, enough", [(0.2, False), (0, True)])
def test_the_callbacks_taus_give_the_verdict(model, slope, enough, monkeypatch):
    def gather(self, trainer, predictor):
        size = len([self.observations, *self.subsets][trainer.current_epoch])
        self.taus[size].append(slope * np.log(size))

    monkeypatch.setattr(ChebyshevCallback, "on_train_epoch_end", gather)
    assert taught(8, model=model, budget=ChebyshevBudget(minimum=8)).enough() == enough


def test_a_users_training_runs_outside_our_trainer(tmp_path):
    def train(arch):
        callers.extend(frame.frame.f_locals.get("self") for frame in inspect.stack(0))
        return value(arch)

    callers = []
    Study(SPACE, "maximize", budget=12, storage=tmp_path).optimize(train)
    assert any(isinstance(caller, Study) for caller in callers)
    assert not any(isinstance(caller, Trainer) for caller in callers)


def test_the_users_seed_and_cluster_are_left_out_of_it(tmp_path, monkeypatch):
    usual = taught().predict(ARCHS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ | {"SLURM_NTASKS": "2", "SLURM_JOB_NAME": "job"})
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("the user's")
    seed_everything(5, verbose=False)
    random.random()
    state = random.getstate()
    np.testing.assert_array_equal(taught().predict(ARCHS), usual)
    assert random.getstate() == state and len(list(tmp_path.iterdir())) == 1


def test_ctrl_c_during_a_fit_stays_ctrl_c():
    class Slow(Predictor):
        def fit(self, observations, pairs):
            raise KeyboardInterrupt

    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        taught(model=Slow()).top()
    assert signal.getsignal(signal.SIGINT) == handler


@pytest.mark.parametrize("model", ["trp", "trp_paper"])
def test_torchs_global_settings_change_nothing(model):
    usual = taught(model=model).predict(ARCHS)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.device("meta"), torch.autocast("cpu"):
            study = taught(model=model)
            np.testing.assert_array_equal(study.predict(ARCHS), usual)
            assert study.ask() and study.estimated_tau() and torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("model", ["trp", "trp_paper"])
def test_single_fits_share_a_trainer_and_give_what_new_ones_would(model, monkeypatch, tmp_path):
    def scores(cache, before_each):
        monkeypatch.setenv("TRP_CACHE_DIR", str(tmp_path / cache))
        study, trainers = taught(12, model=model, scores=SIZES, model_options={"pretrain_steps": 3}), []
        for arch in ARCHS[:3]:
            before_each()
            study.tell(arch, value(arch))
            found = study.predict(ARCHS)
            trainers.append(study.predictor.trainer)
        return found, len(set(map(id, trainers)))

    (shared, one), (own, three) = scores("a", lambda: None), scores("b", vars(_kept).clear)
    assert (one, three) == (1, 3) and np.array_equal(shared, own)
