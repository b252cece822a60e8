"""From a history of trials to a posterior, a ranking and proposals. It holds no result of its own."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from trp_lightning.errors import MAX_LABELS, InputError
from trp_lightning.objectives import Objectives
from trp_lightning.predictors.data import Observations
from trp_lightning.predictors.failures import FailureModel
from trp_lightning.predictors.posterior import Posterior
from trp_lightning.predictors.predictor import Predictor
from trp_lightning.runtime import single_threaded
from trp_lightning.samplers.outlook import Outlook
from trp_lightning.samplers.pool import Pool
from trp_lightning.samplers.samplers import SAMPLERS, Tried
from trp_lightning.study.forecasts import Forecasts
from trp_lightning.study.learning_curve import Finetuning
from trp_lightning.study.naming import lacking
from trp_lightning.study.partial import HUGE, PartialResults
from trp_lightning.study.trial import History, Trial


class Surrogate:
    """A pretrained predictor over a pool. The main result times ``sign`` is higher for the better."""

    def __init__(
        self,
        predictor: Predictor,
        pool: Pool,
        budget: Any,
        objectives: Objectives,
        seed: int,
        steps: int | None,
    ) -> None:
        self.predictor = predictor
        self.pool = pool
        self.objectives = objectives
        self.seed = seed
        self.steps = steps
        self.sign = objectives.sign(objectives.main)
        self._forecasts = Forecasts(predictor, pool, objectives)
        self._rule = getattr(budget, "enough", budget)
        self._curves: PartialResults | None = None
        self._evidence: list[tuple] = []
        self._kept: dict[str, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy keeps no fit."""
        return vars(self) | {"_curves": None, "_evidence": [], "_kept": {}}

    def finetuning(self, history: History) -> Finetuning:
        return self._keep(self._finetune, history)

    def stops(self, history: History, trial: Trial, step: int, goal: str) -> bool:
        """Whether to stop a trial. The curves are read again at an ask, or once another training finishes."""
        if any(t.arch == trial.arch and t.state == "stopped" for t in history.trials):  # its second chance
            return False
        if (curves := self._curves) is None or not curves.is_current(history):
            curves = self.partial_results(history)

        def to_beat() -> float:
            if self.objectives.is_plain:
                return curves.best
            return self.outlook(history).to_beat(trial.arch, self.within(history))

        return curves.stops(trial, step, goal, to_beat)

    def outlook(self, history: History) -> Outlook:
        return self._forecasts.outlook(history, lambda: self.finetuning(history).posterior)

    def partial_results(self, history: History) -> PartialResults:
        self._curves = self._keep(self._read_curves, history)
        return self._curves

    def _keep[T](self, make: Callable[[History], T], history: History) -> T:
        """What is made from a history is kept for as long as its labels stay the same."""
        evidence = [(t.arch, t.state == "complete" and t.value, t.step, t.cost) for t in history.useful]
        if evidence != self._evidence:
            self._evidence, self._kept = evidence, {}
        if (name := make.__name__) not in self._kept:
            self._kept[name] = make(history)
        return self._kept[name]

    def _read_curves(self, history: History) -> PartialResults:
        constants = self.predictor.constants
        return PartialResults(history, self.steps, self.pool, self.sign, constants, self._curves)

    def _finetune(self, history: History) -> Finetuning:
        if (count := history.results.count() + len(history.stopped)) > MAX_LABELS:
            raise InputError(f"There are {count:,} results. The limit is {MAX_LABELS:,}.")
        observations = self._observations(history)
        if history.stopped:
            observations = self.partial_results(history).with_stopped(observations)
        cost = history.useful_cost
        rule = partial(self._rule, int(cost))
        each = cost / len(history.useful) if cost else 1
        return Finetuning(self.predictor, observations, self.pool.sample, rule, each)

    def _observations(self, history: History) -> Observations:
        labels, runs = history.results.dropna(), None
        labels = labels[self.pool.encodable(labels.index)]
        complete = [trial for trial in history.useful if trial.state == "complete"]
        if len(complete) > history.results.count():
            single = pd.Series([trial.value for trial in complete]).clip(-HUGE, HUGE) * self.sign
            runs = single.groupby([trial.arch for trial in complete]).agg(list)[labels.index].to_numpy()
        values = self.sign * labels.to_numpy().clip(-HUGE, HUGE)
        return Observations(self.pool.rows_of(list(labels.index)), values, self.seed, runs)

    def posterior(self, history: History) -> Posterior:
        """Without two different labels, it is only pretrained."""
        return self.finetuning(history).posterior

    def failure_chance(self, history: History) -> Callable[[np.ndarray], np.ndarray]:
        """Maps rows to the chance that they give no whole result, for a reason other than bad luck."""
        failed = {*history.failed, *history.abandoned, *self._unmeasurable(history)}
        failed |= {trial.arch for trial in history.spent if lacking(trial, self.objectives)}
        # A trial that was pruned without a curve still marks a poor region.
        without_curve = {
            trial.arch for trial in history.spent if trial.state == "stopped" and not trial.curve
        }
        failed |= without_curve - {trial.arch for trial in history.useful}
        if not failed:
            return lambda rows: np.zeros(len(rows))
        pool = self.pool
        archs = pool.encodable(
            dict.fromkeys(
                [*history.measurements, *(trial.arch for trial in history.spent), *history.abandoned]
            )
        )
        model = FailureModel(pool.inputs_of(archs), np.array([arch in failed for arch in archs], bool))
        return lambda rows: model(pool.scaled(rows))

    @staticmethod
    def _unmeasurable(history: History) -> list[str]:
        return [
            arch for arch, values in history.measurements.items() if np.isnan(list(values.values())).any()
        ]

    def labels(self, history: History) -> pd.Series:
        """The main results of the candidates, best first."""
        labels = history.results.dropna()
        return labels[self.pool.eligible(labels.index)].sort_values(ascending=self.sign < 0, kind="stable")

    def trained(self, history: History) -> pd.DataFrame:
        """Every result of those candidates."""
        return history.table(self.objectives.names, self.objectives.main).loc[self.labels(history).index]

    def within(self, history: History) -> pd.DataFrame:
        """Those that may be recommended, best first."""
        return self.objectives.within(self.trained(history))

    def ruled_out(self, history: History) -> list[str]:
        """The architectures that must not be trained, since a measurement failed or broke a limit."""
        if not self.objectives.measured:
            return []
        allows = self.objectives.allows
        return [
            arch
            for arch, known in history.named.items()
            if not all(map(allows, known, known.values(), strict=True))
        ]

    def measured_within(self, history: History) -> list[str]:
        """The untrained candidates that every measurement allows."""
        taken = {*history.latest, *self.ruled_out(history)}
        archs = [arch for arch in history.measurements if arch not in taken]
        names = set(self.objectives.measured)
        archs = self.pool.eligible(arch for arch in archs if names <= history.named[arch].keys())
        return (
            self.pool.new_networks(archs, history.latest, len(archs), history.is_build_only) if archs else []
        )

    def retries(self, history: History) -> list[str]:
        """The candidates that are to be trained again."""
        ruled_out = self.ruled_out(history) if history.retries else ()
        return self.pool.eligible(arch for arch in history.retries if arch not in ruled_out)

    def n_untrained(self, history: History) -> int:
        """At most this many candidates are still to be trained; exact where it is 0."""
        free = self.pool.unused([*history.latest, *self.ruled_out(history)])
        is_exhausted = not any(
            self.pool.new_networks(
                [self.pool.archs[position] for position in some], history.latest, 1, history.is_build_only
            )
            for some in (free[:16], free)
        )
        return (
            (0 if is_exhausted else len(free))
            + len(self.pool.eligible(history.running))
            + len(self.retries(history))
        )

    @single_threaded()
    def propose(
        self,
        history: History,
        goal: str,
        count: int,
        is_measured_only: bool = False,
        reserved: Sequence[str] = (),
    ) -> list[str]:
        """The retries or, if there are none, networks that the study has not met in any spelling.

        They may lack a measurement, unless ``is_measured_only``, and are not among the ``reserved``.
        """
        if (unlabelled := len(history.running) + len(history.failed)) > MAX_LABELS:
            raise InputError(
                f"{unlabelled:,} architectures are training or failed. The limit is {MAX_LABELS:,}."
            )
        if (retries := self.retries(history)) or not count:
            return retries[:count]
        pool, listed = self.pool, self._listed(history, is_measured_only)
        sampler = SAMPLERS[goal](listed, self.predictor.constants, self.seed)
        tried = self._tried(history)
        unmeasured = [arch for arch in pool.starts or () if is_measured_only and arch not in listed]
        used = dict.fromkeys([*tried.used, *reserved, *unmeasured])
        chosen, size = list[str](), count
        while len(chosen) < count and listed.archs:
            now = tried._replace(
                used=used, pending=[*tried.pending, *chosen], n_asked=tried.n_asked + len(chosen)
            )
            if not (archs := sampler.propose(self.finetuning(history).posterior, now, size)):
                break
            chosen += pool.new_networks(
                archs, [*history.latest, *chosen], count - len(chosen), history.is_build_only
            )
            used, size = used | dict.fromkeys(archs), 4 * size
        may_retake = goal == "search" and chosen and history.stopped
        return self._with_retake(history, chosen) if may_retake else chosen

    def _listed(self, history: History, is_measured_only: bool) -> Pool:
        """The pool, with any measured architectures that it lacks; or those alone."""
        pool, measured = self.pool, self.measured_within(history)
        if is_measured_only:
            return pool.with_archs(measured, is_open=False)
        outside = [arch for arch in measured if arch not in pool]
        return pool.with_archs(pool.archs + outside, is_open=True) if outside else pool

    def _tried(self, history: History) -> Tried:
        pool, best_first, outlook = self.pool, list(self.labels(history).index), None
        if not self.objectives.is_plain:
            outlook = self.outlook(history)
            front = self.objectives.front(self.trained(history))
            best_first = list(dict.fromkeys([*front.index, *best_first]))
        labelled = (
            self.partial_results(history).labelled if history.stopped else history.results.dropna().index
        )
        return Tried(
            [*history.latest, *self.ruled_out(history)],
            best_first,
            pool.encodable(history.running),
            pool.encodable(history.failed),
            pool.encodable(labelled),
            self.failure_chance(history),
            outlook,
            len(history.latest),
        )

    def _with_retake(self, history: History, chosen: list[str]) -> list[str]:
        """A stopped architecture may take the first place. That is judged on the main result alone."""
        stopped = self.pool.eligible(
            arch for arch in history.stopped if history.latest[arch].state == "stopped"
        )
        if not (stopped and self.steps and self.objectives.is_plain and len(self.labels(history))):
            return chosen
        again = self.partial_results(history).retake(stopped, chosen[-1])
        return [again, *chosen[:-1]] if again else chosen
