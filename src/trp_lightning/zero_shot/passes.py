"""The forward and backward passes that the metrics share.

The metrics draw their random numbers on the CPU, so that they are the same on any device.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from trp_lightning.spaces.calling import main_tensor
from trp_lightning.spaces.probe import Probe

LAYERS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Linear)
_LAYER_NAMES = {"Conv1d", "Conv2d", "Conv3d", "Linear", "Conv1D"}  # scripted layers, and GPT-2's linear one
NORMS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)
ACTIVATIONS = {"relu", "relu6", "leaky_relu", "prelu", "elu", "selu", "celu", "gelu", "silu", "mish"}
ACTIVATIONS |= {"hardswish", "tanh", "hardtanh"}


class _SignAgreement(TorchFunctionMode):
    """Counts the units on which two inputs have the same sign, at modules and functional calls alike."""

    def __init__(self, batch_size: int) -> None:
        super().__init__()
        self.batch_size = batch_size
        self.counts: Tensor | None = None

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").rstrip("_") in ACTIVATIONS and args:
            x = args[0].detach()
            if x.ndim > 1 and self.batch_size in x.shape[:2]:  # sequence-first layers have the batch second
                x = x if len(x) == self.batch_size else x.transpose(0, 1)
                signs = (x > 0).flatten(1).float() - 0.5
                agreed = 2 * (signs @ signs.T).double() + signs.shape[1] / 2
                self.counts = agreed if self.counts is None else self.counts + agreed
        return func(*args, **(kwargs or {}))


@dataclass
class Trace:
    inputs: Tensor  # what the input Jacobian is taken against: the batch, or its embedded tokens
    outputs: Tensor = field(init=False)
    agreement: Tensor | None = None  # batch x batch; None without activations
    cells: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # each cell's input and output


def trace(probe: Probe) -> Trace:
    network, inputs, cells = probe
    record = Trace(inputs.clone().requires_grad_(inputs.is_floating_point()))

    def keep_cell(cell: nn.Module, args: tuple, output: Any) -> None:
        tensors = [arg for arg in args if isinstance(arg, Tensor)]
        if tensors and output is not None:
            # A cell with two inputs (DARTS) follows the later one; masks and token ids have no gradient.
            source = next((arg for arg in reversed(tensors) if arg.requires_grad), tensors[0])
            record.cells.append((source, main_tensor(output)))

    def keep_embedding(embedding: nn.Module, args: tuple, output: Tensor) -> None:
        if not record.inputs.requires_grad and output.shape[:-1] == inputs.shape:
            record.inputs = output

    with ExitStack() as hooks, torch.enable_grad(), _SignAgreement(len(inputs)) as signs:
        for cell in cells:
            hooks.enter_context(cell.register_forward_hook(keep_cell))
        for module in network.modules():
            if isinstance(module, nn.Embedding):
                hooks.enter_context(module.register_forward_hook(keep_embedding))
        record.outputs = main_tensor(network(record.inputs.clone()))  # the first layer may work in place
    record.agreement = signs.counts
    return record


def gradients(output: Tensor, wrt: list[Tensor], seed: Tensor | None = None) -> list[Tensor]:
    """Zero for whatever the output does not depend on."""
    if not (wrt and output.requires_grad):
        return [torch.zeros_like(tensor) for tensor in wrt]
    return list(torch.autograd.grad(output, wrt, seed, retain_graph=True, materialize_grads=True))


def by_position(x: Tensor) -> Tensor:
    """Positions x (at most 256) channels. Images have their channels second, sequences last."""
    x = x.movedim(1, -1) if x.ndim > 3 else x
    return x.reshape(-1, x.shape[-1])[:, :256]


def entropy(spectrum: Tensor) -> float:
    return torch.special.entr(spectrum / spectrum.sum()).sum().item()


@contextmanager
def replaced_forward(network: nn.Module, kinds: tuple[type, ...], forward: Callable) -> Iterator[None]:
    """Run ``forward(layer, x)`` in place of every layer of these kinds."""
    with ExitStack() as undo:
        for layer in network.modules():
            if isinstance(layer, kinds):
                vars(layer)["forward"] = partial(forward, layer)
                undo.callback(delattr, layer, "forward")
        yield


def _is_layer(module: nn.Module) -> bool:
    name = getattr(module, "original_name", type(module).__name__)
    return (isinstance(module, LAYERS) or name in _LAYER_NAMES) and _weight(module).numel() > 0


def _weight(layer: nn.Module) -> Tensor:
    """Under a parametrisation ``layer.weight`` is computed, so take the parameter that it comes from."""
    sized = (weight for weight in layer.parameters() if not nn.parameter.is_lazy(weight))
    return max(sized, key=lambda weight: (weight.ndim, weight.numel()), default=torch.empty(0))


class Passes:
    """The forward and backward passes over one network. Each runs once, when a metric first needs it."""

    def __init__(self, probe: Probe, targets: Tensor | None = None) -> None:
        self.probe, self.targets = probe, targets
        self.network = probe.network.train()
        for parameter in self.network.parameters():
            if parameter.is_floating_point() and not nn.parameter.is_lazy(parameter):
                parameter.requires_grad_()  # frozen layers count too
        self.weights = [_weight(module) for module in self.network.modules() if _is_layer(module)]

    @cached_property
    def trace(self) -> Trace:
        return trace(self.probe)

    @cached_property
    def loss(self) -> Tensor:
        """Cross-entropy, against random classes if there are no targets; squared error for one output."""
        logits = self.trace.outputs.reshape(len(self.probe.inputs), -1)
        if logits.shape[1] == 1:
            return F.mse_loss(logits, torch.randn_like(logits, device="cpu").to(logits.device))
        random_classes = torch.randint(logits.shape[1], logits.shape[:1]).to(logits.device)
        return F.cross_entropy(logits, random_classes if self.targets is None else self.targets)

    @cached_property
    def weight_gradients(self) -> list[Tensor]:
        return gradients(self.loss, self.weights)

    @cached_property
    def relative_gradients(self) -> Tensor:
        """log(|gradient| / |weight|) of each layer that a gradient reaches."""
        pairs = zip(self.weights, self.weight_gradients, strict=True)
        ratios = torch.tensor([gradient.norm() / weight.detach().norm() for weight, gradient in pairs]).log()
        return ratios[ratios.isfinite()]

    @cached_property
    def jacobian(self) -> Tensor | None:
        """The gradient of the outputs' sum, one row an input."""
        if not self.trace.inputs.requires_grad:
            return None
        return gradients(self.trace.outputs.sum(), [self.trace.inputs])[0].flatten(1)

    @cached_property
    def cell_features(self) -> list[Tensor]:
        return [by_position(output.detach()) for _, output in self.trace.cells]

    @cached_property
    def cell_covariances(self) -> list[Tensor]:
        centred = [x - x.mean(dim=0) for x in self.cell_features]
        return [(x.T @ x).double().nan_to_num(0, 0, 0) / len(x) for x in centred]

    @cached_property
    def cell_entropies(self) -> Tensor:
        spectra = [torch.linalg.eigvalsh(covariance).clamp(min=0) for covariance in self.cell_covariances]
        return torch.tensor([entropy(spectrum) for spectrum in spectra])

    @cached_property
    def flows(self) -> list[tuple[Tensor, Tensor]]:
        """SynFlow's absolute weights, each with its gradient, in float64, for one input of ones."""
        state = {
            name: tensor.detach().double().abs().requires_grad_("weight" in name)
            for name, tensor in self.network.state_dict().items()
            if tensor.is_floating_point()
        }
        ones = torch.ones_like(self.probe.first(1))
        ones = ones.double() if ones.is_floating_point() else ones
        with replaced_forward(self.network, NORMS, lambda _, x: x), ExitStack() as undo:
            undo.callback(self.network.train)  # SynFlow skips normalisation and dropout
            outputs = torch.func.functional_call(self.network.eval(), state, ones, tie_weights=False)
        total = main_tensor(outputs).sum()
        weights = [tensor for tensor in state.values() if tensor.requires_grad and tensor.ndim > 1]
        pairs = zip(weights, gradients(total, weights), strict=True)
        return [(weight.detach(), gradient.abs()) for weight, gradient in pairs]
