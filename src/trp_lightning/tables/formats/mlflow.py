"""Read ``mlflow.search_runs()`` or the UI's CSV download: one row a run, which may be nested in another."""

from collections import defaultdict

from trp_lightning.tables.duplicates import are_run_summaries, drop_superseded_rows
from trp_lightning.tables.formats.plain import is_regular_log
from trp_lightning.tables.formats.tracking import has_outcome, read_tracked_runs
from trp_lightning.tables.parsing import RowParser
from trp_lightning.tables.runs import Run

PARENT_COLUMNS = ("tags.mlflow.parentRunId", "mlflow.parentRunId", "Parent Run ID")


def matches_format(parser: RowParser) -> bool:
    table = parser.table
    is_download = table.has_columns("Source Type") or {"Run ID", "Status"} <= set(table.titles)
    if not (is_download or table.has_prefix("metrics.", "tags.mlflow.")):
        return False
    if not table.has_columns("run_id"):
        return table.has_columns("status") and not is_regular_log(parser)
    return are_run_summaries(parser, parser.get_metadata("run_id")) and not is_regular_log(parser)


def read_runs(parser: RowParser) -> list[Run]:
    """Count each training once.

    Descendants with a run's parameters are its folds or seeds, and its own metric is their result.
    Descendants with other parameters are the trials of a sweep, and its own metric repeats the best.
    """
    parser = drop_superseded_rows(parser, parser.get_metadata("run_id"))
    ancestors = _find_ancestors(parser)
    parser = _inherit_parameters(parser, ancestors)
    descendants = defaultdict(list)
    for number in parser.row_numbers:
        for ancestor in ancestors[number]:
            descendants[ancestor].append(number)

    duplicates: set[int] = set()
    parents = [number for number in parser.row_numbers if number in descendants]
    for parent in sorted(parents, key=lambda number: len(ancestors[number]), reverse=True):
        remaining = [number for number in descendants[parent] if number not in duplicates]
        parameters = parser.get_architecture_cells(parent)
        has_other_parameters = any(parser.get_architecture_cells(child) != parameters for child in remaining)
        is_sweep = has_other_parameters and any(has_outcome(parser, child) for child in remaining)
        if has_outcome(parser, parent) and not is_sweep:
            duplicates.update(remaining)
        else:
            duplicates.add(parent)
    numbers = [number for number in parser.row_numbers if number not in duplicates]
    return read_tracked_runs(parser, numbers, parser.get_metadata("run_id"))


def _find_ancestors(parser: RowParser) -> dict[int, list[int]]:
    """Return the rows of each row's ancestors, the nearest first."""
    numbers_by_id = {run_id: number for number, run_id in parser.get_metadata("run_id").items() if run_id}
    parent_ids = parser.get_metadata(*PARENT_COLUMNS)
    ancestors = {}
    for number in parent_ids:
        lineage = [number]
        parent = numbers_by_id.get(parent_ids[number])
        while parent is not None and parent not in lineage:
            lineage.append(parent)
            parent = numbers_by_id.get(parent_ids[parent])
        ancestors[number] = lineage[1:]
    return ancestors


def _inherit_parameters(parser: RowParser, ancestors: dict[int, list[int]]) -> RowParser:
    """Fill each run's empty parameter cells from its nearest ancestor that has them.

    A parent without any parameters takes those of its children, if they agree and only it has the metric.
    """
    indices = [index for index in parser.layout.key_indices if index != parser.layout.value_index]
    original_rows = parser.table.rows
    rows = {number: list(cells) for number, cells in original_rows.items()}
    children = defaultdict(list)
    for number, lineage in ancestors.items():
        for ancestor in lineage:
            for index in indices:
                rows[number][index] = rows[number][index] or original_rows[ancestor][index]
        if lineage:
            children[lineage[0]].append(number)
    for parent, child_numbers in children.items():
        variants = {tuple(rows[child][index] for index in indices) for child in child_numbers}
        has_only_metric = bool(parser.get_value(parent)) and not any(map(parser.get_value, child_numbers))
        if has_only_metric and len(variants) == 1 and not any(rows[parent][index] for index in indices):
            for index, cell in zip(indices, variants.pop(), strict=True):
                rows[parent][index] = cell
    return RowParser(parser.table.replace_rows(rows), parser.layout, parser.columns, parser.normalize)
