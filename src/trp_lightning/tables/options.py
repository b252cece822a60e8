"""The arguments with which a user resolves an ambiguous table."""

from typing import Literal

from trp_lightning.errors import validated

AUTO = "auto"


@validated()
class TableOptions:
    """Keyword arguments of ``Study.read``, and options of the ``manual`` and ``table`` evaluators.

    Attributes:
        step_column: The column of a learning curve's steps. ``"auto"`` finds it by name, and None makes
            each row a run.
        run_column: The column that distinguishes repeated runs of an architecture.
        split: The split, or the metric of a table with one row a metric, whose rows are read.
        short_runs: The state of runs that end early and have no state of their own.
        check_scale: Whether to refuse results that appear to be in two units.
    """

    step_column: str | None = AUTO
    run_column: str | None = None
    split: str | None = None
    short_runs: Literal["complete", "stopped"] | None = None
    check_scale: bool = True

    @property
    def overrides_format(self) -> bool:
        """Whether these options, instead of the format's rules, group the rows into runs."""
        return self.step_column != AUTO or self.run_column is not None
