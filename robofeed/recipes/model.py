"""A recipe says which keys are state, action, cameras and instruction. It knows no bytes."""

import os
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Discriminator,
    Field,
    JsonValue,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Tag,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from robofeed.errors import suggest
from robofeed.images.frames import ChannelOrder, Flip
from robofeed.recipes import rotations
from robofeed.support.config import (
    ONE_OR_MORE,
    SHIPPED,
    Settings,
    Shorthand,
    check_settings,
    find_config,
    listed,
    load_settings,
    read_yaml,
    text_as,
)

CATALOGUE = SHIPPED / "recipes"

_FRACTION = r"^(-?\d+\.?\d*) ?/ ?(\d+\.?\d*)$"
_WHOLE = r"[-+]?\d+(\.0)?"
_RANGE = r"^\s*(\d*)\s*:\s*(\d{1,5})\s*$"
_NAME = r"[^-+\d\s:.,]"
"""Text without such a character is a mistyped number or range, not a name."""


@cache
def catalogue_names() -> tuple[str, ...]:
    files = CATALOGUE.glob("**/*.yaml")
    return tuple(sorted(file.relative_to(CATALOGUE).with_suffix("").as_posix() for file in files))


def _number(value: Any) -> Any:
    """Read `1/4.79` as the number that it stands for, and refuse `no`, which would be 0."""
    if isinstance(value, bool):
        raise ValueError("this should be a number, not a yes or a no")
    parts = re.fullmatch(_FRACTION, value) if type(value) is str else None
    return float(parts[1]) / float(parts[2]) if parts and float(parts[2]) else value


def _columns(value: Any) -> Any:
    """Spell out each range such as `0:3`."""
    columns: list[Any] = []
    for item in listed(value):
        if isinstance(item, str) and re.search(_NAME, item):
            columns.append(item)
            continue
        bounds = re.fullmatch(_RANGE, str(item))
        if not bounds and not re.fullmatch(_WHOLE, str(item)):  # Pydantic reads 0-3 as -3.
            raise ValueError(
                f"'{item}' is neither a column's number nor a range such as 0:3, nor a name"
            )
        chosen = range(int(bounds[1] or 0), int(bounds[2])) if bounds else [int(float(item))]
        if not chosen:
            raise ValueError(f"'{item}' selects no column")
        columns += chosen
    if not columns:
        raise ValueError("this selects no column")
    return columns


def _known_form(form: str) -> str:
    if form not in rotations.WIDTHS:
        advice = suggest(form, rotations.WIDTHS).removesuffix(".")
        raise ValueError(f"'{form}' is not a form of rotation. {advice}")
    return form


Number = Annotated[float, Shorthand(_number, lambda _: {"type": "string", "pattern": _FRACTION})]
Numbers = Annotated[tuple[Number, ...], ONE_OR_MORE, Field(min_length=1)]
Column = Annotated[
    int | str, WithJsonSchema({"type": ["integer", "string"], "pattern": f"{_RANGE}|{_NAME}"})
]
Columns = Annotated[tuple[Column, ...], Shorthand(_columns, lambda array: array["items"])]
Form = Annotated[str, AfterValidator(_known_form), WithJsonSchema({"enum": [*rotations.WIDTHS]})]
Patterns = Annotated[tuple[str, ...], ONE_OR_MORE]
Pad = Literal["edge", "zero"]
Kind = Literal["absolute", "delta", "velocity", "gripper"]


class Rotation(Settings):
    """The form that a rotation is recorded in, and the form that is wanted."""

    source: Form = Field(alias="from")
    """As recorded. In `euler_xyz`, small letters are fixed axes and capitals the body's own."""
    target: Form = Field(alias="to")
    """As wanted."""


class PlugIn(Settings):
    """A Python function that an installed package offers, and its keyword arguments."""

    name: str
    """Its name in the entry-point group `robofeed.steps`."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Its keyword arguments."""


