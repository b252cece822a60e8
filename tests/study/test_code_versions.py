"""A resumed study knows whether its code has changed, and stops only if the results then contradict."""

import itertools
import math
import runpy
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from trp_lightning import ChoiceSpace, InputError, Study
from trp_lightning.benchmarks.hpolib import load_hpolib
from trp_lightning.study.contradiction import are_separated, are_shifted
from trp_lightning.study.trial import History, Trial

SPACE = ChoiceSpace({"width": list(range(1, 41)), "heads": [1, 2]})

pytestmark = pytest.mark.usefixtures("task")


def compute_accuracy(arch, factor=1, offset=0):
    return factor * (80 + SPACE.parse(arch)["width"] / 10) + offset


def run_study(function, evaluations, storage="run", **options):
    study = Study(SPACE, "maximize", evaluations=evaluations, storage=storage)
    study.optimize(function, **options)
    return study


@pytest.mark.parametrize("outlier", [0.8, -81, 8100, 1e-9])
def test_resume_with_unchanged_code_accepts_any_value(outlier, caplog):
    values = itertools.chain([80, 81, 82, 83], itertools.repeat(outlier))

    def train(arch):
        return next(values)

    run_study(train, 4)
    study = run_study(train, 8)
    assert study.trials.value.tolist() == [80, 81, 82, 83, *[outlier] * 4]
    assert study.trials.fingerprint.nunique() == 1
    assert not caplog.messages


def test_resume_with_unchanged_code_accepts_heavy_tailed_losses():
    space, table = load_hpolib("slice_localization")
    losses = table.validation

    def train(arch):
        return losses[arch]

    for seed in range(20):
        for evaluations in 4, 10:
            study = Study(space, "minimize", seed=seed, evaluations=evaluations, storage=f"run{seed}")
            study.optimize(train)
        assert study.trials.state.tolist() == ["complete"] * 10


def test_run_time_state_is_no_change_but_setting_beside_it_is(caplog):
    settings = {"call_count": 0, "offset": 0}
    cache = {}
    calls = []
    last_arch = None

    def train(arch):
        nonlocal last_arch
        last_arch = arch
        settings["call_count"] += 1
        calls.append(arch)
        return cache.setdefault(arch, compute_accuracy(arch, offset=settings["offset"]))

    run_study(train, 2)
    calls.clear()
    run_study(train, 4)
    assert not caplog.messages
    settings["offset"] = 0.01
    study = run_study(train, 5)
    assert "changed: settings.offset)" in caplog.text
    assert study.trials.fingerprint.value_counts().tolist() == [4, 1]


def test_training_function_may_refer_to_its_study(caplog):
    def train(arch):
        return study.params(arch)["width"]

    for evaluations in 2, 4:
        study = Study(SPACE, "maximize", evaluations=evaluations, storage="run")
        study.optimize(train)
    assert not caplog.messages


def test_changed_code_with_consistent_results_warns_once(caplog):
    run_study(partial(compute_accuracy, offset=0), 4)
    run_study(partial(compute_accuracy, offset=0.01), 8)
    study = run_study(partial(compute_accuracy, offset=0.01), 9)
    assert len(caplog.messages) == 1
    assert "changed: function.keywords.offset)" in caplog.text
    assert study.trials.groupby("fingerprint", sort=False).size().tolist() == [4, 5]


@pytest.mark.parametrize("change", [{"factor": 0.01}, {"factor": 100}, {"factor": -1}, {"offset": -20}])
@pytest.mark.parametrize("storage", ["run", "sqlite:///study.db"])
def test_contradicting_results_stop_once_and_are_stored(change, storage):
    run_study(compute_accuracy, 5, storage)
    changed_function = partial(compute_accuracy, **change)
    with pytest.raises(InputError, match=r"contradict.* in 3 new trials.* earlier=\[.* resume the study"):
        run_study(changed_function, 10, storage)
    assert Study.load(storage).trials.state.tolist() == ["complete"] * 8
    trials = run_study(changed_function, 10, storage).trials
    assert trials.arch.nunique() == len(trials) == 10
    assert trials.value[5:].tolist() == list(map(changed_function, trials.arch[5:]))


class ScaledAccuracy:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, arch):
        return compute_accuracy(arch, self.factor)


