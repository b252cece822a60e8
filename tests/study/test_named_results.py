"""Limits, measurements and fronts."""

import math
import time
from functools import partial
from pathlib import Path

import moocore
import numpy as np
import pandas as pd
import pytest
import torch

from trp_lightning import ChoiceSpace, Float, InputError, Int, Latency, Study
from trp_lightning.samplers.front import Axis, expected_gain

SPACE = ChoiceSpace(
    {"depth": [1, 2, 3, 4, 5, 6], "width": [8, 16, 24, 32, 48, 64], "act": ["relu", "gelu", "tanh"]}
)
ACCURACY, BOTH = {"accuracy": "maximize"}, {"accuracy": "maximize", "latency": "minimize"}


def latency(arch):
    config = SPACE.parse(arch)
    return config["depth"] * config["width"] / 20 * {"relu": 1, "gelu": 1.31, "tanh": 1.13}[config["act"]]


def accuracy(arch):
    config = SPACE.parse(arch)
    bonus = {"relu": 0.3, "gelu": 0.7, "tanh": 0}[config["act"]]
    return 70 + 4.1 * math.log(config["depth"]) + 3 * math.log(config["width"]) + bonus


def train(arch):
    return {"accuracy": accuracy(arch), "latency": latency(arch)}


TRUTH = pd.DataFrame(map(train, SPACE.enumerate()), SPACE.enumerate())
BEST = TRUTH[TRUTH.latency <= 3].accuracy.idxmax()


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def search(direction=ACCURACY, space=SPACE, **arguments):
    return Study(space, direction, **{"goal": "search", "evaluations": 14} | arguments)


class Counted:
    def __init__(self, function):
        self.function, self.calls = function, []

    def __call__(self, arch):
        self.calls.append(arch)
        return self.function(arch)


@pytest.mark.parametrize("batch", [1, 3])
def test_a_limit_that_comes_with_the_training(batch):
    study = search(limits={"latency": 3}, evaluations=18)
    study.optimize(train, batch=batch)
    assert study.best() == (BEST, accuracy(BEST)) and study.front().arch.tolist() == [BEST]
    assert (TRUTH.latency[study.top(5)] <= 3).all()
    ranking = study.ranking().set_index("arch")
    assert ranking.chance_within.clip(upper=0.8).round(2).is_monotonic_decreasing
    for name in TRUTH:
        assert (
            TRUTH[name]
            .between(ranking[f"{name}_low"][TRUTH.index], ranking[f"{name}_high"][TRUTH.index])
            .mean()
            > 0.7
        )
        assert (ranking[name][study.trials.arch] == study.trials[name].to_numpy()).all()


@pytest.mark.parametrize("model", ["forest", "gp", "trp_paper"])
def test_any_model_keeps_to_limits_and_finds_a_front(model):
    study = search(BOTH, limits={"latency": 6}, model=model, evaluations=12)
    study.optimize(train, batch=5)
    assert len(study.front()) > 2 and (TRUTH.latency[study.top(3)] <= 6).all()


def test_when_nothing_meets_the_limits_the_closest_is_named():
    study = search(limits={"latency": 0.1}, evaluations=6)
    study.optimize(train)
    closest = study.trials.set_index("arch").latency.idxmin()
    for call in study.best, study.front:
        with pytest.raises(InputError, match=r"None of the 6 trained .* latency at most 0.1") as error:
            call()
        assert closest in str(error.value)
    study = search(limits={"latency": 0.1}, measure={"latency": latency})
    with pytest.raises(
        InputError, match=r"measured .* The closest is depth=1\|width=8\|act=relu, with latency 0.4"
    ):
        study.ask()


@pytest.mark.parametrize(("goal", "batch"), [("search", 1), ("search", 4), ("rank", 4)])
def test_what_breaks_a_measured_limit_is_never_trained(goal, batch):
    measure, trained = Counted(latency), Counted(accuracy)
    arguments = {"limits": {"latency": 3}, "measure": {"latency": measure}, "storage": "run", "goal": goal}
    arguments |= {"budget": 14, "evaluations": None} if goal == "rank" else {}
    search(**arguments).optimize(trained, 6, batch=batch)
    (study := search(**arguments)).optimize(trained, batch=batch)
    assert len(set(trained.calls)) == len(trained.calls) == 14 and max(map(latency, trained.calls)) <= 3
    assert len(set(measure.calls)) == len(measure.calls) <= 10 * 14
    assert goal == "rank" or study.best()[0] == BEST
    study.save("study.json")
    for place in "run", "study.json":
        loaded = Study.load(place)
        pd.testing.assert_frame_equal(loaded.trials, study.trials)
        assert loaded.best() == study.best() and loaded.history.measurements == study.history.measurements