class Piece(Settings):
    """Some columns of one array. The steps apply in the order of the fields."""

    key: str
    """The recorded array."""
    columns: Columns | None = None
    """Numbers, ranges and names, such as `0:3` or `[5, elbow]`. A range leaves its end out."""
    scale: Numbers | None = None
    """Multiplies: one number, or one for each column. It may be a fraction, such as `1/4.79`."""
    offset: Numbers | None = None
    """Is added after `scale`: one number, or one for each column."""
    clip: tuple[Number, Number] | None = None
    """The lowest value, and the highest."""
    rotation: Rotation | None = None
    apply: Annotated[PlugIn, text_as("name")] | None = None
    shift: int = 0
    """Step t takes row t + `shift`."""
    pad: Pad | None = None
    """What stands in for a row that the shift lacks. Without it, the episode loses that step."""
    place: str | None = None
    """Its group in a space, such as `right_arm_joints`, or `right_arm_joints[2]` to start later."""
    names: Annotated[tuple[Annotated[str, Field(min_length=1)], ...], ONE_OR_MORE] | None = None
    """A name for each column that the piece gives, in place of those in the file."""
    kind: Kind | None = None
    """A target or position (`absolute`, the default), a change a step, a velocity, or a gripper."""

    @property
    def picks_by_name(self) -> bool:
        return any(isinstance(column, str) for column in self.columns or ())

    @model_validator(mode="after")
    def _check_steps(self) -> Self:
        if self.clip and self.clip[0] > self.clip[1]:
            raise ValueError("`clip` should be the lowest value and then the highest")
        if self.pad and not self.shift:
            raise ValueError("`pad` fills what `shift` leaves empty, and there is no shift")
        if self.names and len(set(self.names)) < len(self.names):
            raise ValueError("`names` has a name twice")
        if self.rotation and self.columns and not self.picks_by_name:
            form, given = self.rotation.source, len(self.columns)
            if given != rotations.WIDTHS[form]:
                raise ValueError(f"'{form}' takes {rotations.WIDTHS[form]} columns, not {given}")
        return self


Pieces = Annotated[tuple[Annotated[Piece, text_as("key")], ...], ONE_OR_MORE, Field(min_length=1)]


class ShiftedState(Settings):
    """An action that is the state of another step."""

    source: Literal["state"] = Field(alias="from")
    """The action has the pieces of `state`."""
    shift: int = 0
    """Step t takes the state of step t + `shift`."""
    pad: Pad | None = None
    """What stands in for a state that the shift lacks. Without it, the episode loses that step."""

    def of(self, piece: Piece) -> Piece:
        shift = piece.shift + self.shift
        pad = (self.pad or piece.pad) if shift else None
        return piece.model_copy(update={"shift": shift, "pad": pad})


class CameraChoice(Settings):
    """The camera that plays a role, and how its pixels are stored if not as the others' are."""

    name: str
    """The camera's name in the recording."""
    channel_order: ChannelOrder | None = None
    """The order in which this camera's colours are stored."""
    flip: Flip | None = None
    """How this camera's frames are stored mirrored."""