@pytest.mark.parametrize(
    "create_function",
    [
        ScaledAccuracy,
        lambda factor: ScaledAccuracy(factor).__call__,
        lambda factor: lambda arch: compute_accuracy(arch, factor),
        lambda factor: partial(lambda scale, arch: compute_accuracy(arch, scale), factor),
        lambda factor: partial(compute_accuracy, **({} if factor == 1 else {"factor": factor})),
    ],
    ids=["object", "method", "closure", "positional", "added_keyword"],
)
def test_changed_bound_value_is_an_edit(create_function):
    run_study(create_function(1), 3)
    with pytest.raises(InputError, match="contradict"):
        run_study(create_function(0.01), 8)


def test_contradicting_named_result_stops_study():
    def train(arch, unit):
        return {"accuracy": compute_accuracy(arch), "latency": unit * SPACE.parse(arch)["heads"]}

    study = Study(SPACE, {"accuracy": "maximize"}, limits={"latency": 5}, evaluations=9, storage="run")
    study.optimize(partial(train, unit=1), 4)
    with pytest.raises(InputError, match="latency ranges from"):
        study.optimize(partial(train, unit=0.001))


@pytest.mark.parametrize("check_scale", [True, False])
def test_tell_stores_contradicting_results_and_warns(check_scale, caplog):
    run_study(compute_accuracy, 4)
    study = Study(SPACE, "maximize", storage="run")
    for arch in study.ask(5):
        study.tell(arch, compute_accuracy(arch, factor=0.01), check_scale=check_scale)
    assert len(study.told) == 9
    assert caplog.text.count("may have changed scale") == int(check_scale)
    assert study.trials.fingerprint[4:].tolist() == [""] * 5


def fail_with_two_heads(arch, failure):
    if SPACE.parse(arch)["heads"] == 1:
        return compute_accuracy(arch)
    if isinstance(failure, type):
        raise failure
    return failure


@pytest.mark.parametrize("failure", [KeyError, MemoryError, None])
def test_failures_of_older_code_are_retried_first(failure):
    failed_archs = run_study(partial(fail_with_two_heads, failure=failure), 7).history.failed
    assert failed_archs
    assert len(run_study(partial(fail_with_two_heads, failure=failure), 7).trials) == 7
    study = run_study(partial(fail_with_two_heads, failure=1000), 14)  # far better than all stored results
    assert study.trials.arch[7 : 7 + len(failed_archs)].tolist() == failed_archs
    assert study.results.count() == study.cost == 14
    assert "failure_chance" not in study.ranking()


def test_poor_results_of_retried_failures_are_no_contradiction():
    study = Study(SPACE, "maximize", evaluations=6, storage="run")
    failing_archs = []

    def train(arch, result):
        if len(study.told) % 2 == 0 and arch not in failing_archs and result is None:
            failing_archs.append(arch)
        return result if arch in failing_archs else compute_accuracy(arch)

    study.optimize(partial(train, result=None))
    study.optimize(lambda arch: train(arch, result=10.0))
    assert study.results[failing_archs].tolist() == [10.0] * 3


SCRIPT = """
import argparse, tempfile, time, uuid
import torch
from trp_lightning import ChoiceSpace, Study

parser = argparse.ArgumentParser()
parser.add_argument("--evaluations", type=int)
parser.add_argument("--unit", type=float, default=1)
args = parser.parse_args()
VARIABLE = {expression}
calls = []

def train(arch, trial):
    calls.append((arch, VARIABLE))
    if trial.number == 0 or trial.params["width"] == study.trials.width[0]:
        raise KeyError("always")
    return args.unit * (80 + trial.number) * {late_factor} ** (trial.number > 4)

space = ChoiceSpace(dict(width=list(range(40))))
study = Study(space, "maximize", evaluations=args.evaluations, storage="run")
study.optimize(train)
"""


@pytest.fixture
def run_script(monkeypatch):
    def run(*arguments, expression="None", late_factor=1):
        Path("script.py").write_text(SCRIPT.format(expression=expression, late_factor=late_factor))
        monkeypatch.setattr(sys, "argv", ["script.py", *arguments])
        return runpy.run_path("script.py")["study"]

    return run


