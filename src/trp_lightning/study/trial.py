"""The record of one training, and the views of a study's records."""

import math
import numbers
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from traceback import format_exception
from typing import Any, Literal, NamedTuple

import pandas as pd

from trp_lightning.errors import InputError, describe_error
from trp_lightning.objectives import UNNAMED, Objectives
from trp_lightning.study.failures import FailureKind, classify_exception, migrate_failure_kind
from trp_lightning.urls import redact_text

type State = Literal["running", "complete", "stopped", "failed", "interrupted"]

UNSTORED = ("number", "params", "names", "steps", "direction", "folder", "reporter")
MAX_TRIES = 3  # of an interrupted architecture; each resume grants one more
MAX_KILLS = 5  # under one version of the code; then the architecture itself is likely what kills the process


type Measurements = Mapping[str, Mapping[str, float]]  # by architecture and name; nan for a failure


def is_number(result: Any) -> bool:
    """Whether ``result`` is a real number, or a tensor or an array that holds exactly one."""
    if hasattr(result, "item") and math.prod(getattr(result, "shape", (0,))) == 1:
        result = result.item()
    return isinstance(result, numbers.Real) and not isinstance(result, bool)


def as_number(result: Any) -> float:
    """What the user's code returned: a number, or a tensor or an array that holds one. The rest is nan."""
    if not is_number(result):
        return math.nan
    return float(result.item() if hasattr(result, "item") else result)


@dataclass(frozen=True)
class Trial:
    """One training of one architecture.

    Attributes:
        arch: the architecture's string.
        state: ``running``, ``complete``, ``stopped`` (early), ``failed`` (the architecture's fault) or
            ``interrupted`` (not its fault, so it is trained again).
        value: the main result of a complete training, or else nan.
        results: its other finite results, by name.
        seconds: how long it took. With ask and tell, the time between the two.
        cause: why it failed or was interrupted, in one line.
        failure: the kind of that cause: ``exception``, ``out_of_memory``, ``non_finite``, ``invalid_result``,
            ``missing_metric``, ``interruption`` or ``killed``. None if there was no failure.
        traceback: of the exception that ended it, if any.
        fingerprint: identifies the version of the training code. Empty for a result that was told or read.
        is_build_only: the training used its architecture only to call the space's ``build``.
        run_id: of an imported trial, its identifier in the tool that ran it.
        worker: the process that asked for it; empty if none did, or none is answerable for it now.
        started: when it was asked for, in seconds since 1970.
        retry: it failed, but the fault may lie elsewhere, so it is trained again.
        curve: the finite results that it reported, by step.
        step: the furthest that it reported, if any.
        cost: its share of a full training, once it has ended.
        number: its place in the study, from 0.
        params: the chosen values, in a ``ChoiceSpace``.
        names: of the results that the study wants of it, the main one first.
        steps: the study's.
        direction: of the study's main result.
        folder: a place for this architecture's checkpoints, the same if it is interrupted and trained again.
            It is not made for you.
    """

    arch: str
    state: State = "running"
    value: float = math.nan
    seconds: float = math.nan
    cause: str = ""
    worker: str = ""
    started: float = math.nan
    retry: bool = False
    curve: dict[int, float] = field(default_factory=dict)
    step: int | None = None
    cost: float = 1.0
    results: dict[str, float] = field(default_factory=dict)
    number: int = 0
    params: dict[str, Any] = field(default_factory=dict)
    names: Sequence[str] = (UNNAMED,)
    steps: int | None = None
    folder: Path | None = None
    reporter: Callable[[float, int], bool] | None = field(default=None, repr=False, compare=False)
    failure: FailureKind | None = None
    traceback: str = ""
    fingerprint: str = ""
    run_id: str = ""
    is_build_only: bool = False
    direction: str | None = None

    def report(self, value: float, step: int) -> bool:
        """Record the result so far, as ``Study.report`` does. True means that the study has stopped it."""
        if self.reporter is None:
            raise InputError("Only the trial that optimize gives your function can report. Use study.report.")
        return self.reporter(value, step)

    @property
    def has_result(self) -> bool:
        """Whether it is complete or failed."""
        return self.state in ("complete", "failed")

    def ended(self, value: float, cause: str = "", failure: FailureKind = FailureKind.NON_FINITE) -> Trial:
        """This trial with a result. A ``value`` that is not finite makes it failed, with that ``failure``."""
        trial = replace(self, retry=False, traceback="")
        if math.isfinite(value):
            return replace(trial, state="complete", value=value, cause="", failure=None)
        return replace(trial, state="failed", value=math.nan, cause=cause, failure=failure)

    def finish_with_exception(self, error: BaseException) -> Trial:
        """Return this trial as failed or interrupted by ``error``, with its kind and traceback."""
        failure = classify_exception(error)
        cause = redact_text(describe_error(error))
        if failure is FailureKind.INTERRUPTION:
            trial = self.interrupted(cause)
        else:
            trial = self.ended(math.nan, cause, failure)
        return replace(trial, traceback=redact_text("".join(format_exception(error))))

    def finish_as_killed(self) -> Trial:
        """Return this trial as interrupted by the death of its process."""
        return replace(self.interrupted("its process was killed"), failure=FailureKind.KILLED)

    def giving(self, results: Mapping[Any, Any]) -> Trial:
        """This trial with named results, among which the study finds its main one."""
        return replace(self, results={str(name): as_number(value) for name, value in results.items()})

    def interrupted(self, cause: str) -> Trial:
        """This trial, ended through no fault of its architecture."""
        return replace(
            self, state="interrupted", value=math.nan, cause=cause, failure=FailureKind.INTERRUPTION
        )

    def renamed(self, respell: Callable[[str], str]) -> Trial:
        """This trial, with its architecture as ``respell`` spells it."""
        return replace(self, arch=respell(self.arch))

    def to_json(self) -> dict[str, Any]:
        """The fields to store."""
        fields = {name: value for name, value in vars(self).items() if name not in UNSTORED}
        fields |= {"curve": list(map(list, self.curve.items())) or None, "results": self.results or None}
        fields["failure"] = self.failure and self.failure.value
        return {name: value for name, value in fields.items() if value == value and value not in (None, "")}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Trial:
        """The trial that ``to_json`` describes."""
        trial = replace(cls(**fields), curve=dict(fields.get("curve", ())))
        if trial.failure is not None:
            return replace(trial, failure=FailureKind(trial.failure))
        if trial.state in ("failed", "interrupted"):
            return replace(trial, failure=migrate_failure_kind(trial.state, trial.cause))
        return trial


