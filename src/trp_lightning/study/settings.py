"""A study's plain settings, with their defaults. The command line reads them without importing torch."""

from typing import Annotated, Any

from pydantic import Field

from trp_lightning.errors import InputError, PositiveCount, Seed, require_one_of, validated

GOALS = ("rank", "search")


@validated()
class StudySettings:
    goal: str = "rank"
    seed: Seed = 0
    evaluations: PositiveCount = 50
    sample_size: Annotated[int, Field(ge=8, le=100_000)] | None = None
    max_params: Annotated[float, Field(gt=0)] | None = None
    max_flops: Annotated[float, Field(gt=0)] | None = None
    is_cost: bool | None = None
    backfill: dict[str, str | int | float | bool | None] | None = None
    steps: Annotated[int, Field(ge=2, le=10**12)] | None = None

    def __post_init__(self) -> None:
        require_one_of("goal", self.goal, GOALS)

    @property
    def size_limits(self) -> dict[str, float]:
        return {name: most for name in ("params", "flops") if (most := getattr(self, f"max_{name}"))}


DEFAULTS = StudySettings()


def infer_goal(goal: str | None, evaluations: int | None, budget: Any) -> str | None:
    """Return the goal that the arguments state or imply; None if all three are None.

    Raises:
        InputError: if they contradict each other.
    """
    if evaluations is not None and budget is not None:
        raise InputError(
            f"evaluations={evaluations!r} and budget={budget!r:.80} both set the number of trials. "
            "Pass evaluations to search for the best architecture, or budget to rank all."
        )
    if goal == "rank" and evaluations is not None:
        raise InputError(
            f"evaluations={evaluations!r} is for goal='search', not goal='rank'. "
            f"Leave out goal, or pass budget={evaluations!r} to rank with that many results."
        )
    if goal == "search" and budget is not None:
        raise InputError(
            f"budget={budget!r:.80} is for goal='rank', not goal='search'. Pass evaluations instead."
        )
    if goal is not None:
        return goal
    if evaluations is not None:
        return "search"
    return None if budget is None else "rank"