def test_a_tight_measured_limit_in_a_space_of_ranges():
    space = ChoiceSpace(
        {"width": Int(8, 1024, log=True), "depth": Int(1, 20), "lr": Float(1e-4, 1, log=True)}
    )

    def cost(arch):
        return space.parse(arch)["width"] * space.parse(arch)["depth"]

    def score(arch):
        return math.log(cost(arch)) - (math.log10(space.parse(arch)["lr"]) + 2) ** 2

    study = search("maximize", space, limits={"cost": 40}, measure={"cost": (measure := Counted(cost))})
    study.optimize(score)
    assert (
        study.trials.cost.max() <= 40 and len(measure.calls) <= 140 and study.best()[1] > math.log(40) - 0.3
    )


def test_the_fastest_that_is_accurate_enough():
    study = search({"latency": "minimize"}, limits={"accuracy": (83, None)}, measure={"latency": latency})
    study.optimize(accuracy)
    fastest = TRUTH[TRUTH.accuracy >= 83].latency
    assert study.best() == (fastest.idxmin(), fastest.min()) and study.top(1) == [fastest.idxmin()]


def test_a_result_that_is_told_unasked_is_measured():
    study = search(limits={"latency": 3}, measure={"latency": latency})
    for arch in TRUTH.accuracy.idxmax(), BEST:
        study.tell(arch, accuracy(arch))
    assert study.best()[0] == BEST


def test_a_failed_measurement_bans_nothing_for_good(caplog):
    def fails(arch):
        raise ConnectionError("the board is off")

    arguments = {"limits": {"latency": 3}, "storage": "run"}
    with pytest.raises(InputError, match=r"Measuring latency failed 5 times in a row.*the board is off"):
        search(measure={"latency": fails}, **arguments).ask()
    study = search(
        measure={"latency": lambda arch: fails(arch) if "gelu" in arch else latency(arch)}, **arguments
    )
    study.optimize(accuracy, 8)
    assert "gelu" not in set(study.trials.act) and "is left out, since measuring" in caplog.text
    with pytest.raises(InputError, match="measure="):
        Study.load("run", evaluations=60).ask(30)
    (study := Study.load("run", measure={"latency": latency}, evaluations=24)).optimize(accuracy)
    assert "gelu" in set(study.trials.act)


@pytest.mark.parametrize(("batch", "measure"), [(1, {}), (4, {}), (1, {"latency": latency})])
def test_a_front_is_found_sooner_than_at_random(batch, measure):
    study = search(BOTH, evaluations=16, measure=measure)
    study.optimize(accuracy if measure else train, batch=batch)
    points = TRUTH.mul([1, -1]).rank(pct=True)

    def volume(archs):
        return moocore.hypervolume(np.array(points.loc[archs]), [0, 0], maximise=True)

    at_random = [volume(points.sample(16, random_state=seed).index) for seed in range(40)]
    assert volume(study.front().arch) == pytest.approx(volume(study.trials.arch))
    assert volume(study.front().arch) > np.quantile(at_random, 0.95)
    trained, front = TRUTH.loc[study.trials.arch], []
    for arch, row in trained.iterrows():
        as_good = trained[(trained.accuracy >= row.accuracy) & (trained.latency <= row.latency)]
        front += [arch] * (len(as_good.drop_duplicates()) == 1)
    assert set(study.front().arch) == set(front) and list(study.front()) == ["arch", "accuracy", "latency"]
    ranking = study.ranking()
    assert ranking.on_front.is_monotonic_decreasing and volume(ranking.arch[ranking.on_front]) > volume(front)


def test_three_objectives():
    study = search(BOTH | {"memory": "minimize"}, evaluations=10)
    study.optimize(lambda arch: train(arch) | {"memory": SPACE.parse(arch)["width"]}, batch=2)
    assert len(study.front()) >= 7


@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_expected_gain_is_that_of_moocore_over_draws(count):
    rng = np.random.default_rng(count)
    front, mean, std = (
        rng.random((6, count)) * 0.8,
        rng.uniform(0.5, 0.9, (3, count)),
        rng.uniform(0.05, 0.2, (3, count)),
    )
    axes = [Axis(np.linspace(0, 1, 500), column) for column in front.T]

    def volume(points):
        return moocore.hypervolume(np.c_[points, np.ones(len(points))], np.zeros(count + 1), maximise=True)

    draws = rng.normal(mean, std, (3000, 3, count)).clip(0, 1)
    sampled = np.mean(
        [[volume(np.vstack([front, point])) for point in each] for each in draws], axis=0
    ) - volume(front)
    assert expected_gain(axes, front, mean, std) == pytest.approx(sampled, rel=0.08, abs=0.002)


