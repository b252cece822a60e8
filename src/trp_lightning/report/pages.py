"""Fills the HTML templates. Everything is escaped, and a page loads nothing from elsewhere."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from trp_lightning.files import replacing


@cache
def _templates() -> Environment:
    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)


def fill(template: str, **content: Any) -> str:
    return _templates().get_template(f"{template}.html.jinja").render(content)


def write_page(template: str, path: Path, **content: Any) -> None:
    with replacing(path) as partial:
        partial.write_text(fill(template, **content), "utf-8")
