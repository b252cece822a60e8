"""A result in plain words: what to use, how sure we are, and whether more training is worth it."""

from typing import Any

MIN_TIES = 3  # architectures with the best result, from which they are evidence of saturation without a model
WORTH_A_TRY = 0.25  # the chance that ten more trainings beat the best, from which they are advised
ENOUGH_TO_LEARN = 12  # trainings, of which most should have given a result
ENOUGH_FOR_SIGNAL = 30  # labels, which should by then be told from noise
TOO_FEW = "Too few architectures have different results. Fix the training if it fails, or try others."
SATURATION_ADVICE = "To tell good architectures apart, use harder validation data or add a cost objective."


def verdict(result: dict[str, Any]) -> dict[str, str]:
    """By heading."""
    return {"What to use": _use(result), "How sure": _sureness(result), "More training": _more(result)}


def _use(result: dict[str, Any]) -> str:
    if result["best_arch"] is None:
        if result["n_labels"] and not result.get("none_within"):
            return (
                "Nothing yet: no result is of a candidate. If the space has gained a choice, give backfill."
            )
        return result.get("none_within") or "Nothing yet: no training has given a result."
    if front := result.get("front"):
        return f"One of the {len(front)} architectures on the front. No other that was trained outdoes one."
    named = result.get("best_results") or {"value": result["best_value"]}
    values = ", ".join(f"{name} {value:.6g}" for name, value in named.items())
    within = " within the limits" if result.get("limits") else ""
    arch = result["best_arch"]
    if "=" in arch.partition("|")[0]:  # of named choices
        arch = arch.replace("|", ", ")
    if (tie_count := result.get("n_tied_best", 1)) > 1:
        return f"{arch}. It is one of {tie_count} that tie as the best trained{within}: {values}."
    return f"{arch}. It is the best that was trained{within}: {values}."


def _sureness(result: dict[str, Any]) -> str:
    if result["estimated_tau"] is None:
        return "There are too few different results to tell how good the ranking is."
    if (ends := result["estimated_tau_interval"])[0] <= 0:
        return "So far the results cannot be told from noise, so the best may be luck."
    usual, low, high = (round(50 + 50 * tau) for tau in (result["estimated_tau"], *ends))
    return f"The model should order two untrained ones rightly {usual}% of the time ({low} to {high}%)."


def format_saturation(result: dict[str, Any]) -> str:
    """Return the advice for results that have stopped differing, or "" if they have not."""
    tie_count = result.get("n_tied_best", 1)
    if result.get("is_at_metric_bound"):
        return f"Not worth it: the best result looks like the metric's perfect score. {SATURATION_ADVICE}"
    if result.get("n_distinct_results") == 1 and result["n_labels"] >= MIN_TIES:
        return (
            "First check the metric: all its results are equal. Either it is saturated, or the "
            "hyperparameters do not reach the training."
        )
    if tie_count >= MIN_TIES and (result["chance_of_better"] or 0) < WORTH_A_TRY:
        return (
            f"Probably not worth it: {tie_count} architectures tie at the best result, so the metric may be "
            f"saturated. {SATURATION_ADVICE}"
        )
    return ""


def _more(result: dict[str, Any]) -> str:
    if result.get("n_untrained") == 0:
        return "No candidate is left to train."
    chance, ends = result.get("chance_of_better"), result.get("estimated_tau_interval")
    if saturation := format_saturation(result):
        return saturation
    if chance is None and not ends:
        is_stuck = result["n_evaluations"] >= ENOUGH_TO_LEARN
        return TOO_FEW if is_stuck else "Worth it: too little is known so far."
    if result["best_arch"] is None:
        return "First check that a candidate can meet the limits. None that was trained does."
    if ends and ends[0] <= 0 and result["n_labels"] >= ENOUGH_FOR_SIGNAL:
        return "First check that the results measure what you want. If they do, it takes more of them."
    if chance is None:
        return "No untrained candidate stands out."
    gain = "widen the front" if result.get("front") else "find a better one"
    odds = "under 10%" if chance < 0.1 else f"about {min(round(10 * chance), 9)}0%"
    opening = "Worth a try" if chance >= WORTH_A_TRY else "Probably not worth it"
    if "advice" in result:  # which weighs the budget too
        return f"Ten more trainings of a search have a chance of {odds} to {gain}."
    return f"{opening}: ten more trainings of a search have a chance of {odds} to {gain}."
