"""The data-free metrics. For each, higher is meant to be better, and nan means that it does not apply."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.nn import functional as F

from trp_lightning.errors import describe_error
from trp_lightning.spaces.counting import count_operations, count_params
from trp_lightning.spaces.probe import Probe
from trp_lightning.zero_shot.passes import Passes, by_position, entropy, gradients, trace


def params(passes: Passes) -> float:
    return count_params(passes.network)


def flops(passes: Passes) -> float:
    """Multiply-adds for one input."""
    inputs = passes.probe.first(2).clone()
    with torch.no_grad(), count_operations() as counter:
        passes.network(inputs)
    return counter.multiply_adds / len(inputs)


def l2_norm(passes: Passes) -> float:
    return sum(weight.detach().norm().item() for weight in passes.weights)


def nwot(passes: Passes) -> float:
    """How differently the inputs set the activations (Mellor et al., 2021)."""
    agreement = passes.trace.agreement
    return math.nan if agreement is None else torch.linalg.slogdet(agreement).logabsdet.item()


def jacov(passes: Passes) -> float:
    """How uncorrelated the inputs' Jacobians are (Mellor et al., 2020)."""
    if passes.jacobian is None or not (correlation := passes.jacobian.double().corrcoef()).isfinite().all():
        return math.nan
    eigenvalues = torch.linalg.eigvalsh(correlation).clamp(min=0) + 1e-5
    return -(eigenvalues.log() + 1 / eigenvalues).sum().item()


def snip(passes: Passes) -> float:
    pairs = zip(passes.weights, passes.weight_gradients, strict=True)
    return sum((weight.detach() * gradient).abs().sum().item() for weight, gradient in pairs)


def grad_norm(passes: Passes) -> float:
    return sum(gradient.norm().item() for gradient in passes.weight_gradients)


def synflow(passes: Passes) -> float:
    """The logarithm of the flow through all weights (Tanaka et al., 2020)."""
    return torch.stack([(weight * gradient).sum() for weight, gradient in passes.flows]).sum().log().item()


def log_synflow(passes: Passes) -> float:
    """SynFlow with the gradients damped (Cavagnero et al., 2023)."""
    return sum((weight * gradient.log1p()).sum().item() for weight, gradient in passes.flows)


def meco(passes: Passes) -> float:
    """The least eigenvalue of each cell's channel correlations, summed (Jiang et al., 2023)."""
    total = 0.0 if passes.cell_covariances else math.nan
    for covariance in passes.cell_covariances:
        deviations = covariance.diagonal().sqrt()
        total += torch.linalg.eigvalsh((covariance / deviations.outer(deviations)).nan_to_num(0))[0].item()
    return total


def expressivity(passes: Passes) -> float:
    """The entropy of each cell's feature spectrum, summed (AZ-NAS: Lee and Ham, 2024)."""
    return passes.cell_entropies.sum().item() if len(passes.cell_entropies) else math.nan


def progressivity(passes: Passes) -> float:
    """The least increase of that entropy from one cell to the next (AZ-NAS)."""
    return passes.cell_entropies.diff().min().item() if len(passes.cell_entropies) > 1 else math.nan


def trainability(passes: Passes) -> float:
    """How close to 1 the spectral norm of each cell's Jacobian is (AZ-NAS)."""
    norms = []
    for source, output in passes.trace.cells:
        if source.requires_grad and source.ndim == output.ndim > 1:
            signs = torch.randint_like(output, 2, device="cpu").to(output.device) * 2 - 1
            gradient = gradients(output, [source], signs)[0]
            if gradient.ndim > 3:  # a strided cell: keep one input position for each output position
                gradient = F.interpolate(gradient, output.shape[2:])
            back, forth = by_position(gradient), by_position(signs)
            if len(back) == len(forth):
                norms.append(torch.linalg.matrix_norm((back.T @ forth).nan_to_num(0, 0, 0) / len(back), 2))
    return (2 - (norm := torch.stack(norms)) - 1 / norm).mean().item() if norms else math.nan


def gradient_scale(passes: Passes) -> float:
    """The mean over layers of log(|gradient| / |weight|)."""
    return passes.relative_gradients.mean().item()


def gradient_balance(passes: Passes) -> float:
    """Minus the standard deviation over layers of log(|gradient| / |weight|)."""
    return -passes.relative_gradients.std().item() if len(passes.relative_gradients) > 1 else math.nan


def sensitivity(passes: Passes) -> float:
    """The logarithm of how much the cells together amplify a relative change of their input."""
    sources = [source for source, _ in passes.trace.cells if source.requires_grad]
    if not sources:
        return math.nan
    output = passes.trace.cells[-1][1]
    seed = torch.randn_like(output, device="cpu").to(output.device)
    gain = gradients(output, sources[:1], seed)[0].norm() / seed.norm()
    return (gain * sources[0].std() / output.std()).log().item()


def nonlinearity(passes: Passes) -> float:
    """The correlation of the last cell's outputs for x and for -x. A linear network gives -1."""
    if not (passes.cell_features and passes.probe.inputs.is_floating_point()):
        return math.nan
    mirrored = trace(passes.probe._replace(inputs=-passes.probe.inputs)).cells[-1][1].detach()
    first, second = (x - x.mean(dim=0) for x in (passes.cell_features[-1], by_position(mirrored)))
    return F.cosine_similarity(first.flatten(), second.flatten(), dim=0).item()


def diversity(passes: Passes) -> float:
    """The entropy of the spectrum of the last cell's pooled features, across inputs."""
    if not passes.cell_features or len(passes.cell_features[-1]) % len(passes.probe.inputs):
        return math.nan
    pooled = passes.cell_features[-1].relu().unflatten(0, (len(passes.probe.inputs), -1)).mean(dim=1)
    return entropy(torch.linalg.svdvals((pooled - pooled.mean(dim=0)).nan_to_num(0, 0, 0)) ** 2)


METRICS: dict[str, Callable[[Passes], float]] = {
    metric.__name__: metric
    for metric in (
        *(params, flops, l2_norm, nwot, jacov, snip, grad_norm, synflow, log_synflow),
        *(meco, expressivity, progressivity, trainability),
        *(gradient_scale, gradient_balance, sensitivity, nonlinearity, diversity),
    )
}


def data_free_scores(probe: Probe, errors: dict[str, str] | None = None) -> dict[str, float]:
    return evaluate(METRICS, Passes(probe), errors)


def evaluate(
    metrics: Mapping[str, Callable[[Any], Any]], argument: Any, errors: dict[str, str] | None = None
) -> dict[str, float]:
    """A metric that raises is nan, and its cause is noted in ``errors``."""
    scores = dict.fromkeys(metrics, math.nan)
    for name, metric in metrics.items():
        try:
            score = metric(argument)
            scores[name] = float(score.detach() if isinstance(score, torch.Tensor) else score)
        except Exception as error:
            if errors is not None:
                errors[name] = describe_error(error)
    return scores
