"""Every candidate in the order in which a study recommends them."""

import numpy as np
import pandas as pd

from trp_lightning.predictors.failures import discounted
from trp_lightning.runtime import single_threaded
from trp_lightning.samplers.outlook import ENDS, LIKELY
from trp_lightning.study.surrogate import Surrogate
from trp_lightning.study.trial import History

OWN_COLUMNS = ("rank", "score", "uncertainty", "failure_chance", "chance_within", "on_front")


def column_of(name: str) -> str:
    """The ranking's column for a result, whose name may be one of its own."""
    return f"result_{name}" if name in OWN_COLUMNS else name


@single_threaded()
def ranking(surrogate: Surrogate, history: History, uncertainty: bool) -> pd.DataFrame:
    pool = surrogate.pool
    posterior = surrogate.posterior(history)
    objectives = surrogate.objectives
    others = [*surrogate.labels(history).index, *surrogate.measured_within(history)]
    others = [arch for arch in others if arch not in pool]
    rows = np.vstack([pool.rows, pool.rows_of(others)]) if others else pool.rows
    frame = pd.DataFrame({"arch": pool.archs + others, "score": posterior.mean(rows)})
    if uncertainty:
        frame["uncertainty"] = posterior.std(rows)
    chance = surrogate.failure_chance(history)(rows) * ~frame.arch.isin(history.results.index).to_numpy()
    chance[failed := frame.arch.isin(history.failed).to_numpy()] = 1
    if history.failed:
        frame["failure_chance"] = chance
    keys = [-discounted(frame.score.to_numpy(), chance)]  # the last decides first
    if not objectives.is_plain:
        outlook, archs = surrogate.outlook(history), pool.archs + others
        results = outlook.table(archs)
        within = outlook.chance_within(archs) * ~failed
        trained = surrogate.trained(history)
        within[frame.arch.isin(trained.index[trained.isna().any(axis=1)]).to_numpy()] = 0
        if (first := next(iter(objectives.directions))) != objectives.main:
            keys.append(-discounted(objectives.sign(first) * results[first].fillna(0).to_numpy(), chance))
        names = {f"{name}{end}": column_of(name) + end for name in objectives.names for end in ENDS}
        frame = frame.join(results[list(names) if uncertainty else objectives.names].rename(columns=names))
        if len(objectives.directions) > 1:
            has_all = results[objectives.names].notna().all(axis=1).to_numpy()
            is_likely = (within * (1 - chance) >= LIKELY) & has_all
            is_likely[is_likely] = objectives.is_on_front(results[is_likely])
            frame["on_front"], keys = is_likely, [*keys, ~is_likely]
        if objectives.limits:
            frame["chance_within"] = within
            keys = [*keys, -within.clip(max=LIKELY).round(2), within == 0]
    return frame.iloc[np.lexsort([*keys, failed])].reset_index(drop=True)


def top(surrogate: Surrogate, history: History, count: int) -> list[str]:
    """The first of the ranking, each a different network. Those that failed come last."""
    pool, frame = surrogate.pool, ranking(surrogate, history, uncertainty=False)
    if "chance_within" in frame:
        frame = frame[frame.chance_within > 0.5]
    top = pool.new_networks(
        pool.spread(frame.arch.tolist(), 2 * count), history.failed, count, history.is_build_only
    )
    failed = [] if "chance_within" in frame else pool.eligible(history.failed)
    return top + pool.new_networks(failed, top, count - len(top), history.is_build_only)
