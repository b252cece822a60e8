"""How a candidate is trained. The values live in ``conf/recipe/``."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from trp_lightning import plugins
from trp_lightning.errors import validated

# A whole number stays an int, since a training's folder is named after its recipe as JSON.
Amount = Annotated[float | int, Field(ge=0)]
Share = Annotated[float | int, Field(ge=0, lt=1)]


@validated("recipe")
class Recipe:
    epochs: Annotated[int, Field(ge=1)]
    batch_size: Annotated[int, Field(ge=2)]
    train_images: Annotated[int, Field(ge=2)] | None
    learning_rate: Amount
    momentum: Share
    weight_decay: Amount
    clip_norm: Amount
    crop_padding: Annotated[int, Field(ge=0)]
    flip: bool
    cutout: Annotated[int, Field(ge=0)]
    width: Annotated[int, Field(ge=1)]
    depth: Annotated[int, Field(ge=3)]
    auxiliary_weight: Amount
    drop_path: Share
    precision: Literal["auto", "32-true", "bf16-mixed", "16-mixed"]
    channels_last: Literal["auto", True, False]
    compile: Literal["auto", True, False]


def get_recipe(recipe: str | Mapping[str, Any]) -> Recipe:
    """A recipe by name, or from settings. Those left out are the ``paper`` recipe's."""
    if isinstance(recipe, str):
        return Recipe(**plugins.settings("recipe", recipe))
    return Recipe(**{**plugins.settings("recipe", "paper"), **recipe})
