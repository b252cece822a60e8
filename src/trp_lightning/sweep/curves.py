"""The pictures of a sweep: each setting's mean curves, drawn together where the labels are the same."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from trp_lightning.report import plots
from trp_lightning.sweep.tables import mean_and_interval

MAX_PANELS = 24


class Panel(NamedTuple):
    title: str
    caveat: str
    legend: list[tuple[str, str]]  # each setting and its colour
    tau: str | None
    search: str | None


def panels(jobs: pd.DataFrame, sweep: Path) -> tuple[list[Panel], int]:
    """The panels, and how many more there would be without the limit."""
    parts = list(_parts(jobs[jobs.error.isna()]))
    return [_panel(part, sweep) for part in parts[:MAX_PANELS]], max(0, len(parts) - MAX_PANELS)


def _parts(jobs: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Jobs on the same labels, with no more settings than there are colours."""
    jobs = jobs.sort_values("caveat", kind="stable")
    for _, same in jobs.groupby(["caveat", "search_space", "source", "direction"], sort=False):
        for _, part in same.groupby(pd.factorize(same.setting)[0] // len(plots.COLOURS)):
            yield part


def _panel(jobs: pd.DataFrame, sweep: Path) -> Panel:
    first = jobs.iloc[0]
    tau = "kendall_tau" if jobs.kendall_tau.notna().any() else "estimated_tau"
    settings, taus, searches = [], [], []
    for setting, seeds in jobs.groupby("setting", sort=False):
        folders = [sweep / name for name in seeds.folder]
        curves = [pd.read_csv(folder / "curve.csv", index_col="labels")[tau] for folder in folders]
        values = [_values_within_limits(folder, seeds.limits.notna().any()) for folder in folders]
        settings.append(setting or first.model)
        taus.append(_over_seeds(curves))
        # The first few results are luck, and would set the scale.
        bests = [plots.best_so_far(paid, first.direction).iloc[min(3, len(paid) // 4) :] for paid in values]
        searches.append(_over_seeds(bests))
    return Panel(
        f"{first.search_space}: {first.source}",
        first.caveat,
        list(zip(settings, plots.COLOURS, strict=False)),
        plots.mean_curves(taus, "labels", "Kendall's tau" if tau == "kendall_tau" else "estimated tau"),
        plots.mean_curves(searches, "evaluations", "best value so far"),
    )


def _values_within_limits(folder: Path, has_limits: bool) -> pd.Series:
    evaluations = pd.read_csv(folder / "evaluations.csv")
    if has_limits:
        chance = pd.read_csv(folder / "ranking.csv", index_col="arch").chance_within
        return evaluations.value.astype(float).where(evaluations.arch.map(chance) == 1)
    return evaluations.value.astype(float)


def _over_seeds(curves: list[pd.Series]) -> tuple[pd.Series, pd.Series]:
    """Only where every seed has a value: those that stop late are no fair sample."""
    return mean_and_interval(pd.concat(curves, axis=1, ignore_index=True).dropna().sort_index().T)
