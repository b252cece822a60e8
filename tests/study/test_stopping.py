"""Trainings that report their curves: what is stopped, what that costs, and what is learned from it."""

import math
import socket
from dataclasses import replace

import numpy as np
import optuna
import pytest
import torch

from trp_lightning import ChoiceSpace, InputError, Study

SPACE = ChoiceSpace({"depth": list(range(1, 13)), "width": [8, 16, 32, 64, 128], "act": list("abcd")})
STEPS = 20


def final(arch):
    depth, width, act = SPACE.parse(arch).values()
    luck = np.random.default_rng([depth, width, ord(act)]).normal()
    return 70 + 3 * math.log(width) - (depth - 7) ** 2 / 4 + "abcd".index(act) + luck


def value_at(arch, step, head_start=0.0):
    """With a negative head start, the best are the last until the final steps."""
    return (
        final(arch)
        - 30 / (step + 1)
        + 30 / (STEPS + 1)
        + head_start * (final(arch) - 70) * (step < STEPS - 1)
    )


def trainer(steps=range(1, STEPS + 1), head_start=0.0):
    def train(arch, trial):
        for step in steps:
            if trial.report(value_at(arch, step, head_start), step):
                return None
        return final(arch)

    return train


def search(evaluations=8, **arguments):
    return Study(
        SPACE, **{"direction": "maximize", "steps": STEPS} | arguments, goal="search", evaluations=evaluations
    )


def run_until_stopped(study, arch, value=value_at):
    return next((step for step in range(1, STEPS + 1) if study.report(arch, value(arch, step), step)), None)


@pytest.fixture
def begun(task):
    """A study that has finished three trainings, and so may stop the next."""
    study = search(storage="run")
    for arch in ["depth=7|width=128|act=d", "depth=6|width=32|act=b", "depth=4|width=16|act=c"]:
        assert run_until_stopped(study, arch) is None
        study.tell(arch, final(arch))
    return study


POOR = "depth=1|width=8|act=a"


@pytest.mark.parametrize(
    "steps", [range(1, STEPS + 1), range(STEPS), [3, 4, 9, 17], [1, 2, 1, 2, 3, 7, 12, 20]]
)
def test_a_search_tries_many_more_within_its_cost(task, steps):
    (study := search()).optimize(trainer(steps))
    trials = study.trials
    stopped = trials[trials.state == "stopped"]
    assert 7 < study.cost <= 8 and len(trials) >= 12 and study.enough() and trials.arch.is_unique
    assert study.cost == pytest.approx(
        (trials.state == "complete").sum() + (stopped.step + (0 in steps)).sum() / STEPS
    )
    assert stopped.value.tolist() == list(map(value_at, stopped.arch, stopped.step, strict=True))
    assert set(study.results.index).isdisjoint(stopped.arch) and study.best()[1] == final(study.best()[0])
    assert sum(final(arch) > study.best()[1] for arch in SPACE.enumerate()) < 4


def test_a_loss_is_stopped_as_its_negative_is(task):
    def loss(arch, trial):
        return next((None for s in range(1, STEPS) if trial.report(-value_at(arch, s), s)), -final(arch))

    (high := search()).optimize(trainer(range(1, STEPS)))
    (low := search(direction="minimize")).optimize(loss)
    assert low.trials[["arch", "state", "step"]].equals(high.trials[["arch", "state", "step"]])


def test_where_slow_starters_win_it_learns_to_let_them_finish(task):
    (study := search(16)).optimize(trainer(head_start=-2.0))
    assert (study.trials.state[-8:] == "complete").all()
    assert sum(final(arch) > study.best()[1] for arch in SPACE.enumerate()) < 8


def test_a_ranking_learns_from_stopped_trainings(task):
    taus = []
    for steps in STEPS, None:
        (study := Study(SPACE, "maximize", budget=8, steps=steps)).optimize(trainer())
        taus.append(np.corrcoef(study.predict(archs := SPACE.enumerate()), list(map(final, archs)))[0, 1])
        assert 7 < study.cost <= 8 and ("stopped" in set(study.trials.state)) == bool(steps)
    assert taus[0] > taus[1]


