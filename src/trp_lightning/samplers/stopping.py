"""When a training is not worth finishing: one rule for a search, and one for a ranking."""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from trp_lightning.predictors.curves import STANDINGS, CurveProcess
from trp_lightning.samplers.acquisition import improvement

LARGEST_GAP = 2.5  # standard deviations; the best result is taken to be no further out of reach


class Prospect:
    """What one architecture's training may gain on a result ``to_beat``: Gittins' index (Weitzman, 1979).

    Its state is the surprise at each level, in standard deviations of the forecast.
    """

    def __init__(self, process: CurveProcess, inputs: np.ndarray, to_beat: float) -> None:
        self.standings = standings = process.standings
        self.means, self.stds, trust = process.forecast(inputs)
        self.gap = min((standings.of(to_beat, -1) - self.means[-1]) / self.stds[-1], LARGEST_GAP)
        self.trust = trust = np.minimum.accumulate(trust.clip(min=0.01)[::-1])[::-1]
        onwards = (trust[:-1] / trust[1:]).clip(max=0.995)
        self.moves = [
            softmax(-((STANDINGS - r * STANDINGS[:, None]) ** 2) / (2 * (1 - r * r)), axis=1) for r in onwards
        ]
        self.costs = np.diff(standings.shares, prepend=0)

    def worth(self, price: float, level: int) -> np.ndarray:
        """For each surprise at a level: the gain to expect from going on, less the price of its cost."""
        worths = STANDINGS - self.gap
        for move, cost in zip(self.moves[level:][::-1], self.costs[::-1], strict=False):
            worths = move @ worths.clip(min=0) - price * cost
        return worths

    def price(self) -> float:
        """Of a full training, at which a new training of this architecture just pays."""

        def worth_of_new(log_price: float) -> float:
            price = math.exp(log_price)
            return softmax(-(STANDINGS**2) / 2) @ self.worth(price, 0).clip(min=0) - price * self.costs[0]

        return math.exp(brentq(worth_of_new, -20, 10, xtol=0.02))


def stops_search(process: CurveProcess, value: float, level: int, inputs: np.ndarray, to_beat: float) -> bool:
    """Stop if a new training, as promising as this one was, would gain more on ``to_beat`` for its cost.

    Where a rung says nothing new about the final result, nothing is stopped there.
    """
    standings, constants = process.standings, process.standings.constants
    if standings.trust[level] < constants.least_trust or to_beat == -math.inf:
        return False
    prospect = Prospect(process, inputs, to_beat)
    # New trainings as promising as this one may be few, and a finished one teaches more. So the less the
    # curves can be trusted, the further the price is lowered.
    discount = constants.price_factor * standings.trust[:-1].mean() ** constants.price_power
    surprise = (standings.of(value, level) - prospect.means[level]) / prospect.stds[level]
    if prospect.trust[level] * surprise > prospect.gap:  # it is expected to be of use
        return False
    return bool(np.interp(surprise, STANDINGS, prospect.worth(discount * prospect.price(), level)) < 0)


def second_chance(process: CurveProcess, inputs: np.ndarray, to_beat: float) -> np.ndarray:
    """For each training that ended: the gain of a full one, less its price beside a new one of ``inputs``.

    A stop is judged on what was known then. Later curves may show that it was hasty.
    """
    prospect, standings = Prospect(process, inputs, to_beat), process.standings
    gains = improvement(process.finals - standings.of(to_beat, -1), process.final_stds())
    return gains - standings.constants.retake_factor * prospect.price() * prospect.stds[-1]


def stops_ranking(
    process: CurveProcess, value: float, level: int, inputs: np.ndarray, to_beat: float
) -> bool:
    """Stop at the first rung that can be trusted, but keep finishing some, to learn that and head starts."""
    standings, constants = process.standings, process.standings.constants
    costs = np.where(np.isfinite(standings.values), standings.shares, 0).max(axis=1)
    has_finished_enough = (costs == 1).sum() >= constants.finished_share * costs.sum()
    is_due = has_finished_enough and standings.shares[level] >= constants.least_share
    return bool(is_due and process.forecast(inputs).trust[level] >= constants.enough_trust)


STOPPING = {"search": stops_search, "top": stops_search, "rank": stops_ranking}