@pytest.mark.parametrize(
    "expression",
    [
        "f'run-{time.time()}'",
        "tempfile.mkdtemp(dir='.')",
        "uuid.uuid4().hex",
        "torch.randn(8)",
        "torch.utils.data.random_split(range(100), [80, 20])",
        "None",
    ],
)
def test_values_that_differ_in_each_run_never_abort_or_retry_twice(run_script, expression, caplog):
    for evaluations in 5, 9, 10, 11:
        study = run_script(f"--evaluations={evaluations}", expression=expression, late_factor=1000)
    assert study.trials.fingerprint.nunique() == 4
    assert study.trials.state.tolist().count("failed") == 2
    assert study.cost == 11
    assert "contradict" in caplog.text


def test_command_line_argument_that_training_reads_is_an_edit(run_script):
    run_script("--evaluations=5")
    with pytest.raises(InputError, match=r"args.unit.* contradict"):
        run_script("--evaluations=12", "--unit", "0.01")


def test_global_from_earlier_notebook_cell_is_an_edit():
    namespace = {"__name__": "__main__", "_ih": [], "compute_accuracy": compute_accuracy}

    def run_cell(source):
        namespace["_ih"].append(source)
        exec(source, namespace)

    run_cell("UNIT = 1.0\ndef train(arch): return UNIT * compute_accuracy(arch)")
    run_study(namespace["train"], 3)
    run_cell("UNIT = 0.0125")
    with pytest.raises(InputError, match=r"UNIT.* contradict"):
        run_study(namespace["train"], 8)


def test_each_edit_retries_failure(run_script):
    for constant in "'first'", "'second'", "'third'":
        study = run_script("--evaluations=3", expression=constant)
    assert study.trials.state.tolist().count("failed") == 3


def test_diverged_trials_are_not_retried():
    failed_archs = run_study(partial(fail_with_two_heads, failure=math.nan), 7).history.failed
    assert failed_archs
    assert run_study(compute_accuracy, 8).history.failed == failed_archs


def test_kills_under_older_code_do_not_count():
    killed = Trial("width=1|heads=1", fingerprint="old").finish_as_killed()
    complete = Trial("width=2|heads=1", fingerprint="new").ended(1.0)
    assert History([killed] * 5, resumed_at=5).retries == []
    assert History([*[killed] * 5, complete], resumed_at=5).retries == [killed.arch]


def test_workers_share_fingerprint_and_chain_traceback():
    def train(arch):
        calls.append(arch)
        if len(calls) > 1:
            raise KeyError("in the worker")
        return 1.0

    calls = []
    run_study(train, 1)
    with pytest.raises(InputError, match="in a row failed") as caught:
        run_study(train, 4, workers=1, engine="joblib")
    assert 'raise KeyError("in the worker")' in str(caught.value.__cause__)
    assert Study.load("run").trials.fingerprint.nunique() == 1


@pytest.mark.parametrize(
    "old, new, expected",
    [
        ([10, 10, 10, 85, 86, 88], [0.84, 0.86, 0.87], True),
        ([0.001, 0.02, 0.5], [-0.001, -0.03, -0.2], True),
        ([0.9, 0.5, 1.0, 0.4], [0.035, 0.03], False),
        ([0.9, 0.5, 1.0, 0.4], [0.2, 0.15, 0.12], False),
        ([88, 95, 120, 101], [10_000, 9_000, 90], False),
    ],
)
def test_are_separated_requires_three_results_beyond_wide_gap(old, new, expected):
    assert are_separated(np.array(old), np.array(new)) == expected
    assert are_separated(-np.array(new), -np.array(old)) == expected


@pytest.mark.parametrize("factor, expected", [(100, True), (0.01, True), (1, False), (5, False)])
def test_are_shifted_detects_change_of_unit_in_overlapping_ranges(factor, expected):
    negated_losses = -np.geomspace(1e-4, 1, 12)
    assert not are_separated(negated_losses, factor * negated_losses)
    assert are_shifted(negated_losses, factor * negated_losses) == expected
    assert not are_shifted(negated_losses[:8], factor * negated_losses[:8])


@pytest.mark.parametrize("draw", ["normal", "lognormal", "standard_cauchy", "uniform"])
def test_are_separated_rarely_holds_for_one_distribution(draw):
    sample = getattr(np.random.default_rng(0), draw)
    assert sum(are_separated(sample(size=8), sample(size=3)) for _ in range(1000)) <= 5
