"""The same network scores the same, however it is wrapped, called or placed."""

import dataclasses
import math
from collections import OrderedDict
from contextlib import contextmanager
from functools import cache

import pandas as pd
import pytest
import torch
from lightning import LightningModule
from torch import nn
from torch.nn.utils import parametrizations, prune

from trp_lightning import ChoiceSpace, InputError, Study
from trp_lightning.zero_shot.classic import classic_scores
from trp_lightning.zero_shot.tables import classic_metric_scores, compute_data_free, metric_scores

CHOICES = {"width": [16, 24]}
X, Y = torch.randn(12, 6, generator=torch.Generator().manual_seed(0)), torch.arange(12) % 3


def mlp(config, wrap=lambda layer: layer):
    width = config["width"]
    blocks = [nn.Sequential(wrap(nn.Linear(width, width)), nn.ReLU()) for _ in range(2)]
    return nn.Sequential(nn.Linear(6, width), *blocks, nn.Linear(width, 3))


def scores(build, **inputs):
    return compute_data_free(ChoiceSpace(CHOICES, build, **inputs or {"input_shape": (6,)}))


plain = cache(lambda: scores(mlp))


@dataclasses.dataclass
class Output:
    loss: torch.Tensor | None
    logits: torch.Tensor


class Returns(LightningModule):
    def __init__(self, config, wrap):
        super().__init__()
        self.body, self.wrap = mlp(config), wrap

    def forward(self, x):
        return self.wrap(self.body(x.to(self.device)))


def built_on_meta(config):
    with torch.device("meta"):
        return mlp(config)


@pytest.mark.parametrize(
    "build",
    [
        lambda config: Returns(config, lambda logits: {"loss": None, "logits": logits}),
        lambda config: Returns(config, lambda y: OrderedDict(loss=y.sum(), hidden=2 * y, logits=y)),
        lambda config: Returns(config, lambda logits: Output(None, logits)),
        lambda config: Returns(config, lambda logits: (logits.mean(), logits)).to("cuda"),
        lambda config: nn.DataParallel(mlp(config)),
        lambda config: mlp(config).to("meta"),
        lambda config: mlp(config).double(),
        built_on_meta,
    ],
)
def test_wrapping_and_placing_change_nothing(build):
    pd.testing.assert_frame_equal(scores(build), plain())


@contextmanager
def float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "setting",
    [
        torch.no_grad,
        torch.inference_mode,
        float64,
        lambda: torch.device("meta"),
        lambda: torch.autocast("cpu"),
    ],
)
def test_the_callers_settings_change_nothing(setting):
    def everything():
        space, batch = ChoiceSpace(CHOICES, mlp, (6,)), (X.clone(), Y.clone())
        tables = scores(mlp), scores(mlp, example_inputs=batch), classic_metric_scores(space, *batch, 3)
        return pd.concat([*tables, space.cost(space.enumerate())], axis=1)

    with setting():
        under_setting = everything()
    pd.testing.assert_frame_equal(under_setting, everything())


