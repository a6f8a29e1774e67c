"""What a profile may say."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Discriminator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    Tag,
    field_validator,
    model_validator,
)

from robofeed.hardware.settings import CanBus, Gpus
from robofeed.recipes.model import Patterns, Recipe
from robofeed.support.config import ONE_OR_MORE, Settings, Shorthand, text_as
from robofeed.support.remote.paths import as_path, is_url

DEMO_DATA = Path("runs/demo-data")
"""Where the shipped profiles look for episodes, and where those are generated when missing."""

RecipeChoice = Annotated[
    Annotated[str, Tag("<name>")] | Annotated[Recipe, Tag("<inline>")],
    Discriminator(lambda value: "<name>" if isinstance(value, str) else "<inline>"),
]
Size = Annotated[
    tuple[PositiveInt, PositiveInt],
    Shorthand(
        lambda size: (size, size) if type(size) is int else size, lambda _: {"type": "integer"}
    ),
]


class Length(Settings):
    """The episodes to select, by their number of steps."""

    min: NonNegativeInt = 0
    """The fewest steps."""
    max: PositiveInt | None = None
    """The most steps."""


class Tags(Settings):
    """The episodes to select, by the tags that their decisions give them."""

    include: Patterns = ()
    """Take only the episodes that have one of these tags."""
    exclude: Patterns = ()
    """Leave out the episodes that have one of these tags."""


TagChoice = Annotated[
    Tags,
    Shorthand(
        lambda tags: {"include": tags} if isinstance(tags, str | list | tuple) else tags,
        lambda _: {"type": ["string", "array"], "items": {"type": "string"}},
    ),
]


def _later(default: Any) -> Any:
    """Declare a key that dumps leave out at its default, so that older outputs stay fresh."""
    return Field(default=default, exclude_if=lambda value: value == default)


class DatasetSettings(Settings):
    """A dataset to add by its `path`, or one found below `root` to adjust by its `name`."""

    name: str | None = None
    """By default, its folder's."""
    path: str | None = None
    """A dataset or one file, looked for below `root` first."""
    format: str | None = None
    """In place of the format that is detected."""
    recipe: RecipeChoice | None = None
    """A catalogue name, a file, or a recipe's content."""
    weight: PositiveFloat = 1
    """Its weight in the mixture, which counts as `weight_by` says."""
    split: str | None = None
    """A split's name, or `all`. By default `train`, if there is one."""
    include: Patterns = ()
    """Shell-style patterns for the ids or files of the episodes to take."""
    exclude: Patterns = ()
    """Patterns of episodes to leave out, or a file from `robofeed check --exclude-list`."""
    length: Length = Length()
    decisions: str | None = None
    """A file of decisions on this dataset's episodes, which overrule those of the profile's."""
    tags: TagChoice | None = None
    """In place of the profile's `tags`."""

    @field_validator("name", mode="before", json_schema_input_type=str | int)
    @classmethod
    def _check_name(cls, name: Any) -> Any:
        text = str(name) if type(name) is int else name
        if isinstance(text, str) and not re.fullmatch(r"[^./\0][^/\0]*", text):
            raise ValueError("a name becomes a folder's, so it has no slash and no leading dot")
        return text

    @model_validator(mode="after")
    def _check_identity(self) -> Self:
        if self.name is None and self.path is None:
            raise ValueError("a dataset needs a `path` or a `name`")
        return self


class SampleSettings(Settings):
    """The window of an episode that makes one training sample."""

    action_chunk: PositiveInt = 64
    """Rows of `action`, starting at the step."""
    state_history: PositiveInt = 64
    """Rows of `state`, ending at the step."""
    image_history: NonNegativeInt = 2
    """Frames for each camera. With 0, none is read."""
    image_size: Size | None = None
    """`[height, width]` to resize to, or one number for both."""
    min_steps: PositiveInt = 32
    """Shorter episodes give no samples."""
    max_steps: PositiveInt = 2048
    """A longer episode gives this many steps a pass."""
    rate: PositiveFloat | None = _later(None)
    """Steps a second, for every dataset; by default each one's own. It can only be lowered."""
    state_stride: PositiveInt = _later(1)
    """Steps from one row of `state` to the next."""
    action_stride: PositiveInt = _later(1)
    """Steps from one row of `action` to the next."""
    image_stride: PositiveInt = _later(1)
    """Steps from one frame to the next."""
    action_mode: Literal["absolute", "relative", "stepwise"] = _later("absolute")
    """Actions as recorded, relative to the state at the step, or each relative to the last."""
    absolute_dims: Annotated[tuple[int, ...], ONE_OR_MORE] = _later(())
    """Dimensions of the action that `action_mode` leaves as they are, such as grippers."""
    extras: Annotated[tuple[str, ...], ONE_OR_MORE] = _later(())
    """Recorded arrays to add as `sample["extras"][key]`, windowed like the state."""
    image_fit: Literal["stretch", "pad", "crop"] = _later("stretch")
    """How a frame of another aspect ratio is brought to `image_size`."""
    normalize: Literal["mean_std", "min_max", "quantile"] | None = _later(None)
    """The default of every loader's `normalize`, and of `PolicyIO`."""


