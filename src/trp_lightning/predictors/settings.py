"""The predictors' options and tuned constants. The command line reads them without importing torch."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from trp_lightning.errors import PositiveCount, Seed, validated

Weight = Annotated[float, Field(ge=0, le=1e6)]
Rate = Annotated[float, Field(gt=0, le=1)]
Steps = Annotated[int, Field(ge=1, le=1_000_000)]


@validated("model")
class Settings:
    """The options of pretraining on zero-shot metrics. ``docs/configuration.md`` explains them."""

    lambda1: Weight = 7.0
    lambda2: Weight = 6.0
    loss: Literal["smooth", "hinge"] = "smooth"
    soft_labels: bool = True
    pretrain: bool = True
    rho: Annotated[float, Field(ge=0, le=2)] = 0.05
    relative: bool = False
    width: PositiveCount = 256
    pretrain_steps: Steps = 200
    pretrain_rate: Rate = 3e-3
    pretrain_seed: Seed = 0


@validated("model")
class TRPSettings(Settings):
    consensus_weight: Annotated[float, Field(ge=0, le=10)] = 0.35
    reach: Annotated[float, Field(ge=0.01, le=10)] = 0.4
    tree_weight: Annotated[float, Field(ge=0, le=10)] = 0.55


class BlockPrior(NamedTuple):
    """The prior on the kernel's weights for one block of columns."""

    linear: float  # the variance that a linear function of the block explains
    local: float  # the block's share of the squared distance in the other kernels
    log_std: float  # the standard deviation of the logarithm of both
    gate_log_std: float  # the same for each gate, which scales both


