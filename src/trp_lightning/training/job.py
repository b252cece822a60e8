"""One training from start to finish: build, fit, checkpoint, resume, measure, save."""

import json
import math
import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint, Timer
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from tqdm import tqdm

from trp_lightning.errors import InputError
from trp_lightning.files import digest, replacing
from trp_lightning.runtime import clear_gpu, ignoring_signals, quiet_lightning, torch_defaults
from trp_lightning.spaces import SearchSpace
from trp_lightning.spaces.darts import DARTS
from trp_lightning.spaces.networks.darts import DARTSNetwork
from trp_lightning.spaces.placement import isolated
from trp_lightning.training.augment import to_unit
from trp_lightning.training.data import ImageData, Split
from trp_lightning.training.devices import speed_settings
from trp_lightning.training.export import Classifier, is_built_in, save_network
from trp_lightning.training.module import Candidate, Diverged
from trp_lightning.training.recipe import Recipe

type Report = Callable[[float, int], bool]

# Only CUDA's own allocator has an exception class. cuDNN also finds no algorithm when its workspace is short.
NO_MEMORY = re.compile(
    r"DefaultCPUAllocator|out of memory|ALLOC_FAILED|ALLOCATION_FAILED|(CUDNN|CUBLAS)_STATUS_NOT_INITIALIZED"
    r"|[Uu]nable to find (a valid cuDNN algorithm|an engine)"
)


class Stopped(Exception):
    """The study has ended a training early."""


class Outcome(NamedTuple):
    accuracy: float = math.nan  # on validation, in percent
    params: float = math.nan
    seconds: float = math.nan
    cause: str = ""  # why it failed
    is_out_of_memory: bool = False


def trained_space(space: SearchSpace, data: ImageData, recipe: Recipe) -> SearchSpace:
    """The space whose networks, and so whose costs, are those of this training."""
    height, width, channels = data.train.images.shape[1:]
    sizes = {"width": recipe.width, "depth": recipe.depth} if isinstance(space, DARTS) else {}
    return space.for_task(len(data.classes), (channels, height, width), **sizes)


