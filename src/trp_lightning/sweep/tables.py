"""A sweep's jobs as tables: one row a job, and one row a setting with its mean and interval over seeds."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from trp_lightning.report.terminal import caveat

# These are the same for every seed.
ABOUT = ["search_space", "task", "model", "source", "direction", "limits", "caveat"]
FIGURES = {  # the column of result.json: its heading and format
    "kendall_tau": ("Kendall's tau", ".3f"),
    "estimated_tau": ("Estimated tau", ".3f"),
    "n_labels": ("Labels", ".1f"),
    "n_evaluations": ("Evaluations", ".1f"),
    "best_value": ("Best value", ".5g"),
    "best_test_value": ("Its test value", ".5g"),
    "best_rank": ("Its true rank", ".1f"),
}


def job_table(entries: list[dict[str, Any]]) -> pd.DataFrame:
    """A job's ``setting`` is its overrides that vary in the sweep, but for the seed."""
    overrides = pd.DataFrame(
        [
            {key.lstrip("+"): value for key, _, value in (o.partition("=") for o in e["overrides"])}
            for e in entries
        ],
        index=range(len(entries)),
    )
    varied = [key for key in overrides if key != "seed" and overrides[key].nunique() > 1]
    results: list[dict] = [
        e["result"] | {"caveat": caveat(e["result"])} if e["result"] else {} for e in entries
    ]
    jobs = pd.DataFrame(results, index=overrides.index).reindex(
        columns=[*ABOUT, "seed", *FIGURES, "best_arch"]
    )
    jobs = jobs.astype(dict.fromkeys(FIGURES, float) | dict.fromkeys(ABOUT, object) | {"seed": "Int64"})
    setting = [" ".join(f"{key}={row[key]}" for key in varied) for _, row in overrides.iterrows()]
    first = pd.DataFrame({"job": [entry["job"] for entry in entries], "setting": setting})
    last = pd.DataFrame(entries, columns=["error", "folder"])
    return pd.concat([first, overrides[[key for key in varied if key not in jobs]], jobs, last], axis=1)


def mean_and_interval(values: Any) -> tuple[Any, Any]:
    """The mean of a frame's or group's columns, and half its 95% t interval, which is nan for one seed."""
    count = values.count()
    return values.mean(), values.sem() * stdtrit(np.maximum(count - 1, 1), 0.975)


def setting_table(jobs: pd.DataFrame) -> pd.DataFrame:
    """Settings with a caveat come after the others."""
    groups = jobs.groupby("setting", sort=False)
    table = groups[list(jobs.loc[:, "setting":"caveat"].columns[1:])].first()
    table["failed"] = groups.error.count()
    table.insert(table.columns.get_loc("failed"), "seeds", groups.size() - table.failed)
    means, intervals = mean_and_interval(groups[list(FIGURES)])
    for name in FIGURES:
        table[name], table[f"{name}_ci95"] = means[name], intervals[name]
    return table.assign(caveat=table.caveat.fillna("")).sort_values("caveat", kind="stable").reset_index()


def readable(settings: pd.DataFrame) -> pd.DataFrame:
    """The table as text, indexed by caveat, without figures that no job has or needs."""
    whole = settings[["search_space", "task", "model"]].apply(lambda row: " / ".join(row.dropna()), axis=1)
    failed = settings.failed.map(lambda count: f" ({count} failed)" if count else "")
    text = {
        "Setting": settings.setting.where(settings.setting != "", whole),
        "Seeds": settings.seeds.astype(str) + failed,
    }
    for name, (heading, form) in FIGURES.items():
        needed = settings.kendall_tau.isna() if name == "estimated_tau" else slice(None)
        if settings[name][needed].notna().any():
            pairs = zip(settings[name], settings[f"{name}_ci95"], strict=True)
            text[heading] = [_figure(mean, interval, form) for mean, interval in pairs]
    return pd.DataFrame(text).set_index(settings.caveat)


def _figure(mean: float, interval: float, form: str) -> str:
    if np.isnan(mean):
        return "-"
    return f"{mean:{form}}" + ("" if np.isnan(interval) else f" ± {interval:{form.replace('5g', '2g')}}")
