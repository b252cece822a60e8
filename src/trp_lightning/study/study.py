"""The study: results in, proposals and a ranking out."""

import copy
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from trp_lightning.errors import MAX_LABELS, InputError, require_count, require_one_of
from trp_lightning.objectives import UNNAMED, Limit, Objectives
from trp_lightning.runtime import single_threaded
from trp_lightning.samplers.pool import Pool
from trp_lightning.samplers.samplers import SAMPLERS
from trp_lightning.spaces import SearchSpace, changes, get_space
from trp_lightning.study import (
    engines,
    importing,
    inputs,
    loop,
    measuring,
    naming,
    ranking,
    resuming,
    saving,
    team,
)
from trp_lightning.study.budget import ChebyshevBudget, FixedBudget
from trp_lightning.study.dashboard import dashboard_params
from trp_lightning.study.earlier import read_earlier
from trp_lightning.study.evaluator import Evaluator, FunctionEvaluator
from trp_lightning.study.learning_curve import LEAST_LABELS, Finetuning, TauEstimate
from trp_lightning.study.pretraining import pretrain
from trp_lightning.study.settings import DEFAULTS, StudySettings, infer_goal
from trp_lightning.study.storage import TrialLog
from trp_lightning.study.surrogate import Surrogate
from trp_lightning.study.trial import Earlier, History, Measurements, Trial
from trp_lightning.study.worker import Worker
from trp_lightning.tables.options import TableOptions

MAX_WORKERS = 1024

log = logging.getLogger(__name__)


