"""Read a scikit-learn search's ``cv_results_``: one row a candidate, in each round if it is halving."""

import math
from collections import Counter, defaultdict
from typing import Any

from trp_lightning.tables.curves import merge_curve, read_steps
from trp_lightning.tables.parsing import RowParser
from trp_lightning.tables.runs import Run
from trp_lightning.tables.states import RunState

DEFAULT_SCORE = "mean_test_score"
SCORE_PREFIX = "meantest"  # normalized


def get_results(search: Any) -> Any:
    """Return all rounds of a fitted search. A halving search's ``cv_results_`` has only the last."""
    return getattr(search, "all_cv_results_", search.cv_results_)


def matches_format(parser: RowParser) -> bool:
    return parser.table.has_prefix("mean_test_") and parser.table.has_prefix("param_", "rank_test_")


def is_maximized(parser: RowParser, index: int) -> bool:
    """Return whether the column is a scorer's, which is better high, and the user has not negated it."""
    name = parser.table.names[index]
    if not name.startswith(SCORE_PREFIX):
        return False
    cells = parser.parse_column(index, parser.row_numbers)
    scores = {number: score for number, score in cells.items() if score is not None and math.isfinite(score)}
    rank_index = parser.table.find_column([name.replace(SCORE_PREFIX, "ranktest", 1)])
    if rank_index is None:
        return max(scores.values(), default=0) < 0  # a negated loss
    ranks = parser.parse_column(rank_index, scores)
    ranked = sorted(scores, key=lambda number: ranks[number] or math.inf)
    return bool(ranked) and scores[ranked[0]] > scores[ranked[-1]]


def read_runs(parser: RowParser) -> list[Run]:
    # The score of a failed fit is nan, which pandas writes as an empty cell.
    rows = [row._replace(value=math.nan) if row.value is None else row for row in parser.parse_rows()]
    indices = parser.find_metadata(["iter", "n_resources"])
    if not indices:
        return rows
    rounds = read_steps(parser, indices[:1]).by_row  # either column stands in for the other
    resources = read_steps(parser, indices[-1:])
    for index in parser.layout.parameter_indices.values():
        if read_steps(parser, [index]).by_row == resources.by_row:  # the resource is a parameter of the space
            return rows

    occurrence_counts: Counter[tuple[str, int | None]] = Counter()  # a random search may draw one twice
    candidates = defaultdict(list)
    for row in sorted(rows, key=lambda row: rounds.get(row.row_number, 0)):
        key = (row.arch, rounds.get(row.row_number))
        occurrence_counts[key] += 1
        candidates[row.arch, occurrence_counts[key]].append(row)
    last_round = max(rounds.values(), default=0)
    full_length = max(resources.by_row.values(), default=0)
    runs = []
    for candidate_rows in candidates.values():
        run = merge_curve(candidate_rows, resources)._replace(state=RunState.COMPLETE)
        was_eliminated = rounds.get(run.row_number, last_round) < last_round and run.has_finite_value
        runs.append(run.mark_pruned(full_length) if was_eliminated else run)
    return runs
