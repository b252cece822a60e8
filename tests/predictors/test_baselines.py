import numpy as np
import pandas as pd
import pytest
from scipy.stats import kendalltau

from trp_lightning import ChoiceSpace, Study, plugins
from trp_lightning.errors import InputError
from trp_lightning.spaces import get_space

BASELINES = ["arch_graph", "renas", "dele", "cap", "dclp"]
SPACE = ChoiceSpace({"a": [0, 1, 2, 3], "b": [0, 1, 2, 3], "c": [0, 1, 2, 3], "d": [0, 1, 2, 3]})
ARCHS = SPACE.enumerate()
TRUTH = pd.Series([np.dot(list(SPACE.parse(arch).values()), [4.1, -2.3, 1.2, 0.5]) for arch in ARCHS], ARCHS)
SOURCE = TRUTH.to_frame("source")


def study_of(model, space=SPACE, labels=0, scores=SOURCE, direction="maximize", candidates=None, **options):
    defaults = {"width": 16} | ({} if model == "renas" else {"pretrain_steps": 3})
    study = Study(
        space, direction, model=model, model_options=defaults | options, scores=scores, candidates=candidates
    )
    for arch in study.ask(labels):
        study.tell(arch, TRUTH[arch] if space is SPACE else len(study.told))
    return study


def tau(study):
    return kendalltau(study.predict(ARCHS), TRUTH).statistic


@pytest.mark.parametrize("model", [*BASELINES, "trp_paper"])
@pytest.mark.parametrize(("direction", "sign"), [("maximize", 1), ("minimize", -1)])
def test_learns_a_known_function_from_labels_alone(model, direction, sign):
    study = study_of(
        model, labels=60, scores=None, direction=direction, finetune_steps=50, finetune_rate=0.01
    )
    assert sign * tau(study) > 0.75


@pytest.mark.parametrize("model", ["dele", "arch_graph"])
def test_pretraining_alone_learns_the_given_scores(model):
    assert tau(study_of(model, pretrain_steps=80, pretrain_rate=0.01)) > 0.7


@pytest.mark.parametrize("model", ["cap", "dclp"])
def test_self_supervised_pretraining_reduces_its_loss(model):
    study = study_of(model, "transnas_macro", scores=None, pretrain_steps=80)
    losses = [step["loss"] for step in study.predictor.history]
    assert np.mean(losses[-20:]) < 0.8 * np.mean(losses[:5])


@pytest.mark.parametrize("model", BASELINES)
@pytest.mark.parametrize("name", ["nasbench201", "transnas_micro", "transnas_macro", "darts"])
def test_fits_its_labels_on_every_space(model, name):
    candidates = get_space(name).sample(8, np.random.default_rng(1))
    study = study_of(model, name, 8, None, candidates=candidates, finetune_steps=40, finetune_rate=0.01)
    assert kendalltau(study.predict(study.results.index), study.results).statistic > 0.7


@pytest.mark.parametrize("model", BASELINES)
def test_a_space_of_one_choice(model):
    study = study_of(model, ChoiceSpace({"depth": [1, 2, 3]}), labels=3, scores=None, finetune_rate=0.01)
    assert study.top(1) == [study.best()[0]]


@pytest.mark.parametrize("model", BASELINES)
def test_a_checkpoint_predicts_the_same(model, tmp_path):
    study = study_of(model, labels=8, finetune_steps=3)
    study.save(tmp_path / "study.ckpt")
    np.testing.assert_array_equal(Study.load(tmp_path / "study.ckpt").predict(ARCHS), study.predict(ARCHS))


@pytest.mark.parametrize("model", BASELINES)
def test_every_listed_option_acts_and_no_other_is_taken(model):
    changes = {"width": 8, "finetune_steps": 5, "finetune_rate": 0.02, "source_labels": 20}
    changes |= {"pretrain": False, "pretrain_steps": 6, "pretrain_rate": 0.02, "pretrain_seed": 1}

    def predictions(**options):
        return study_of(model, labels=8, **({"finetune_steps": 2} | options)).predict(ARCHS)

    usual = predictions()
    for name in plugins.settings("model", model).keys() - {"_target_"}:
        assert not np.array_equal(predictions(**{name: changes[name]}), usual), name
    with pytest.raises(InputError, match="Unknown model option 'lambda1'"):
        study_of(model, lambda1=5)


@pytest.mark.parametrize("rate", [0, -1, "fast", True, float("nan"), float("inf")])
def test_a_bad_rate_is_refused(rate):
    with pytest.raises(InputError, match="finetune_rate"):
        study_of("renas", finetune_rate=rate)


def test_arch_graph_reads_only_the_source_labels_that_it_counts():
    study = study_of("arch_graph", source_labels=20)
    read = study.predictor.pretraining_table(SPACE, study.metrics, study.scores).index
    assert study.predictor.n_source_labels == len(read) == 20
    others_reversed = SOURCE.where(SOURCE.index.to_series().isin(read), -SOURCE, axis=0)
    again = study_of("arch_graph", scores=others_reversed, source_labels=20)
    np.testing.assert_array_equal(again.predict(ARCHS), study.predict(ARCHS))


def test_says_when_scores_are_missing_or_unread(caplog):
    study_of("arch_graph", scores=None)
    study_of("cap")
    assert "Arch-Graph is not pretrained" in caplog.text
    assert "does not read the scores given: source" in caplog.text


def test_tuning_the_head_alone_leaves_the_pair_embeddings():
    def contrastive(tuned, rate):
        study = study_of("trp_paper", labels=8, tuned=tuned, finetune_rate=rate)
        return study.finetuning.posterior.losses["contrastive"]

    assert contrastive("head", 0.001) == contrastive("head", 0.01)
    assert contrastive("all", 0.001) != contrastive("all", 0.01)
