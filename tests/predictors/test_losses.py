import math

import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar

from trp_lightning.predictors.losses import contrastive_loss, hinge_loss, smooth_rank_loss

MARGINS, CONFIDENCE = torch.tensor([2.0, -0.5, 0.3]), torch.tensor([1.0, 0.5, 0.0])


def test_rank_losses_by_hand():
    assert smooth_rank_loss(MARGINS, CONFIDENCE).item() == pytest.approx(
        math.log(1 + math.exp(-2) + math.exp(0.5) / 2)
    )
    assert hinge_loss(MARGINS, CONFIDENCE).item() == pytest.approx(0.5 * 1.5 / 3)


@pytest.mark.parametrize(("margin", "loss", "slope"), [(1e4, 0, 0), (-1e4, 1e4, -1)])
def test_the_smooth_loss_is_stable_at_large_margins(margin, loss, slope):
    margins = torch.tensor([margin, -1e6], requires_grad=True)
    value = smooth_rank_loss(margins, torch.tensor([1.0, 0.0]))
    value.backward()
    assert (value.item(), margins.grad.tolist()) == (loss, [slope, 0])


@pytest.mark.parametrize("share", [0.1, 0.35, 0.5, 0.8])
def test_the_minimiser_is_the_bayes_rule(share):
    """If the first of a pair wins with probability p, the best difference is half of log(p / (1 - p))."""
    signs = torch.where(torch.arange(1000) < 1000 * share, 1.0, -1.0).double()
    best = minimize_scalar(lambda d: smooth_rank_loss(signs * d, torch.ones(1000)).item()).x
    assert best == pytest.approx(math.log(share / (1 - share)) / 2, abs=1e-5)


def test_the_contrastive_loss_against_loops():
    rng = np.random.default_rng(0)
    vectors, labels = rng.normal(size=(7, 4)), [(1, 0), (1, 0), (1, 0), (0, 1), (0, 1), (0.5, 0), (0.5, 0.5)]
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    terms = []
    for i in range(5):  # the last two have no positive
        weights = {j: math.exp(unit[i] @ unit[j] / 0.5) for j in range(7) if j != i}
        terms.append(
            -math.log(sum(w for j, w in weights.items() if labels[j] == labels[i]) / sum(weights.values()))
        )
    assert contrastive_loss(torch.tensor(vectors), torch.tensor(labels)).item() == pytest.approx(
        np.mean(terms)
    )


@pytest.mark.parametrize("count", [0, 1, 2])
def test_without_positives_the_contrastive_loss_is_zero(count):
    embeddings = torch.full((count, 3), 1e6, requires_grad=True)
    loss = contrastive_loss(embeddings, torch.eye(2)[:count])
    loss.backward()
    assert loss == 0 and not embeddings.grad.any()
