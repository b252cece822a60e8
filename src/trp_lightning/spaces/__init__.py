"""Search spaces: the grammar, canonical form and features of architectures."""

from pathlib import Path

from trp_lightning import plugins
from trp_lightning.errors import InputError
from trp_lightning.spaces.base import SearchSpace
from trp_lightning.urls import describe_source, is_url

__all__ = ["SearchSpace", "get_space"]


def get_space(space: str | Path | SearchSpace) -> SearchSpace:
    """Find a search space.

    Args:
        space: a built-in space's name, the path of a YAML file, or a space.

    Returns:
        The space. One that was passed in comes back, and counts its networks afresh.

    Raises:
        InputError: if the name is unknown or the file is malformed.

    Example:
        >>> get_space("nasbench201").size
        15625
    """
    if isinstance(space, SearchSpace):
        space.forget()
        return space
    if is_url(space):
        raise InputError(
            f"space={describe_source(space)!r} is a URL. Expected a space's name or a YAML file. To open a "
            "storage, use Study.load."
        )
    if Path(space).suffix in (".yaml", ".yml"):
        from trp_lightning.spaces.choice import ChoiceSpace

        return ChoiceSpace.from_yaml(Path(space))
    if Path(space).suffix:
        raise InputError(f"The file of a search space must be YAML and end in .yaml, unlike {space}.")
    return plugins.create("spaces", str(space))
