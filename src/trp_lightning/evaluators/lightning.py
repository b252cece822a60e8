"""Labels from training the user's own LightningModule."""

import copy
import errno
import logging
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import lightning
import numpy as np
import pytorch_lightning
import torch
from lightning.pytorch.utilities.seed import isolate_rng

from trp_lightning import plugins
from trp_lightning.errors import InputError, Misuse, describe_error
from trp_lightning.evaluators.attribute_state import set_numeric_attributes
from trp_lightning.evaluators.checkpointing import (
    ATTRIBUTES_KEY,
    EpochCheckpointCallback,
    IncompatibleCheckpointError,
    ResultCallback,
)
from trp_lightning.evaluators.factories import Build, made, reached, require_reached, unwrap_compiled
from trp_lightning.evaluators.trainer_internals import is_raised_by_restore, select_checkpoint
from trp_lightning.evaluators.weights import WEIGHTS, crown_winner, delete_outdone
from trp_lightning.runtime import forking, ignoring_signals, quiet_lightning
from trp_lightning.spaces.choice import ChoiceSpace
from trp_lightning.spaces.placement import isolated
from trp_lightning.study.evaluator import FunctionEvaluator
from trp_lightning.study.failures import FailureKind, classify_exception
from trp_lightning.study.study import Study
from trp_lightning.study.trial import Trial

LAST = "last.ckpt"
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
STATEFUL_OPTIONS = ("callbacks", "logger", "plugins", "profiler", "strategy")  # copied for each training
STRATEGY_NAMES = ("auto", "ddp", "ddp_find_unused_parameters_true", "ddp_find_unused_parameters_false")

log = logging.getLogger(__name__)


