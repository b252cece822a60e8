"""Turns a job's config into objects, once: the space, the evaluator, the logger and the study."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from hydra.utils import UNSAFE_DISABLE_EXECUTION_CHECKS, instantiate

from trp_lightning import plugins
from trp_lightning.benchmarks import load_table, suite_zero_scores, tasks
from trp_lightning.cli.config import Config, defaults
from trp_lightning.errors import InputError, require_count, require_one_of
from trp_lightning.evaluators.tables import ManualEvaluator
from trp_lightning.evaluators.train import DEFAULT_TASK, TrainEvaluator
from trp_lightning.objectives import UNNAMED, Objectives
from trp_lightning.spaces import SearchSpace, get_space
from trp_lightning.spaces.choice import ChoiceSpace
from trp_lightning.study.budget import ChebyshevBudget
from trp_lightning.study.earlier import is_table
from trp_lightning.study.evaluator import Evaluator
from trp_lightning.study.importing import create_columns, read_source_study
from trp_lightning.study.inputs import ClassicMetrics
from trp_lightning.study.settings import DEFAULTS, StudySettings
from trp_lightning.study.study import Study
from trp_lightning.tables.options import TableOptions
from trp_lightning.training.job import trained_space
from trp_lightning.zero_shot.classic import CLASSIC_METRICS
from trp_lightning.zero_shot.metrics import METRICS

logger = logging.getLogger(__name__)


def find(target: Any) -> Callable[..., Any]:
    """What a ``_target_`` names: ``module.name`` as in Hydra, ``module:name`` or ``file.py:name``."""
    module, _, name = str(target).rpartition(".")
    return plugins.import_callable(target if ":" in str(target) or not module else f"{module}:{name}")


def create(config: Config, group: str, **offered: Any) -> Any:
    """Instantiate a group. Its target gets those of the ``offered`` arguments that it names.

    A ``_target_`` of the user's own drops the options that only the chosen one takes, from the config too.
    """
    node = config[group]
    usual = defaults(group, config["chosen"][group]) if group in config["chosen"] else {}
    target = find(node["_target_"])
    parameters = plugins.signature(target).parameters
    if usual and not (isinstance(target, type) and find(usual["_target_"]) in target.__mro__):
        for key, value in usual.items():
            if key != "_target_" and key not in parameters and node.get(key) == value:
                node.pop(key, None)
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in (key for key in node if not key.startswith("_")):
            require_one_of(f"{group} option", key, (name for name in parameters if name not in offered))
    if group == "budget" and "curve" in parameters and not isinstance(target, type):  # the rule itself
        return _with_options(target, node)
    try:
        arguments = {name: value for name, value in offered.items() if name in parameters}
        return _with_options(target, node)(**arguments)
    except Exception as error:
        if node["_target_"] == usual.get("_target_") or isinstance(error, InputError):
            raise
        raise InputError(f"Cannot make the {group} {node['_target_']} ({error!r:.300}).") from error


def _with_options(target: Callable[..., Any], node: Config) -> Callable[..., Any]:
    """A config is its user's program: it may name any code of theirs, so no whitelist can hold it."""
    made = instantiate(
        node | {"_target_": target},
        _partial_=True,
        _convert_="all",
        _execution_whitelist_=UNSAFE_DISABLE_EXECUTION_CHECKS,
    )
    return partial(made.func, *made.args, **made.keywords)  # Hydra's own cannot be pickled for a worker


def make_space(config: Config) -> SearchSpace:
    space = config["search_space"]
    if not isinstance(space, dict):
        return get_space(str(space))
    if "_target_" not in space or not isinstance(
        made := create(config | {"chosen": {}}, "search_space"), SearchSpace
    ):
        raise InputError("search_space must be a name, a YAML file, or a _target_ that makes a SearchSpace.")
    return made


def task_of(config: Config, space: SearchSpace) -> str | None:
    task, evaluator = config["task"], config["chosen"]["evaluator"]
    if task is None and evaluator == "benchmark":
        return next(iter(tasks(space.name)), None)
    if task is None and evaluator == "train" and config["evaluator"]["data"] is None:
        return DEFAULT_TASK
    return task


def is_paid(evaluator: Evaluator) -> bool:
    """Whether its labels cost a training each, so that the run's folder must keep them."""
    return evaluator.table is None and not isinstance(evaluator, ManualEvaluator)


