"""The benchmark's tables. A group's figure is the mean over its families, each the mean over its tasks."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from experiments.harness import geometric_mean, interval
from experiments.suite.peer_runs import SIZES
from experiments.suite.runs import HEADLINE
from experiments.suite.tasks import BUILT_IN, FAMILIES, SIZED, TASKS

OURS = "trp, our labels"
WITH_SIZES = [f"{family} with sizes" if family in SIZED else family for family in FAMILIES]
GROUPS = {"suite": list(FAMILIES), "suite with sizes": WITH_SIZES, "built-in": list(BUILT_IN)}
ORDER = [*GROUPS, *(name for family in TASKS for name in (family, f"{family} with sizes"))]


def by_seed(rows: pd.DataFrame, keys: list[str], column: str, groups: dict = GROUPS) -> pd.Series:
    """The column's mean for each family and each whole group, by ``keys`` and seed."""
    names = rows.family + np.where(rows.sized.astype(bool), " with sizes", "")
    table = rows.assign(group=names).pivot_table(column, [*keys, "seed"], "group", sort=False)
    for group, members in groups.items():
        table[group] = table.reindex(columns=members).mean(axis=1, skipna=False)
    table = table[[name for name in dict.fromkeys([*groups, *ORDER]) if name in table]]
    return pd.concat({name: values.dropna() for name, values in table.items()}, names=["group"])


def mean_text(values: pd.Series) -> str:
    return "{:.3f} ± {:.3f}".format(*interval(values))


def over_seeds(values: pd.Series, text=mean_text) -> pd.Series:
    return values.groupby(values.index.names[:-1], sort=False).agg(text)


def all_taus(own: pd.DataFrame, given: pd.DataFrame, peers: pd.DataFrame) -> pd.Series:
    """By group, method, labels and seed."""
    own = own[own.labels.isin([8, *SIZES])].assign(method=OURS, tau=own.kendall_tau)
    given = given.assign(method="model=" + given.model + ", " + given.whose + " labels")
    return by_seed(pd.concat([own, given, peers]).astype({"labels": int}), ["method", "labels"], "tau")


def against_peers(taus: pd.Series) -> dict[str, pd.DataFrame]:
    """The strongest peer is the one with the highest mean in that group and at that number of labels."""
    leads, ratios = {}, {}
    for group, own in taus.groupby("group", sort=False):
        table = own.droplevel("group").unstack("method")
        ours = table[OURS]
        peers = table.drop(columns=table.filter(regex="trp|our labels").columns)
        means = peers.groupby("labels").mean().dropna(how="all")
        for labels, best in means.idxmax(axis=1).items():
            leads[group, labels] = mean_text((ours - peers[best])[labels])
        on_features = means.columns.str.startswith("model=")
        for name, columns in ("on the choices", ~on_features), ("on our features", on_features):
            if columns.any():
                ratios[group, name] = _label_ratio(
                    ours[HEADLINE].mean(), means.loc[:, columns].max(axis=1).dropna()
                )
    return {
        "Paired lead over the strongest peer with random labels": pd.Series(leads)
        .unstack(sort=False)
        .rename_axis("group"),
        "Labels that the strongest peer needs to match trp at 32": pd.Series(ratios)
        .unstack(sort=False)
        .rename_axis("group"),
    }


def _label_ratio(ours: float, peer: pd.Series) -> str:
    """Interpolated in the logarithm of the labels."""
    if ours > peer.max():
        return f"over {peer.index[-1]}"
    needed = np.exp(np.interp(ours, peer.cummax(), np.log(peer.index)))
    return f"{needed:.0f} ({needed / HEADLINE:.1f}x)" if ours >= peer.iloc[0] else f"under {peer.index[0]}"


def calibration(rows: pd.DataFrame) -> pd.DataFrame:
    """Of ``estimated_tau``, from one row a run."""
    rows = rows.assign(
        tau=rows.kendall_tau,
        bias=rows.estimated_tau - rows.kendall_tau,
        coverage=rows.kendall_tau.between(rows.estimated_low, rows.estimated_high) * 1.0,
        width=rows.estimated_high - rows.estimated_low,
        **{"called noise": (rows.estimated_low <= 0) * 1.0},
    )
    columns = {"labels": 0, "tau": 3, "bias": 3, "coverage": 2, "width": 2, "called noise": 2}
    if "kind" in rows:
        return rows.groupby("kind", sort=False)[list(columns)].mean().round(columns)
    means = {name: by_seed(rows, [], name).groupby("group", sort=False).mean() for name in columns}
    return pd.DataFrame(means).round(columns)


