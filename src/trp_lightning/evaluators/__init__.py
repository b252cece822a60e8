"""Where the command line's labels come from."""

from typing import Any

from trp_lightning.errors import InputError
from trp_lightning.plugins import import_callable, import_object
from trp_lightning.study.evaluator import FunctionEvaluator


def function_evaluator(function: str | None) -> FunctionEvaluator:
    """The evaluator of the user's function at ``module:name`` or ``file.py:name``."""
    if not function:
        raise InputError("evaluator=function needs your function, as in evaluator.function=train.py:score.")
    return FunctionEvaluator(import_callable(function), function)


def lightning_evaluator(
    module: str | None,
    data: str | None,
    monitor: Any,
    trainer: dict,
    seed: int,
    stop_early: bool,
    keep_all: bool,
) -> FunctionEvaluator:
    """The ``LightningEvaluator`` of the user's code at those names."""
    from trp_lightning.evaluators.lightning import LightningEvaluator

    if not (module and data and monitor):
        raise InputError(
            "evaluator=lightning needs evaluator.module=model.py:Model, evaluator.data=model.py:Data, "
            "evaluator.monitor=val_loss and evaluator.trainer.max_epochs=20, or the like."
        )
    options = {name: value for name, value in trainer.items() if value is not None}
    evaluator = LightningEvaluator(
        import_callable(module), import_object(data), monitor, options, seed, keep_all
    )
    evaluator.steps = evaluator.steps if stop_early else None
    return evaluator
