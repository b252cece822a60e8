"""Reads the YAML file of a user's space."""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from trp_lightning.errors import InputError, describe_error, require_one_of
from trp_lightning.plugins import import_callable, import_object

KEYS = ("choices", "when", "valid", "build", "input_shape", "vocab_size", "example_inputs")
MAX_BYTES = 1_000_000


class _Loader(yaml.SafeLoader):
    """PyYAML alone reads ``1e-3`` and ``None`` as text and ``010`` as 8, and drops a repeated key."""

    yaml_implicit_resolvers: ClassVar[dict] = {}

    def construct_mapping(self, node: Any, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise InputError(f"Line {key.start_mark.line + 1} repeats {key.value[:80]!r}. Keep one.")
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"  # a name is text, whatever it looks like
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "merge": "<<",
    "null": r"~|null|Null|NULL|None|",
    "bool": r"true|True|TRUE|false|False|FALSE|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF",
    "int": r"[-+]?(0|[1-9][0-9]*(_[0-9]{3})*)",
    "float": r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def read_settings(path: Path) -> dict[str, Any]:
    """The arguments of ``ChoiceSpace``, with the user's code imported."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"The file is larger than {MAX_BYTES:,} bytes.")
        settings = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise InputError(f"{error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"This is not valid YAML{line}: {error.problem!s:.200}.") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError("This is not readable YAML. Save it as UTF-8 text.") from error
    except InputError:
        raise
    except (ValueError, LookupError) as error:  # a tag such as !!int on something else
        raise InputError(f"A value cannot be read ({describe_error(error)}).") from error
    if not isinstance(settings, dict) or "choices" not in settings:
        raise InputError("It needs the key choices, as in `choices: {depth: [2, 3], act: [relu, gelu]}`.")
    for key in settings:
        require_one_of("key", str(key)[:80], KEYS)
    for key in "build", "valid", "example_inputs":
        if settings.get(key) is not None:
            load = import_object if key == "example_inputs" else import_callable
            settings[key] = load(settings[key], path.parent)
    return settings