class Instruction(Settings):
    """The key that holds the instruction, or the text to give every episode."""

    key: str | None = None
    """An array, whose first step is read, or an attribute."""
    text: str | None = None
    """The same text for every episode."""
    by_id: dict[str, str] | None = None
    """Text for the episodes whose id matches a pattern. It comes before the other two."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.key is not None and self.text is not None:
            raise ValueError("give `key` or `text`, not both")
        return self


class StillStart(Settings):
    """The array to watch, and how far it may stray from its first row and still be at rest."""

    key: str
    """The recorded array to watch."""
    tolerance: NonNegativeFloat
    """The episode starts one step before a column first strays further than this."""


class Condition(Settings):
    """A test of an array or an attribute. With no comparison, the value must be true."""

    key: str
    """An array with one value a step, or an attribute of the episode."""
    at: Literal["first", "last", "any", "all"] = "last"
    """The steps at which the test must hold."""
    equals: bool | int | float | str | None = None
    """The text, number or flag that the value must equal."""
    above: float | None = None
    """The value must be greater than this."""
    below: float | None = None
    """The value must be less than this."""
    width: PositiveInt | None = None
    """Tests only that the array is there, with this many columns at every step."""

    @model_validator(mode="after")
    def _check_tests(self) -> Self:
        bounded = self.above is not None or self.below is not None
        if bounded + (self.equals is not None) + (self.width is not None) > 1:
            raise ValueError("give one of `equals`, `width`, or the bounds `above` and `below`")
        return self


class Clock(Settings):
    """When the steps of a bag happen, and which message of each topic a step takes."""

    topic: str | None = None
    """A step at each message of this topic. By default the slowest camera, else the state's."""
    rate: PositiveFloat | None = None
    """Or this many steps a second."""
    time: Literal["header", "log"] | None = None
    """The messages' own stamps, or when they were logged. By default `header` where it is sound."""
    method: Literal["previous", "nearest", "linear"] = "previous"
    """`previous` takes the latest message at or before the step. The others look ahead."""
    max_age: PositiveFloat | None = None
    """Seconds after which a message is too old; by default five of its topic's median intervals."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.topic is not None and self.rate is not None:
            raise ValueError("give `topic` or `rate`, not both")
        return self


class EpisodeSplit(Settings):
    """Where a long bag is split into episodes."""

    split_on: str | None = None
    """A topic whose messages mark the episodes."""
    gap: PositiveFloat | None = None
    """Or a silence of more than this many seconds."""

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if (self.split_on is None) == (self.gap is None):
            raise ValueError("give one of `split_on` and `gap`")
        return self


Episodes = Annotated[
    Annotated[str, Tag("<pattern>")] | Annotated[EpisodeSplit, Tag("<split>")],
    Discriminator(lambda value: "<pattern>" if isinstance(value, str) else "<split>"),
]


class Recipe(Settings):
    """Whatever a recipe leaves out follows the conventions of the dataset's layout."""

    extends: str | None = None
    """A catalogue recipe, whose keys hold wherever this one does not give its own."""
    description: str = ""
    """Free text."""
    episodes: Episodes | None = None
    """A pattern for the HDF5 groups that are episodes, or where a bag splits into episodes."""
    clock: Annotated[Clock, text_as("topic")] | None = None
    messages: str | None = None
    """A folder of `.msg` files, for a bag that lacks the definitions of its own types."""
    recover: bool = False
    """Read the whole messages of a bag that was cut off, in place of refusing it."""
    widths: dict[str, PositiveInt] | None = None
    """How many columns each key must have, so that another robot's data is refused."""
    state: Pieces | None = None
    """A key, a piece, or a list of them, joined in order."""
    action: Pieces | None = None
    """As for `state`, or `{from: state, shift: 1}` for the next step's state."""
    cameras: dict[str, Annotated[CameraChoice, text_as("name")]] | None = None
    """The camera that plays each role. Others are left out."""
    channel_order: ChannelOrder | None = None
    """The order in which all cameras' colours are stored."""
    flip: Flip | None = None
    """How all cameras' frames are stored mirrored."""
    instruction: Annotated[Instruction, text_as("key")] | None = None
    """A key, `{text: TEXT}`, or `{by_id: {PATTERN: TEXT}}`."""
    control_hz: PositiveFloat | None = None
    """Steps a second."""
    trim_still_start: StillStart | None = None
    keep_if: Annotated[tuple[Annotated[Condition, text_as("key")], ...], ONE_OR_MORE] = ()
    """Conditions that an episode must all meet."""
    min_steps: PositiveInt | None = None
    """Drops a recording that is shorter, before anything is trimmed."""
    exclude: Patterns = ()
    """Patterns for the ids of episodes to drop."""

    @model_validator(mode="before")
    @classmethod
    def _extend(cls, given: Any) -> Any:
        """Spell the base out, so that what an output records stands by itself."""
        if not isinstance(given, Mapping) or given.get("extends") is None:
            return given
        if (name := str(given["extends"])) not in catalogue_names():
            advice = suggest(name, catalogue_names()).removesuffix(".")
            raise ValueError(f"`extends`: the catalogue has no '{name}'. {advice}")
        merged = {**read_yaml(CATALOGUE / f"{name}.yaml")[0], **given, "extends": None}
        return {key: value for key, value in merged.items() if value is not None}

    @field_validator("action", mode="before", json_schema_input_type=Pieces | ShiftedState)
    @classmethod
    def _spell_out(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, Mapping) or "from" not in value:
            return value
        shifted = ShiftedState.model_validate(value)
        if "state" not in info.data:  # Its own fault is being reported.
            return None
        if info.data["state"] is None:
            raise ValueError("`from: state` needs the recipe to say what `state` is")
        return [shifted.of(piece) for piece in info.data["state"]]

    @model_validator(mode="after")
    def _check_widths(self) -> Self:
        read = {piece.key for piece in self.pieces}
        if unread := [key for key in self.widths or () if key not in read]:
            raise ValueError(f"`widths` names '{unread[0]}', which is in neither state nor action")
        return self

    @property
    def pieces(self) -> tuple[Piece, ...]:
        """Those of the state, and then those of the action."""
        return (self.state or ()) + (self.action or ())

    @property
    def groups(self) -> str | None:
        """The pattern for the HDF5 groups that are episodes."""
        return self.episodes if isinstance(self.episodes, str) else None

    def content(self) -> dict[str, Any]:
        """Give the whole recipe as JSON, from which `load_recipe` makes it again."""
        return self.model_dump(mode="json", exclude_defaults=True, by_alias=True)

    def record(self) -> dict[str, Any]:
        """Give what outputs compare to tell whether they are stale.

        It leaves out each piece's `kind`, which changes no value by itself.
        """
        content = self.content()
        for piece in (*content.get("state", ()), *content.get("action", ())):
            piece.pop("kind", None)
        return content

    def anchored(self, base: Path) -> "Recipe":
        """Make the path in `messages` absolute."""
        if self.messages is None:
            return self
        folder = os.path.abspath(base / Path(self.messages).expanduser())
        return self.model_copy(update={"messages": folder})


RecipeSource = str | Path | dict[str, Any] | Recipe


def load_recipe(recipe: RecipeSource, base: Path = Path()) -> Recipe:
    """Take a recipe from the catalogue by name, from a YAML file, or from its own content."""
    if isinstance(recipe, Recipe):
        return recipe
    if isinstance(recipe, dict):
        return check_settings(Recipe, recipe, "The recipe").anchored(base)
    file = find_config(str(recipe), kind="recipe", shipped=CATALOGUE, base=base)
    return load_settings(Recipe, file).anchored(file.parent)
