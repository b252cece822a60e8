"""Architectures that were stored before a user's space gained or lost a value or a choice."""

import logging
import re
from ast import literal_eval
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from trp_lightning.errors import InputError, require_one_of
from trp_lightning.spaces.base import SearchSpace
from trp_lightning.spaces.choice import ChoiceSpace

STAND_INS = 16

log = logging.getLogger(__name__)


def chosen_values(space: SearchSpace, arch: str) -> dict[str, Any]:
    """By name, also of an architecture that no longer fits. Empty in a space without named choices."""
    with suppress(InputError):
        return structure if isinstance(structure := space.parse(arch), dict) else {}
    values: dict[str, Any] = _texts(arch)
    for name, text in values.items():
        with suppress(ValueError, SyntaxError):
            values[name] = literal_eval(text)
    return values


def require_backfill(space: SearchSpace, backfill: Mapping[str, Any]) -> None:
    if backfill and not isinstance(space, ChoiceSpace):
        raise InputError("backfill gives values of new choices, so it needs a space of your own choices.")
    if isinstance(space, ChoiceSpace):
        for name, value in backfill.items():
            require_one_of("choice in backfill:", name, space.to_dict())
            ChoiceSpace({name: space.to_dict()[name]}, name="backfill").format({name: value})


def has_value(space: SearchSpace, name: str, value: Any) -> bool:
    with suppress(InputError):
        require_backfill(space, {name: value})
        return True
    return False


def updated(space: SearchSpace, backfill: Mapping[str, Any], arch: str) -> str:
    """Today's spelling of a stored architecture, with ``backfill`` for choices that it lacks, if it fits."""
    if isinstance(space, ChoiceSpace):
        texts = _texts(arch)  # a table's empty cell reads None
        gaps = [name for name in backfill if texts.get(name) == "None" and not has_value(space, name, None)]
        with suppress(InputError):
            return space.format({**backfill, **{name: texts[name] for name in texts if name not in gaps}})
    return arch


def readable(space: SearchSpace, backfill: Mapping[str, Any], arch: str) -> str:
    """The official string; or itself, if it may be of this space as it once was, and is no slip."""
    try:
        return space.normalize(updated(space, backfill, arch) if backfill else arch)
    except InputError:
        if not isinstance(space, ChoiceSpace):
            raise
        shared = {name: text for name, text in _texts(arch).items() if name in space.to_dict()}
        if not shared or any(_is_slip(space, name, text) for name, text in shared.items()):
            raise
        return arch


def _is_slip(space: ChoiceSpace, name: str, text: str) -> bool:
    """Whether a value is missing, is no number where all are, or differs from one only in its case."""
    values = space.to_dict()[name]
    if text == "None":
        return not (has_value(space, name, text) or name in space.to_json()["when"])
    if isinstance(values, dict) or all(type(value) in (int, float) for value in values):
        return not re.fullmatch(r"[-+]?[\d.]+([eE][-+]?\d+)?", text)
    return text.casefold() in (str(each).casefold() for each in values) and not has_value(space, name, text)


def stand_ins(space: SearchSpace, arch: str) -> list[str]:
    """What a result of this architecture tells about: itself, if it fits.

    Otherwise its lost choices are dropped and its missing ones drawn. One with a lost value has none.
    """
    if not isinstance(space, ChoiceSpace):
        return [arch]
    with suppress(InputError):
        return [space.normalize(arch)]
    kept = {name: text for name, text in _texts(arch).items() if name in space.to_dict()}
    found = []
    for other in ChoiceSpace(space.to_dict()).sample(STAND_INS, np.random.default_rng(0)):
        with suppress(InputError):
            found.append(space.format(_texts(other) | kept))
    return found


def misfits_of(space: SearchSpace, archs: Iterable[str]) -> list[str]:
    """Those that are not of the space as it is now."""
    return [arch for arch in dict.fromkeys(archs) if stand_ins(space, arch) != [arch]]


def name_misfits(space: SearchSpace, archs: Iterable[str]) -> None:
    """Warn of stored architectures that are not of the space, and say what would make them so."""
    if not (isinstance(space, ChoiceSpace) and (misfits := misfits_of(space, archs))):
        return
    had, has = {name for arch in misfits for name in _texts(arch)}, space.to_dict()
    advice = [
        f"Say which {name} they had with backfill={{{name!r}: ...}}." for name in has if name not in had
    ]
    advice += [
        f"If {name} is now fixed, keep it as a choice of one value." for name in sorted(had - has.keys())
    ]
    log.warning(
        "%d stored architectures, such as %s, are not in this space. They are kept, and never proposed. %s",
        *(len(misfits), misfits[0], " ".join(advice)),
    )


def _texts(arch: str) -> dict[str, Any]:
    return {name.strip(): text.strip() for name, _, text in (part.partition("=") for part in arch.split("|"))}
