"""The 13 metrics of NAS-Bench-Suite-Zero, on a real batch and the full-size network."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from trp_lightning.runtime import torch_defaults
from trp_lightning.spaces.calling import Adapter, Inputs, main_tensor
from trp_lightning.spaces.placement import copied, unwrapped
from trp_lightning.spaces.probe import Probe, run
from trp_lightning.zero_shot import metrics
from trp_lightning.zero_shot.passes import (
    LAYERS,
    Passes,
    Trace,
    gradients,
    replaced_forward,
    trace,
)

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
GLOBAL_POOLS = (nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d, nn.AdaptiveAvgPool3d)


@contextmanager
def _constant_statistics(network: nn.Module) -> Iterator[list[Tensor]]:
    """Batch norm uses the batch's statistics, but as constants. Yields the variances seen."""
    variances = []

    def forward(norm: Any, x: Tensor) -> Tensor:
        mean, variance = x.new_zeros(x.shape[1]), x.new_zeros(x.shape[1])
        weight, bias = norm.weight, norm.bias
        with torch.no_grad():
            y = F.batch_norm(x, mean, variance, weight, bias, training=True, momentum=1, eps=norm.eps)
        variances.append(variance)
        return F.batch_norm(x, mean, variance, weight, bias, eps=norm.eps) if x.requires_grad else y

    with replaced_forward(network, BATCH_NORMS, forward):
        yield variances


class ClassicPasses(Passes):
    """One backward pass of the loss serves fisher, grad_norm, grasp, plain and snip."""

    def __init__(self, network: nn.Module, inputs: Tensor, targets: Tensor) -> None:
        super().__init__(Probe(network, inputs, []), targets)
        self.labels = targets
        self.layer_outputs: list[Tensor] = []  # one for each call, so a shared layer counts every time

    @cached_property
    def trace(self) -> Trace:
        def keep(layer: nn.Module, args: tuple, output: Tensor) -> Tensor:
            self.layer_outputs.append(output)
            return output.clone()  # the next operation may work in place

        with ExitStack() as hooks:
            for layer in self.network.modules():
                if isinstance(layer, LAYERS):
                    hooks.enter_context(layer.register_forward_hook(keep))
            return trace(self.probe)

    @cached_property
    def loss_gradients(self) -> tuple[list[Tensor], list[Tensor]]:
        """For the weights and for the layers' outputs. They can be differentiated again, for grasp."""
        loss = self.loss
        found = torch.autograd.grad(
            loss, self.weights + self.layer_outputs, create_graph=True, materialize_grads=True
        )
        return list(found[: len(self.weights)]), list(found[len(self.weights) :])

    @cached_property
    def weight_gradients(self) -> list[Tensor]:
        return [gradient.detach() for gradient in self.loss_gradients[0]]

    @cached_property
    def jacobian(self) -> Tensor | None:
        """Batch x input size. Batch norm's statistics are held constant, so that they do not mix rows."""
        if not self.probe.inputs.is_floating_point():
            return super().jacobian
        inputs = self.probe.inputs.clone().requires_grad_()
        with _constant_statistics(self.network):
            total = main_tensor(self.network(inputs.clone())).sum()
        return gradients(total, [inputs])[0].flatten(1)


def _along_weights(passes: Passes, directions: list[Tensor]) -> float:
    return sum((w.detach() * d).sum().item() for w, d in zip(passes.weights, directions, strict=True))


def plain(passes: ClassicPasses) -> float:
    """Weights times their gradients, with their signs (Mozer and Smolensky, 1988)."""
    return _along_weights(passes, passes.weight_gradients)


def grasp(passes: ClassicPasses) -> float:
    """Minus the weights times the Hessian-gradient product (Wang et al., 2020)."""
    half_square = torch.stack([gradient.square().sum() for gradient in passes.loss_gradients[0]]).sum() / 2
    return -_along_weights(passes, gradients(half_square, passes.weights))


def fisher(passes: ClassicPasses) -> float:
    """The loss's estimated rise on removing each channel, summed (Theis et al., 2018)."""
    output_gradients = passes.loss_gradients[1]
    total = 0.0 if output_gradients else math.nan
    for output, gradient in zip(passes.layer_outputs, output_gradients, strict=True):
        product = output.detach() * gradient.detach()
        total += product.reshape(*product.shape[:2], -1).sum(2).square().mean(0).sum().item() / 2
    return total


