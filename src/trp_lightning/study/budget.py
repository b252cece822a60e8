"""The rules that say when there are enough labels."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from trp_lightning.errors import MAX_LABELS, validated

if TYPE_CHECKING:
    from trp_lightning.study.learning_curve import LearningCurve

Labels = Annotated[int, Field(ge=2, le=MAX_LABELS)]


@validated("budget")
class ChebyshevBudget:
    """Stop at the first label count where one more label adds at most ``omega`` to Kendall's tau.

    It goes on while the labels cannot be told from noise: a flat curve then means nothing is learned yet.
    A rule of your own is any object with such an ``enough`` method, or that function alone. It may have a
    ``maximum`` too.

    Args:
        omega: the least marginal benefit that is worth a training.
        minimum: never stop with fewer labels.
        maximum: always stop with this many.
    """

    omega: Annotated[float, Field(ge=0, le=1)] = 0.0015
    minimum: Labels = 20
    maximum: Labels = 128

    def enough(self, n_labels: int, curve: LearningCurve | None) -> bool:
        """``n_labels`` counts repeats too. The curve is None until 8 architectures have a label."""
        if n_labels < self.minimum or curve is None or not curve.has_signal:
            return False
        return bool(curve.marginal_benefit(curve.sizes[-1]) <= self.omega)


@validated("budget")
class FixedBudget:
    """Stop at a number of ``labels``."""

    labels: Labels = 32

    @property
    def maximum(self) -> int:
        return self.labels

    def enough(self, n_labels: int, curve: LearningCurve | None) -> bool:
        return n_labels >= self.labels
