"""A stored study goes on when its space gains or loses a value or a choice."""

import pytest

from trp_lightning import ChoiceSpace, Float, InputError, Study

CHOICES = {"depth": [1, 2, 3], "act": ["relu", "gelu"], "lr": Float(0.01, 0.1, log=True)}


def train(arch, trial):
    return 50 + trial.params.get("depth", 0) + 10 * trial.params["lr"]


def search(choices, evaluations, **arguments):
    return Study(
        ChoiceSpace(choices), "maximize", "search", evaluations=evaluations, storage="s", **arguments
    )


@pytest.fixture
def old(task):
    (study := search(CHOICES, 8)).optimize(train)
    study.save("copy.json")
    return study.results


@pytest.mark.parametrize("change", [{"depth": [1, 2, 3, 4]}, {"lr": Float(0.001, 0.5, log=True)}])
def test_a_new_value_or_a_wider_range_keeps_every_result_and_is_explored(old, change):
    (study := search(CHOICES | change, 16)).optimize(train)
    assert study.results[:8].equals(old) and study.best()[1] > 54


@pytest.mark.parametrize("change", [{"depth": [1, 2]}, {"lr": Float(0.01, 0.02)}])
def test_trials_that_no_longer_fit_are_kept_and_never_recommended(old, change, caplog):
    (study := search(CHOICES | change, 14)).optimize(train)
    assert "are not in this space" in caplog.text and study.results[:8].equals(old)
    for arch in [study.best()[0], *study.top(20), *study.results.index[8:]]:
        assert study.space.normalize(arch) == arch
    assert len(study.trials.depth.dropna()) == 14
    assert search(CHOICES, 14).results[:8].equals(old)


def test_a_new_choice_takes_its_old_value_from_backfill_which_is_remembered(old):
    choices = CHOICES | {"norm": ["none", "batch"]}
    (study := search(choices, 10, backfill={"norm": "none"})).optimize(train)
    expected = old.rename("{}|norm=none".format)
    assert study.results[:8].equals(expected) and search(choices, 10).results[:8].equals(expected)
    assert Study.load("copy.json", ChoiceSpace(choices), backfill={"norm": "none"}).results.equals(expected)
    assert len(search(choices, 10).told) == len(search(CHOICES | {"norm": ["batch"]}, 10).told) == 10


def test_without_backfill_old_trials_still_teach_and_the_warning_says_what_to_give(old, caplog):
    study = search(CHOICES | {"norm": ["none", "batch"]}, 10)
    assert "backfill={'norm': ...}" in caplog.text and study.params(study.top(1)[0])["depth"] == 3


def test_a_lost_choice_still_teaches(old):
    study = search({name: CHOICES[name] for name in ("depth", "lr")}, 10)
    assert study.results.equals(old) and study.params(study.top(1)[0])["depth"] == 3


def test_an_ask_from_before_the_change_can_be_told(old):
    (arch,) = search(CHOICES, 9).ask()
    study = search(CHOICES | {"depth": [7, 8]}, 9)
    study.tell(arch, 52.0)
    assert study.results[arch] == 52.0
    with pytest.raises(InputError, match="not an architecture"):
        study.tell("depth=1|act=relu|lr=0.0123456", 52.0)


@pytest.mark.parametrize("backfill, message", [({"nrom": "none"}, "nrom"), ({"norm": "layer"}, "layer")])
def test_a_mistyped_backfill_is_named(old, backfill, message):
    with pytest.raises(InputError, match=message):
        search(CHOICES | {"norm": ["none", "batch"]}, 10, backfill=backfill)