class Study:
    """Proposes architectures to train, learns from their results and ranks the rest.

    Args:
        space: a built-in space's name, a YAML file, a ``ChoiceSpace`` or any ``SearchSpace``.
        direction: ``"maximize"`` or ``"minimize"``, or a dict that gives one by a result's name. Required.
            Two or three names make a search for their trade-off front.
        goal: ``"rank"`` orders the whole space well; ``"search"`` looks for the best within ``evaluations``.
            By default it is ``"search"`` if ``evaluations`` is given, and otherwise ``"rank"``.
        seed: of the proposals and of finetuning.
        storage: a folder or a database URL that keeps every trial. A study that finds trials there resumes.
        steps: the length of a full training, such as its epochs. With it, trainings that ``report`` may be
            stopped early, and ``evaluations`` and ``budget`` count cost in full trainings.
        earlier: studies of other tasks, their storages or saved files, Optuna's studies, or tables of
            results in this study's direction.
            The new results decide how far each is trusted. A storage remembers them.
        limits: by a result's name, the most allowed, or ``(low, high)`` with None for an open end.
        measure: by a result's name, a function of an architecture's string that needs no training, or a
            device such as ``"cpu"`` for the ``Latency`` there. What breaks a limit is never trained.
        candidates: restricts the study to these architectures.
        scores: the user's own cheap scores, by architecture, one column each. Gaps are allowed.
        metrics: the zero-shot metrics to pretrain on: names, functions of ``(network, inputs)``,
            ``"suite_zero"`` or a table. By default, all that are built in.
        sample_size: how many networks the metrics are computed on; by default, what takes about a minute.
        model: a name from ``conf/model``, a ``Predictor`` or a scikit-learn regressor.
        model_options: replace the named model's options.
        budget: when to stop with ``goal="rank"``: a number of labels, or a rule such as ``ChebyshevBudget``.
        evaluations: how many trainings ``goal="search"`` pays for; 50 by default.
        max_params: only architectures with at most this many parameters are proposed and ranked.
        max_flops: the same for the multiply-adds of one input.
        is_cost: whether the result is a cost, such as a latency, so that cells which differ only in dead
            edges are trained apart. By default, one that is minimised is, and so are several.
        backfill: for each choice that the space has gained, the value that the stored trials had.

    Raises:
        InputError: for a bad argument, for ``evaluations`` with ``budget`` or either with the other's goal,
            or for a storage that holds another direction or an unrelated space.

    Example:
        >>> from trp_lightning import ChoiceSpace
        >>> study = Study(ChoiceSpace({"depth": [1, 2, 3], "width": [8, 16]}), "maximize")
        >>> while not study.enough():
        ...     for arch in study.ask(4):
        ...         study.tell(arch, sum(study.params(arch).values()))
        >>> study.best()
        ('depth=3|width=16', 19.0)
    """

    def __init__(
        self,
        space: str | Path | SearchSpace,
        direction: str | Mapping[str, str] | None = None,
        goal: str | None = None,
        seed: int = DEFAULTS.seed,
        *,
        storage: str | Path | None = None,
        steps: int | None = None,
        earlier: Sequence[Study | str | Path | Earlier] | None = None,
        limits: Mapping[str, Limit] | None = None,
        measure: Mapping[str, Any] | None = None,
        candidates: Iterable[str] | None = None,
        scores: pd.DataFrame | None = None,
        metrics: inputs.Metrics = None,
        sample_size: int | None = None,
        model: Any = "trp",
        model_options: Mapping[str, Any] | None = None,
        budget: Any = None,
        evaluations: int | None = None,
        max_params: float | None = None,
        max_flops: float | None = None,
        is_cost: bool | None = None,
        backfill: dict[str, Any] | None = None,
        _weights: dict | None = None,
        _allowed: list[str] | None = None,
    ) -> None:
        goal = infer_goal(goal, evaluations, budget)
        goal = DEFAULTS.goal if goal is None else goal
        evaluations = DEFAULTS.evaluations if evaluations is None else evaluations
        self.settings = settings = StudySettings(
            goal, seed, evaluations, sample_size, max_params, max_flops, is_cost, backfill, steps
        )
        if not isinstance(space, str | Path | SearchSpace):
            raise InputError(f"The space must be a name, a YAML file or a ChoiceSpace, not {space!r:.80}.")
        self.space, self.budget = get_space(space), inputs.make_budget(budget)
        self.measure = measuring.functions_of(measure, self.space)
        self.objectives = objectives = Objectives.of(direction, limits, self.measure)
        self.direction = objectives.direction(objectives.main)
        self.sign = objectives.sign(objectives.main)
        self.goal = goal
        self.seed = settings.seed
        self.steps = settings.steps
        self.backfill = settings.backfill or {}
        self.predictor, self.model_name = inputs.make_predictor(model, model_options)
        self.candidates: list[str] | None = None
        if candidates is not None:
            self.candidates = inputs.official(self.space, candidates, "candidates")
        self.scores = inputs.score_table(self.space, scores)
        changes.require_backfill(self.space, self.backfill)
        self._use(resuming.open_log(storage, self))

        is_cost = (
            (self.sign < 0 or len(objectives.names) > 1) if settings.is_cost is None else settings.is_cost
        )
        self.allowed = _allowed  # what a saved study's limits and ``valid`` let through, if its code is gone
        sizes = {} if _allowed else settings.size_limits
        self.pool = Pool(self.space, _allowed or self.candidates, sizes, is_cost, self.seed)
        buildable = self.pool.archs if settings.size_limits or candidates is not None else None
        self.metrics = inputs.metric_table(self.space, metrics, settings.sample_size, buildable)
        self.earlier = pretrain(self, read_earlier(earlier, self), _weights)  # each one's labels, by name
        self.surrogate = Surrogate(self.predictor, self.pool, self.budget, objectives, self.seed, self.steps)
        if storage is not None:
            self.log.settings = saving.settings_of(self)

    # Paying for results.

    def optimize(
        self,
        train: Callable[..., Any] | Evaluator,
        evaluations: int | None = None,
        *,
        workers: int | None = None,
        engine: Any = None,
        batch: int | None = None,
        goal: str | None = None,
    ) -> None:
        """Train architectures until the study has enough. Without ``storage``, it makes and names one.

        Args:
            train: takes an architecture's string and returns its result, or a dict of named ones.
                If its signature names ``trial``, it gets the ``Trial`` too. Running out of memory, diverging
                or another error is a failed training. A fault of the disk, or an exit, is an interruption,
                and is trained again.
            evaluations: go on until the study has this many results in all, in place of its own rule.
            workers: how many processes train at once. Each sees one GPU, and takes its next architecture as
                soon as it is free. By default all is done in this process.
            engine: where they run: ``"joblib"`` on this machine, ``"ray"``, or an executor of submitit.
            batch: how many architectures this process takes at a time: by default 4 to rank and 1 to search.
            goal: as in ``ask``.

        Raises:
            InputError: if training keeps failing, changed code gives results that contradict the stored
                ones, or the storage fails. No result is lost, and calling it again resumes.
        """
        require_one_of("goal", goal or self.goal, SAMPLERS)
        require_count("evaluations", evaluations or 0, most=2 * MAX_LABELS)
        require_count("batch", 1 if batch is None else batch, least=1)
        require_count("workers", 1 if workers is None else workers, least=1, most=MAX_WORKERS)
        evaluator = train if isinstance(train, Evaluator) else FunctionEvaluator(train)
        workers = workers or max(1, len(evaluator.devices))
        if is_team := workers > 1 or engine is not None:
            engine = engines.engine_of(engine, workers, list(map(str, evaluator.devices)))
        if self.storage is None and (evaluator.table is None or is_team):
            self._use(resuming.moved_log(Path("outputs", f"{datetime.now():%Y-%m-%d/%H-%M-%S-%f}"), self))
            self.log.settings = saving.settings_of(self)
            log.warning("Results are kept in %s. To resume, give the study that storage.", self.storage)
        if self.worker.versions.register(evaluator):
            self.worker.guards.resume()
        if is_team:
            team.run(self, evaluator, goal or self.goal, evaluations, workers, engine)
        else:
            loop.run(self, evaluator, goal or self.goal, batch, evaluations)
        evaluator.tidy(self)
        if self.worker.list_sibling_trials():
            self.worker.guards.warn_pending_trials()

    def ask(self, count: int = 1, goal: str | None = None) -> list[str]:
        """Architectures to train next: those that were interrupted or, if there are none, new ones.

        A pending trial is never returned again while the process that asked for it lives.

        Args:
            count: the most to return. They are fewer if fewer are left, in the space or of a search's budget.
            goal: replaces the study's for this call. ``"top"`` takes the best predicted, without exploring.
        """
        require_count("The number to ask for", count)
        require_one_of("goal", goal or self.goal, SAMPLERS)

        def count_proposals(history: History) -> int:
            if self.goal != "search":
                return count
            available = math.floor(self.settings.evaluations - history.cost) - len(history.running)
            return min(count, max(0, available))

        archs = [trial.arch for trial in loop.claim(self, goal or self.goal, count_proposals)]
        if count and not archs:
            if self.pending:
                self.worker.guards.warn_pending_trials()
            elif self.goal == "search" and not self.planned():
                self.worker.guards.warn_spent_budget(self.settings.evaluations)
        return archs

    def tell(self, arch: str, value: float | Mapping[str, float], check_scale: bool = True) -> None:
        """Record a result. With ``storage``, it is on disk when this returns.

        Args:
            arch: any architecture of the space, asked for or not. Its repeated results are averaged.
            value: the result, or a dict of named ones; nan or an infinity for a failed training. If a named
                one is missing or not finite, the rest are kept, and telling it later completes the trial.
            check_scale: False exempts this result from the warning that a resumed study logs if its first
                results lie far from all stored ones.

        Raises:
            InputError: if it is no number, or cannot be stored.
        """
        arch = self._official(arch)
        is_named = isinstance(value, Mapping | pd.Series) and len(value) > 0
        trial = Trial(arch).ended(math.nan if is_named else inputs.label(arch, value))
        trial = trial.giving(value) if is_named else trial  # type: ignore[arg-type]
        if is_named and trial.results.keys() <= self.measure.keys():  # no training has ended
            self.log.fill((), {arch: trial.results})
        else:
            trial = self.worker.record(trial)
            if check_scale:
                self.worker.guards.warn_changed_scale(trial)
        self.measure_trained()

    def read(
        self,
        source: Any,
        value_column: str = UNNAMED,
        arch_column: str = "arch",
        changed: str | None = None,
        *,
        step_column: str | None = "auto",
        run_column: str | None = None,
        split: str | None = None,
        short_runs: Literal["complete", "stopped"] | None = None,
        check_scale: bool = True,
    ) -> int:
        """Import trials from a table or another tool. Those that the study already has are skipped.

        A file that is read again may have grown, or have corrected values.

        Args:
            source: a CSV file, a workbook, a DataFrame, an Optuna study or its storage, a fitted scikit-learn
                search, or a log directory of Ray Tune or Lightning. It has a column of architectures, or one
                column a choice.
            value_column: the column of the main result, if that is neither ``value`` nor the result's name.
            arch_column: the column of architectures.
            changed: what the results are that a file has changed since it was read: ``"corrections"`` or
                ``"repeats"``. It must be given unless most results are as before.
            step_column: the column of a learning curve's steps. ``"auto"`` follows the table's format, and
                None makes each row a run.
            run_column: the column that distinguishes repeated runs of an architecture in a log.
            split: the value of the split column whose rows are read. By default, the validation rows are.
            short_runs: ``"complete"`` or ``"stopped"``: the state of runs that end before 90% of the longest
                and have no state. By default they are stopped, unless one would be the best.
            check_scale: False accepts results that appear to be in two units.

        Returns:
            How many trainings were new.

        Raises:
            InputError: if it holds no trainings, is ambiguous, or would give the study more than 10,000
                results. Nothing is then imported.
        """
        options = TableOptions(step_column, run_column, split, short_runs, check_scale)
        columns = importing.create_columns(self.space, self.objectives, arch_column, value_column, options)
        return importing.import_trials(self, source, columns, changed)

    def report(self, arch: str, value: float, step: int, goal: str | None = None) -> bool:
        """Record a training's result so far, and say whether to stop it. Without ``steps``, none is stopped.

        Args:
            arch: the architecture that is being trained.
            value: the main result, on its final scale. nan or an infinity ends the training as failed.
            step: how far it has come, out of ``steps``. Steps may be uneven, or be reported again.
            goal: as in ``ask``.

        Returns:
            True if the study has ended this training. No ``tell`` is owed then.

        Raises:
            InputError: if the value is no number, or the step is not from 0 to ``steps``.
        """
        arch = self._official(arch)
        require_one_of("goal", goal or self.goal, SAMPLERS)
        step = inputs.whole_step(step, self.steps)

        if isinstance(value, Mapping):
            value = value.get(naming.main_name(self.objectives, value), value)
        stops = partial(self.surrogate.stops, goal=goal or self.goal)
        return self.worker.report(arch, inputs.label(arch, value), step, stops)

    def enough(self) -> bool:
        """Whether more training is not worth paying for: by the budget rule or, when searching, the cap.

        Raises:
            InputError: if the trainings that were asked for keep failing.
        """
        self.worker.guards.check_results(is_spent=self.remaining() == 0)
        return self.is_done()

    def remaining(self) -> int:
        """The most full trainings that the goal may still need."""
        history, surrogate, measures = self.history, self.surrogate, self.worker.measures
        most = min(planned := self.planned(), surrogate.n_untrained(history))
        if most and self.measure and history.latest and measures.allowance(history, 1, planned, True) <= 0:
            known = [*history.running, *surrogate.measured_within(history), *surrogate.retries(history)]
            if not known:
                measures.say_spent(history)
            return min(most, len(known))
        return most

    def planned(self) -> int:
        """``remaining``, were there no end of candidates."""
        history, most = self.history, getattr(self.budget, "maximum", MAX_LABELS)
        if self.goal == "search":
            wanted = self.settings.evaluations - history.cost
        else:  # failures are no labels, but they too must end somewhere
            wanted = min(most - history.useful_cost, 2 * most - history.cost)
        return max(0, math.floor(wanted))

    # What the study knows.

    def best(self) -> tuple[str, float]:
        """The best trained architecture within all limits, and its result: that of the first objective.

        Raises:
            InputError: if none is within the limits. The message names the closest.
        """
        first = next(iter(self.objectives.directions))
        return next(iter(self._within()[first].items()))

    def front(self) -> pd.DataFrame:
        """The trained architectures within the limits that no other dominates: ``arch`` and each result.

        Raises:
            InputError: as ``best`` does.
        """
        return self.objectives.front(self._within()).rename_axis("arch").reset_index()

    def _within(self) -> pd.DataFrame:
        self.measure_trained()
        if (trained := self.surrogate.trained(self.history)).empty:
            raise InputError("No candidate has a result yet, or every training failed.")
        if (within := self.objectives.within(trained)).empty:
            raise InputError(self.objectives.none_within(trained, "trained"))
        return within

    def top(self, count: int = 5) -> list[str]:
        """The ``count`` best predicted architectures, trained or not. Each is a different network.

        With ``limits`` they are fewer if fewer are likely to meet them.
        """
        require_count("The number of top architectures", count, most=inputs.MAX_ARCHS)
        return ranking.top(self.surrogate, self.history, count)

    def ranking(self, uncertainty: bool = True) -> pd.DataFrame:
        """Columns ``arch``, ``score`` and ``uncertainty``, best first. Failed architectures come last.

        Of a space of over 100,000, it lists a sample of 10,000 and those that were trained.
        With several results, each is there in its own unit, between ``NAME_low`` and ``NAME_high``: a 90%
        interval. Those with a high ``chance_within`` the limits come first, led by those ``on_front``.
        """
        return ranking.ranking(self.surrogate, self.history, uncertainty)

    @single_threaded()
    def predict(self, archs: Iterable[str]) -> np.ndarray:
        """A score for each of ``archs``. Higher is better, whatever the direction."""
        archs = inputs.official(self.space, archs, "predict's argument")
        return self.surrogate.posterior(self.history).mean(self.pool.rows_of(archs)) if archs else np.empty(0)

    def estimated_tau(self) -> TauEstimate:
        """Kendall's tau of the ranking, with a 90% interval, from the results alone. It takes 8 of them."""
        curve, labels = self.finetuning.curve, self.finetuning.observations.values
        if len(labels) > 1 and not self.finetuning.observations.informative:
            raise InputError(
                f"All {len(labels)} results are equal. Estimating tau takes two distinct values."
            )
        if curve is None:
            raise InputError(f"Estimating tau takes {LEAST_LABELS} results; there are {len(labels)}.")
        return curve.estimate(labels, self.predictor.constants)

    def trust(self) -> pd.Series:
        """By earlier study: its share of the correlation with this task, from -1 to 1; nan unless ``trp``."""
        trust = getattr(self.finetuning.posterior, "trust", math.nan)
        return pd.Series(trust, list(self.earlier), dtype=float, name="trust")

    @property
    def trials(self) -> pd.DataFrame:
        """By trial: ``number``, ``arch``, ``state``, ``value``, ``step``, ``seconds``, ``fingerprint``.

        The named results and the choices follow. A stopped trial's value is the one at which it was stopped.
        The fingerprint identifies the version of the training code, and is empty for a told result.
        """
        return self.history.frame(self.objectives, self.params)

    @property
    def told(self) -> list[tuple[str, float]]:
        """The architecture and the result of each complete or failed trial; nan for a failure."""
        return [(trial.arch, trial.value) for trial in self.history.trials if trial.has_result]

    @property
    def pending(self) -> list[str]:
        """The architectures that were asked for and not yet told."""
        return list(self.history.running)

    @property
    def cost(self) -> float:
        """What the study has paid for, in full trainings."""
        return self.history.cost

    @property
    def results(self) -> pd.Series:
        """The mean result of each architecture; nan if all its trainings failed."""
        return self.history.results

    @property
    def history(self) -> History:
        """The whole record: ``history.trials`` holds each ``Trial``, with the cause of a failure."""
        return self.log.history

    @property
    def storage(self) -> str | Path | None:
        """The folder or database URL that keeps the trials, if there is one."""
        return self.log.location

    def params(self, arch: str) -> dict[str, Any]:
        """The chosen values of an architecture; empty in a space that has no named choices."""
        return changes.chosen_values(self.space, arch)

    # Files.

    def save(self, path: str | Path) -> None:
        """Write the study as JSON. A ``path`` that ends in ``.ckpt`` gets the pretrained weights too.

        A file there that holds results which this study lacks is first moved aside, with a warning.
        """
        history, weights = self.history, self.predictor.state_dict()
        saved = saving.Saved(saving.settings_of(self), list(history.trials), weights, history.measurements)
        saving.write(Path(path).expanduser(), saved, self.respell)

    @classmethod
    def load(cls, path: str | Path, space: str | Path | SearchSpace | None = None, **arguments: Any) -> Study:
        """Open a saved study, a study's storage or a run's folder.

        Args:
            path: the file, folder or database URL. New results go on into a storage.
            space: your space again, to get its ``build`` back, since no file holds code. It may differ.
            **arguments: replace those of the saved study, such as ``evaluations``. A model or a budget rule
                of your own must be given again.

        Raises:
            InputError: if ``path`` holds no study, or one of an unrelated space.
        """
        if "storage" in arguments:
            raise InputError("A loaded study keeps its own storage. To use another, make a new study.")
        arguments |= {"space": space} if space is not None else {}
        saved = saving.read_any(path)
        restored = saving.arguments_of(saved, arguments)
        goal = infer_goal(arguments.get("goal"), arguments.get("evaluations"), arguments.get("budget"))
        restored["goal"] = goal or restored["goal"]
        restored["budget" if restored["goal"] == "search" else "evaluations"] = None
        if "budget" not in arguments and isinstance(budget := restored["budget"], ChebyshevBudget):
            restored["budget"] = replace(budget, minimum=min(budget.minimum, budget.maximum))  # of format 2
        study = cls(**restored)
        if not saving.is_storage(path):
            study = study.given(saved.trials, saved.measurements)
            measuring.require_same_measures(study.measure, saved.settings, study.history.measurements, path)
            changes.name_misfits(study.space, study.history.latest)
            return study
        study._use(resuming.open_log(path, study, must_exist=True))
        if arguments:
            study.log.deferred_settings = saving.settings_of(study)
        return study

    # What the loop, the command line and the integrations build on.

    def get_fingerprint_inputs(self) -> Mapping[str, Any]:
        """Return what a training function can take from its study. The budget and the trials may change."""
        return {"space": self.space}

    def given(self, trials: Iterable[Trial], measurements: Measurements | None = None) -> Study:
        """A study in memory with the same settings and pretraining, and these trials in place of its own."""
        other, trial_log = object.__new__(type(self)), TrialLog()
        vars(other).update(vars(self))
        trial_log.fill(
            (trial if trial.arch in self.pool else trial.renamed(self.respell) for trial in trials),
            {self.respell(arch): values for arch, values in (measurements or {}).items()},
        )
        other._use(trial_log)
        other.surrogate = copy.copy(self.surrogate)
        return other

    def measure_trained(self) -> None:
        """Take the measurements that trained candidates lack, as those do that were told unasked."""
        if self.measure and all(self.measure.values()):
            history, measures = self.history, self.worker.measures
            measures.take(self.pool.eligible(measures.lacking(history, history.results.dropna().index)))

    def is_done(self) -> bool:
        """``enough`` without its guards."""
        if self.remaining() == 0 or not self.needs_curve:
            return self.remaining() == 0
        if type(self.budget) is ChebyshevBudget and self.history.useful_cost < self.budget.minimum:
            return False  # which spares the curve's fits
        return not self.surrogate.retries(self.worker.read()) and self.finetuning.enough

    @property
    def needs_curve(self) -> bool:
        """Whether the learning curve decides when there is enough."""
        return self.goal != "search" and not isinstance(self.budget, FixedBudget)

    @property
    def finetuning(self) -> Finetuning:
        """The predictor's posterior and learning curve, given the labels so far."""
        return self.surrogate.finetuning(self.history)

    def __getstate__(self) -> dict[str, Any]:
        """A copy opens the same storage or, without one, gets the trials."""
        history, state = self.history, vars(self).copy()
        location = self.log.get_portable_location()
        record = (location, (), {}) if location else (None, history.trials, history.measurements)
        return state | {"log": (*record, history.resumed_at), "worker": self.worker.measures.forgiven}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        storage, trials, measurements, resumed_at = state["log"]
        self._use(resuming.joined_log(storage, self))
        self.log.fill(trials, measurements)
        self.worker.guards.resume(resumed_at)
        self.worker.measures.forgiven = state["worker"]

    def _official(self, arch: str) -> str:
        try:
            return self.space.normalize(arch)
        except InputError:  # it may have been asked for before the space changed
            if (updated := self.respell(str(arch))) not in self.history.latest:
                raise
            return updated

    @property
    def respell(self) -> Callable[[str], str]:
        """Maps a stored architecture to this space's spelling. It holds no reference to the study."""
        return partial(changes.updated, self.space, self.backfill)

    def _use(self, trial_log: TrialLog) -> None:
        trial_log.describe = partial(dashboard_params, self.space)
        self.log, self.worker = trial_log, Worker(trial_log, self.objectives, self.measure, self.steps)