def test_a_fast_network_is_not_stopped_for_being_less_accurate():
    def reporting(arch, trial):
        for epoch in range(1, 21):
            if trial.report(accuracy(arch) - 10 / epoch, epoch):
                return None
        return train(arch)

    study = search(BOTH, steps=20)
    study.optimize(reporting)
    on_front = TRUTH.index[moocore.is_nondominated(np.array(TRUTH), maximise=[True, False])]
    assert study.front().latency.min() < 1.5 and len(set(on_front) & set(study.history.stopped)) <= 1
    study = search(limits={"latency": 3}, steps=20)
    study.optimize(reporting)
    assert study.best()[0] == BEST and "stopped" in set(study.trials.state)


def test_a_search_starts_from_what_met_the_limit_before():
    (old := search(BOTH)).optimize(train)
    within = old.trials[old.trials.latency <= 3].set_index("arch").accuracy
    assert search(limits={"latency": 3}, earlier=[old.storage]).ask() == [within.idxmax()]


@pytest.mark.parametrize(
    "bad", [{}, {"latency": math.nan}, {"latency": math.inf}, {"latency": None}, {"latncy": 2}]
)
def test_a_bad_named_result_is_said_and_the_rest_is_kept(bad, caplog):
    study = search(limits={"latency": 3}, storage="run")
    (arch,) = study.ask()
    study.tell(arch, {"accuracy": 91.0} | bad)
    assert "has no finite latency" in caplog.text and all(name in caplog.text for name in bad)
    assert Study.load("run").told == [(arch, 91.0)]
    with pytest.raises(InputError, match="lack a finite latency"):
        study.best()
    study.tell(arch, {"latency": torch.tensor(2.0)})
    assert Study.load("run").front().to_dict("records") == [{"arch": arch, "accuracy": 91.0, "latency": 2.0}]
    assert study.cost == Study.load("run").cost == 1


def test_a_missing_main_result_may_come_late(caplog):
    study = search(limits={"latency": 3}, storage="run")
    (arch,) = study.ask()
    study.tell(arch, {"acuracy": 91.0, "latency": 2.0})
    assert "no finite accuracy" in caplog.text and study.trials.acuracy[0] == 91
    study.tell(arch, {"accuracy": 91.0})
    assert Study.load("run").best() == (arch, 91.0) and len(Study.load("run").trials) == 1


def test_a_function_that_never_gives_a_result_is_not_paid_for_ever():
    with pytest.raises(InputError, match="5 trainings in a row gave no finite latency"):
        (study := search(limits={"latency": 3})).optimize(accuracy)
    assert study.results.count() == 5


def resume_measured(measure):
    return search(limits={"latency": 3}, measure={"latency": measure}, storage="run", evaluations=3)


def scale_latency(arch, factor=1, noise=0):
    return latency(arch) * factor * np.random.default_rng().uniform(1 - noise, 1 + noise)


@pytest.mark.parametrize(
    "measure",
    [
        partial(scale_latency, factor=1.05),
        partial(scale_latency, factor=2, noise=0.02),
        lambda arch: min(latency(arch), 2),
    ],
)
def test_resume_refuses_changed_measure_that_contradicts_stored_values(measure):
    resume_measured(partial(scale_latency, factor=1)).optimize(accuracy)
    for _ in range(2):
        with pytest.raises(InputError, match=r"latency has changed.* a new name.* earlier="):
            resume_measured(measure)


@pytest.mark.parametrize("measure", [scale_latency, partial(scale_latency, noise=0.15), lambda arch: 1 / 0])
def test_resume_accepts_changed_measure_without_contradiction(measure):
    study = resume_measured(latency)
    study.optimize(accuracy)
    assert resume_measured(measure).best() == study.best()


def test_resume_never_repeats_measurement_of_unchanged_measure():
    measure = Counted(partial(scale_latency, noise=0.9))
    resume_measured(measure).optimize(accuracy)
    call_count = len(measure.calls)
    resume_measured(measure)
    assert len(measure.calls) == call_count


def test_evaluations_csv_has_every_result_and_takes_typed_ones():
    search(limits={"latency": 3}, storage="run").optimize(train, 4)
    rows = pd.read_csv("run/evaluations.csv")
    assert list(rows) == ["arch", "value", "latency"] and rows.latency.tolist() == pytest.approx(
        TRUTH.latency[rows.arch].tolist()
    )
    rows.loc[0, "latency"] = 0.01
    Path("run/evaluations.csv").write_text(rows.to_csv(index=False) + f"{BEST},99,2.5")
    for _ in range(2):
        study = search(BOTH, storage="run")
        assert len(study.trials) == 5 and study.front().iloc[[0, -1]].latency.tolist() == [2.5, 0.01]
    Path("run/journal.log").unlink()
    pd.testing.assert_frame_equal(search(BOTH, storage="run").front(), study.front())


