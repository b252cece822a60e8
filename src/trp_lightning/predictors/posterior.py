"""What finetuning returns."""

from collections.abc import Callable, Mapping

import numpy as np


class Posterior:
    """A predictor's belief about any encoded architectures, given some labels.

    Args:
        mean: maps rows to one score each. Higher is better.
        std: maps rows to the standard deviation of each score, if the model knows it.
        losses: the final losses of the fit, by name, for the log.
    """

    def __init__(
        self,
        mean: Callable[[np.ndarray], np.ndarray],
        std: Callable[[np.ndarray], np.ndarray] = lambda rows: np.full(len(rows), np.nan),
        losses: Mapping[str, float] = {},
    ) -> None:
        self.mean, self.std, self.losses = mean, std, dict(losses)