@pytest.mark.parametrize("storage", ["run", "sqlite:///study.db"])
def test_curves_are_stored_and_a_resumed_or_saved_study_goes_on_alike(task, storage):
    (first := search(6, storage=storage)).optimize(trainer())
    first.save("copy.json")
    for other in Study.load(storage), Study.load("copy.json"):
        assert other.history.trials[4].curve == first.history.trials[4].curve != {}
        assert (other.cost, other.top(9)) == (first.cost, first.top(9))
    assert search(steps=None, storage=storage).top(9) == first.top(9)
    (arch,) = (second := search(storage=storage)).ask()
    second.report(arch, 99.0, 1)
    assert search(storage=storage).history.running[arch].curve == {1: 99.0}


def test_no_tell_is_owed_and_one_of_the_last_report_is_not_final(begun):
    step = run_until_stopped(begun, POOR)
    assert step < STEPS / 2 and not begun.pending and begun.cost == 3 + step / STEPS
    begun.tell(POOR, value_at(POOR, step))
    assert POOR not in begun.results and len(begun.trials) == 4 and begun.trials.state[3] == "stopped"
    begun.tell(POOR, final(POOR))  # trained again, to the end
    assert begun.results[POOR] == final(POOR) and begun.cost == 4 + step / STEPS


@pytest.mark.parametrize("last, state", [(STEPS, "complete"), (12, "stopped")])
def test_a_training_that_ignores_its_stop_counts_if_it_finishes(begun, last, state):
    assert any([begun.report(POOR, value_at(POOR, step), step) for step in range(1, last + 1)])  # noqa: C419
    begun.tell(POOR, value_at(POOR, last))
    for study in begun, search(storage="run"):
        assert study.trials.state.tolist()[3:] == [state] and study.cost == 3 + last / STEPS


def test_what_a_function_returns_after_its_stop_is_not_final(task):
    def train(arch, trial):
        any(trial.report(value := value_at(arch, step), step) for step in range(1, STEPS + 1))
        return value + 1e-3

    (study := search()).optimize(train)
    assert study.results.to_numpy() == pytest.approx([final(arch) + 1e-3 for arch in study.results.index])


def test_divergence_is_a_failure_that_costs_its_steps(begun):
    assert run_until_stopped(begun, POOR, lambda arch, step: 99.0 if step < 4 else math.nan) == 4
    begun.tell(POOR, math.nan)
    for study in begun, search(storage="run"):
        assert study.history.failed == [POOR] and study.cost == 3.2 and len(study.trials) == 4


def test_a_training_that_ends_itself_is_complete_and_cheaper(begun):
    def train(arch, trial):
        for step in range(1, 6):
            trial.report(90.0 + step, step)

    begun.optimize(train, 4)
    assert begun.best()[1] == 95 and begun.cost == 3.25


def test_without_steps_curves_are_only_recorded(task):
    (study := search(steps=None)).optimize(trainer())
    assert study.trials.state.eq("complete").all() and study.trials.step.eq(STEPS).all() and study.cost == 8


@pytest.mark.parametrize(
    "value, step, message",
    [(1.0, 21, "beyond steps=20"), (1.0, 0.5, "whole number"), ("high", 1, "Tell a number")],
)
def test_a_bad_report_is_named(begun, value, step, message):
    with pytest.raises(InputError, match=message):
        begun.report(POOR, value, step)
    assert len(begun.trials) == 3


def test_reports_fit_no_predictor(task, monkeypatch):
    (study := search(16)).optimize(trainer(), 12)
    (arch,) = study.ask()
    monkeypatch.delattr(type(study.predictor), "fit")
    assert run_until_stopped(study, arch, lambda arch, step: 200.0) is None


def test_a_rounded_value_after_a_stop_is_not_final(begun, caplog):
    begun.tell(POOR, value := round(value_at(POOR, run_until_stopped(begun, POOR))) + 0.1)
    assert POOR not in begun.results and "is not taken as final" in caplog.text
    assert str(value) in Study.load("run").history.latest[POOR].cause
    begun.report(POOR, value, STEPS)  # as the warning advises
    begun.tell(POOR, value)
    assert begun.results[POOR] == value and begun.cost == 4


