"""The options of `prepare`. The command line's flags and help come from here."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo

from recbole_mm.errors import UserError, suggestion
from recbole_mm.io.files import comma_list, text_encoding

Split = Literal["random", "user_time", "global_time", "leave_one_out", "column"]


def _listed(value: Any) -> Any:
    if isinstance(value, dict):
        return [f"{name}={source}" for name, source in value.items()]
    return value if isinstance(value, list | tuple) else [value]


def _by_commas(value: Any) -> Any:
    return comma_list(value.strip("[]")) if isinstance(value, str) else _listed(value)


def _by_name(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    pairs = [str(entry).rpartition("=") for entry in _by_commas(value)]
    if not all(name for name, _, _ in pairs) or len({name.strip() for name, _, _ in pairs}) < len(pairs):
        raise ValueError("write each kind once, as in view=1,purchase=5")
    return {name.strip(): weight for name, _, weight in pairs}


def _existing(path: Path, info: ValidationInfo) -> Path:
    if path not in (info.context or ()) and not path.expanduser().exists():
        raise ValueError(f"{path} does not exist")
    return path.expanduser()


def _encoding(entry: str) -> str:
    text_encoding(entry.rpartition("=")[2])
    return entry


def _folder_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise ValueError("a name has up to 100 letters, digits, '_', '-' and '.'; the folder it goes in is --data_path")
    return name


Paths = Annotated[list[Annotated[Path, AfterValidator(_existing)]], BeforeValidator(_listed), Field(max_length=2)]
Names = Annotated[list[str], BeforeValidator(_by_commas)]
Share = Annotated[float, Field(gt=0)]

REPEATABLE = ("interactions", "items", "images", "vectors", "vector_ids", "encoding")


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    interactions: Paths = Field(
        min_length=1, description="a table, or a folder of Parquet files or of LATTICE's splits; twice for two domains"
    )
    dataset: Annotated[str, AfterValidator(_folder_name)] = Field(description="the name of the new dataset")
    data_path: Annotated[Path, AfterValidator(Path.expanduser)] = Field(
        Path("dataset"), description="the folder of datasets"
    )
    overwrite: bool = Field(False, description="replace a dataset that `prepare` wrote before")

    items: Paths = Field([], description="a table with a row per item")
    images: Paths = Field([], description="a folder of pictures named by item id")
    vectors: Annotated[list[str | Path], BeforeValidator(_listed)] = Field(
        [], description="NAME=SOURCE: ready vectors in a .npy, .npz or .pt file, a table, or a column of --items"
    )
    vector_ids: Paths = Field([], description="the item id of each row of a matrix (default: FILE.ids)")

    user_column: str | None = Field(None, description="the column of user ids")
    item_column: str | None = Field(None, description="the column of item ids")
    rating_column: str | None = Field(None, description="the column of ratings, or none")
    time_column: str | None = Field(
        None, description="the column of timestamps or dates, row if the order of the rows is the time, or none"
    )
    split_column: str | None = Field(None, description="the column that says train, valid or test, or none")
    domain_column: str | None = Field(None, description="the column that names each row's domain, or none")
    event_column: str | None = Field(None, description="the column of each event's kind, such as view, or none")
    quantity_column: str | None = Field(None, description="the column of quantities, or none; 0 or less is no positive")
    weight_column: str | None = Field(
        None, description="the column of each row's weight or 0/1 label, or none; 0 or less is no positive"
    )
    undone_columns: Names | None = Field(
        None, min_length=1, description="A,B: the columns that mark cancelled or refunded rows, or none"
    )
    order_column: str | None = Field(None, description="the column of orders, which keeps rows with no user as baskets")
    item_key: str | None = Field(None, description="the id column of --items")
    text_columns: Names | None = Field(None, description="A,B: the columns of --items that make the text, or none")
    listed_column: str | None = Field(None, description="the column of --items with the date of listing, or none")
    columns: Names | None = Field(None, description="user,item,...: the columns of interactions that have no header")
    items_header: Names | None = Field(None, description="item,title,...: the columns of --items, if it has no header")
    time_format: str | None = Field(None, description="the strptime format of dates, such as %d/%m/%Y")
    item_separator: str | None = Field(
        None, min_length=1, description="what stands between the ids, if a cell lists several items; or none"
    )
    encoding: Annotated[list[Annotated[str, AfterValidator(_encoding)]], BeforeValidator(_listed)] = Field(
        [], description="FILE=NAME: the encoding of one text file; or NAME: that of all others (default: UTF-8)"
    )
    quoted: bool | None = Field(
        None, description="whether quotes enclose cells (default: yes, but for tab-separated files)"
    )

    domains: Names | None = Field(None, min_length=2, max_length=2, description="SOURCE,TARGET: the two domains")
    only_shared_users: bool = Field(False, description="keep only the users of both domains")
    guest_ids: Names | None = Field(
        None, description="A,B: the user ids that stand for no user, or none (default: one that is plainly everyone)"
    )
    crawler_ids: Names | None = Field(
        None, description="A,B: the users who are not scored, or none (default: those far busier than all others)"
    )
    placeholder_items: Names | None = Field(
        None, description="A,B: the item ids that stand for no item, or none (default: (not set) and the like)"
    )
    event_weights: Annotated[dict[str, Annotated[float, Field(ge=0, le=1e30)]], BeforeValidator(_by_name)] = Field(
        {}, description="view=1,purchase=5: the worth of kinds of events (default: 1, and 0 for returns and the like)"
    )
    target_events: Names | None = Field(
        None, min_length=1, description="A,B: the kinds of events that count as success; all kinds are learnt from"
    )
    min_rating: float | None = Field(None, description="keep ratings of at least this")
    k_core: Annotated[list[Annotated[int, Field(ge=0)]], BeforeValidator(_by_commas)] = Field(
        [], max_length=2, description="K, or USERS,ITEMS: the fewest interactions that each must have"
    )
    split: Split | None = Field(
        None,
        description="random, user_time, global_time, leave_one_out or column "
        "(default: column if there is one, else global_time if there are times, else random)",
    )
    ratios: Annotated[tuple[Share, Share, Share], BeforeValidator(_by_commas)] = Field(
        (0.8, 0.1, 0.1), description="the shares of training, validation and test"
    )
    split_seed: int = Field(2020, ge=0, lt=2**63, description="the seed of a random split")

    text_encoder: str | Path | None = Field(None, description="tfidf (the default), or a sentence-transformers model")
    image_encoder: str | Path | None = Field(None, description="a Hugging Face vision model or folder")
    encode_afresh: bool = Field(False, description="with --overwrite: reuse neither vectors nor the fitted TF-IDF")
    batch_size: int = Field(32, ge=1, description="items encoded at a time")
    device: str | None = Field(None, description="where encoders run (default: the GPU if there is one)")
    max_shared: int = Field(
        10, ge=0, description="a picture or ready vector that more items share is a placeholder; 0 keeps them all"
    )
    max_unsold: int = Field(1_000_000, ge=0, description="the most items without a positive event that get vectors")
    vector_format: Literal["auto", "atomic", "npy"] = Field("auto", description="atomic, npy, or auto: npy if large")

    @property
    def input_paths(self) -> list[Path]:
        """All files and folders that are read."""
        sources = [str(entry) for entry in self.vectors] + [str(entry).partition("=")[2] for entry in self.vectors]
        named = [Path(name).expanduser() for name in (*sources, self.text_encoder, self.image_encoder) if name]
        named += [path.with_suffix(".ids") for path in named if path.is_file()]
        return [*self.interactions, *self.items, *self.images, *self.vector_ids, *filter(Path.exists, named)]

    @property
    def encodings(self) -> dict[Path | None, str]:
        """The encoding of each named file, by its resolved path, and under None that of the others."""
        found: dict[Path | None, str] = {}
        for file, _, name in (entry.rpartition("=") for entry in self.encoding):
            path = Path(file).expanduser().resolve() if file else None
            if path and path not in map(Path.resolve, self.input_paths):
                raise UserError(f"--encoding={file}={name}: {file} is not one of the input files.")
            if found.setdefault(path, text_encoding(name)) != text_encoding(name):
                raise UserError(f"--encoding is given twice for {file or 'all files'}. Write --encoding=FILE=NAME.")
        return found

    @classmethod
    def of(cls, in_memory: Collection[Path] = (), /, **given: Any) -> "Options":
        """Validate the options. None leaves one at its default. The names `in_memory` need not be files."""
        try:
            return cls.model_validate(
                {name: value for name, value in given.items() if value is not None}, context=in_memory
            )
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            if first["type"] == "extra_forbidden":
                raise UserError(f"`prepare` has no option {name!r}.{suggestion(name, cls.model_fields)}") from None
            raise UserError(f"--{name}: {first['msg'].removeprefix('Value error, ')}.") from None
