"""Labels from really training each candidate."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from trp_lightning import plugins
from trp_lightning.errors import InputError, describe_error, require_count
from trp_lightning.files import replacing
from trp_lightning.spaces import SearchSpace
from trp_lightning.study.evaluator import Evaluator
from trp_lightning.study.failures import FailureKind
from trp_lightning.study.trial import Trial
from trp_lightning.training.augment import augment
from trp_lightning.training.data import download_cifar, load_data
from trp_lightning.training.devices import Devices, count_gpus, get_devices
from trp_lightning.training.export import is_built_in, load_network
from trp_lightning.training.images import Shape
from trp_lightning.training.job import Job, accuracy
from trp_lightning.training.processes import run_jobs
from trp_lightning.training.recipe import Recipe, get_recipe

DEFAULT_TASK = "cifar10"
MAX_IMAGE_SIZE = 1024
DEFAULTS = plugins.settings("evaluator", "train")


class TrainEvaluator(Evaluator):
    """A label is the validation accuracy in percent. ``conf/evaluator/train.yaml`` explains the options.

    The images are read here, so a fault in them is named before any training.
    """

    direction = "maximize"

    def __init__(
        self,
        space: SearchSpace,
        task: str | None,
        folder: str | Path,
        recipe: str | Mapping[str, Any] = "paper",
        data: str | Path | None = None,
        image_size: int | None = None,
        validation: float = DEFAULTS["validation"],
        devices: Devices = "auto",
        seed: int = DEFAULTS["seed"],
        stop_early: bool = DEFAULTS["stop_early"],
    ) -> None:
        if not space.can_build:
            raise InputError("evaluator=train needs networks. Give your space a build function.")
        self.space, self.folder, self.seed = space, Path(folder).absolute(), seed
        self.stop_early = stop_early
        self.recipe, self.devices = get_recipe(recipe), get_devices(devices)
        self.input_shape = _input_shape(space, image_size)
        path = download_cifar(task or DEFAULT_TASK) if data is None else Path(str(data)).expanduser()
        self.data = load_data(path, self.input_shape, validation)
        self.source = f"validation accuracy after {self.recipe.epochs} epochs on {path.name}"

    def evaluate(self, trials: Sequence[Trial]) -> Iterator[Trial]:
        """On the first device. A worker sees only its own."""
        device = get_devices(1)[0] if self.is_placed and count_gpus() else self.devices[0]
        for trial in trials:
            (job,) = self._jobs([trial.arch], self.recipe)
            outcome = job.finished() or job.run([device], report=trial.reporter)
            failure = FailureKind.OUT_OF_MEMORY if outcome.is_out_of_memory else FailureKind.NON_FINITE
            result = trial.ended(outcome.accuracy, outcome.cause, failure)
            yield replace(result, seconds=outcome.seconds, is_build_only=True)

    def get_fingerprint_inputs(self) -> Mapping[str, Any]:
        return {"space": self.space, "recipe": asdict(self.recipe), "data": self.data.key, "seed": self.seed}

    def retrain(
        self,
        archs: Sequence[str],
        recipe: str | Mapping[str, Any] = "retrain",
        devices: Devices | None = None,
        ddp: bool = True,
    ) -> pd.DataFrame:
        """Train each architecture afresh, and export the best on validation as ``winner.pt`` in the folder.

        Several devices share each training or, without ``ddp``, take one each. The result is indexed by
        architecture, best first: ``val_error`` and ``test_error`` in percent, ``params``, ``seconds``, and
        the ``cause`` of a failure.
        """
        found = self.devices if devices is None else get_devices(devices)
        gpus = {device for device in found if device.type == "cuda"}
        if ddp and 0 < len(gpus) < len(found):
            raise InputError("DDP needs different GPUs, or CPU processes alone. Change devices.")
        jobs = {job.arch: job for job in self._jobs(archs, get_recipe(recipe))}
        groups = [found] if ddp else [[device] for device in found]
        rows = {}
        for job, outcome in list(run_jobs(list(jobs.values()), groups)):  # test once the devices are free
            test = float("nan")
            if not outcome.cause:
                test = accuracy(load_network(job.network_path, self.space), self.data.test, found[0])
            rows[job.arch] = (
                100 - outcome.accuracy,
                100 - test,
                outcome.params,
                outcome.seconds,
                outcome.cause,
            )
        columns = ["val_error", "test_error", "params", "seconds", "cause"]
        frame = pd.DataFrame([rows[arch] for arch in jobs], pd.Index(list(jobs), name="arch"), columns)
        frame = frame.astype({"params": "Int64"}).sort_values("val_error", kind="stable")
        if frame.val_error.notna().any():
            with replacing(self.folder / "winner.pt") as partial:
                shutil.copyfile(jobs[frame.index[0]].network_path, partial)
        return frame

    def seconds(self, archs: Sequence[str]) -> float:
        """How long their finished evaluations took, summed over devices and over resumed runs."""
        return sum(outcome.seconds for job in self._jobs(archs, self.recipe) if (outcome := job.finished()))

    def batch(self, size: int = 64) -> tuple[Tensor, Tensor]:
        """One seeded batch of training images, augmented and normalised, and their classes. On the CPU."""
        images, labels = map(torch.from_numpy, self.data.train.first(size))
        mean, std = (torch.tensor(values).view(-1, 1, 1) for values in self.data.moments)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self.seed)
            return augment(images, mean, std, self.recipe).contiguous(), labels.clone()

    def _jobs(self, archs: Sequence[str], recipe: Recipe) -> list[Job]:
        official = dict.fromkeys(map(self.space.normalize, archs))
        return [
            Job(self.space, arch, self.data, recipe, self.seed, self.folder / "training") for arch in official
        ]


def _input_shape(space: SearchSpace, image_size: int | None) -> Shape:
    """One network of a user's space is tried on it."""
    if image_size is not None:
        require_count("evaluator.image_size", image_size, least=8, most=MAX_IMAGE_SIZE)
    if is_built_in(space.name):
        return 3, image_size or 32, image_size or 32
    arch = space.sample(1, np.random.default_rng(0))[0]
    with torch.random.fork_rng([]):
        own: Any = tuple(space.probe(arch).inputs.shape[1:])
        if len(own) != 3 or own[0] not in (1, 3):
            raise InputError(f"evaluator=train needs an input_shape of (1 or 3, height, width), not {own}.")
        if image_size is None:
            return own
        network = space.build(arch, in_channels=own[0]).eval()
    try:
        network(torch.zeros(2, own[0], image_size, image_size))
    except Exception as error:
        raise InputError(
            f"The network of {arch} failed on evaluator.image_size={image_size} ({describe_error(error)}). "
            "Leave it out to use the space's input_shape."
        ) from error
    return own[0], image_size, image_size