def epe_nas(passes: ClassicPasses) -> float:
    """How uncorrelated the Jacobians within each class are (Lopes et al., 2021)."""
    if passes.jacobian is None:
        return math.nan
    classes = [passes.jacobian[passes.labels == label].double() for label in passes.labels.unique()]
    scores = torch.stack([(rows.corrcoef().abs() + 1e-5).log().sum() for rows in classes])
    if passes.weights[-1].shape[0] <= 100:  # the head's outputs
        return scores.abs().sum().item()
    scores /= scores.new_tensor([len(rows) for rows in classes])
    return (scores[:, None] - scores).abs().sum().item() / len(classes)


@torch.no_grad()
def zen(passes: ClassicPasses) -> float:
    """How far the last features move with the input, under Gaussian weights (Lin et al., 2021)."""
    network, inputs, _ = passes.probe
    if not inputs.is_floating_point():
        return math.nan
    state = {}
    for prefix, module in network.named_modules():
        if isinstance(module, LAYERS + BATCH_NORMS):
            weight = torch.randn_like if isinstance(module, LAYERS) else torch.ones_like
            for name, tensor in module.named_parameters(prefix, recurse=False):
                state[name] = torch.zeros_like(tensor) if name.endswith("bias") else weight(tensor)

    # The features enter the last global pool or, without one, the last layer.
    ends: list[nn.Module] = [m for m in network.modules() if isinstance(m, GLOBAL_POOLS)]
    ends = ends or [m for m in network.modules() if isinstance(m, LAYERS)]

    def features(x: Tensor) -> Tensor:
        latest: dict[str, Tensor] = {}
        with ExitStack() as hooks:
            for end in ends:
                hooks.enter_context(end.register_forward_pre_hook(lambda _, args: latest.update(x=args[0])))
            torch.func.functional_call(network, state, x.clone(), tie_weights=False)
        return latest.get("x", x * math.nan)

    x = torch.randn_like(inputs)
    with _constant_statistics(network) as variances:
        moved = features(x + 0.01 * torch.randn_like(x))
        variances.clear()
        distance = (features(x) - moved).abs().sum() / len(x)
    # A norm on an edge that carries no signal rescales nothing.
    return distance.log().item() + sum(
        variance.mean().log().item() / 2 for variance in variances if variance.any()
    )


_SHARED = ("params", "flops", "l2_norm", "nwot", "jacov", "snip", "grad_norm", "synflow")
CLASSIC_METRICS: dict[str, Callable[[ClassicPasses], float]] = {
    name: metrics.METRICS[name] for name in _SHARED
}
CLASSIC_METRICS |= {metric.__name__: metric for metric in (epe_nas, fisher, grasp, plain, zen)}


def classic_scores(
    network: nn.Module, inputs: Any, targets: Tensor, errors: dict[str, str] | None = None
) -> dict[str, float]:
    """Compute the 13 metrics of NAS-Bench-Suite-Zero. ``zen`` draws from torch's generator.

    Args:
        network: an untrained classifier. It is copied, not changed.
        inputs: one batch: a tensor, a tuple of arguments or a dict of keyword arguments.
        targets: the class of each input.
        errors: receives the cause of each metric that fails.

    Returns:
        Each metric by name; nan for one that does not apply to the network.

    Raises:
        InputError: if the network cannot run on the inputs.

    Example:
        >>> classic_scores(nn.Linear(4, 2), torch.randn(6, 4), torch.arange(6) % 2)["params"]
        10.0
    """
    with torch_defaults():
        network = unwrapped(copied(network))
        if not isinstance(inputs, Tensor):
            network = Adapter(network, Inputs(None, None, inputs))
            inputs = network.inputs.main
        like = next((weight for weight in network.parameters() if weight.is_floating_point()), inputs)
        inputs = inputs.detach().to(
            like.device, like.dtype if inputs.is_floating_point() else None, copy=True
        )
        with torch.no_grad():  # also fills in lazy layers
            run("this call", network, Probe(network, inputs, []).first(2).clone())
        passes = ClassicPasses(network, inputs, targets.to(like.device, copy=True))
        return metrics.evaluate(CLASSIC_METRICS, passes, errors)
