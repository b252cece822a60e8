"""Writes docs/api.md from the docstrings of the public names."""

import inspect
import re
from pathlib import Path
from typing import Any

import trp_lightning
from trp_lightning.integrations.optuna import TRPSampler
from trp_lightning.plugins import signature

PUBLIC = {name: getattr(trp_lightning, name) for name in trp_lightning.__all__} | {"TRPSampler": TRPSampler}
MEMBERS = {
    "Study": """optimize ask tell read report enough remaining best front top ranking predict estimated_tau
        importances trust trials history told pending cost results storage params to_html save load""",
    "Trial": "report",
    "SearchSpace": "parse format normalize sample enumerate mutate features build cost",
    "ChoiceSpace": "from_yaml",
    "LightningEvaluator": "space load",
    "Predictor": "fit",
}


def section(level: int, name: str, thing: Any) -> str:
    doc = inspect.getdoc(thing).replace("``", "`")
    # A list of arguments, or an example, is a heading with an indented block below it.
    doc = re.sub(r"^(\w+):\n((?:(?: {4}.*)?(?:\n|$))+)", _block, doc, flags=re.MULTILINE)
    return f"{'#' * level} `{name}`\n\n{_signature(name, thing)}{doc.strip()}\n"


def _signature(name: str, thing: Any) -> str:
    if isinstance(thing, property) or (isinstance(thing, type) and issubclass(thing, Exception)):
        return ""
    parameters = signature(thing).parameters.values()
    shown = [p.replace(annotation=p.empty) for p in parameters if p.name != "self" and p.name[0] != "_"]
    text = re.sub(r"=<[^()]*?>(?=[,)])", "=...", str(inspect.Signature(shown)))
    return f"`{name}{text}`\n\n"


def _block(match: re.Match) -> str:
    heading, body = match[1], inspect.cleandoc("\n" + match[2])
    if heading == "Example":
        return f"```pycon\n{body}\n```\n\n"
    items = re.sub(r"\n +", " ", body).splitlines()
    return (
        f"{heading}:\n\n"
        + "".join(f"- {re.sub(r'^([*A-Za-z_, ]+):', _as_code, item)}\n" for item in items)
        + "\n"
    )


def _as_code(match: re.Match) -> str:
    return f"`{match[1]}`:"


def page() -> str:
    parts = [
        "# API reference\n\n`make api` writes this page from the docstrings, whose examples run as tests. "
        "All is imported from\n`trp_lightning`, but `TRPSampler` from `trp_lightning.integrations.optuna`.\n"
    ]
    for name in sorted(PUBLIC, key=lambda name: (name != "Study", name)):
        parts.append(section(2, name, PUBLIC[name]))
        members = MEMBERS.get(name, "").split()
        parts += [section(3, f"{name}.{member}", getattr(PUBLIC[name], member)) for member in members]
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
