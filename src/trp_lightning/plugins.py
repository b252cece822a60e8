"""Finds code by name: our own through ``conf/``, and the user's through ``file.py:name``."""

import importlib.util
import inspect
import sys
from annotationlib import Format
from collections.abc import Callable
from contextlib import suppress
from functools import cache, reduce
from importlib.resources import files
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import cloudpickle
import yaml

from trp_lightning.errors import InputError, describe_error, require_one_of
from trp_lightning.files import digest


@cache
def names(group: str) -> list[str]:
    """The options that have a file in a config group."""
    folder = files("trp_lightning.conf") / group
    return sorted(file.name.removesuffix(".yaml") for file in folder.iterdir() if file.name.endswith(".yaml"))


def settings(group: str, name: str) -> dict[str, Any]:
    """The values written in ``conf/<group>/<name>.yaml``."""
    require_one_of("search space" if group == "spaces" else group, name, names(group))
    content = yaml.safe_load((files("trp_lightning.conf") / group / f"{name}.yaml").read_text("utf-8"))
    return {key: value for key, value in content.items() if key != "defaults"}


def create(group: str, name: str, /, **options: Any) -> Any:
    """The object that a file of ``conf/`` describes, with some of its options replaced."""
    values = settings(group, name)
    return resolve_name(values.pop("_target_"))(**values | options)


def name_of(group: str, instance: object) -> str:
    """Its name in a config group or, if it is the user's own, the full name of its class or function."""
    named: Any = instance if hasattr(instance, "__qualname__") else type(instance)
    target = f"{named.__module__}.{named.__qualname__}"
    return next((name for name in names(group) if settings(group, name)["_target_"] == target), target)


def signature(code: Callable[..., Any]) -> inspect.Signature:
    """Also of code whose annotations name what is imported for a type checker alone."""
    return inspect.signature(code, annotation_format=Format.FORWARDREF)  # noqa: TID251


def source_of(code: Any) -> str:
    """The text of the file that defines a function or a class; empty if there is none."""
    with suppress(OSError, TypeError):
        return "".join(inspect.findsource(inspect.unwrap(code))[0])
    return ""


def import_object(spec: str, folder: Path | None = None) -> Any:
    """The object at ``module:name`` or ``file.py:name``.

    A file is relative to ``folder``, by default the current one. A module is installed, or in either folder.
    """
    location, _, name = str(spec).strip().rpartition(":")
    if not location or not name:
        raise InputError(f"Write the function as module:function or file.py:function, not {spec!r}.")
    folder = (folder or Path.cwd()).resolve()
    try:
        if location.endswith(".py"):
            module = _import_file((folder / Path(location).expanduser()).resolve())
        else:
            search_in(Path.cwd(), folder)
            module = importlib.import_module(location)
        return reduce(getattr, name.split("."), module)
    except (Exception, SystemExit) as error:  # a script may parse arguments and exit on import
        raise InputError(f"Cannot import {spec} ({describe_error(error)}).") from error


def import_callable(spec: str, folder: Path | None = None) -> Callable[..., Any]:
    """``import_object`` for a function or a class."""
    if not callable(function := import_object(spec, folder)):
        raise InputError(f"{spec} is a {type(function).__name__}, not a function.")
    return function


def search_in(*folders: Path) -> None:
    """Let ``import`` find the modules in these folders."""
    sys.path[:0] = [str(folder) for folder in dict.fromkeys(folders[::-1]) if str(folder) not in sys.path]
    importlib.invalidate_caches()


def _import_file(path: Path) -> ModuleType:
    name = f"{path.stem}_{digest(str(path), path.read_bytes().hex())}"  # two folders may each hold a model.py
    if name not in sys.modules:
        search_in(path.parent)  # it imports its neighbours as a script would
        spec: Any = importlib.util.spec_from_file_location(name, path)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
        cloudpickle.register_pickle_by_value(sys.modules[name])  # training workers cannot import this name
    return sys.modules[name]