def make_study(config: Config, space: SearchSpace, evaluator: Evaluator, folder: Path) -> Study:
    settings = StudySettings(
        "search" if "evaluations" in config["goal"] else "rank",
        config["seed"],
        config["goal"].get("evaluations", DEFAULTS.evaluations),
        config["metric"]["sample_size"],
        config["max_params"],
        config["max_flops"],
        config["is_cost"],
        config["backfill"],
        config["steps"],
    )
    objectives = Objectives.of(
        config["direction"] or evaluator.direction, config["limits"], config["measure"] or ()
    )
    if evaluator.direction not in (None, direction := objectives.direction(objectives.main)):
        advice = (
            f"leave out direction={direction}" if objectives.main == UNNAMED else f"do not {direction} them"
        )
        raise InputError(f"These labels are to {evaluator.direction}, so {advice}.")
    if isinstance(evaluator, TrainEvaluator) and objectives.trained[1:]:
        name = objectives.trained[1]
        raise InputError(
            f"evaluator=train gives the accuracy alone. Measure the rest: measure={{{name}:cpu}}."
        )
    if isinstance(evaluator, TrainEvaluator):  # so that sizes are those of the network that is trained
        space = trained_space(space, evaluator.data, evaluator.recipe)
        settings = replace(settings, steps=_steps_of(settings, evaluator))
    elif config["chosen"]["evaluator"] == "lightning":
        if not isinstance(space, ChoiceSpace):
            raise InputError("evaluator=lightning needs your own choices, as in search_space=space.yaml.")
        space = evaluator.space(space)  # type: ignore[attr-defined]
        settings = replace(
            settings, steps=settings.steps or (evaluator.steps if settings.goal == "search" else None)
        )
    scores, earlier = sources_of(config, space, objectives.sign(objectives.main))
    arguments = vars(settings) | {"budget": create(config, "budget")}
    if settings.goal == "rank":
        del arguments["evaluations"]
    elif arguments.pop("budget") != ChebyshevBudget():
        if not _is_sweep():  # whose jobs may have both goals
            raise InputError(
                "budget is for goal=rank, not goal=search. Leave it out, and set the number of trials with "
                f"goal.evaluations (now {settings.evaluations})."
            )
        logger.warning("Not used: budget. A search spends goal.evaluations=%d.", settings.evaluations)
    return Study(
        space,
        **objectives.to_json(),
        **arguments,
        measure={
            name: _measure(name, spec, space, evaluator) for name, spec in (config["measure"] or {}).items()
        },
        storage=(config["storage"] or folder) if is_paid(evaluator) else None,
        candidates=None if evaluator.table is None else evaluator.table.validation.index,
        model=create(config, "model"),
        scores=scores,
        earlier=earlier or None,
        metrics=metrics_of(config["metric"], space, evaluator),
    )


def _is_sweep() -> bool:
    return HydraConfig.initialized() and HydraConfig.get().mode is RunMode.MULTIRUN


def team_of(config: Config, evaluator: Evaluator, folder: Path) -> dict[str, Any]:
    """The ``workers`` and ``engine`` of ``optimize``. There is no engine if this process trains."""
    devices, is_local = config.get("placed"), config["chosen"]["engine"] == "joblib"
    workers = config["workers"] or (len(devices or ()) if is_local else 0) or 1
    require_count("workers", workers, least=1)
    if devices and not isinstance(evaluator, TrainEvaluator):
        evaluator.devices = devices[:1] if set(devices) == {"cpu"} else devices
    # A user's own code picks its GPU, so only a new process can be kept to one.
    needs_process = not isinstance(evaluator, TrainEvaluator) and any(
        "cuda" in each for each in devices or ()
    )
    if not is_paid(evaluator) or (is_local and workers == 1 and not needs_process):
        return {"workers": 1}
    engine = create(config, "engine", workers=workers, devices=devices, folder=folder)
    return {"workers": workers, "engine": engine}


def objectives_of(config: Config) -> Objectives | None:
    """For an evaluator. None is one unnamed result, whose direction the evaluator knows."""
    if not isinstance(config["measure"], dict | None):
        raise InputError("Give a measure by its result's name, as in measure={latency:cpu}.")
    if not (config["direction"] or config["limits"] or config["measure"]):
        return None
    return Objectives.of(config["direction"] or "maximize", config["limits"], config["measure"] or ())


