"""Digests of the user's code and of the values that it uses, which are equal in every process."""

import os
import sys
from argparse import Namespace
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from datetime import timedelta
from enum import Enum
from functools import cached_property, partial
from itertools import islice
from numbers import Number
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, NoneType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch

from trp_lightning import plugins
from trp_lightning.files import digest
from trp_lightning.study import bytecode

MAX_ELEMENTS = 4096  # read from one variable; a larger container or array is sampled
MAX_NAMED_KEYS = 128  # a mapping with more keys is one component, instead of one for each key
MAX_KEY_COMPONENTS = 256  # of one variable; a further key counts toward its parent's component
MAX_TEXT_LENGTH = 65_536  # a longer string is sampled
MAX_DEPTH = 12  # of nested containers and attributes
MODULE_PREFIX = "module "  # of the components that are read from a source file

SCALAR_TYPES = (NoneType, Number, np.generic, str, bytes, PurePath, range, timedelta, torch.dtype)
# Standard objects that hold code or arguments. The others, such as files and loggers, count by their class.
WRAPPER_ATTRIBUTES: dict[Any, tuple[str, ...]] = {
    partial: ("func", "args", "keywords"),
    MethodType: ("__func__", "__self__"),
    BuiltinFunctionType: ("__name__", "__self__"),
    staticmethod | classmethod: ("__func__",),
    property: ("fget",),
    cached_property: ("func",),
    np.ufunc: ("__name__",),
}

type Components = dict[str, str]  # a digest for the name of each function, class and variable


def compute_components(inputs: Mapping[str, Any]) -> Components:
    """Return the digests of ``inputs``, and of all user code and variables that they refer to.

    Library code counts by its name, and a library's object by the attributes that are named after its
    constructor's parameters. An object with a method ``get_fingerprint_inputs`` counts by what that returns.
    """
    return {name: digest(tokens)[:12] for name, tokens in _traverse(inputs).tokens.items()}


def find_explicit_components(inputs: Mapping[str, Any]) -> set[str]:
    """Return the names of the components that only the user can have changed.

    They are code, and the variables that this code names whose values are written in the program or on its
    command line. Any other may differ in each process, as a timestamp or unseeded data does.
    """
    traversal = _traverse(inputs)
    literals = bytecode.collect_literals(traversal.namespaces.values())
    identifiers = traversal.identifiers | {"args", *inputs}  # args: of a partial
    identifiers.update(*(value for value in inputs.values() if isinstance(value, dict)))
    names = traversal.code_names | {name for name, value in inputs.items() if callable(value)}
    for name, values in traversal.scalars.items():
        is_literal = all(
            (str(value) if isinstance(value, PurePath) else value) in literals for value in values
        )
        if is_literal and name.rpartition(".")[2] in identifiers:
            names.add(name)
    for name, tokens in traversal.tokens.items():
        if name.endswith(".keywords.keys") and identifiers.issuperset(tokens):
            names.add(name)
    return names


def _traverse(inputs: Mapping[str, Any]) -> _Traversal:
    traversal = _Traversal({_get_module_name(value) for value in inputs.values() if callable(value)})
    for name, value in inputs.items():
        traversal.visit(name, value)
    while traversal.pending_definitions:
        traversal.visit_definition(*traversal.pending_definitions.popleft())
    return traversal


def find_changed_components(old: Components, new: Components, ignored: Iterable[str] = ()) -> list[str]:
    """Return the names whose digests differ.

    A name that only one side has needs no comparison, since the component that refers to it differs.
    """
    shared_names = (old.keys() & new.keys()) - set(ignored)
    return sorted(name for name in shared_names if old[name] != new[name])


