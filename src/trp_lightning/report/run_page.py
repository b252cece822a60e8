"""``report.html`` of one run."""

import math
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from trp_lightning.report import cells, plots, terminal
from trp_lightning.report.effects import choices_of, importances
from trp_lightning.report.figures import TradeOff
from trp_lightning.report.pages import fill, write_page
from trp_lightning.report.record import RunRecord, evaluations_of
from trp_lightning.report.verdict import verdict
from trp_lightning.spaces.choice import ChoiceSpace
from trp_lightning.study.ranking import column_of
from trp_lightning.study.study import Study

DRAWN, LISTED, EFFECTS = 3, 10, 12


def top_table(record: RunRecord) -> pd.DataFrame:
    """The best predicted, with the result of each that was evaluated."""
    return record.ranking.head(LISTED).join(
        _results(record).rename("trained_value" if "value" in record.ranking else "value"), on="arch"
    )


def write_report(record: RunRecord, path: Path) -> None:
    result, top = record.result, top_table(record)
    drawn = [] if isinstance(record.space, ChoiceSpace) else _best_cells(record)
    graphs = [(title, arch, record.space.edges(arch)) for title, arch in drawn]
    drawings = {
        (arch, name): cells.draw(edges)
        for _, arch, parts in graphs
        for name, edges in parts.items()
        if not cells.is_chain(edges)
    }
    agreement = [(name, tau) for name, tau in record.agreement.items() if not math.isnan(tau)]
    budget = record.config["budget"] if result["goal"] != "search" else None
    omega = budget.get("omega") if isinstance(budget, dict) else None
    write_page(
        "run",
        path,
        verdict=verdict(result),
        importances=[
            (name, share, record.effects[name])
            for name, share in importances(record.effects).head(EFFECTS).items()
        ],
        choices=_choices(record),
        heading=terminal.heading(result),
        facts=terminal.facts(result),
        result=result,
        has_truth=record.truth is not None,
        tau=plots.tau_curve(record.curve),
        fit=plots.chebyshev_fit(record.curve, result["n_labels"]),
        benefit=plots.marginal_benefit(record.curve, omega),
        has_rule=omega is not None and "advice" not in result,
        ranks=plots.ranks(_true_in_predicted_order(record)),
        search=plots.search_progress(record.evaluations.value, result["direction"], is_within(record)),
        trade_offs=_trade_offs(record.trade_off),
        named=[
            (column_of(name), name)
            for name in (record.trade_off.objectives.names if record.trade_off else ())
        ],
        curves=plots.training_curves(record.reported, result["direction"], result["best_arch"]),
        agreement=sorted(agreement, key=lambda pair: -pair[1]),
        trust=[(name, share) for name, share in result.get("trust", {}).items() if share is not None],
        graphs=graphs,
        drawings=drawings,
        colours=cells.colours(list(drawings.values())),
        width=cells.WIDTH,
        top=top.astype(object).where(top.notna(), None).to_dict("records"),
        config=yaml.safe_dump(record.config, sort_keys=False, allow_unicode=True),
    )


def notebook_view(study: Study) -> str:
    """The summary, the best trained architectures and the search's progress."""
    within = study.surrogate.within(study.history)
    evaluations = evaluations_of(study.history.trials, study)
    best = study.objectives.front(within) if len(study.objectives.directions) > 1 else within
    rows = []
    for arch, results in best.head(LISTED).iterrows():
        chosen = {f"params_{k}" if k in results else k: v for k, v in study.params(arch).items()}
        rows.append((chosen or {"arch": arch}) | dict(results))
    plot = plots.search_progress(evaluations.value, study.direction, evaluations.arch.isin(within.index))
    return fill(
        "notebook", summary=repr(study), best=pd.DataFrame(rows, dtype=object).to_dict("records"), plot=plot
    )


def _choices(record: RunRecord) -> dict[str, Any] | None:
    """The best trained architectures of a user's space, one column a choice."""
    if not isinstance(record.space, ChoiceSpace):
        return None
    within = record.evaluations.arch[is_within(record)]
    results = _results(record).reindex(record.ranking.arch[record.ranking.arch.isin(within)]).dropna()
    best = results.sort_values(ascending=record.result["direction"] == "minimize", kind="stable").head(LISTED)
    return {
        "names": list(record.space.to_dict()),
        "rows": [(choices_of(record.space, a), v) for a, v in best.items()],
    }


def is_within(record: RunRecord) -> pd.Series:
    """Which evaluations may count as the best so far."""
    archs, results = record.evaluations.arch, record.trade_off
    return archs.isin(results.objectives.within(results.trained).index if results else archs)


def _trade_offs(results: TradeOff | None) -> list[tuple[str, str, str | None]]:
    """The first result against each other, and the other pair of three objectives."""
    if results is None:
        return []
    first, *others = results.objectives.names
    objectives = list(results.objectives.directions)
    pairs = [(other, first) for other in others] + [(x, y) for y, x in combinations(objectives[1:], 2)]
    return [(x, y, plots.trade_off(results, x, y)) for x, y in pairs]


def _results(record: RunRecord) -> pd.Series:
    return record.evaluations.groupby("arch", sort=False).value.mean().dropna()


def _true_in_predicted_order(record: RunRecord) -> pd.Series:
    """Lower is better. With ground truth, the candidates not evaluated; without, those evaluated."""
    known = _results(record)
    if record.truth is not None:
        known = record.truth.drop(record.evaluations.arch, errors="ignore")
    true = known.reindex(record.ranking.sort_values("score", ascending=False, kind="stable").arch).dropna()
    return -true if record.result["direction"] == "maximize" else true


def _best_cells(record: RunRecord) -> list[tuple[str, str]]:
    """The best result, then the best predicted."""
    titles = {arch: f"Predicted rank {rank}" for rank, arch in enumerate(record.ranking.arch[:DRAWN], 1)}
    if (best := record.result["best_arch"]) is not None:
        titles = {best: ""} | titles | {best: f"Best result: {record.result['best_value']:.6g}"}
    return [(title, arch) for arch, title in titles.items()][:DRAWN]
