"""The kernel head against scikit-learn's Gaussian process."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from trp_lightning.predictors import scales
from trp_lightning.predictors.gaussian_process import GaussianProcess
from trp_lightning.predictors.kernel import RATE, Kernel, KernelFamily
from trp_lightning.predictors.settings import Constants
from trp_lightning.samplers import acquisition

KERNEL = Kernel(np.ones(4), np.full(4, 0.25), rough=3.0, smooth=2.0, noise_var=0.1)
ROWS = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
VALUES = np.sin(ROWS[:, 0].astype(float)) + ROWS[:, 1]


def reference(rows):
    kernel = (
        kernels.DotProduct(1) + 3 * kernels.Matern(2, nu=0.5) + 2 * kernels.Matern(2 * 5**0.5 / RATE, nu=2.5)
    )
    return GaussianProcessRegressor(kernel, alpha=0.1, optimizer=None).fit(ROWS[rows], VALUES[rows])


def test_mean_variance_and_leave_one_out_errors():
    posterior, values = GaussianProcess(KERNEL, torch.from_numpy(ROWS[:20])), torch.from_numpy(VALUES[:20])
    mean, deviation = reference(np.arange(20)).predict(ROWS[20:], return_std=True)
    others = torch.from_numpy(ROWS[20:])
    np.testing.assert_allclose(posterior.mean(others, posterior.solve(values)), mean, atol=0.01)
    means, variances = posterior.moments(others, values)
    np.testing.assert_allclose(means, mean, atol=0.01)
    np.testing.assert_allclose(variances, deviation**2, atol=0.06)  # EPSILON costs 1% of 3, twice
    left_out = VALUES[0] - reference(np.arange(1, 20)).predict(ROWS[:1])[0]
    assert posterior.leave_one_out_errors(values)[0].item() == pytest.approx(left_out, abs=0.01)


def test_the_likelihood_of_means_and_scatter_is_that_of_the_single_trainings():
    counts = np.array([1, 3, 1, 2, 1, 1])
    row = np.repeat(np.arange(6), counts)
    results, rows = VALUES[row] + 0.3 * VALUES[20:29], torch.from_numpy(ROWS[row]).double()
    means = np.bincount(row, results) / counts

    def difference(kernel):
        covariance = kernel(rows, rows).numpy() + kernel.noise_var * np.eye(9)
        scale = results @ np.linalg.solve(covariance, results) / 9
        ours, _ = kernel.log_likelihood(
            ROWS[:6].astype(float), means, counts, ((results - means[row]) ** 2).sum()
        )
        return ours - multivariate_normal(cov=scale * covariance).logpdf(results)

    assert difference(KERNEL) == pytest.approx(difference(KERNEL._replace(noise_var=2.0, rough=0.5)))


def test_the_likelihoods_gradient_matches_finite_differences():
    layout = pd.DataFrame(
        {"block": ["metrics", "choices", "choices", "curves"], "gate": list("abbb"), "share": 0.5}
    )
    family, data = (
        KernelFamily(layout, 0.4, Constants()),
        (ROWS[:12].astype(float), VALUES[:12], np.arange(12) % 3 + 1, 0.7),
    )
    point = np.random.default_rng(1).normal(size=family.size)
    kernel = family.kernel(point)
    expected = approx_fprime(point, lambda x: family.kernel(x).log_likelihood(*data)[0], 1e-6)
    np.testing.assert_allclose(
        family.gradient(point, kernel, kernel.log_likelihood(*data)[1]), expected, atol=1e-4
    )


def test_each_pick_leaves_the_least_variance():
    posterior = GaussianProcess(KERNEL, torch.from_numpy(ROWS[:3]))
    picks = 5 + acquisition.variance_reduction(posterior, ROWS[5:], np.ones(55), ROWS[3:5], count=3)
    for count, pick in enumerate(picks):
        before = [*range(5), *picks[:count]]
        left = {i: (reference([*before, i]).predict(ROWS[5:], True)[1] ** 2).sum() for i in range(5, 60)}
        assert left[pick] == pytest.approx(min(left.values()), rel=5e-3)


def test_a_batch_skips_the_twin_of_a_pick():
    posterior, rows = GaussianProcess(KERNEL, torch.from_numpy(ROWS[:3])), ROWS[[10, 10, 11]]
    bound = acquisition.UpperConfidenceBound(
        posterior, torch.from_numpy(VALUES[:3]), lambda x: 0 * x[:, 0], 100.0
    )
    assert 2 in bound.pick(rows, np.column_stack([*bound.moments(rows), np.zeros(3)]), ROWS[:0], count=2)


@pytest.mark.parametrize(
    "scale", [partial(scales.normal_scores, tie_width=0.15), scales.clipped, scales.stretched_top]
)
@pytest.mark.parametrize("outlier", [0.0, 1e300, -1e300])
def test_a_scale_keeps_the_order_whatever_the_unit_or_outlier(scale, outlier):
    values = np.append(VALUES[:20], outlier)
    scaled = scale(values)
    assert np.argsort(scaled).tolist() == np.argsort(values).tolist()
    assert np.ptp(scaled[:20]) > 0.2
    np.testing.assert_allclose(scale(values * 1e-3 + 90), scaled, atol=1e-6)


@pytest.mark.parametrize(
    "scale", [partial(scales.normal_scores, tie_width=0.15), scales.clipped, scales.stretched_top]
)
def test_a_scale_takes_mostly_equal_labels(scale):
    assert np.sign(scale(np.array([1.0] * 9 + [2.0]))).tolist() == [-1] * 9 + [1]