class TwoInputs(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.body = mlp(config)

    def forward(self, x, mask):
        return self.body(x * mask)


class TakesDict(TwoInputs):
    def forward(self, batch):
        return self.body(batch["x"])


@pytest.mark.parametrize(
    ("build", "example"),
    [
        (mlp, [X, Y]),
        (mlp, lambda: X.double().numpy()),
        (TwoInputs, (X, torch.ones(12, 6))),
        (TwoInputs, {"mask": torch.ones(12, 6), "x": X, "labels": Y}),
        (TakesDict, {"x": X, "name": "text"}),
    ],
)
def test_a_real_batch_in_any_form(build, example):
    pd.testing.assert_frame_equal(scores(build, example_inputs=example), scores(mlp, example_inputs=X))


def test_one_example_gives_only_the_shapes():
    space = ChoiceSpace(CHOICES, TwoInputs, example_inputs=(torch.zeros(1, 6), torch.ones(1, 6)))
    pd.testing.assert_frame_equal(compute_data_free(space), plain())
    assert space.cost(list(plain().index)).flops.tolist() == plain().flops.tolist()
    own = metric_scores(space, [lambda network, inputs: network(*inputs).std()])
    assert own.shape == (2, 1)


def test_a_graph_is_never_cut():
    class Graph(TwoInputs):
        def forward(self, x, edges):
            return self.body(x.index_add(0, edges[0], x[edges[1]]))

    table = scores(Graph, example_inputs=(X, torch.tensor([[0, 5, 11], [11, 2, 7]])))
    assert table[["flops", "snip", "synflow", "jacov"]].notna().all(axis=None)


@pytest.mark.parametrize(
    "wrap",
    [
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        parametrizations.orthogonal,
        lambda layer: prune.l1_unstructured(layer, "weight", 0.1),
    ],
)
def test_parametrised_layers_get_gradients(wrap):
    def build(config):
        return nn.Sequential(
            wrap(nn.Linear(6, config["width"])), nn.ReLU(), wrap(nn.Linear(config["width"], 3))
        )

    classic = classic_scores(build({"width": 8}), X, Y)
    assert (scores(build).grad_norm > 0).all() and classic["grad_norm"] > 0


def test_classic_scores_leave_gaps_and_name_a_network_that_cannot_run():
    network = mlp({"width": 8})
    usual = classic_scores(network, X, Y)
    assert math.isnan(classic_scores(nn.Flatten(), X, Y)["grasp"])
    two = TwoInputs({"width": 8})
    two.body = network
    with torch.inference_mode():
        assert classic_scores(two, (X.clone(), torch.ones(12, 6)), Y.clone())["snip"] == usual["snip"]
    with pytest.raises(InputError, match=r"input shape \(5,\)"):
        classic_scores(network, X[:, :5], Y)


def test_a_shared_backbone_is_left_as_it_was():
    backbone = nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6)).requires_grad_(False).eval()
    assert scores(lambda config: nn.Sequential(backbone, mlp(config))).snip.notna().all()
    assert not (backbone.training or backbone[0].weight.requires_grad or backbone[1].running_mean.any())


class Named(Returns):
    def forward(self, image):
        return self.body(image)


@pytest.mark.parametrize("build", [mlp, lambda config: Named(config, None)])
def test_a_loaders_dict_scores_as_its_images_do_wherever_its_labels_are(build):
    expected = scores(build, example_inputs=X)
    pd.testing.assert_frame_equal(scores(build, example_inputs={"label": Y, "image": X}), expected)


def test_a_square_mask_with_the_size_of_the_batch_is_not_cut():
    def build(config):
        return nn.TransformerEncoderLayer(4, 1, config["width"], batch_first=True)

    example = (torch.randn(8, 8, 4), nn.Transformer.generate_square_subsequent_mask(8))
    assert scores(build, example_inputs=example).synflow.notna().all()


def test_a_backbone_that_is_loaded_once_stays_real():
    global backbone

    @cache
    def backbone():
        return nn.Linear(6, 6)

    table = scores(lambda config: nn.Sequential(backbone(), mlp(config)))
    assert (table.params == plain().params + 42).all() and not backbone().weight.is_meta


def test_a_module_that_build_keeps_for_itself_is_named():
    kept = {}
    with pytest.raises(InputError, match="keep a module or a tensor"):
        scores(lambda config: nn.Sequential(kept.setdefault("stem", nn.Linear(6, 6)), mlp(config)))


def test_a_module_without_forward_is_named_and_needs_no_metrics():
    def build(config):
        (module := LightningModule()).body = mlp(config)
        return module

    with pytest.raises(InputError, match="Give it a forward method"):
        scores(build)
    assert len(Study(ChoiceSpace(CHOICES, build, (6,)), "maximize", metrics=[]).ask(2)) == 2
