"""Keep the passwords of URLs out of the command's arguments and config, which Hydra and W&B write to files.

Each password is replaced by a placeholder for an environment variable. Only a job's plain config has it back.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import OverrideParseException
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, read_write

from trp_lightning.errors import InputError
from trp_lightning.urls import find_password, hide_password, is_url

QUOTED_VALUE = r"""\"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
UNQUOTED_URL = r"[\w+]+://(?:[^:/]*:(?:(?!://).)*@)?(?:\$\{[^}]*\}|\\.|[^,)\]}])*"
OVERRIDE_VALUE = re.compile(f"{QUOTED_VALUE}|{UNQUOTED_URL}")
HYDRA_OVERRIDE = re.compile(r"[+~]*hydra[./]")  # Hydra and its plug-ins would not restore a password
SKIP_SAVING = "hydra.output_subdir=null"
INTERPOLATION = re.compile(r"(?<!\\)\$\{.*\}")


def map_strings(function: Callable[[str], str], value: Any) -> Any:
    """Return a copy of nested dicts and lists with ``function`` applied to each string value."""
    if isinstance(value, dict):
        return {key: map_strings(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(function, item) for item in value]
    return function(value) if isinstance(value, str) else value


def hide_passwords_in_argument(argument: str) -> str:
    """Return a command-line argument with a placeholder for the password of each URL in its value."""
    key, separator, value = argument.partition("=")
    if is_url(key):
        raise InputError("An argument is a URL without a key. Expected storage=URL or earlier=[URL].")
    if HYDRA_OVERRIDE.match(key):
        return argument
    return key + separator + OVERRIDE_VALUE.sub(lambda token: _hide_password_in_token(key, token[0]), value)


def _hide_password_in_token(key: str, token: str) -> str:
    if not _has_literal_password(token):
        return token
    try:
        (override,) = OverridesParser.create().parse_overrides([f"url={token}"])
        url = override.value()
    except OverrideParseException:
        url = None
    if not isinstance(url, str):  # a comma makes it a sweep
        raise InputError(f"Cannot read the URL in {key}. Quote it twice, as in: '{key}=\"URL\"'")
    return QuotedString(_hide_literal_password(url), Quote.double).with_quotes()


def _has_literal_password(text: str) -> bool:
    """An interpolation such as ``${oc.env:PASSWORD}`` is written to files unresolved, so it may stay."""
    span = find_password(text) if is_url(text) else None
    return span is not None and not INTERPOLATION.search(text, *span)


def _hide_literal_password(text: str) -> str:
    if not _has_literal_password(text):
        return text
    return hide_password(text.replace(r"\${", "${"))  # OmegaConf will not see the escape


def hide_passwords_in_config(config: DictConfig) -> None:
    """Replace the passwords that came from config files."""
    values: Any = OmegaConf.to_container(config)
    for key, value in values.items():
        hidden_value = map_strings(_hide_literal_password, value)
        if key != "hydra" and hidden_value != map_strings(str, value):
            config[key] = hidden_value


class PasswordFilter(Callback):
    """Replaces the passwords from config files before Hydra saves or pickles the config.

    A sweep composes each job's config again, and Hydra would save it before any callback runs. So this
    callback turns that off, and saves the same files. Launchers send it to their jobs.
    """

    _job_subdirectory: str | None = None

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        hide_passwords_in_config(config)

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        hide_passwords_in_config(config)
        self._job_subdirectory = config.hydra.output_subdir
        overrides = config.hydra.overrides.hydra
        with read_write(overrides):
            overrides.append(SKIP_SAVING)

    def on_job_start(self, config: DictConfig, **kwargs: Any) -> None:
        hide_passwords_in_config(config)
        if self._job_subdirectory is None:
            return
        job_config: Any = OmegaConf.to_container(config)
        hydra_config = job_config.pop("hydra")
        hydra_config["output_subdir"] = self._job_subdirectory
        hydra_config["overrides"]["hydra"].remove(SKIP_SAVING)
        directory = Path(config.hydra.runtime.output_dir, self._job_subdirectory)
        directory.mkdir(parents=True, exist_ok=True)
        OmegaConf.save(job_config, directory / "config.yaml")
        OmegaConf.save({"hydra": hydra_config}, directory / "hydra.yaml")
        OmegaConf.save(config.hydra.overrides.task, directory / "overrides.yaml")
