"""The charts, each as an SVG data URL, or None when there is nothing to draw.

No user's text is drawn here: names and legends with names belong to the templates, which escape them.
"""

import base64
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from trp_lightning.study.trial import Trial

if TYPE_CHECKING:  # a sweep's summary draws without loading torch
    from trp_lightning.report.figures import TradeOff

COLOURS = ("#2563b0", "#d9730d", "#1d8a5b", "#b83a5e", "#7551b5", "#8a6d3b", "#159bb3", "#555e6b")
BLUE, ORANGE, GREY = COLOURS[0], COLOURS[1], "#8b94a1"
MAX_DOTS = 1200
MAX_CURVES, MAX_POINTS = 300, 100
LARGEST = 1e150  # a sentinel such as the largest float would overflow an axis

_styled = style.context(
    [
        "default",  # not the user's matplotlibrc
        {
            "svg.fonttype": "none",
            "svg.hashsalt": "trp",
            "font.size": 9,
            "axes.edgecolor": GREY,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.grid": True,
            "axes.axisbelow": True,
            "axes.formatter.useoffset": False,
            "axes.formatter.limits": (-4, 6),
            "grid.color": "#e9ecf0",
            "xtick.major.size": 0,
            "ytick.major.size": 0,
            "legend.frameon": False,
            "lines.markersize": 4,
        },
    ]
)


def best_so_far(values: pd.Series, direction: str) -> pd.Series:
    """By the number of evaluations; nan until one succeeds."""
    best = values.cummax() if direction == "maximize" else values.cummin()
    return best.ffill().set_axis(range(1, len(values) + 1))


@_styled
def tau_curve(curve: pd.DataFrame) -> str | None:
    true, estimated = curve.dropna(subset="kendall_tau"), curve.dropna(subset="estimated_tau")
    if len(true) + len(estimated) < 2:
        return None
    axes = _axes("labels", "Kendall's tau")
    if len(true):
        axes.plot(true.labels, true.kendall_tau, "o-", color=BLUE, label="true")
    if len(estimated):
        axes.plot(estimated.labels, estimated.estimated_tau, "o-", color=ORANGE, label="estimated")
        band = estimated.labels, estimated.estimated_low, estimated.estimated_high
        # A single round has a band of no width, which only a thick edge shows.
        axes.fill_between(*band, color=ORANGE, alpha=0.15, linewidth=12 if len(estimated) == 1 else 0)
    return _url(axes)


@_styled
def chebyshev_fit(curve: pd.DataFrame, labels: int) -> str | None:
    if (fit := curve.dropna(subset="chebyshev_fit")).empty:
        return None
    axes = _axes("labels", "estimated tau")
    axes.plot(fit.labels, fit.chebyshev_fit, color=ORANGE, label="Chebyshev fit")
    axes.plot(fit.labels, fit.curve_tau, "o", color=BLUE, label="its points")
    axes.axvline(labels, color=GREY, linestyle="--", label=f"{labels} labels")
    return _url(axes)


@_styled
def marginal_benefit(curve: pd.DataFrame, omega: float | None) -> str | None:
    if (fit := curve.dropna(subset="marginal_benefit")).empty:
        return None
    axes = _axes("labels", "tau added by one label")
    axes.plot(fit.labels, fit.marginal_benefit, "o-", color=ORANGE, label="slope of the fit")
    if omega is not None:
        axes.axhline(omega, color=GREY, linestyle="--", label=f"omega = {omega:g}")
    return _url(axes)