class LightningEvaluator(FunctionEvaluator):
    """Trains your LightningModule for a study. A result is the metric of the weights that ``load`` returns.

    Those are the best validation's if a ``ModelCheckpoint`` monitors the metric, and otherwise the last.

    ``module``, ``data`` and ``trainer`` may each be a function or a class. One whose parameters are named as
    choices gets those as keywords, and one with ``config`` first, or one required parameter, the dict of all.

    Args:
        module: makes the LightningModule.
        data: a LightningDataModule with a validation set, or what makes one.
        monitor: the name under which the module logs the study's main result. Its other results are read
            under their own names; a list here keeps more.
        trainer: the options of Lightning's ``Trainer``, or what makes them. They must bound a training, as
            ``max_epochs`` does. A training takes one device; to use more, give ``optimize`` ``workers``.
        seed: of every training.
        keep_all: keep the weights of every training, and not only those of the best and of the front.

    Attributes:
        steps: the epochs or steps of a training, for a study that is to stop some early.

    Raises:
        InputError: if an argument is malformed.
    """

    def __init__(
        self,
        module: Callable[..., Any],
        data: Any,
        monitor: str | Sequence[str],
        trainer: Mapping[str, Any] | Callable[..., Mapping[str, Any]],
        seed: int = 0,
        keep_all: bool = False,
    ) -> None:
        if isinstance(module, torch.nn.Module) or not callable(module):
            raise InputError(
                "module must be a function or a class that makes a LightningModule from choices."
            )
        if not (callable(data) or hasattr(data, "train_dataloader")):
            raise InputError(f"data must be a LightningDataModule, or what makes one, not {data!r:.80}.")
        if not (monitor and isinstance(monitor, Sequence)):
            raise InputError("monitor must name the metric that your module logs, such as 'val_loss'.")
        self.module, self.data, self.trainer, self.seed, self.keep_all = module, data, trainer, seed, keep_all
        self.monitors = [monitor] if isinstance(monitor, str) else list(monitor)
        if not callable(trainer):
            options = self._get_options({})
            self.steps = next(
                (n for key in ("max_epochs", "max_steps") if (n := options.get(key) or 0) > 1), None
            )
        super().__init__(self._train)
        self.source = f"{self.monitors[0]} of {getattr(module, '__qualname__', 'a LightningModule')}"

    def space(self, choices: Mapping[str, Any] | ChoiceSpace, **options: Any) -> ChoiceSpace:
        """A ``ChoiceSpace`` of these modules, whose zero-shot metrics read a real batch of the data.

        Args:
            choices: as ``ChoiceSpace`` takes them, or such a space. Its own ``build`` and inputs are kept.
            **options: the others of ``ChoiceSpace``, such as ``when`` and ``valid``.
        """
        space = choices if isinstance(choices, ChoiceSpace) else ChoiceSpace(choices, **options)
        require_reached(space.to_dict(), [self.module, self.data, self.trainer])
        training_code = [self.data, self.trainer]
        if space.can_build and space.builder not in (self.module, Build(self.module)):
            training_code.append(self.module)  # it may read choices that the space's own build does not
        space = copy.copy(space if space.can_build else self._with_build(space))
        space.training_choices = reached(space.to_dict(), training_code)
        return space

    def _with_build(self, space: ChoiceSpace) -> ChoiceSpace:
        params = space.parse(space.sample(1, np.random.default_rng(0))[0])
        with isolated():
            try:
                module = unwrap_compiled(self._create_module(params))
            except Misuse:
                raise
            except Exception as error:
                raise InputError(f"Cannot make the module of {params} ({describe_error(error)}).") from error
            try:
                batch = self._read_batch(module, params)
            except Exception as error:  # a training will show if it matters
                log.warning("There are no zero-shot metrics and no sizes (%s).", describe_error(error))
                return space
        described = space.to_json()
        return ChoiceSpace(
            dict(described["choices"]),
            Build(self.module),
            name=described["name"],
            when=described["when"],
            valid=space.valid,
            example_inputs=tuple(batch) if isinstance(batch, list) else batch,
        )

    def load(self, study: Study, arch: str | None = None) -> Any:
        """The trained module of an architecture, by default the study's best, in evaluation mode on the CPU.

        Raises:
            InputError: if its weights were not kept.
        """
        arch = study.space.normalize(arch) if arch else study.best()[0]
        if not (path := study.log.folder_of(arch) / WEIGHTS).exists():
            raise InputError(
                f"There are no weights of {arch}. Only the best are kept, unless keep_all is set."
            )
        module = unwrap_compiled(self._create_module(study.params(arch)))
        checkpoint = torch.load(path, "cpu", weights_only=False)
        try:
            if checkpoint["state_dict"].keys() != module.state_dict().keys():  # a hook creates layers
                module.setup("fit")
                module.configure_model()
            set_numeric_attributes(module, checkpoint.get(ATTRIBUTES_KEY, {}))
            module.on_load_checkpoint(checkpoint)
            module.load_state_dict(checkpoint["state_dict"], strict=module.strict_loading)
        except Exception as error:
            raise InputError(
                f"The module does not take the weights in {path} ({describe_error(error)})."
            ) from error
        return module.eval()

    def get_fingerprint_inputs(self) -> Mapping[str, Any]:
        return {
            "module": self.module,
            "data": self.data,
            "trainer": self.trainer,
            "monitor": self.monitors,
            "seed": self.seed,
        }

    def tidy(self, study: Study) -> None:
        with study.log.transaction():
            for arch, trial in study.history.latest.items():
                if trial.state == "complete":  # only now is its result stored
                    (study.log.folder_of(arch) / LAST).unlink(missing_ok=True)
            crown_winner(study)
            if not self.keep_all:
                delete_outdone(study)

    def _read_batch(self, module: Any, params: dict[str, Any]) -> Any:
        package = _get_package(module)
        if type(module).forward is package.LightningModule.forward:
            raise NotImplementedError("the module has no forward method")
        data = made(self.data, params)
        with quiet_lightning():  # a DataModule may read its Trainer
            data.trainer = package.Trainer(accelerator="cpu", devices=1, barebones=True)
        try:
            data.prepare_data()
            data.setup("fit")
            with forking():
                return next(iter(data.train_dataloader()))
        finally:
            data.trainer = None

    def _create_module(self, params: dict[str, Any]) -> Any:
        module = made(self.module, params)
        if not isinstance(
            unwrap_compiled(module), lightning.LightningModule | pytorch_lightning.LightningModule
        ):
            raise Misuse(f"module made a {type(module).__name__}, not a LightningModule.")
        return module

    def _get_options(self, params: dict[str, Any]) -> dict[str, Any]:
        options = made(self.trainer, params)
        if not isinstance(options, Mapping):
            raise Misuse(f"trainer must be a dict of Trainer's options, not {options!r:.80}.")
        for name in options.keys() - plugins.signature(lightning.Trainer).parameters.keys():
            raise Misuse(f"Lightning's Trainer has no option {name!r}.")
        if not any(options.get(name) not in (None, -1) for name in ("max_epochs", "max_steps", "max_time")):
            raise Misuse("Say how long a training is, as in trainer={'max_epochs': 20}.")
        devices = options.get("devices", 1)
        if not (devices in (1, "auto") or (isinstance(devices, list) and len(devices) == 1)):
            raise _create_parallelism_error("devices", devices)
        if options.get("num_nodes", 1) != 1:
            raise _create_parallelism_error("num_nodes", options["num_nodes"])
        if not _is_supported_strategy(options.get("strategy", "auto")):
            raise _create_parallelism_error("strategy", options["strategy"])
        on_cpu = [str(each) for each in self.devices] == ["cpu"]
        return (
            QUIET
            | {"accelerator": "cpu" if on_cpu else "auto"}
            | dict(options)
            | {"devices": 1 if devices == "auto" else devices}
        )

    def _train(self, arch: str, trial: Trial) -> dict[str, float] | None:
        assert trial.folder is not None
        require_reached(trial.params, [self.module, self.data, self.trainer])
        checkpoint_path = trial.folder / LAST
        with quiet_lightning(), isolate_rng(include_cuda=False), patch.dict(os.environ):
            try:
                return self._fit(trial, trial.folder, checkpoint_path if checkpoint_path.exists() else None)
            except IncompatibleCheckpointError as error:
                log.warning("%s is trained from its first epoch again: %s.", arch, error)
            return self._fit(trial, trial.folder, None)

    def _fit(self, trial: Trial, directory: Path, checkpoint_path: Path | None) -> dict[str, float] | None:
        """Train, save the weights and return their metrics; or None if the study stops the training."""
        lightning.seed_everything(self.seed, verbose=False)
        module = self._create_module(trial.params)
        result_callback = ResultCallback(trial, *self.monitors)
        trainer = self._create_trainer(_get_package(unwrap_compiled(module)), directory, result_callback)
        select_checkpoint(trainer, checkpoint_path)
        if checkpoint_path:  # the restored state has been through the sanity check's hooks already
            trainer.num_sanity_val_steps = 0
        if trainer.precision == "64-true":  # Lightning would convert it only after it has loaded a checkpoint
            module.double()
        lightning.seed_everything(self.seed, verbose=False)  # so that a random split is the same for all
        data = made(self.data, trial.params)
        try:
            trainer.fit(module, datamodule=data, weights_only=False)
        except Exception as error:
            if _is_unusable_checkpoint(trainer, error):
                raise IncompatibleCheckpointError(
                    f"{checkpoint_path} cannot be restored ({describe_error(error)})"
                ) from error
            raise
        finally:
            data.trainer = None  # a shared DataModule would keep the module in memory
        directory.mkdir(parents=True, exist_ok=True)
        if result_callback.stopped:
            shutil.rmtree(directory)
            return None
        result_callback.save_weights(trainer, directory / WEIGHTS)
        return result_callback.metrics

    def _create_trainer(self, package: Any, directory: Path, result_callback: ResultCallback) -> Any:
        options = self._get_options(result_callback.trial.params)
        options |= copy.deepcopy({name: options[name] for name in STATEFUL_OPTIONS if name in options})
        callbacks = _as_list(options.pop("callbacks", None))
        trainer_plugins = _as_list(options.pop("plugins", None))
        has_checkpoint = any(isinstance(callback, package.callbacks.Checkpoint) for callback in callbacks)
        environment = import_module(f"{package.__name__}.plugins.environments").LightningEnvironment()
        trainer = package.Trainer(
            **{"default_root_dir": directory, "enable_checkpointing": has_checkpoint} | options,
            callbacks=[
                EpochCheckpointCallback(directory / LAST, result_callback),
                *callbacks,
                result_callback,
            ],
            plugins=[*trainer_plugins, environment],  # which keeps SLURM's variables out
        )
        return ignoring_signals(trainer)


def _is_unusable_checkpoint(trainer: Any, error: Exception) -> bool:
    """Return whether the checkpoint's content caused ``error``, and not the disk or a lack of memory."""
    # torch.load seeks before the start of a truncated file.
    is_truncated = isinstance(error, OSError) and error.errno == errno.EINVAL
    is_content_error = is_truncated or classify_exception(error) == FailureKind.EXCEPTION
    return is_content_error and is_raised_by_restore(trainer, error)


def _is_supported_strategy(strategy: Any) -> bool:
    """Return whether it trains in this process, and leaves the weights unsharded."""
    if isinstance(strategy, str):
        return strategy in STRATEGY_NAMES
    return type(strategy).__name__ in ("SingleDeviceStrategy", "DDPStrategy")


def _create_parallelism_error(name: str, value: Any) -> Misuse:
    return Misuse(
        f"The trainer option {name}={value!r} is not supported, since a training runs on one device, in the "
        "study's process. Use strategy='auto', devices=1 and num_nodes=1. To use several devices, ask "
        "optimize for several workers."
    )


def _get_package(module: Any) -> Any:
    return lightning.pytorch if isinstance(module, lightning.LightningModule) else pytorch_lightning


def _as_list(value: Any) -> list:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]