class _Traversal:
    """Collects the tokens of each component. ``root_modules`` are read even if they are installed."""

    def __init__(self, root_modules: set[str]) -> None:
        self.tokens: dict[str, list[str]] = defaultdict(list)
        self.code_names: set[str] = set()  # the components that hold a function, a class or a module
        self.scalars: dict[str, list[Any]] = defaultdict(list)  # the numbers and strings of each component
        self.identifiers: set[Any] = set()  # the variables, attributes and keys that the code names
        self.namespaces: dict[int, dict[str, Any]] = {}  # the globals of its modules
        self.pending_definitions: deque[tuple[str, FunctionType | type]] = deque()
        self._visited: dict[tuple[str, int], Any] = {}  # holds each object, so that its id is not reused
        self._key_names: dict[str, set[str]] = defaultdict(set)  # by variable
        self._root_modules = {name for name in root_modules if not name.startswith("trp_lightning.")}

    def visit(self, name: str, value: Any, size: int = MAX_ELEMENTS, depth: int = 0) -> None:
        """Add ``value`` to the component ``name``, reading at most about ``size`` elements."""
        with suppress(Exception):  # an object that cannot be read must not keep a study from running
            if isinstance(value, Enum):
                self.tokens[name].append(value.name)
            elif isinstance(value, SCALAR_TYPES):
                self.tokens[name].append(_format_scalar(value))
                self.scalars[name].append(value)
            elif isinstance(value, ModuleType):
                self.tokens[name].append(value.__name__)
            elif isinstance(value, FunctionType | type):
                self.code_names.add(name)
                self._visit_reference(name, value)
            elif depth < MAX_DEPTH:
                self._visit_reference(name, type(value))
                self._visit_contents(name, value, size, depth + 1)

    def visit_definition(self, name: str, definition: FunctionType | type) -> None:
        self.code_names.add(name)
        if isinstance(definition, FunctionType):
            self._visit_function(name, definition)
            return
        self.visit(name, definition.__bases__)
        for attribute, value in sorted(vars(definition).items()):
            is_generated = attribute.startswith("__") and not isinstance(value, FunctionType)
            if not is_generated and not attribute.startswith("__annotate"):
                self.tokens[name].append(attribute)
                self._visit_variable(f"{name}.{attribute}", value)

    def _visit_reference(self, name: str, definition: FunctionType | type) -> None:
        self.tokens[name].append(definition.__qualname__)
        if not self._is_user_code(definition):
            if isinstance(definition, FunctionType) and hasattr(definition, "__wrapped__"):
                self.visit(name, definition.__wrapped__)
        elif self._mark_visited(definition):
            is_anonymous = definition.__name__ == "<lambda>"
            self.pending_definitions.append((name if is_anonymous else definition.__qualname__, definition))

    def _visit_function(self, name: str, function: FunctionType) -> None:
        summary = bytecode.summarize_code(function.__code__)
        self.tokens[name].append(summary.digest)
        self.namespaces[id(function.__globals__)] = function.__globals__
        self.identifiers.update(summary.global_names, summary.attribute_names, summary.constants)
        self.identifiers.update(function.__code__.co_varnames, function.__code__.co_freevars)
        if function.__defaults__ or function.__kwdefaults__:
            self.tokens[name].append("defaults")
            self.visit(f"{name}.defaults", _name_defaults(function))
        for variable_name in summary.global_names:
            if variable_name in function.__globals__ and not variable_name.startswith("__"):
                self._visit_variable(
                    variable_name, function.__globals__[variable_name], summary.attribute_names
                )
        for variable_name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # the variable is not assigned yet
                self._visit_variable(variable_name, cell.cell_contents, summary.attribute_names)
        modules = bytecode.summarize_imported_modules(
            summary.imports, function.__globals__.get("__package__")
        )
        for module_name, module in modules.items():
            self.tokens[MODULE_PREFIX + module_name] = [module.digest]
            self.code_names.add(MODULE_PREFIX + module_name)

    def _visit_variable(self, name: str, value: Any, attribute_names: Sequence[str] = ()) -> None:
        """Of a user's module, only the ``attribute_names`` that the code has are visited."""
        if self._mark_visited(value, name):
            self.visit(name, value)
        if type(value) is ModuleType and self._is_user_code(value):
            for attribute in sorted(vars(value).keys() & attribute_names):
                remaining_names = [other for other in attribute_names if other != attribute]
                self._visit_variable(f"{name}.{attribute}", vars(value)[attribute], remaining_names)

    def _visit_contents(self, name: str, value: Any, size: int, depth: int) -> None:
        is_container = isinstance(value, list | tuple | dict) or not self._is_user_code(type(value))
        if isinstance(value, np.ndarray | torch.Tensor | pd.DataFrame | pd.Series):
            self.tokens[name].append(_digest_array(value, size))
        elif is_container and isinstance(value, Set):
            items = [item for item in value if isinstance(item, (*SCALAR_TYPES, Enum, tuple))]
            self._visit_elements(name, sorted(items, key=repr), size, depth)
        elif is_container and isinstance(value, Sequence):
            self._visit_elements(name, value, size, depth)
        elif is_container and isinstance(value, Mapping):
            if value is not os.environ:
                self._visit_mapping(name, value, size, depth)
        elif self._mark_visited(value):
            self._visit_mapping(name, self._get_attributes(value), size, depth)

    def _visit_elements(self, name: str, elements: Sequence[Any], size: int, depth: int) -> None:
        self.tokens[name].append(str(len(elements)))
        indices = _sample_indices(len(elements), size).tolist()
        for index in indices:
            self.visit(name, elements[index], size // len(indices), depth)

    def _visit_mapping(self, name: str, mapping: Mapping[Any, Any], size: int, depth: int) -> None:
        """A component for each key keeps a counter from hiding the settings beside it."""
        keys = list(islice(mapping, MAX_ELEMENTS))
        if all(isinstance(key, SCALAR_TYPES) for key in keys):
            keys.sort(key=repr)
        if len(keys) > MAX_NAMED_KEYS or not all(isinstance(key, str) for key in keys):
            self._visit_elements(f"{name}.keys", [(key, mapping[key]) for key in keys], size, depth)
            return
        self.tokens[self._create_key_name(name, "keys")] += keys
        if self._mark_visited(mapping):
            key_names = {key: self._create_key_name(name, key) for key in keys}
            for key, key_name in key_names.items():
                with suppress(Exception):  # a config may have a missing value
                    self.visit(key_name, mapping[key], size, depth)

    def _create_key_name(self, name: str, key: str) -> str:
        """The limit keeps the stored components small for a pretrained model or a table of records."""
        variable_name = name.partition(".")[0]
        key_names = self._key_names[variable_name]
        key_name = f"{name}.{key}"
        if len(key_names) < MAX_KEY_COMPONENTS:
            key_names.add(key_name)
        return key_name if key_name in key_names else name

    def _get_attributes(self, instance: Any) -> Mapping[str, Any]:
        kind = type(instance)
        if hasattr(kind, "get_fingerprint_inputs"):
            return instance.get_fingerprint_inputs()
        for wrapper_type, names in WRAPPER_ATTRIBUTES.items():
            if isinstance(instance, wrapper_type):
                return {name.strip("_"): getattr(instance, name) for name in names}
        attributes = dict(getattr(instance, "__dict__", {}))
        if self._is_user_code(kind) or isinstance(instance, Namespace | SimpleNamespace):
            slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
            slot_values = {name: getattr(instance, name, None) for name in slots if not name.startswith("__")}
            return attributes | slot_values
        names = ("__wrapped__", "_modules")  # of a decorated function, and of a container of layers
        if kind.__module__.partition(".")[0] not in sys.stdlib_module_names:
            names += tuple(plugins.signature(kind.__init__).parameters)
        return {name: attributes[name] for name in names if name in attributes}

    def _mark_visited(self, value: Any, name: str = "") -> bool:
        """Return whether this is the first visit of ``value`` under ``name``."""
        is_first_visit = (name, id(value)) not in self._visited
        self._visited[name, id(value)] = value
        return is_first_visit

    def _is_user_code(self, definition: FunctionType | type | ModuleType) -> bool:
        if isinstance(definition, FunctionType):
            namespace = definition.__globals__
        elif isinstance(definition, ModuleType):
            namespace = vars(definition)
        else:
            namespace = getattr(sys.modules.get(definition.__module__), "__dict__", {})
        module_name = namespace.get("__name__")
        if module_name in sys.builtin_module_names:
            return False
        if module_name == "__main__" or module_name in self._root_modules:
            return True
        return not bytecode.is_library_file(namespace.get("__file__") or "")


def _get_module_name(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__module__", None) or ""


def _name_defaults(function: FunctionType) -> dict[str, Any]:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    positional = zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
    return dict(positional) | (function.__kwdefaults__ or {})


def _format_scalar(value: Any) -> str:
    if isinstance(value, str | bytes) and len(value) > MAX_TEXT_LENGTH:
        return digest(len(value), repr(value[:: len(value) // MAX_ELEMENTS]))
    return repr(value)


def _sample_indices(length: int, size: int) -> np.ndarray:
    return np.linspace(0, length - 1, min(length, max(size, 1))).round().astype(np.int64)


def _digest_array(array: np.ndarray | torch.Tensor | pd.DataFrame | pd.Series, size: int) -> str:
    """A parameter counts by its shape alone, since every process initializes it anew."""
    if isinstance(array, torch.nn.Parameter):
        return str(array.shape)
    if isinstance(array, pd.DataFrame | pd.Series):
        rows = array.iloc[_sample_indices(len(array), size)]
        return digest(array.shape, pd.util.hash_pandas_object(rows).to_numpy())
    if isinstance(array, torch.Tensor):
        indices = torch.from_numpy(_sample_indices(array.numel(), size))
        values = array.detach().take(indices.to(array.device)).tolist()
    else:
        values = array.flat[_sample_indices(array.size, size)].tolist()
    return digest(list(array.shape), [repr(value) for value in values if isinstance(value, SCALAR_TYPES)])
