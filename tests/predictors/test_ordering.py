import numpy as np
import pytest
import torch
from scipy.stats import kendalltau
from torchmetrics.regression import KendallRankCorrCoef

from trp_lightning.predictors.sorting import batched_quicksort, bubble_sort
from trp_lightning.predictors.tau import KendallTau


@pytest.mark.parametrize("seed", range(3))
def test_tau_with_ties_equals_scipy_and_the_stock_class(seed):
    predicted, true = torch.from_numpy(np.random.default_rng(seed).integers(6, size=(2, 200))).double()
    metric = KendallTau()
    for part in (slice(0, 50), slice(50, None)):
        metric.update(predicted[part], true[part])
    assert metric.compute().item() == kendalltau(predicted, true, variant="b").statistic
    assert metric.compute().item() == pytest.approx(KendallRankCorrCoef()(predicted, true).item(), abs=1e-6)


def test_constant_scores_have_no_tau():
    assert KendallTau()(torch.ones(5), torch.arange(5.0)).isnan()


@pytest.mark.parametrize("sort", [bubble_sort, batched_quicksort])
@pytest.mark.parametrize("count", [0, 1, 2, 60])
def test_sorts_equal_numpy_and_survive_cycles(sort, count):
    rng = np.random.default_rng(count)
    values = rng.normal(size=count)
    assert sort(count, lambda i, j: values[i] - values[j]).tolist() == np.argsort(-values).tolist()
    assert sorted(sort(count, lambda i, j: rng.normal(size=len(i)))) == list(range(count))


@pytest.mark.parametrize("distinct", [1, 20_000])
def test_the_quicksort_takes_few_calls_even_with_ties(distinct):
    values, calls = np.arange(20_000) % distinct, []
    batched_quicksort(20_000, lambda i, j: calls.append(len(i)) or values[i] - values[j])
    assert len(calls) < 60 and sum(calls) < 3 * 20_000 * np.log(20_000)