class Constants(NamedTuple):
    """Every tuned value that is not an option. One set serves all tasks; ``_replace`` varies it."""

    metric_loss_weight: float = 3000.0  # finetuning reads the predicted metrics, so they must be exact

    # The kernel's prior. A log_std is the standard deviation of a parameter's logarithm.
    consensus: BlockPrior = BlockPrior(0.3, 0.04, 1.0, 0.6)
    metrics: BlockPrior = BlockPrior(0.3, 0.8, 0.7, 0.6)
    known: BlockPrior = BlockPrior(2.0, 0.4, 1.5, 0.6)
    graph: BlockPrior = BlockPrior(0.4, 0.16, 1.0, 0.6)
    code: BlockPrior = BlockPrior(0.06, 0.02, 1.7, 0.6)
    choices: BlockPrior = BlockPrior(0.2, 0.4, 0.7, 1.2)  # they differ in importance more than metrics do
    curves: BlockPrior = BlockPrior(0.06, 0.001, 1.0, 1.2)
    levels: BlockPrior = BlockPrior(0.005, 0.008, 1.7, 1.2)
    pooled: BlockPrior = BlockPrior(0.3, 0.5, 1.0, 1.3)
    rough: float = 5.0  # the Laplacian kernel's amplitude
    smooth: float = 2.0  # the Matern kernel's
    amplitude_log_std: float = 1.0
    length_log_std: float = 0.5
    noise_var: float = 0.2
    noise_log_std: float = 1.2
    noise_floor: float = 2e-3
    noise_tail: float = 0.5  # heavy tails, so that labels may be taken as mostly noise, or as exact
    prior_scale: float = 0.3  # the factor on the whole kernel, until labels give one

    # Finetuning.
    tie_width: float = 0.15  # labels this many interquartile ranges apart are partly tied
    contrastive_weight: float = 3.0  # times lambda2, beside the marginal likelihood
    margin_scale: float = 3.0  # turns a difference of normal scores into a margin
    label_var: float = 0.3  # how far the rank loss may move a label, in the kernel's unit
    trees: int = 24
    full_trees_error: float = 0.25  # below this leave-one-out squared error, the trees' weight falls with it

    # The estimate of tau.
    log_noise_ratio: tuple[float, float] = (-1.5, 1.5)  # mean and std of log(noise / signal), in variance
    noise_log_odds: float = -1.5  # the prior log odds that the labels are pure noise
    evidence_weight: float = 1.4  # on the log evidence against that, as measured
    adapting_weight: float = 0.6  # of the kernel's log prior, which is the evidence that adapting it cost
    error_share: float = 0.62  # of the error variance that the kernel expects, as measured
    held_out_labels: int = 75  # with this many, the leave-one-out tau counts as much as the kernel's
    tau_log_std: float = 1.2  # of log(1 - tau) about its estimate, times the root of the label count
    tau_labels: int = 36  # more labels do not narrow the interval, as the model's own bias remains
    crowding_slope: float = 2.0  # the share of 1 - tau that is given back, by how far labels crowd at the top
    most_crowding: float = 0.25  # the most of it
    tau_std: float = 0.025  # a spread that remains however high tau is
    usual_shortfall: float = 0.3  # the 1 - tau at which the lower end has that spread too
    usual_exponent: float = 0.125  # 1 - tau falls with the labels to this power, as measured
    own_curve_labels: int = 64  # with this many, a study's own learning curve counts as much as that law

    # Learning curves.
    rung_shares: tuple[float, ...] = (0.06, 0.12, 0.22, 0.36, 0.55)  # of a full training
    window: float = 0.3  # the share of the way to a rung over which a curve is averaged
    usual_drift: float = 0.12  # the trust at a share s is exp(-this x (1 / sqrt(s) - 1)), before any evidence
    drift_log_std: float = 1.0  # of the factor on that drift which all rungs share
    level_log_std: float = 0.5  # of each rung's own factor
    direct_weight: float = 1.0  # of the evidence from a rung to the end, beside that to the next rung
    shared_finals: tuple[float, ...] = (0.6, 0.9, 0.98)  # shares of variance that like architectures share
    shared_starts: tuple[float, ...] = (0.3, 0.7)  # the same for head starts
    curve_reach: float = 1.2  # the inverse length scale of that likeness
    doubt_weight: float = 2.0  # a stopped training counts as 1 / (1 + this x (1 / trust^2 - 1)) of a result
    stopped_discount: float = 0.15  # the estimate of tau is multiplied by the mean of that to this power

    # Early stopping.
    finished_first: int = 3  # trainings that finish before any is stopped
    least_trust: float = 0.55  # of a rung at which a search stops a training
    price_factor: float = 1.2
    price_power: float = 6.0
    retake_factor: float = 0.4  # on the price of a training, for one that was stopped and is begun again
    enough_trust: float = 0.7  # beyond what the architecture tells, at which a ranking stops a training
    least_share: float = 0.2  # of a training, before a ranking stops it
    finished_share: float = 0.3  # of a ranking's cost

    # Earlier studies.
    earlier: BlockPrior = BlockPrior(0.05, 0.1, 1.0, 0.6)
    related_chance: float = 0.8
    relatedness: tuple[float, float] = (8.0, 2.0)  # the Beta prior on a related study's correlation
    reversed_chance: float = 0.05
    starts: int = 2  # of their best, which a search trains first
    probes: tuple[int, ...] = (2, 3)  # label counts at which a search tests them, as a ranking would

    # Proposals.
    focus_after: int = 8  # labels, after which errors near the middle of the order count most
    warm_up: int = 3  # labels that a search spends on learning before it looks for the best
    greedy_warm_up: int = 10  # the same for a predictor without uncertainty
    ucb_beta: float = 2.0  # standard deviations in the upper confidence bound

    # The log odds that ten more trainings find a better one.
    better_log_odds: float = 1.3  # with a lead of 0 and nine good trainings so far
    better_lead: float = 0.6  # for each standard deviation by which the most promising candidate leads
    better_decay: float = 1.6  # the odds fall with this power of the good trainings

    # Named results.
    cost_prior_labels: float = 1.0  # how many values ``prior_scale`` counts as, in a cost's head
    cost_fitted: float = 20.0  # over the count of values: what its variance gains, as the kernel is fitted
    cost_local: float = 0.02  # the factor on both local kernels there, since costs mostly add up
    cost_noise_var: float = 0.005
    boldness: float = 0.4  # standard deviations by which a limit is widened where a measurement will tell
    limit_spread: float = 0.9  # the factor on the standard deviation in the improvement under a limit
    front_spread: float = 1.2  # the same in the gain in hypervolume
    main_spread: float = 2.0  # a further one there for the main result, which surprises more than a cost

    def for_costs(self) -> Constants:
        """The kernel's prior for a result such as a latency."""
        local = {name: self.cost_local * getattr(self, name) for name in ("rough", "smooth")}
        return self._replace(**local, noise_var=self.cost_noise_var, noise_log_std=1.5, noise_floor=1e-4)

    def for_smooth_functions(self) -> Constants:
        """The kernel's prior for a function that is smooth and exact, as one of ranges may be."""
        return self._replace(
            rough=0.0, smooth=5.0, length_log_std=1.5, noise_var=1e-3, noise_log_std=2.0, noise_floor=1e-9
        )
