"""The short summary that a run prints."""

from datetime import timedelta
from pathlib import Path
from typing import Any

from trp_lightning.report.verdict import format_saturation, verdict


def heading(result: dict[str, Any]) -> str:
    return " / ".join(str(result[key]) for key in ("search_space", "task", "model") if result[key])


def caveat(result: dict[str, Any]) -> str:
    """Why these figures do not compare with ordinary ones; empty if they do."""
    reasons = ["surrogate labels"] if result["surrogate"] else []
    if sources := result["source_tasks"]:
        reasons.append(
            f"uses labels of {', '.join(map(str, sources if isinstance(sources, list) else [sources]))}"
        )
    return "; ".join(reasons)


def facts(result: dict[str, Any]) -> dict[str, str]:
    """The lines that the terminal and the report's head share."""
    lines = {"Labels from": result["source"] + (f" [{caveat(result)}]" if caveat(result) else "")}
    lines["Paid for"] = f"{result['n_labels']} labels, {result['n_evaluations']} evaluations in all"
    if stopped := result.get("n_stopped"):
        count, cost = result["n_evaluations"], result["cost"]
        lines["Stopped early"] = (
            f"{stopped}, so all {count} cost {cost:.1f} full trainings and saved {count - cost:.1f}"
        )
    if trust := {name: share for name, share in result.get("trust", {}).items() if share is not None}:
        lines["Trust"] = ", ".join(f"{share:+.2f} in {name}" for name, share in trust.items())
    if "training_seconds" in result:
        lines["Search cost"] = f"{timedelta(seconds=round(result['training_seconds']))} of one device"
    if result["kendall_tau"] is not None:
        lines["Kendall's tau"] = f"{result['kendall_tau']:.3f} at {result['n_labels']} labels"
    if result["estimated_tau"] is not None:
        low, high = result["estimated_tau_interval"]
        lines["Estimated tau"] = f"{result['estimated_tau']:.3f} (90% interval {low:.2f} to {high:.2f})"
        if low <= 0:
            lines["Caution"] = "So far these results cannot be told from noise, so do not trust the ranking."
    if limits := result.get("limits"):
        lines["Limits"] = limits
    if measured := result.get("n_measured"):
        lines["Measured"] = f"{measured} architectures"
    if none_within := result.get("none_within"):
        lines["Best"] = none_within
    if front := result.get("front"):
        spans = (
            f"{name} {min(each):.4g} to {max(each):.4g}"
            for name, each in _columns(front, result["objectives"])
        )
        lines["Front"] = f"{len(front)} architectures: {', '.join(spans)}"
    if result["best_arch"] is not None:
        lines["Best"], named = result["best_arch"], result.get("best_results") or {}
        lines["Its value"] = f"{result['best_value']:.6g}"
        if len(named) > 1:
            lines["Its value"] = ", ".join(f"{name} {value:.6g}" for name, value in named.items())
        if result["best_rank"] is not None:
            among = "within the limits" if limits else f"of {result['n_candidates']:,}"
            lines["Its value"] += f", true rank {result['best_rank']} {among}"
        if result["best_test_value"] is not None:
            lines["Its value"] += f", test value {result['best_test_value']:.6g}"
    if "advice" in result:
        lines["Next"] = result["advice"]
    if retrained := result.get("retrained"):
        winner = retrained[0]
        errors = [
            f"{name} error {winner[f'{name}_error']:.2f}%"
            for name in ("val", "test")
            if winner[f"{name}_error"] is not None
        ]
        lines["Retrained"] = winner["arch"]
        lines["Its result"] = (
            ", ".join([*errors, f"{winner['params']:,} parameters"]) if errors else winner["cause"]
        )
    return lines


def _columns(rows: list[dict], names: dict) -> list[tuple[str, list[float]]]:
    return [(name, [row[name] for row in rows]) for name in names]


def summary(result: dict[str, Any], folder: Path) -> str:
    is_search = "advice" not in result or result["goal"] == "search"  # or else the advice has said it
    is_shown = is_search or format_saturation(result)
    more = {"More training": verdict(result)["More training"]} if is_shown else {}
    lines = facts(result) | more | {"Report": str(folder / "report.html")}
    return "\n".join([heading(result), *(f"  {name:<14} {text}" for name, text in lines.items())])


def job_line(entry: dict[str, Any]) -> str:
    """One line as a job of a sweep ends."""
    result = entry["result"]
    start = " ".join([f"#{entry['job']}", *entry["overrides"]])
    if entry["error"] is not None:
        return f"{start}: failed. {entry['error']}"
    tau = "" if result["kendall_tau"] is None else f"tau {result['kendall_tau']:.3f} at "
    best = "" if result["best_value"] is None else f", best {result['best_value']:.6g}"
    return f"{start}: {tau}{result['n_labels']} labels{best}"
