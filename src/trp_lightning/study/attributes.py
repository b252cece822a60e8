"""Store any key and JSON value in Optuna's SQL attribute tables.

The key column holds 512 characters, and MySQL ignores case, accents and trailing spaces in it. The value
column holds 65,535 bytes in MySQL. An attribute that fits is stored unchanged. Any other is a header under a
digest of its key, with the key and value either inline or compressed and split into chunks.
"""

import base64
import json
import re
import zlib
from collections.abc import Callable, Mapping
from typing import Any

from trp_lightning.files import digest

MAX_KEY_LENGTH = 512
MAX_VALUE_BYTES = 65_535
CHUNK_BYTES = 65_000
PORTABLE_KEY = re.compile(r"[ -@\[-~]*[!-@\[-~]")  # printable ASCII; no upper case or trailing space
ENCODED_PREFIX = "trp:encoded "
CHUNK_PREFIX = "trp:chunk "
HEADER_FIELD = "trp:encoding"


def encode_attribute(
    key: str, value: Any, get_stored_rows: Callable[[], Mapping[str, Any]]
) -> dict[str, Any]:
    """Return the rows that store an attribute, in the order in which to write them.

    Chunks alternate between two slots and the header comes last, so an incomplete write keeps the old value.

    Args:
        key: The attribute's name.
        value: Its JSON-serializable value.
        get_stored_rows: Returns the table's present rows. It is called only for a value that needs chunks.
    """
    if len(key) <= MAX_KEY_LENGTH and PORTABLE_KEY.fullmatch(key):
        row_key = key
        row_value = value
    else:
        row_key = ENCODED_PREFIX + digest(key)
        row_value = {HEADER_FIELD: "inline", "key": key, "value": value}
    if len(json.dumps(row_value)) <= MAX_VALUE_BYTES:
        return {row_key: row_value}

    old_header = get_stored_rows().get(row_key)
    slot = "b" if _get_encoding(old_header) == "chunks" and old_header["slot"] == "a" else "a"  # type: ignore[index]
    text = base64.b64encode(zlib.compress(json.dumps([key, value]).encode())).decode()
    rows: dict[str, Any] = {}
    for index, start in enumerate(range(0, len(text), CHUNK_BYTES)):
        rows[_get_chunk_key(row_key, slot, index)] = text[start : start + CHUNK_BYTES]
    rows[row_key] = {HEADER_FIELD: "chunks", "slot": slot, "count": len(rows)}
    return rows


def decode_attributes(rows: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes in a table's rows. An encoded one replaces a format 2 row of the same key."""
    plain = {}
    decoded = {}
    for row_key, row_value in rows.items():
        encoding = _get_encoding(row_value)
        if encoding == "inline":
            decoded[row_value["key"]] = row_value["value"]
        elif encoding == "chunks":
            chunk_keys = [
                _get_chunk_key(row_key, row_value["slot"], index) for index in range(row_value["count"])
            ]
            text = "".join(rows[chunk_key] for chunk_key in chunk_keys)
            key, value = json.loads(zlib.decompress(base64.b64decode(text)))
            decoded[key] = value
        elif not row_key.startswith(CHUNK_PREFIX):
            plain[row_key] = row_value
    return plain | decoded


def _get_encoding(row_value: Any) -> str | None:
    return row_value.get(HEADER_FIELD) if isinstance(row_value, dict) else None


def _get_chunk_key(row_key: str, slot: str, index: int) -> str:
    return f"{CHUNK_PREFIX}{digest(row_key)} {slot} {index}"
