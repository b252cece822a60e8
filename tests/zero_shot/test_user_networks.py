import math
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from trp_lightning import ChoiceSpace
from trp_lightning.spaces import get_space
from trp_lightning.zero_shot.metrics import METRICS
from trp_lightning.zero_shot.tables import metric_scores

CHOICES = {"width": [8, 16], "depth": [2, 3]}


class Functional(nn.Module):
    """No activation is a module, and it returns a dict."""

    def __init__(self, config, layer=lambda a, b: nn.Conv2d(a, b, 3, padding=1)):
        super().__init__()
        widths = [3] + [config["width"]] * config["depth"]
        self.layers = nn.ModuleList(map(layer, widths[:-1], widths[1:], strict=True))
        self.head = nn.LazyLinear(10)

    def forward(self, x):
        for layer in self.layers:
            x = F.gelu(layer(x))
        return {"logits": self.head(x.flatten(1))}


class Tokens(nn.Module):
    def __init__(self, config, batch_first=True):
        super().__init__()
        width, self.batch_first = config["width"], batch_first
        self.embedding = nn.Embedding(50, width)
        layer = nn.TransformerEncoderLayer(width, 2, 2 * width, activation="gelu", batch_first=batch_first)
        self.encoder = nn.TransformerEncoder(layer, config["depth"], enable_nested_tensor=False)
        self.head = nn.Linear(width, 50)
        self.head.weight = self.embedding.weight

    def forward(self, ids):
        x = self.embedding(ids)
        return self.head(
            self.encoder(x).mean(1) if self.batch_first else self.encoder(x.transpose(0, 1)).mean(0)
        )


class Recurrent(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.lstm = nn.LSTM(3, config["width"], config["depth"], batch_first=True)
        self.head = nn.Linear(config["width"], 1)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1]).squeeze(1)


class Casting(Functional):
    """SynFlow, which runs in float64, fails on it."""

    def __init__(self, config):
        super().__init__(config, nn.Linear)
        self.steps = nn.Parameter(torch.zeros(1, dtype=torch.long), requires_grad=False)

    def forward(self, x):
        return super().forward(x.float())


@pytest.mark.parametrize(
    "build, shape, vocab_size, left_out",
    [
        (Functional, (3, 6, 6), None, set()),
        (lambda config: Functional(config, nn.Linear), (3,), None, set()),
        (lambda config: Functional(config, lambda a, b: nn.Conv1d(a, b, 3)), (3, 12), None, set()),
        (Tokens, (7,), 50, {"nonlinearity"}),
        (lambda config: Tokens(config, batch_first=False), (7,), 50, {"nonlinearity"}),
        (Recurrent, (5, 3), None, {"nwot", "gradient_balance", "diversity"}),
        (Casting, (3,), None, {"synflow", "log_synflow"}),
    ],
    ids=["conv", "mlp", "conv1d", "transformer", "sequence-first", "lstm", "casting"],
)
def test_what_does_not_apply_is_left_out_and_named(build, shape, vocab_size, left_out, caplog):
    space = ChoiceSpace(CHOICES, build, shape, vocab_size)
    scores = metric_scores(space)
    assert set(METRICS) - set(scores) == left_out and all(name in caplog.text for name in left_out)
    assert scores.drop(columns="nwot", errors="ignore").notna().all(axis=None)  # nwot needs distinct codes
    assert scores.params.tolist() == space.cost(list(scores.index)).params.tolist()
    assert scores.flops.idxmax() == "width=16|depth=3" and scores.flops.idxmin() == "width=8|depth=2"


def test_functional_and_module_activations_score_alike():
    class Relu(nn.Module):
        def forward(self, x):
            return x.relu()

    def space(act):
        def build(config):
            return nn.Sequential(nn.Linear(30, 4 * config["width"]), act(), nn.LazyLinear(config["depth"]))

        return ChoiceSpace(CHOICES, build, (30,))

    by_module, by_method = (metric_scores(space(act), ["nwot"]).nwot for act in (nn.ReLU, Relu))
    assert by_module.equals(by_method) and by_module.map(math.isfinite).all()


def test_functions_are_metrics_and_each_has_its_own_network():
    def wipe(network, inputs):
        return sum(p.detach().zero_().numel() for p in network.parameters())

    def total(network, inputs, power=1):
        return sum(p.abs().sum() ** power for p in network.parameters()).item()

    metrics = [wipe, "params", total, partial(total, power=2), lambda n, x: n(x).std().item()]
    scores = metric_scores(get_space("nasbench201"), metrics, 8)
    assert list(scores) == ["params", "wipe", "total", "total_4", "lambda"]
    assert scores.wipe.tolist() == scores.params.tolist() and (scores.total_4 > scores.total).all()
