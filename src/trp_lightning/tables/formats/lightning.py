"""Read the ``metrics.csv`` of Lightning's ``CSVLogger``: one row a logging call, one directory a version."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from trp_lightning.tables.curves import classify_short_runs, group_by_run, merge_curve, read_steps
from trp_lightning.tables.parsing import RowParser
from trp_lightning.tables.runs import Run

LOG_NAME = "metrics.csv"
CONFIG_NAME = "hparams.yaml"
STEP_COLUMN = "step"
VERSION_COLUMN = "version"


def load_run_columns(directory: Path) -> dict[str, str]:
    """Return what a version's ``metrics.csv`` lacks, by column title: its hyperparameters and its name."""
    # BaseLoader keeps every value as text, and constructs none of the Python objects that tags name.
    hyperparameters = yaml.load((directory / CONFIG_NAME).read_bytes(), yaml.BaseLoader)
    return dict(_flatten_config(hyperparameters, "config")) | {VERSION_COLUMN: str(directory)}


def _flatten_config(config: Any, title: str, depth: int = 8) -> Iterator[tuple[str, str]]:
    if isinstance(config, str):
        yield title, config
    elif isinstance(config, dict) and depth:  # YAML aliases may be cyclic
        for key, value in config.items():
            yield from _flatten_config(value, f"{title}.{key}", depth - 1)


def matches_format(parser: RowParser) -> bool:
    return len(parser.find_metadata([STEP_COLUMN, VERSION_COLUMN])) == 2 and parser.table.has_prefix(
        "config."
    )


def read_runs(parser: RowParser) -> list[Run]:
    """Return one run a version. A resumed training logs to a new version, which continues the one before."""
    steps = read_steps(parser, parser.find_metadata(["epoch", STEP_COLUMN]))
    versions = parser.get_metadata(VERSION_COLUMN)
    with_metric = {versions[number] for number in parser.row_numbers if parser.get_value(number)}
    rows = parser.parse_rows([number for number in parser.row_numbers if versions[number] in with_metric])
    version_rows = group_by_run(parser, rows, parser.find_metadata([VERSION_COLUMN]))
    has_epochs = bool(parser.find_metadata(["epoch"]))
    epochs = parser.get_metadata("epoch")

    trainings: list[list[Run]] = []
    latest_by_arch: dict[str, list[Run]] = {}
    for version in version_rows:
        previous = latest_by_arch.get(version[0].arch)
        logged = [row for row in version if epochs[row.row_number] or not has_epochs]
        if previous and logged and steps.get_start(logged) > steps.get_start(previous):
            previous += logged
        elif logged:
            trainings.append(logged)
            latest_by_arch[version[0].arch] = logged

    runs = []
    for training in trainings:
        points = [row for row in training if row.value is not None]
        results = {name: value for row in training for name, value in row.results.items()}
        if points:
            runs.append(merge_curve(points, steps)._replace(results=results))
    return classify_short_runs(parser, runs, steps.title)
