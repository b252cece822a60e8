"""Calls a user's class or function with the chosen values, in the way that its signature asks for."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from trp_lightning import plugins
from trp_lightning.errors import Misuse

DICT_NAMES = ("config", "cfg", "params", "hparams", "choices")  # which get the dict even with a default


def made(source: Any, params: Mapping[str, Any]) -> Any:
    """What is not callable is returned as it is."""
    if not callable(source):
        return source
    takes_dict, names = _wants(source, params)
    arguments = [params] * takes_dict
    keywords = {name: params[name] for name in names}
    try:
        plugins.signature(source).bind(*arguments, **keywords)
    except TypeError as error:
        raise Misuse(
            f"{getattr(source, '__qualname__', source)} cannot take the choices {', '.join(params)} "
            f"({error}). Give a default to any parameter that is no choice, or only sometimes one."
        ) from None
    return source(*arguments, **keywords)


@dataclass(frozen=True)
class Build:
    """``made`` as a space's ``build``. As with a ``partial``, ``func`` is the code whose edits count."""

    func: Callable[..., Any]

    def __call__(self, config: Mapping[str, Any]) -> Any:
        return unwrap_compiled(made(self.func, config))


def unwrap_compiled(module: Any) -> Any:
    """Return the module that ``torch.compile`` has wrapped, or else ``module`` itself."""
    return getattr(module, "_orig_mod", module)


def reached(choices: Collection[str], sources: Iterable[Any]) -> list[str]:
    """The choices that at least one of the sources gets."""
    wants = [_wants(source, choices) for source in sources if callable(source)]
    return [name for name in choices if any(has_all or name in names for has_all, names in wants)]


def require_reached(choices: Collection[str], sources: Iterable[Any]) -> None:
    """Refuse a choice that would change nothing."""
    if unreached := sorted({*choices} - {*reached(choices, sources)}):
        raise Misuse(f"No parameter of module, data or trainer is named {', '.join(unreached)}. Rename one.")


def _wants(source: Any, choices: Collection[str]) -> tuple[bool, list[str]]:
    """Whether its first parameter gets the dict of all choices, and which it gets as keywords."""
    parameters = list(plugins.signature(source).parameters.values())
    named = [each.name for each in parameters if each.name in choices]
    for first in parameters[:1]:
        is_positional = first.kind in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD)
        needs_one = first.name in DICT_NAMES or (first.default is first.empty and not named)
        if is_positional and needs_one and first.name not in choices:
            return True, named
    return False, list(choices) if any(each.kind is each.VAR_KEYWORD for each in parameters) else named