class PreparedSettings(Settings):
    """How `feed: prepared` keeps its frames."""

    frames: Literal["raw", "lossless", "jpeg"] = "raw"
    """`raw` loads fastest, `lossless` is smaller, and `jpeg` is smallest but changes pixels."""
    quality: int | None = Field(default=None, ge=1, le=100)
    """Of `jpeg`."""

    @model_validator(mode="after")
    def _check_quality(self) -> Self:
        if self.quality is not None and self.frames != "jpeg":
            raise ValueError("`quality` is for `frames: jpeg`")
        return self


class BufferSettings(Settings):
    """The shuffle buffer's size, and what a trainer does when it runs low."""

    path: str | None = None
    """Its folder; by default `buffer` in `output`."""
    num_chunks: PositiveInt = 512
    """Folders of slots."""
    chunk_size: PositiveInt = 512
    """Slots in each folder. A slot holds one sample."""
    layout: Literal["native", "rdt"] = "native"
    """`rdt` writes the files that RDT's own trainer reads."""
    min_fill: float = Field(default=0.5, ge=0, le=1)
    """Below this share of clean slots, a trainer waits."""
    timeout: PositiveFloat = 300
    """Seconds that a trainer waits before it fails."""
    reuse: bool = False
    """Give drawn samples again instead of waiting."""
    steps_per_episode: PositiveInt | None = None
    """Steps to take, on average, each time that an episode is read; by default all."""

    @property
    def slots(self) -> int:
        return self.num_chunks * self.chunk_size


class PreflightSettings(Settings):
    """The hardware that a training job needs."""

    can: Annotated[tuple[CanBus, ...], ONE_OR_MORE] = ()
    """The CAN interfaces, each as it should be."""
    gpus: Gpus = Gpus()


class TrainSettings(Settings):
    """The training job."""

    command: tuple[str, ...] = ()
    """A list of words, or a line. No shell runs it, and `{python}` is robofeed's interpreter."""
    retries: NonNegativeInt = 0
    """How often a failed job is started again."""

    @field_validator(
        "command", mode="before", json_schema_input_type=str | list[str | float | bool | None]
    )
    @classmethod
    def _split_line(cls, command: Any) -> Any:
        return shlex.split(command) if isinstance(command, str) else command


class ClusterSettings(Settings):
    """A Dask cluster for statistics and conversion: one that runs, or a class that starts one."""

    address: str | None = None
    """The scheduler of a cluster that runs."""
    cluster_class: str | None = Field(default=None, alias="class")
    """The import path of a class that starts a cluster."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The keyword arguments of that class."""

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if (self.address is None) == (self.cluster_class is None) or (
            self.address and self.options
        ):
            raise ValueError("give an `address`, or a `class` with its `options`")
        return self


class IngestSettings(Settings):
    """For a folder that recordings keep arriving in."""

    every: float = Field(default=600, ge=1)
    """Seconds between the scheduled runs of `ingest`."""
    settle: float = Field(default=60, ge=0)
    """A file that changed within this many seconds is left for later."""
    check: bool = False
    """Check new episodes, and leave those with errors out of every stage."""


