"""The configs that are generated from the code's own defaults, and a job's config as plain values."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf

from trp_lightning import plugins
from trp_lightning.cli.passwords import map_strings
from trp_lightning.errors import Count, InputError, PositiveCount, validated
from trp_lightning.predictors.settings import Settings, TRPSettings
from trp_lightning.study.budget import ChebyshevBudget, FixedBudget
from trp_lightning.study.settings import DEFAULTS
from trp_lightning.sweep.placement import TRAINING_EVALUATORS
from trp_lightning.urls import find_password, is_url, redact_text, redact_url, restore_password

type Config = dict[str, Any]  # conf/config.yaml, resolved; "chosen" names the option taken from each group

# Groups of which Hydra would merge a list of options.
ONE_CHOICE = ("model", "budget", "evaluator", "goal", "trainer", "engine", "logger")
METRIC_NAMES = """diversity epe_nas expressivity fisher flops grad_norm gradient_balance gradient_scale grasp
    jacov l2_norm log_synflow meco nonlinearity nwot params plain progressivity sensitivity snip synflow
    trainability zen""".split()  # noqa: SIM905

log = logging.getLogger(__name__)

SCHEMAS: dict[str, Config] = {  # the files of conf/ include these
    "study": {"seed": DEFAULTS.seed},
    "search": {"evaluations": DEFAULTS.evaluations},
    "chebyshev": asdict(ChebyshevBudget()),
    "fixed": asdict(FixedBudget()),
    "trp": asdict(TRPSettings()),
    "trp_paper": asdict(Settings()),
}
for _name, _node in SCHEMAS.items():
    ConfigStore.instance().store(_name, _node, group="schema")
for _name in METRIC_NAMES:
    ConfigStore.instance().store(_name, {"only": {_name: True}}, group="metric")


@validated()
class JobSettings:
    """What the command line adds to a study's settings."""

    batch: PositiveCount | None
    extra: Count
    top: Count


def defaults(group: str, name: str) -> Config:
    """An option's values before any override; none for an option from ``--config-dir``."""
    return SCHEMAS.get(name, {}) | plugins.settings(group, name) if name in plugins.names(group) else {}


def plain_config(composed: DictConfig, hydra: Any, sweep: Path | None = None) -> Config:
    """``hydra`` is Hydra's own config."""
    config: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    config = map_strings(restore_password, config)
    chosen = {group: name for group, name in hydra.runtime.choices.items() if not group.startswith("hydra/")}
    for group in ONE_CHOICE:
        if group not in chosen:
            names = ", ".join(plugins.names(group))
            raise InputError(f"Give one {group}, or several with -m {group}=a,b. Choose from: {names}.")
    for source in hydra.runtime.config_sources:  # --config-dir may hold spaces/NAME.yaml
        if (
            source.schema == "file"
            and (file := Path(source.path, f"spaces/{config['search_space']!s:.200}.yaml")).exists()
        ):
            content: Any = OmegaConf.to_container(OmegaConf.load(file))
            config["search_space"] = content if "_target_" in content else str(file)
    if "group" in (logger := config["logger"]):
        logger["group"] = logger["group"] or (sweep and f"{sweep.parent.name}/{sweep.name}"[-128:])
        own = [override for override in hydra.overrides.task if not override.startswith("logger")]
        logger["name"] = logger["name"] or " ".join(map(redact_text, own)) or "default"
    return config | {"chosen": chosen}


def public(values: Any) -> Any:
    """Config values without the password of any database URL, for reports and loggers."""
    return map_strings(_redact_value, values)


def _redact_value(text: str) -> str:
    return redact_url(text) if is_url(text) and find_password(text) else text


def name_unused_settings(config: Config) -> None:
    """They are no error, since a sweep may give one setting to jobs of which only some read it."""
    evaluator, metric, retrain = config["chosen"]["evaluator"], config["metric"], config["retrain"]
    reads_task = evaluator == "benchmark" or (evaluator == "train" and config["evaluator"]["data"] is None)
    trains = evaluator in TRAINING_EVALUATORS
    unused = {
        "task, but to name the run. Your own data, file or function gives the labels": (
            config["task"] is not None and not reads_task
        ),
        "recipe. It needs evaluator=train": config["recipe"] != defaults("recipe", "paper")
        and evaluator != "train",
        "trainer. It needs evaluator=train": config["trainer"] != defaults("trainer", "default")
        and not trains,
        "steps. It needs evaluator=train, or a function that reports": config["steps"] and not trains,
        "workers, engine and storage. They are for evaluators that train": not trains
        and (config["workers"] or config["storage"] or config["chosen"]["engine"] != "joblib"),
        "batch. Each of several workers takes one architecture at a time": config["batch"]
        and (config["workers"] or 1) > 1,
        "trainer.ddp. It needs retrain.top": config["trainer"]["ddp"] and trains and not retrain["top"],
        "retrain.recipe. It needs retrain.top": retrain["recipe"] != "retrain" and not retrain["top"],
        "metric.sample_size. All of Suite-Zero's scores are read": (
            metric["sample_size"] is not None and metric["source"] == "suite_zero"
        ),
    }
    for setting in filter(unused.get, unused):
        log.warning("Not used: %s.", setting)