@_styled
def ranks(true: pd.Series) -> str | None:
    """``true`` is in predicted order, and lower is better."""
    if len(true) < 2:
        return None
    axes, step = _axes("true rank", "predicted rank"), -(-len(true) // MAX_DOTS)
    dots = true.rank().to_numpy()[::step], np.arange(1, len(true) + 1)[::step]
    crowded = len(true) > MAX_DOTS // 4
    axes.plot(
        *dots,
        "o",
        color=BLUE,
        markeredgewidth=0,
        markersize=3 if crowded else 5,
        alpha=0.35 if crowded else 1,
    )
    axes.plot([1, len(true)], [1, len(true)], color=GREY, linewidth=1)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return _url(axes)


@_styled
def search_progress(values: pd.Series, direction: str, is_within: pd.Series) -> str | None:
    """The best so far is among those within the limits."""
    if values.isna().all():
        return None
    values, counts = values.clip(-LARGEST, LARGEST), np.arange(1, len(values) + 1)
    # A few very poor results would flatten the rest, so they are pinned to the edge.
    low, high = values.quantile([0.25, 0.75])
    reach = 3 * (high - low) or np.inf
    shown = values.clip(lower=low - reach) if direction == "maximize" else values.clip(upper=high + reach)
    axes = _axes("evaluations", "value")
    axes.plot(counts, shown.where(shown == values), "o", color=BLUE, alpha=0.45, markeredgewidth=0)
    axes.step(
        counts, best_so_far(shown.where(is_within), direction), where="post", color=BLUE, label="best so far"
    )
    worst = shown.min() if direction == "maximize" else shown.max()
    for chosen, marker, colour, label in (
        (values.notna() & (shown != values), "v" if direction == "maximize" else "^", GREY, "off the scale"),
        (values.isna(), "x", COLOURS[3], "failed"),
    ):
        if chosen.any():
            axes.plot(counts[chosen], np.full(chosen.sum(), worst), marker, color=colour, label=label)
    return _url(axes)


@_styled
def training_curves(trials: Sequence[Trial], direction: str, best: str | None) -> str | None:
    """Each trial's reports, with a mark where it was ended. The scale leaves out the worst tenth of ends."""
    if not trials:
        return None
    axes, labels = _axes("step", "value"), set[str]()
    looks = {
        "complete": (BLUE, "", "finished"),
        "stopped": (GREY, "o", "stopped"),
        "failed": (COLOURS[3], "x", "failed"),
    }
    curves = [pd.Series(trial.curve).sort_index().clip(-LARGEST, LARGEST) for trial in trials]
    for trial, curve in list(zip(trials, curves, strict=True))[:: -(-len(trials) // MAX_CURVES)]:
        colour, marker, label = looks[trial.state]
        curve = pd.concat([curve.iloc[: -1 : -(-len(curve) // MAX_POINTS)], curve.iloc[-1:]])
        is_best = trial.arch == best and trial.state == "complete"
        axes.plot(
            curve,
            color=ORANGE if is_best else colour,
            marker=marker,
            markevery=[-1],
            markersize=3,
            linewidth=1.8 if is_best else 0.8,
            zorder=2 + (trial.state == "complete") + is_best,
            label=None if is_best or label in labels else label,
        )
        labels |= set() if is_best else {label}
    shares = [0.1, 1] if direction == "maximize" else [0, 0.9]
    ends = [curve.iloc[-1] for curve in curves]
    shown = [*pd.concat(curves).quantile(shares), *np.quantile(ends, shares)]
    low, high = min(shown), max(shown)
    if low < high:
        axes.set_ylim(low - (high - low) / 20, high + (high - low) / 20)
    return _url(axes)


@_styled
def trade_off(results: TradeOff, x: str, y: str) -> str | None:
    """Two results of what was trained, with the limits and both fronts. The template names the axes."""
    objectives = results.objectives
    if (trained := results.trained.dropna().clip(-LARGEST, LARGEST)).empty:
        return None
    axes, within = _axes("", ""), objectives.within(trained)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    is_front = len(objectives.directions) > 1
    for frame, marker, colour, label in (
        (trained.drop(within.index), "x", GREY, "over a limit"),
        (within, "o", BLUE, "trained"),
        (results.predicted[:: 1 + len(results.predicted) // MAX_DOTS], ".", COLOURS[2], "predicted front"),
        (results.front.clip(-LARGEST, LARGEST), "o", ORANGE, "front" if is_front else "best"),
    ):
        line = (
            "-"
            if colour == ORANGE and len(objectives.directions) == 2 and {x, y} == {*objectives.directions}
            else ""
        )
        if len(frame):
            steps = "steps-post" if objectives.sign(x) < 0 else "steps-pre"
            frame = frame.sort_values(x)
            axes.plot(
                frame[x], frame[y], marker + line, color=colour, label=label, drawstyle=steps, linewidth=1
            )
    # A few very poor results would flatten the rest.
    for name, limit, draw in (x, axes.set_xlim, axes.axvline), (y, axes.set_ylim, axes.axhline):
        ends = [end for end in objectives.limits.get(name, ()) if np.isfinite(end)]
        for end in ends:
            draw(end, color=GREY, linestyle="--", linewidth=1)
        low, high = trained[name].quantile([0.25, 0.75])
        usual = trained[name][trained[name].between(low - 6 * (high - low), high + 6 * (high - low))]
        shown = [*usual, *results.front[name].clip(-LARGEST, LARGEST), *ends]
        if len(usual) < len(trained) and (margin := np.ptp(shown) / 15):
            limit(min(shown) - margin, max(shown) + margin)
    return _url(axes)


@_styled
def mean_curves(curves: Sequence[tuple[pd.Series, pd.Series]], x: str, y: str) -> str | None:
    """Each curve is a mean and the half-width of its band. The scale follows the means."""
    if all(mean.empty for mean, _ in curves):
        return None
    axes, means = _axes(x, y), [mean.clip(-LARGEST, LARGEST) for mean, _ in curves]
    for mean, colour in zip(means, COLOURS, strict=False):
        axes.plot(mean.index, mean, "o-" if len(mean) < 20 else "-", color=colour)
    axes.margins(y=0.2)
    axes.set_ylim(axes.get_ylim())
    for mean, (_, half), colour in zip(means, curves, COLOURS, strict=False):
        axes.fill_between(mean.index, mean - half, mean + half, color=colour, alpha=0.12, linewidth=0)
    return _url(axes)


def _axes(x: str, y: str) -> Axes:
    """Placed by hand, since an automatic layout draws everything twice."""
    axes = Figure(figsize=(4.2, 3.1)).add_axes((0.18, 0.15, 0.79, 0.74))
    axes.set_xlabel(x)
    axes.set_ylabel(y)
    axes.xaxis.set_label_coords(0.5, -0.11)
    axes.yaxis.set_label_coords(-0.175, 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 4, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return axes


def _url(axes: Axes) -> str:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc=(0, 1.02), ncols=3, handlelength=1.4, columnspacing=1, borderpad=0)
    svg = io.BytesIO()
    axes.figure.savefig(svg, format="svg", metadata={"Date": None})  # type: ignore[union-attr]
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