def test_a_resume_may_add_a_limit_but_not_change_the_main_result():
    search("maximize", storage="run").optimize(accuracy, 5)
    study = search(storage="run", limits={"latency": 8}, measure={"latency": latency})
    assert latency(study.best()[0]) <= 8
    with pytest.raises(InputError, match=r"main result of .* is accuracy, not latency"):
        search({"latency": "minimize", "accuracy": "maximize"}, storage="run")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"direction": {"a": "max"}}, "Unknown direction 'max'"),
        ({"direction": {}}, "Say which results are better"),
        ({"direction": dict.fromkeys("abcd", "maximize")}, "at most 3 objectives"),
        ({"direction": {"arch": "maximize"}}, "cannot be called 'arch'"),
        ({"limits": 5}, "limits must give a limit by name"),
        *(
            ({"limits": {"b": bad}}, "The limit on b")
            for bad in ["5", (5, 1), math.nan, None, True, (1, 2, 3)]
        ),
        ({"measure": {"b": latency}}, "neither direction nor limits"),
        ({"measure": {"accuracy": latency}}, "nothing needs training"),
        ({"limits": {"b": 1}, "measure": {"b": 3}}, "a function or a device"),
        ({"limits": {"b": 1}, "measure": {"b": "cpu"}}, "Give it build"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        search(**arguments)


@pytest.mark.parametrize(("first", "second"), [("score", "seconds"), ("depth", "params")])
def test_a_result_may_have_a_name_that_a_table_uses(first, second):
    study = search({first: "maximize", second: "minimize"}, evaluations=4)
    study.optimize(lambda arch: dict(zip((first, second), train(arch).values(), strict=True)))
    assert study.trials.columns.is_unique and study.ranking().columns.is_unique
    assert study.front()[second].tolist() == TRUTH.latency[study.front().arch].tolist()


def test_latency_times_the_forward_pass_alone_and_leaves_no_trace():
    class Slow(torch.nn.Module):
        def __init__(self, config):
            super().__init__()
            self.delays = iter([0.2] * 3)  # a cold start
            self.seconds, self.layer = config["ms"] / 1000, torch.nn.Linear(4, 2)

        def forward(self, x, mask):
            assert not self.training and not torch.is_grad_enabled() and len(x) == len(mask)
            time.sleep(next(self.delays, self.seconds))
            return self.layer(x)

    space = ChoiceSpace({"ms": [5, 30]}, Slow, example_inputs={"x": torch.randn(8, 4), "mask": torch.ones(8)})
    state = torch.get_rng_state()
    assert 5 < Latency(space)("ms=5") < 20 < Latency(space, batch_size=16)("ms=30") < 150
    assert torch.equal(state, torch.get_rng_state())
    arguments = {"limits": {"latency": 20}, "storage": "run", "metrics": [], "space": space}
    assert search(measure={"latency": "cpu"}, **arguments).ask(2) == ["ms=5"]
    with pytest.raises(InputError, match=r"batch_size=1.* not of .*batch_size=2"):
        search(measure={"latency": Latency(space, batch_size=2)}, **arguments)
    if not torch.cuda.is_available():
        with pytest.raises(InputError, match="no device cuda:0"):
            Latency(space, "cuda:0")


def test_running_again_measures_more_and_a_short_search_says_why(caplog):
    space = ChoiceSpace({"a": Int(0, 999)})
    arguments = {"space": space, "limits": {"cost": 0}, "storage": "run", "evaluations": 3}
    measure = Counted(lambda arch: 1 + int(arch[2:]) % 7)
    for total in 28, 56:
        with pytest.raises(InputError, match="Run it again to measure more"):
            search(measure={"cost": measure}, **arguments).ask()
        assert len(set(measure.calls)) == len(measure.calls) == total
    first, arguments = iter([0]), arguments | {"storage": "other"}
    (study := search(measure={"cost": lambda arch: next(first, 1)}, **arguments)).optimize(len)
    assert study.cost == 1 and caplog.text.count("The study ends after 1 trainings") == 1


def test_what_is_unlikely_or_unknown_to_fit_is_not_recommended():
    study = search(limits={"latency": 5})
    for arch in study.ask(6):
        study.tell(arch, {"accuracy": accuracy(arch), "latency": 16})
    assert study.top(3) == [] and set(study.ranking().latency) == {16}
    study.tell(BEST, {"accuracy": 80, "latency": 1})
    study.tell(best := "depth=3|width=8|act=relu", {"accuracy": 99, "latency": math.inf})
    assert best not in study.top(20)


def test_telling_only_a_measured_result_is_no_training():
    study = search(limits={"latency": 5}, measure={"latency": latency})
    study.tell(BEST, 80)
    study.tell(BEST, {"latency": 4.1})
    assert study.trials[["state", "latency"]].to_numpy().tolist() == [["complete", 4.1]]
