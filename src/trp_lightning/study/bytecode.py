"""What a code object does and refers to, without its comments, docstrings and line numbers."""

import dis
import importlib.util
import re
import sys
import sysconfig
import traceback
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from trp_lightning.files import digest

IGNORED_OPERATIONS = ("NOP", "NOT_TAKEN", "EXTENDED_ARG")  # they come and go with line breaks
CONSTANT_OPERATIONS = ("LOAD_CONST", "LOAD_SMALL_INT")
IGNORED_ASSIGNMENTS = ("__doc__", "__firstlineno__")  # in the body of a class or a module
PACKAGE_DIRECTORY = Path(__file__).parents[1]
LIBRARY_DIRECTORY_NAMES = frozenset({"site-packages", "dist-packages"})


class CodeSummary(NamedTuple):
    """Each field includes the nested functions and classes."""

    digest: str
    global_names: list[str]
    attribute_names: list[str]
    constants: frozenset[Any]  # with the elements of constant tuples
    imports: list[str]  # module names, relative ones with their dots; a.b also for ``from a import b``


@lru_cache(maxsize=4096)
def summarize_code(code: CodeType) -> CodeSummary:
    instructions = list_instructions(code)
    offsets = [instruction.offset for instruction in instructions]
    tokens: list[Any] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    global_names = {item.argval for item in instructions if item.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    attribute_names = {item.argval for item in instructions if item.opname == "LOAD_ATTR"}
    imports = set(_list_imports(instructions))
    constants = set(_flatten(item.argval for item in instructions if item.opname in CONSTANT_OPERATIONS))
    for instruction in instructions:
        argument = instruction.argval
        if isinstance(argument, CodeType):
            nested = summarize_code(argument)
            tokens.append(nested.digest)
            global_names.update(nested.global_names)
            attribute_names.update(nested.attribute_names)
            constants.update(nested.constants)
            imports.update(nested.imports)
        elif instruction.jump_target is not None:
            tokens.append((instruction.opname, bisect_left(offsets, instruction.jump_target)))
        elif isinstance(argument, frozenset):  # its order depends on the process's hash seed
            tokens.append((instruction.opname, sorted(map(repr, argument))))
        else:
            tokens.append((instruction.opname, repr(argument)))
    return CodeSummary(
        digest(tokens), sorted(global_names), sorted(attribute_names), frozenset(constants), sorted(imports)
    )


def list_instructions(code: CodeType) -> list[dis.Instruction]:
    """Return the instructions in a form that does not depend on line breaks or docstrings."""
    instructions: list[dis.Instruction] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname == "STORE_NAME" and instruction.argval in IGNORED_ASSIGNMENTS:
            instructions.pop()
        elif operations := re.findall("(?:LOAD|STORE)_FAST", instruction.opname):
            # The compiler fuses two such operations only if they are on one line.
            names = instruction.argval if len(operations) > 1 else [instruction.argval]
            for operation, name in zip(operations, names, strict=True):
                instructions.append(instruction._replace(opname=operation, argval=name))
        elif instruction.opname not in IGNORED_OPERATIONS:
            instructions.append(instruction)
    return instructions


def _flatten(constants: Iterable[Any]) -> Iterator[Any]:
    for constant in constants:
        if isinstance(constant, tuple | frozenset):
            yield from _flatten(constant)
        elif not isinstance(constant, CodeType):
            yield constant


def _list_imports(instructions: list[dis.Instruction]) -> list[str]:
    names = []
    for index, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            level = instructions[index - 2].argval
            members = instructions[index - 1].argval or ()
            module_name = "." * level + instruction.argval
            separator = "." if instruction.argval else ""
            names += [module_name, *(module_name + separator + member for member in members)]
    return names


def is_library_file(filename: str) -> bool:
    """Whether the file belongs to Python, to an installed package or to this one."""
    path = Path(filename)
    if LIBRARY_DIRECTORY_NAMES.intersection(path.parts):
        return True
    return path.is_relative_to(sysconfig.get_path("stdlib")) or path.is_relative_to(PACKAGE_DIRECTORY)


def summarize_imported_modules(imports: Iterable[str], package: str | None) -> dict[str, CodeSummary]:
    """Return a summary of each of the user's modules among ``imports``, and of those that they import.

    They are read from their files, and none is imported.
    """
    summaries: dict[str, CodeSummary] = {}
    pending = [(name, package) for name in imports]
    while pending:
        with suppress(ImportError, SyntaxError, ValueError, OSError):  # the training reports such an import
            spec = _find_user_module(importlib.util.resolve_name(*pending.pop()))
            if spec is None or spec.name in summaries or not isinstance(spec.loader, SourceFileLoader):
                continue
            summaries[spec.name] = _summarize_source(spec.loader.get_data(spec.loader.path))
            pending += [(name, spec.parent) for name in summaries[spec.name].imports]
    return summaries


def collect_literals(namespaces: Iterable[Mapping[str, Any]]) -> set[Any]:
    """Return the values that the user has written down.

    They are the command-line arguments, and the constants of the calling code, of the modules whose globals
    are ``namespaces``, of the user's modules that those import, and of a notebook's cells.
    """
    literals: set[Any] = set()
    for word in (word for argument in sys.argv[1:] for word in re.split("[=,]", argument)):
        literals.add(word)
        with suppress(ValueError):
            literals.add(float(word))
    for frame, _ in traceback.walk_stack(None):
        if not is_library_file(frame.f_code.co_filename):
            literals |= summarize_code(frame.f_code).constants
    for namespace in namespaces:
        with suppress(KeyError, TypeError, SyntaxError, OSError):  # a notebook has no file
            summary = _summarize_source(Path(namespace["__file__"]).read_bytes())
            imported = summarize_imported_modules(summary.imports, namespace.get("__package__"))
            literals.update(summary.constants, *(module.constants for module in imported.values()))
        for cell_source in namespace.get("_ih", ()):  # IPython's input history
            with suppress(SyntaxError):
                literals.update(_summarize_source(cell_source.encode()).constants)
    return literals


@lru_cache(maxsize=1024)
def _summarize_source(source: bytes) -> CodeSummary:
    return summarize_code(compile(source, "<module>", "exec", dont_inherit=True))


def _find_user_module(name: str) -> ModuleSpec | None:
    """Unlike ``importlib.util.find_spec``, it does not import the parent packages."""
    top_level_name, *submodule_names = name.split(".")
    spec = importlib.util.find_spec(top_level_name)
    for submodule_name in submodule_names:
        if spec is None or not spec.submodule_search_locations:
            return None
        spec = PathFinder.find_spec(f"{spec.name}.{submodule_name}", spec.submodule_search_locations)
    if spec is None or spec.origin is None or is_library_file(spec.origin):
        return None
    return spec
