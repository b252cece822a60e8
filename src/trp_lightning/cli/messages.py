"""One plain line for each error of Hydra and OmegaConf, and overrides as they must be typed."""

import re
import shlex
import sys
from collections.abc import Sequence

from hydra.errors import MissingConfigException, OverrideParseException
from omegaconf import DictConfig
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from trp_lightning import plugins
from trp_lightning.cli.config import ONE_CHOICE


def quoted(key: str, value: str) -> str:
    """An override as it is typed: one pair of quotes for the shell, and one for Hydra."""
    if sys.platform == "win32":  # its shells share only double quotes, and a backslash needs none
        escaped = value.replace("'", r"\'")
        return f"{key}={value}" if re.fullmatch(r"[\w.:/\\-]+", value, re.ASCII) else f"\"{key}='{escaped}'\""
    if shlex.quote(value) == value and not set(value) & set(",="):
        return f"{key}={value}"
    escaped = value.replace('"', r"\"")
    return shlex.quote(f'{key}="{escaped}"')


def explain(error: Exception) -> str:
    """One line for what Hydra, OmegaConf or a launcher raised."""
    text, cause = str(error).strip(), error.__cause__
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        extra = ' For more, run in a clone: pip install ".[sweep]"' if error.options == ["basic"] else ""
        return _unknown(group, name, error.options) + extra
    if isinstance(error, OverrideParseException):
        key, equals, value = error.override.partition("=")
        if not (key and equals and key.isascii()):
            return f"Cannot read {error.override!r}. Write key=value, with no spaces around =. See --help."
        return (
            f"Cannot read the value of {key}. If it is text or a path, quote it twice: {quoted(key, value)}"
        )
    if isinstance(cause, ConfigAttributeError | ConfigKeyError) and isinstance(cause.parent_node, DictConfig):
        keys = {str(key) for key in cause.parent_node} - {"_target_", "hydra"}
        return _unknown("key", str(cause.full_key), sorted(keys))
    if text.startswith("Ambiguous value"):
        key, _, value = text.splitlines()[0].partition("'")[2][:-1].partition("=")
        return f"{key} has several values. Add -m to sweep, or write {key}=[{value}] or {quoted(key, value)}"
    if text.startswith("Config group override must be"):  # a number or null, as in budget=32
        for key, _, value in (argument.partition("=") for argument in sys.argv[1:]):
            if key in (*ONE_CHOICE, "recipe") and not set(value.split(",")) <= set(plugins.names(key)):
                return _unknown(key, value, plugins.names(key))
    if isinstance(error, OmegaConfBaseException) and error.full_key:
        return f"Cannot work out {error.full_key}: {text.splitlines()[0]}."
    if text.partition("\n")[0].endswith("with trace:"):  # a job of submitit failed before it started
        return text
    detail = f": {cause}".splitlines()[0] if isinstance(cause, OmegaConfBaseException) else ""
    return text.partition("\n")[0] + detail


def _unknown(kind: str, name: str, valid: Sequence[str]) -> str:
    advice = f"Choose from: {', '.join(valid)}." if valid else "trp --cfg job lists the keys."
    return f"Unknown {kind} {name!r}. {advice}"