def _measure(name: str, spec: Any, space: SearchSpace, evaluator: Evaluator) -> Any:
    """``table`` looks it up beside the labels, and a dict holds the options of ``Latency``."""
    if spec == "table":
        if evaluator.table is None or evaluator.table.others is None or name not in evaluator.table.others:
            raise InputError(f"No table of labels has the column {name}. Give a device, or file.py:function.")
        return evaluator.table.others[name].get
    if isinstance(spec, dict):
        node = {"_target_": "trp_lightning.Latency"} | spec
        return create({"measure": node, "chosen": {}}, "measure", space=space)
    return str(spec)


def _steps_of(settings: StudySettings, trainer: TrainEvaluator) -> int | None:
    """Its steps are epochs. A search stops early unless ``evaluator.stop_early`` is false."""
    epochs = trainer.recipe.epochs
    is_wanted = settings.goal == "search" or settings.steps
    if settings.steps not in (None, epochs):
        raise InputError(
            f"evaluator=train reports its {epochs} epochs. Leave out steps, or set recipe.epochs."
        )
    return epochs if is_wanted and trainer.stop_early and epochs > 1 else None


def metrics_of(metric: Config, space: SearchSpace, evaluator: Evaluator) -> Any:
    """The study's ``metrics``: names and functions to compute, or a table."""
    only = metric["only"] if isinstance(metric["only"], dict) else dict.fromkeys(listed(metric["only"]), True)
    names = [name for name, value in only.items() if value is True and ":" not in name]
    own = [name if value is True else value for name, value in only.items() if value and name not in names]
    own = [*own, *([metric] if "_target_" in metric else [])]
    functions = [find(each["_target_"] if isinstance(each, dict) else each) for each in own]
    require_one_of("metric source", metric["source"], ["default", "suite_zero", "classic"])
    if metric["path"] and metric["source"] != "suite_zero":
        raise InputError("metric.path is a Suite-Zero file, so it goes with metric=suite_zero.")
    if metric["source"] == "default":
        for name in set(names) & CLASSIC_METRICS.keys() - METRICS.keys():
            raise InputError(
                f"The metric {name} needs real images. Use metric=[classic,{name}] with evaluator=train, "
                f"or metric=[suite_zero,{name}] where that benchmark has it."
            )
        return [*names, *functions] or None
    if functions:
        raise InputError(f"Your own metrics go with the default ones, not with metric={metric['source']}.")
    if metric["source"] == "classic":
        if not isinstance(evaluator, TrainEvaluator):
            raise InputError("metric=classic is computed on your images, so it needs evaluator=train.")
        for name in names:
            require_one_of("metric", name, CLASSIC_METRICS)
        return ClassicMetrics(*evaluator.batch(), len(evaluator.data.classes), names)
    scores = suite_zero_scores(space.name, metric["path"])
    for name in names:
        require_one_of("metric", name, scores.columns)
    return scores[names] if names else scores


def listed(value: Any) -> list[str]:
    """One name or several."""
    return [str(name) for name in (value if isinstance(value, list | dict) else [value] if value else [])]


def sources(config: Config) -> list[str]:
    return list(dict.fromkeys(listed(config["source_tasks"]) + listed(config["earlier"])))


def sources_of(config: Config, space: SearchSpace, sign: int) -> tuple[pd.DataFrame | None, list[Any]]:
    """The benchmark's other tasks as scores, and the earlier studies. A file shares the run's columns."""
    own_file = Path(str(config["evaluator"].get("path"))).expanduser().resolve()
    scores = {}
    names = {key: name for key, name in config["evaluator"].items() if key in ("arch_column", "value_column")}
    options = {key: value for key, value in config["evaluator"].items() if key in vars(TableOptions())}
    studies: list[Any] = []
    for source in sources(config):
        path = Path(source).expanduser()
        if source == task_of(config, space) or path.resolve() == own_file:
            raise InputError(f"{source} is the target task, so it cannot be among source_tasks.")
        if is_table(source):
            columns = create_columns(space, objectives_of(config), **names, options=TableOptions(**options))
            studies.append(read_source_study(source, space, sign, columns, config["backfill"] or {}))
        elif source in tasks(space.name) or not (path.exists() or path.suffix or "/" in source):
            table = load_table(space.name, source)
            scores[source] = table.validation * {"maximize": 1, "minimize": -1, None: sign}[table.direction]
        else:
            studies.append(source)
    return pd.DataFrame(scores) if scores else None, studies