class Earlier(NamedTuple):
    """The trials of an earlier study. A result times ``sign`` is higher for the better architecture."""

    name: str
    trials: Sequence[Trial]
    sign: int
    measurements: Measurements = {}  # noqa: RUF012


class History:
    """Views of some trials. Those numbered below ``resumed_at`` are from before this run."""

    def __init__(
        self, trials: Sequence[Trial], resumed_at: int = 0, measurements: Measurements | None = None
    ) -> None:
        self.trials = tuple(trials)
        self.resumed_at = resumed_at
        self.measurements = measurements or {}

    @cached_property
    def latest(self) -> dict[str, Trial]:
        """Each architecture's last trial, in the order of their first."""
        return {trial.arch: trial for trial in self.trials}

    @cached_property
    def spent(self) -> list[Trial]:
        """The trials that count against the budget, repeats too. A retry takes the place of the first try."""
        first: dict[str, int] = {}
        placed = []
        for position, trial in enumerate(self.trials):
            if (trial.has_result or trial.state == "stopped") and not trial.retry:
                placed.append((first.get(trial.arch, position), position))
            first.setdefault(trial.arch, position)
            if trial.state == "stopped":  # a second chance is a new purchase
                del first[trial.arch]
        return [self.trials[position] for _, position in sorted(placed)]

    @cached_property
    def cost(self) -> float:
        """Of those trials, in full trainings."""
        return round(sum(trial.cost for trial in self.spent), 9)

    @cached_property
    def useful(self) -> list[Trial]:
        """Those that teach the predictor a result: the complete, and the stopped that have a curve."""
        return [
            trial
            for trial in self.spent
            if trial.state == "complete" or (trial.state == "stopped" and trial.curve)
        ]

    @cached_property
    def useful_cost(self) -> float:
        return round(sum(trial.cost for trial in self.useful), 9)

    @cached_property
    def stopped(self) -> list[str]:
        """The architectures that were stopped early, and have a curve but no result."""
        archs = dict.fromkeys(trial.arch for trial in self.trials if trial.state == "stopped" and trial.curve)
        ended = {trial.arch for trial in self.spent if trial.has_result}
        return [arch for arch in archs if arch not in ended]

    @cached_property
    def results(self) -> pd.Series:
        """The mean result of each architecture; nan if all its trainings failed."""
        values: dict[str, list[float]] = {}
        for trial in (trial for trial in self.spent if trial.has_result):
            values.setdefault(trial.arch, []).extend([trial.value] if trial.state == "complete" else [])
        return pd.Series({a: sum(v) / len(v) if v else math.nan for a, v in values.items()}, dtype=float)

    @cached_property
    def named(self) -> dict[str, dict[str, float]]:
        """Each architecture's other results: the mean of its trainings', or else what was measured."""
        told: dict[tuple[str, str], list[float]] = {}
        for trial in self.trials:
            for name, value in trial.results.items():
                told.setdefault((trial.arch, name), []).append(value)
        named = {arch: dict(values) for arch, values in self.measurements.items()}
        for (arch, name), values in told.items():
            named.setdefault(arch, {})[name] = sum(values) / len(values)
        return named

    def table(self, names: Sequence[str], main: str) -> pd.DataFrame:
        """A row for each architecture that has any of these results; nan where it lacks one."""
        rows = {arch: {main: value} for arch, value in self.results.dropna().items()}
        for arch, values in self.named.items():
            rows[arch] = values | rows.get(arch, {})
        cells = [[row.get(name, math.nan) for name in names] for row in rows.values()]
        return pd.DataFrame(cells, pd.Index(list(rows), dtype=object, name="arch"), list(names), dtype=float)

    def frame(self, objectives: Objectives, params: Callable[[str], dict[str, Any]]) -> pd.DataFrame:
        """A row a trial. A name that is taken gets ``result_`` or ``params_`` before it."""
        trials, columns = self.trials, ["number", "arch", "state", "value", "step", "seconds"]
        frame = pd.DataFrame(map(vars, trials), columns=columns).astype(dict.fromkeys(columns[3:], float))
        frame["fingerprint"] = pd.Series([trial.fingerprint for trial in trials], dtype=str)
        frame.loc[frame.state == "stopped", "value"] = [
            t.curve[max(t.curve)] if t.curve else math.nan for t in trials if t.state == "stopped"
        ]
        named = [{**self.measurements.get(trial.arch, {}), **trial.results} for trial in trials]
        results = pd.DataFrame(named, frame.index).assign(**{objectives.main: frame.value})
        results = results.reindex(
            columns=[n for n in dict.fromkeys([*objectives.names, *results]) if n != UNNAMED]
        )
        choices = pd.DataFrame([params(trial.arch) for trial in trials], frame.index)
        for prefix, part in ("result_", results), ("params_", choices):
            frame = frame.join(part.rename(columns={name: prefix + name for name in frame}))
        return frame

    @cached_property
    def failed(self) -> list[str]:
        """The architectures whose trainings all failed."""
        return list(self.results.index[self.results.isna()])

    @cached_property
    def is_build_only(self) -> bool:
        """Whether the training is known to depend on an architecture only through ``build``.

        It holds until there is a result. Told results count only if ``optimize`` has observed no training.
        """
        observed = [trial for trial in self.useful if trial.fingerprint]
        return all(trial.is_build_only for trial in observed or self.useful)

    @cached_property
    def running(self) -> dict[str, Trial]:
        return {trial.arch: trial for trial in self.trials if trial.state == "running"}

    @cached_property
    def retries(self) -> list[str]:
        """The architectures that are to be trained again."""
        tries = Counter(trial.arch for trial in self.trials if trial.state == "interrupted")
        newest_code = [trial for trial in self.trials if trial.fingerprint == self.trials[-1].fingerprint]
        kills = Counter(trial.arch for trial in newest_code if trial.failure is FailureKind.KILLED)

        def is_due(last: Trial) -> bool:
            if last.state != "interrupted":
                return last.retry
            return kills[last.arch] < MAX_KILLS and (
                tries[last.arch] < MAX_TRIES or last.number < self.resumed_at
            )

        return [arch for arch, last in self.latest.items() if is_due(last) and arch not in self.results]

    @cached_property
    def abandoned(self) -> list[str]:
        """The architectures that were interrupted in every try, and get no further one in this run."""
        interrupted = [arch for arch, last in self.latest.items() if last.state == "interrupted"]
        return [arch for arch in interrupted if arch not in self.retries and arch not in self.results]