def rule_against_fixed(own: pd.DataFrame) -> pd.DataFrame:
    """Each run's tau at its stop, less its tau at the mean stop of all, read off its own curve."""
    own, lines = own.dropna(subset="labels"), {}
    for name in "suite", "suite with sizes":
        groups = {"all": [*GROUPS[name], *BUILT_IN]}
        stops = own[own.stop.astype(bool)].set_index(keys := ["family", "task", "sized", "seed"])
        sizes = by_seed(stops.reset_index(), [], "labels", groups)
        if "all" in sizes:
            size = sizes["all"].mean()
            curves = own.groupby(keys)[["labels", "kendall_tau"]]
            fixed = curves.apply(lambda run, size=size: np.interp(size, run.labels, run.kendall_tau))
            gains = by_seed((stops.kendall_tau - fixed).rename("gain").reset_index(), [], "gain", groups)
            lines[f"{name} and built-in"] = {
                "mean stop": round(size, 1),
                "paired gain": mean_text(gains["all"]),
            }
    return pd.DataFrame(lines).T.rename_axis("families")


def searches(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    logs = by_seed(rows.assign(log=np.log(rows["rank"])), ["method", "evaluations"], "log")
    table = logs.unstack("method")
    ratios = table.drop(columns="trp").sub(table.trp, axis=0).melt(ignore_index=False).dropna()
    ratios = ratios.set_index("method", append=True).value.reorder_levels(logs.index.names)
    return {
        "True rank found, by trainings": over_seeds(logs, geometric_mean).unstack(sort=False),
        "A peer's rank over trp's, paired": over_seeds(ratios, geometric_mean).unstack(sort=False),
    }


def ablations(rows: pd.DataFrame, own: pd.DataFrame) -> pd.DataFrame:
    keys = ["family", "task", "sized", "seed"]
    rows = rows.join(own[own.labels == HEADLINE].set_index(keys).kendall_tau, on=keys)
    switches = [", ".join(f"{name}={value}" for name, value in options.items()) for options in rows.options]
    changes = by_seed(rows.assign(switch=switches, change=rows.tau - rows.kendall_tau), ["switch"], "change")
    return over_seeds(changes).unstack(sort=False)


def noisy_picks(rows: pd.DataFrame) -> pd.DataFrame:
    logs = np.log(rows.pivot(index=["design", "repeats", "seed", "task"], columns="pick", values="rank"))
    logs = logs.join(
        logs.drop(columns="the luckiest").rsub(logs["the luckiest"], axis=0).add_prefix("luckiest over ")
    )
    return (
        logs.groupby(["design", "repeats", "seed"]).mean().groupby(["design", "repeats"]).agg(geometric_mean)
    )


def plot(taus: pd.Series, path: Path) -> None:
    groups = [group for group in ("suite with sizes", *BUILT_IN) if group in taus]
    figure, lines = Figure(figsize=(11, 3.3), layout="constrained"), {}
    colours = {OURS: "C3", "model=gp, random labels": "C0", "model=forest, random labels": "C2"}
    colours |= {"BoTorch GP, short fit": "C1", "forest": "C4"}
    for axes, group in zip(figure.subplots(1, len(groups), squeeze=False)[0], groups, strict=True):
        for method in filter(taus[group].__contains__, colours):
            means = taus[group][method].groupby("labels").apply(interval)
            mean, margin = np.array(means.tolist()).T
            (lines[method],) = axes.plot(means.index, mean, "-o", color=colours[method], ms=3)
            axes.fill_between(
                means.index, mean - margin, mean + margin, color=colours[method], alpha=0.15, lw=0
            )
        axes.set(
            title=group,
            xlabel="trained architectures",
            xscale="log",
            xticks=[8, *SIZES],
            xticklabels=[8, *SIZES],
        )
        axes.minorticks_off()
        axes.grid(alpha=0.25)
    figure.axes[0].set_ylabel("Kendall's tau")
    shown = [method for method in colours if method in lines]
    figure.legend(
        [lines[method] for method in shown], shown, loc="outside lower center", ncols=5, frameon=False
    )
    figure.savefig(path, dpi=110)