@dataclass(frozen=True)
class Job:
    space: SearchSpace
    arch: str
    data: ImageData
    recipe: Recipe
    seed: int
    root: Path

    @cached_property
    def folder(self) -> Path:
        """Named after all that decides the result, so other settings never resume this training."""
        network = self.space.name if is_built_in(self.space.name) else self._behaviour()
        return self.root / digest(network, self.arch, self.data.key, asdict(self.recipe), self.seed)

    @property
    def network_path(self) -> Path:
        return self.folder / "network.pt"

    def finished(self) -> Outcome | None:
        path = self.folder / "outcome.json"
        return Outcome(**json.loads(path.read_text("utf-8"))) if path.exists() else None

    def run(self, devices: Sequence[torch.device], rank: int = 0, report: Report | None = None) -> Outcome:
        """Train, or go on from the checkpoint. With several devices, this is one of their DDP processes.

        ``report`` gets each epoch's validation accuracy and its number, and says whether to stop.
        """
        clear_gpu()
        gpus = [devices[rank]] if devices[rank].type == "cuda" else []
        benchmark = torch.backends.cudnn.benchmark  # the Trainer sets it for the whole process
        try:
            with quiet_lightning(), torch.random.fork_rng(gpus), torch_defaults():
                return self._train(devices, rank, report)
        except (Diverged, Stopped) as error:
            return Outcome(cause=str(error))
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, MemoryError | torch.OutOfMemoryError) or NO_MEMORY.search(str(error)):
                return Outcome(cause="out of memory", is_out_of_memory=True)
            raise
        finally:
            torch.backends.cudnn.benchmark = benchmark

    def _train(self, devices: Sequence[torch.device], rank: int, report: Report | None) -> Outcome:
        recipe = self.recipe
        device = devices[rank]
        checkpoint = self.folder / "last.ckpt"
        seed = int(digest(self.arch, self.seed)[:8], 16)
        torch.manual_seed(seed)
        classifier, keywords = self._build()
        candidate = Candidate(classifier, self.data.train.first(recipe.train_images), recipe, seed)
        if candidate.batch_size < 2 * len(devices):
            raise InputError(f"A batch of {candidate.batch_size} is too small for {len(devices)} devices.")
        speed = speed_settings(recipe, device, candidate.steps * recipe.epochs, is_built_in(self.space.name))
        candidate.speed_up(speed.channels_last, speed.compile)

        self.folder.mkdir(parents=True, exist_ok=True)
        timer = Timer()
        saver = ModelCheckpoint(self.folder, checkpoint.stem, enable_version_counter=False)
        # A user's network may hold layers that it never calls.
        ddp = DDPStrategy(find_unused_parameters=not isinstance(classifier.network, DARTSNetwork))
        trainer = Trainer(
            accelerator=device.type,
            devices=[each.index for each in devices] if device.type == "cuda" else len(devices),
            strategy=ddp if len(devices) > 1 else "auto",
            precision=speed.precision,
            max_epochs=recipe.epochs,
            gradient_clip_val=recipe.clip_norm,
            benchmark=True if device.type == "cuda" else None,
            callbacks=[timer, saver, _Progress(), *([_Reporter(self, report)] if report else [])],
            plugins=[LightningEnvironment(), _AtomicCheckpoints()],  # the first keeps SLURM's variables out
            default_root_dir=self.folder,  # under SLURM, Lightning resumes from any hpc_ckpt file here
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            use_distributed_sampler=False,
        )
        ignoring_signals(trainer).fit(candidate, ckpt_path=checkpoint if checkpoint.exists() else None)
        if rank:
            return Outcome()

        if isinstance(classifier.network, DARTSNetwork):
            classifier.network.auxiliary = None
        params = sum(weight.numel() for weight in classifier.parameters())
        outcome = Outcome(accuracy(classifier, self.data.validation, device), params, timer.time_elapsed())
        save_network(self.network_path, classifier, self.space, self.arch, keywords)
        with replacing(self.folder / "outcome.json") as partial:
            partial.write_text(json.dumps(outcome._asdict()), "utf-8")
        checkpoint.unlink(missing_ok=True)
        return outcome

    def _build(self) -> tuple[Classifier, dict[str, Any]]:
        """The network, and the keywords that rebuild it without its auxiliary head."""
        data, space = self.data, trained_space(self.space, self.data, self.recipe)
        head: dict[str, Any] = (
            {"auxiliary": self.recipe.auxiliary_weight > 0} if isinstance(space, DARTS) else {}
        )
        network = space.for_task(**head).network(self.arch).cpu()
        classifier = Classifier(network, data.classes, *data.moments)
        with torch.no_grad():
            logits = classifier.eval()(to_unit(torch.from_numpy(data.train.images[:2])).contiguous())
        if getattr(logits, "shape", None) != (2, len(data.classes)):
            raise InputError(
                f"The network {self.arch} must return one logit for each of {len(data.classes)} classes."
            )
        return classifier.train(), dict(space.task)

    def _behaviour(self) -> list[Any]:
        """What a user's network is: its weights' shapes and scale, and each call of a training pass."""
        calls = _Calls()
        with suppress(Exception), isolated(), torch.no_grad():  # the training reports any failure
            classifier = self._build()[0]
            for name, weight in classifier.state_dict().items():
                calls.seen.append([name, list(weight.shape), f"{weight.float().abs().mean():.2g}"])
            with calls:
                classifier(to_unit(torch.from_numpy(self.data.train.images[:2])).contiguous())
        return calls.seen


class _Calls(TorchFunctionMode):
    """Records each torch function that runs, with the plain values among its arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: list[Any] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        values = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, int | float | str)]
        self.seen.append([getattr(func, "__name__", ""), values])
        return func(*args, **(kwargs or {}))


@torch.no_grad()
def accuracy(classifier: Classifier, split: Split, device: torch.device) -> float:
    """In percent; nan for an empty split."""
    if not len(split.labels):
        return math.nan
    classifier.to(device).eval()
    batches = torch.from_numpy(split.images).split(64)
    logits = torch.cat([classifier(to_unit(batch.to(device)).contiguous()) for batch in batches]).cpu()
    if not logits.isfinite().all():
        raise Diverged("diverged: its outputs are not finite")
    return 100 * int((logits.argmax(1).numpy() == split.labels).sum()) / len(split.labels)


class _AtomicCheckpoints(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as partial:
            torch.save(checkpoint, partial)


class _Reporter(Callback):
    def __init__(self, job: Job, report: Report) -> None:
        self.job, self.report = job, report

    def on_train_epoch_end(self, trainer: Trainer, candidate: Any) -> None:
        if not candidate.total_loss.isfinite():  # the module says so next
            return
        value = accuracy(candidate.classifier, self.job.data.validation, candidate.device)
        candidate.classifier.train()
        if self.report(value, epoch := trainer.current_epoch + 1):
            shutil.rmtree(self.job.folder)
            raise Stopped(f"stopped after epoch {epoch}")


class _Progress(Callback):
    """One bar for the whole training, shown on a terminal only."""

    def on_train_start(self, trainer: Trainer, candidate: Any) -> None:
        total = candidate.steps * candidate.recipe.epochs
        hidden = None if trainer.is_global_zero else True
        self.bar = tqdm(
            desc="training", total=total, initial=trainer.global_step, leave=False, disable=hidden
        )

    def on_train_batch_end(self, *_: Any) -> None:
        self.bar.update()

    def on_train_end(self, *_: Any) -> None:
        self.bar.close()
