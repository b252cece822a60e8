"""The rule that W&B and MLflow share: a project also holds runs that are not trials of the search."""

import logging
from collections.abc import Sequence

from trp_lightning.tables.duplicates import read_last_steps
from trp_lightning.tables.parsing import RowParser
from trp_lightning.tables.runs import Run
from trp_lightning.tables.states import UNFINISHED_STATES
from trp_lightning.tables.table import Cells, format_row_numbers

logger = logging.getLogger(__name__)


def has_outcome(parser: RowParser, number: int) -> bool:
    """Return whether a run logged the metric, or has a state that explains why it did not."""
    return bool(parser.get_value(number)) or parser.states[number] in UNFINISHED_STATES


def read_tracked_runs(parser: RowParser, numbers: Sequence[int], run_ids: Cells) -> list[Run]:
    """Return one run a row, without those that logged no parameters, or finished without the metric."""
    trial_numbers = []
    skipped_numbers = []
    for number in numbers:
        if has_outcome(parser, number) and any(parser.get_architecture_cells(number)):
            trial_numbers.append(number)
        else:
            skipped_numbers.append(number)
    if skipped_numbers:
        logger.warning(
            "Skipped %d runs that have no parameters of the space or no %s: %s.",
            len(skipped_numbers),
            parser.table.titles[parser.layout.value_index],
            format_row_numbers(skipped_numbers),
        )
    steps = {number: step for number, step in read_last_steps(parser).items() if run_ids[number]}
    return [
        run._replace(run_id=run_ids[run.row_number], summary_step=steps.get(run.row_number))
        for run in parser.parse_rows(trial_numbers)
    ]
