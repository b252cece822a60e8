"""Recognize database URLs, and keep their passwords out of messages and files.

No function here needs a valid URL: a password that is not percent-encoded may contain any character.
"""

import hashlib
import os
import re
from pathlib import Path
from urllib.parse import unquote

from trp_lightning.errors import InputError

COLLAPSED_URL = re.compile(r"(postgres(ql)?|mysql|mariadb|sqlite)(\+\w+)?:[/\\](?!/)")  # Path() drops a slash
MASK = "***"
SECRET_QUERY_KEY = re.compile("pass|pwd|secret|token|dsn|conninfo|odbc_connect", re.IGNORECASE)
VARIABLE_PREFIX = "TRP_PASSWORD_"
PLACEHOLDER = re.compile(rf"\$({VARIABLE_PREFIX}[0-9A-F]{{8}})")
# In free text a URL ends at white space, but a password may contain some.
URL_IN_TEXT = re.compile(r"(?<![\w+])[\w+]+://(?:[^\s:/]*:(?:(?!://).)*@)?\S*")


def is_url(location: object) -> bool:
    return isinstance(location, str) and "://" in location


def require_intact_url(location: object) -> None:
    """Refuse a URL that went through ``Path``. It would name a directory after the password."""
    if COLLAPSED_URL.match(str(location)):
        raise InputError(
            f"{describe_source(location)!r} has one slash after its scheme. Give a URL as a str, not a Path."
        )


def split_fragment(source: str) -> tuple[str, str]:
    """Split ``location#name`` into its parts. A ``#`` in a URL's password starts no name."""
    password_span = find_password(source)
    start = 0
    if password_span and source[password_span[1] :].startswith("@"):
        start = password_span[1]
    location, _, name = source[start:].partition("#")
    return source[:start] + location, name


def find_password(url: str) -> tuple[int, int] | None:
    """Return the start and end index of a substring that covers every password in ``url``, or None.

    A password in the query extends to the end of the URL, since it may contain ``&``.
    """
    spans = []
    if userinfo := re.search(r"://[^:/]*:(.+)@", url, re.DOTALL):
        spans.append(userinfo.span(1))
    for parameter in re.finditer(r"[?&]([^?&=]+)=(?=.)", url, re.DOTALL):
        if SECRET_QUERY_KEY.search(unquote(parameter[1])):
            spans.append((parameter.end(), len(url)))
    if not spans:
        return None
    return min(start for start, _ in spans), max(end for _, end in spans)


def redact_url(url: str) -> str:
    """Return ``url`` without its user name, password and query.

    If an ``@`` could end the password or be part of a query value, everything after the scheme is masked.
    """
    scheme, separator, address = url.partition("://")
    if not address.startswith("/"):  # a file path has no credentials, and may contain "@"
        credentials, _, address = address.rpartition("@")
        if re.search(r"\?.*=", credentials, re.DOTALL):
            address = MASK
    return scheme + separator + address.partition("?")[0]


def redact_text(text: str) -> str:
    """Return ``text`` with ``redact_url`` applied to each URL that has a password."""
    return URL_IN_TEXT.sub(lambda url: redact_url(url[0]) if find_password(url[0]) else url[0], text)


def describe_source(source: object) -> str:
    """Return a name for messages and files: a path, a redacted URL, or an Optuna study's name."""
    if is_url(source):
        return redact_url(str(source))
    if not isinstance(source, str | Path):
        return getattr(source, "study_name", "the table")
    if collapsed_url := COLLAPSED_URL.match(str(source)):
        return collapsed_url[0] + MASK
    return str(source)


def hide_password(url: str) -> str:
    """Move the password of ``url`` to an environment variable, and return ``url`` with a placeholder for it.

    Child processes and SLURM jobs inherit the variable. Its name does not depend on the password.
    """
    if (span := find_password(url)) is None:
        return url
    start, end = span
    if PLACEHOLDER.fullmatch(url, start, end):
        return url
    prefix = url[:start]
    suffix = url[end:]
    variable = VARIABLE_PREFIX + hashlib.sha256((prefix + suffix).encode()).hexdigest()[:8].upper()
    os.environ[variable] = url[start:end]
    return f"{prefix}${variable}{suffix}"


def restore_password(url: str) -> str:
    """Invert ``hide_password``."""

    def get_password(placeholder: re.Match[str]) -> str:
        variable = placeholder[1]
        if variable not in os.environ:
            raise InputError(
                f"The password of storage={redact_url(url)!r} is not stored in files. Expected it in the "
                f"environment variable {variable}. Pass the environment on, or give the full URL."
            )
        return os.environ[variable]

    return PLACEHOLDER.sub(get_password, url)


def get_password_variables() -> dict[str, str]:
    """Return the variables that ``hide_password`` has set, for a process that does not inherit them."""
    return {name: value for name, value in os.environ.items() if name.startswith(VARIABLE_PREFIX)}