class Profile(Settings):
    """A training mixture, and where its results go."""

    name: str = ""
    """Names its runs, artifacts and deployments; by default the file's name."""
    root: str | None = None
    """Takes every dataset at or below this folder or `s3://` URL."""
    datasets: tuple[Annotated[DatasetSettings, text_as("path")], ...] = ()
    """Datasets to add, or to adjust among those below `root`."""
    only_named: bool = False
    """Take only the entries of `datasets`, with `root` as the base of their paths."""
    recipe: RecipeChoice | None = None
    """For the datasets that name none: a catalogue name, a file, or a recipe's content."""
    exclude: Patterns = ()
    """Patterns of episodes to leave out, or a file from `robofeed check --exclude-list`."""
    decisions: str | None = None
    """A file of decisions on episodes, such as `robofeed review` writes."""
    tags: TagChoice | None = None
    """Select episodes by their tags: a list to take, or `include` and `exclude`."""
    space: str | None = None
    """Needed where the robots' widths differ: `rdt128`, a file, or `pad`."""
    weight_by: Literal["episode", "step"] = "episode"
    """A share follows a dataset's weight times its mean length (`episode`), or its weight alone."""
    val_fraction: float = Field(default=0, ge=0, lt=1)
    """The share of episodes held out of the samples, the buffer and the statistics."""
    seed: NonNegativeInt = 0
    """Orders the samples."""
    sample: SampleSettings = SampleSettings()
    feed: Literal["source", "store", "buffer", "prepared"] = "source"
    """What `robofeed train` prepares for the trainer to read."""
    prepared: PreparedSettings = PreparedSettings()
    output: str = ""
    """The folder for statistics, stores, the buffer and training runs; by default `runs/NAME`."""
    results: str | None = None
    """Another place, such as a bucket, for statistics, reports and stores."""
    storage_options: dict[str, dict[str, Any]] = Field(default={}, exclude=True, repr=False)
    """A bucket's endpoint and credentials, under their scheme, as in `s3: {anon: true}`."""
    buffer: BufferSettings = BufferSettings()
    preflight: PreflightSettings = PreflightSettings()
    train: TrainSettings = TrainSettings()
    cluster: Annotated[ClusterSettings, text_as("address")] | None = None
    ingest: IngestSettings | None = None
    frozen: str | None = None
    """A run's `episodes.parquet`: take exactly those episodes. `robofeed train` writes this key."""
    _default_settings: DatasetSettings = PrivateAttr(DatasetSettings(name="any"))

    @field_validator("storage_options", mode="before")
    @classmethod
    def _check_storage(cls, given: Any) -> Any:
        """Refuse a wrong shape here, as pydantic's own message would quote the secrets."""
        if not isinstance(given, dict) or not all(
            isinstance(options, dict) and all(isinstance(key, str) for key in (scheme, *options))
            for scheme, options in given.items()
        ):
            raise ValueError("give options under their scheme, as in `s3: {anon: true}`")
        return given

    @model_validator(mode="after")
    def _check_data(self) -> Self:
        if not self.root and not self.datasets:
            raise ValueError("a profile needs `root` or `datasets`, to say where the data is")
        if not self.root and (nameless := [d.name for d in self.datasets if d.path is None]):
            raise ValueError(f"the dataset '{nameless[0]}' needs a `path`, as there is no `root`")
        return self

    @classmethod
    def for_path(cls, settings: DatasetSettings, **keys: Any) -> "Profile":
        """Make the profile that stands for a command's PATH, with settings for its datasets."""
        profile = cls(name=as_path(str(settings.path)).stem or "path", root=settings.path, **keys)
        profile._default_settings = settings
        return profile

    @property
    def default_settings(self) -> DatasetSettings:
        """The settings of a dataset below the root that has no entry in `datasets`."""
        return self._default_settings

    @property
    def stands_for_path(self) -> bool:
        """Whether this was made up for a command's PATH, and so has no place for results."""
        return not self.output

    @property
    def results_folder(self) -> Path:
        """Where statistics, reports and stores go. It may be in a bucket, and `output` is not."""
        return as_path(self.results or self.output)

    @property
    def stats_file(self) -> Path:
        return self.results_folder / "stats" / "stats.json"

    @property
    def checked_file(self) -> Path | None:
        """The results of `ingest.check`, if the selection is to read them."""
        in_force = self.ingest and self.ingest.check and not self.frozen
        return self.results_folder / "checks" / "episodes.parquet" if in_force else None

    @property
    def stats_cache(self) -> Path:
        return Path(self.output, "stats", "cache")

    @property
    def buffer_folder(self) -> Path:
        return Path(self.buffer.path or Path(self.output, "buffer"))

    @property
    def prepared_folder(self) -> Path:
        return Path(self.output, "prepared")

    @property
    def stores_folder(self) -> Path:
        return self.results_folder / "store"

    def store_folder(self, dataset: str) -> Path:
        return self.stores_folder / dataset

    @property
    def demo_data(self) -> Path | None:
        """The folder of generated episodes, if that is what this profile reads."""
        if not self.root or is_url(self.root):
            return None
        folders = (Path(self.root), Path(self.root).parent)
        return next((f for f in folders if f.parts[-2:] == DEMO_DATA.parts), None)
