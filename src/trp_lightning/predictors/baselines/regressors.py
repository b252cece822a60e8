"""Stock regressors on the same rows that TRP reads."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from trp_lightning.errors import InputError
from trp_lightning.predictors.data import Observations, Pairs
from trp_lightning.predictors.gaussian_process import CHUNK
from trp_lightning.predictors.posterior import Posterior
from trp_lightning.predictors.predictor import Predictor
from trp_lightning.predictors.scales import rank_scores, standardise
from trp_lightning.predictors.trp import KERNEL_LABELS

CURVE_TREES = 20


class Vote(Predictor):
    """The mean of the metrics' normal scores. It reads no label."""

    def fit(self, observations: Observations, pairs: Pairs) -> Posterior:
        return self.prior(observations)


class Regressor(Predictor):
    """Any scikit-learn regressor. Each fit is on a clone, seeded by the study unless it has its own seed."""

    structure: tuple[str, ...] = ("graph", "code")  # the blocks that are read beside the metrics

    def __init__(self, regressor: Any, **options: Any) -> None:
        super().__init__(**options)
        self.regressor = regressor

    def fresh_regressor(self) -> Any:
        return clone(self.regressor, safe=False)

    def fit(self, observations: Observations, pairs: Pairs) -> Posterior:
        blocks = self.structure if self.encoder.has_metrics else Regressor.structure
        columns = self.encoder.positions("metrics", "known", "choices", "pooled", "earlier", *blocks)
        regressor = self.fresh_regressor()
        for name, value in getattr(regressor, "get_params", dict)().items():
            if name.endswith("random_state") and value is None:
                regressor.set_params(**{name: observations.seed})
        try:
            regressor.fit(observations.rows[:, columns], standardise(observations.values))
            regressor.predict(observations.rows[:1, columns])
        except ValueError:
            if len(observations) >= self.constants.greedy_warm_up:
                raise
            return self.prior(observations)  # too few labels for its neighbours or its cross-validation
        return Posterior(lambda rows: np.asarray(regressor.predict(rows[:, columns]), dtype=float).ravel())


class Forest(Regressor):
    """GRAF (Kadlecova et al., 2024): a default random forest on graph features and zero-shot metrics."""

    structure = ("graph",)

    def __init__(self, **options: Any) -> None:
        super().__init__(RandomForestRegressor(), **options)

    def fresh_regressor(self) -> Any:
        """The learning curve takes 28 fits and averages over them, so each does with fewer trees."""
        forest = super().fresh_regressor()
        return forest.set_params(n_estimators=CURVE_TREES) if self.current_epoch else forest


class StockGP(Predictor):
    """scikit-learn's Gaussian process, with a Matern 5/2 kernel and noise, on the labels' normal scores."""

    def fit(self, observations: Observations, pairs: Pairs) -> Posterior:
        columns = self.encoder.positions("metrics", "known", "graph", "code", "choices", "pooled", "earlier")
        # Each block has the same variance, so that many one-hot columns do not drown a few metrics.
        scale = np.sqrt(self.encoder.layout.share.to_numpy()[columns])
        inputs = observations.rows[:, columns] * scale
        values = rank_scores(observations.values)
        kernel = kernels.ConstantKernel() * kernels.Matern(2.0, (0.1, 100), nu=2.5) + kernels.WhiteKernel(0.1)
        some = observations.sample(KERNEL_LABELS)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            kernel = GaussianProcessRegressor(kernel).fit(inputs[some], values[some]).kernel_
        process = GaussianProcessRegressor(kernel, optimizer=None).fit(inputs, values)

        def predict(rows: np.ndarray, std: bool) -> np.ndarray:
            parts = np.split(rows[:, columns] * scale, range(CHUNK, len(rows), CHUNK))
            return np.concatenate([process.predict(x, True)[1] if std else process.predict(x) for x in parts])

        return Posterior(partial(predict, std=False), partial(predict, std=True))


class XGBoost(Regressor):
    """NAS-Bench-Suite-Zero (Krishnakumar et al., 2022): boosted trees on the one-hot code and the metrics."""

    structure = ("code",)

    def __init__(self, **options: Any) -> None:
        try:
            from xgboost import XGBRegressor
        except ImportError as error:
            raise InputError(
                'model=xgboost needs its extra. In a clone, run: pip install ".[xgboost]"'
            ) from error
        super().__init__(XGBRegressor(n_estimators=500, max_depth=6, learning_rate=0.3, n_jobs=1), **options)
