"""What each choice does to the predicted score: its main effect over the candidates."""

import pandas as pd

from trp_lightning.runtime import single_threaded
from trp_lightning.spaces import SearchSpace
from trp_lightning.spaces.choice import ChoiceSpace
from trp_lightning.study.study import Study

SAMPLE = 5000  # candidates
MOST_LEVELS = 6  # numbers with more values are cut into this many bins


def choices_of(space: SearchSpace, arch: str) -> dict[str, object]:
    """By name. In a space without named choices they are the operations, by edge."""
    if isinstance(space, ChoiceSpace):
        return {name: "None" if value is None else value for name, value in space.parse(arch).items()}
    parts = space.edges(arch)
    return {
        f"{f'{name} ' * (len(parts) > 1)}{a}-{b}": op for name, edges in parts.items() for a, b, op in edges
    }


@single_threaded()
def effects(study: Study) -> dict[str, pd.DataFrame]:
    """By choice, for each value or bin: its ``share`` of the candidates, and its ``effect``.

    That is their mean score, in standard deviations from the mean of all that have the choice.
    """
    pool, chosen = study.pool, study.pool.shuffled[:SAMPLE]
    scores = pd.Series(study.surrogate.posterior(study.history).mean(pool.rows[chosen]))
    scores = (scores - scores.mean()) / (scores.std(ddof=0) or 1)
    values = pd.DataFrame([choices_of(study.space, pool.archs[n]) for n in chosen], dtype=object)
    tables = {}
    for name, column in values.items():
        active = scores[column.notna()]  # or a conditional choice would share its parent's effect
        groups = (active - active.mean()).groupby(_levels(column.dropna()), observed=True)
        tables[name] = pd.DataFrame({"share": groups.size() / len(scores), "effect": groups.mean()})
    return tables


def _levels(given: pd.Series) -> pd.Series:
    if not all(type(value) in (int, float) for value in given):
        names = given.astype(str).sort_values()
    elif (given := given.astype(float).sort_values()).nunique() <= MOST_LEVELS:
        names = given.map("{:g}".format)
    else:
        bins = given.groupby(pd.qcut(given, MOST_LEVELS, labels=False, duplicates="drop"))
        low, high = (bins.transform(end).map(lambda x: f"{float(f'{x:.3g}'):g}") for end in ("min", "max"))
        names = low.where(low == high, low + " to " + high)
    return names.astype(pd.CategoricalDtype(names.unique()))


def importances(tables: dict[str, pd.DataFrame]) -> pd.Series:
    """Each choice's share of the variance of those effects, largest first."""
    variances = pd.Series(
        {name: table.share @ table.effect**2 for name, table in tables.items()}, dtype=float
    )
    return (
        (variances / (variances.sum() or 1)).sort_values(ascending=False, kind="stable").rename("importance")
    )