@pytest.mark.parametrize("steps", [2, 3, 5])
def test_epochs_from_zero_are_counted_truly(task, steps):
    epochs = []

    def train(arch, trial):
        for epoch in range(steps):
            epochs.append(epoch)
            if trial.report(torch.tensor(final(arch) - steps + epoch + 1), torch.tensor(epoch)):
                return

    (study := search(steps=steps)).optimize(train)
    assert study.cost == pytest.approx(len(epochs) / steps) and len(study.told) == epochs.count(steps - 1)


def test_repeats_lower_the_uncertainty_beside_stopped_trainings(begun):
    run_until_stopped(begun, POOR)
    best, before = begun.best()[0], begun.ranking().set_index("arch").uncertainty
    for noise in 0.01, -0.01, 0.02, 0:
        begun.tell(best, final(best) + noise)
    assert begun.ranking().set_index("arch").uncertainty[best] < before[best] / 2


def test_a_storage_refuses_trainings_of_another_length(begun):
    with pytest.raises(InputError, match="trainings of 20 steps"):
        search(storage="run", steps=40)


def test_a_late_divergence_stays_a_failure_and_may_be_trained_again(begun):
    assert run_until_stopped(begun, POOR, lambda arch, step: 99.0 if step < 19 else math.nan) == 19
    begun.tell(POOR, 99.0)
    assert begun.history.failed == [POOR]
    assert run_until_stopped(begun, POOR, lambda arch, step: 99.0) is None and begun.pending == [POOR]


def test_trainings_may_report_in_turn():
    study, steps = search(), {}
    while not study.enough():
        steps |= dict.fromkeys(study.ask(4 - len(steps)), 0)
        for arch in list(steps):
            steps[arch] += 1
            if study.report(arch, value_at(arch, steps[arch]), steps[arch]):
                del steps[arch]
            elif steps[arch] == STEPS:
                study.tell(arch, value_at(arch, steps.pop(arch)))
                assert not study.report(arch, final(arch), STEPS)
    assert set(study.trials.state) == {"complete", "stopped"} and 7 < study.cost <= 8


def test_whoever_reports_takes_over_a_dead_workers_training(begun):
    (arch,) = begun.ask()
    begun.log.update(replace(begun.log.running(arch), worker=f"{socket.gethostname()}:1:gone:a"))
    (other := search(storage="run")).report(arch, 99.0, 3)
    assert other.ask() != [arch] and arch in other.pending


def test_nothing_is_stopped_while_all_curves_are_level(task):
    def train(arch, trial):
        any(trial.report(10.0 if step < 15 else final(arch), step) for step in range(1, STEPS + 1))

    (study := search(12)).optimize(train)
    assert set(study.trials.state) == {"complete"}


def test_a_mistake_in_reporting_ends_the_run_at_once_and_bans_nothing(task):
    with pytest.raises(InputError, match="beyond steps"):
        (study := search()).optimize(lambda arch, trial: trial.report(1.0, STEPS + 1))
    assert study.trials.state.tolist() == ["interrupted"]


def test_a_very_long_curve_is_thinned():
    study = search(steps=1_000_000)
    assert not any(study.report(POOR, 1.0, step) for step in range(1, 1001))
    assert len(study.history.trials[0].curve) == 10


def test_the_predictor_reads_every_result_and_the_furthest_and_latest_of_many_stopped(task, monkeypatch):
    monkeypatch.setattr("trp_lightning.study.partial.MOST_STOPPED", 6)
    (study := search()).optimize(trainer())
    trials = study.trials.drop_duplicates("arch", keep="last")
    stopped = trials[trials.state == "stopped"].sort_values("step", kind="stable")
    expected = {*trials.arch[trials.state == "complete"], *stopped.arch[-6:]}
    assert len(stopped) > 12 and set(study.surrogate.partial_results(study.history).labelled) == expected
    assert len(study.finetuning.observations) == len(expected) and study.best()[1] > 86


def test_optuna_sees_a_stopped_training_as_pruned_with_its_own_seconds(task):
    (study := search(storage="run")).optimize(trainer())
    journal = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("run/journal.log"))
    stored = optuna.load_study(study_name=None, storage=journal)
    pruned = [each.user_attrs["trial"]["seconds"] for each in stored.trials if each.state.name == "PRUNED"]
    assert pruned and pruned == study.trials.query("state == 'stopped'").seconds.tolist()
    assert not [key for key in stored.user_attrs if key.startswith("trial ")]  # corrections slow each read
