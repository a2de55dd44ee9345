"""The bodies of requests and answers, with their limits."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, StrictInt

MAX_K = 1000
MAX_HISTORY = 10_000
MAX_FILTER = 100_000
MAX_COLUMNS = 20

Text = Annotated[str, Field(max_length=1000)]
Value = Annotated[str, Field(max_length=1000, strict=True)] | bool | StrictInt | FiniteFloat | None
Values = Value | Annotated[list[Value], Field(max_length=MAX_K)]
Test = Literal["is", "not", "has", "min", "max", "above", "below"]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    k: int | None = Field(None, ge=1, le=MAX_K, description="The length of the list: 10, or all `candidates`.")
    allow: list[str] | None = Field(None, max_length=MAX_FILTER, description="Only these items. `[]` allows none.")
    block: list[str] | None = Field(None, max_length=MAX_FILTER, description="Never these items.")
    where: dict[Text, dict[Test, Values] | Values] | None = Field(
        None, max_length=MAX_COLUMNS, description='As in {"category": "Kitchen", "price": {"max": 20}}.'
    )
    cap: dict[Text, Annotated[int, Field(ge=1, le=MAX_K)]] | None = Field(
        None, max_length=MAX_COLUMNS, description='The most items that share a value, as in {"parent": 1}.'
    )
    candidates: list[Text] | None = Field(None, max_length=MAX_K, description="Rank these items, and drop none.")
    with_: list[Text] | None = Field(
        None, alias="with", max_length=MAX_COLUMNS, description="Columns of the catalogue to add, or `reason`."
    )
    unknown: Literal["popular", "error"] = Field("popular", description="`error` refuses unknown ids.")

    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _Request.model_fields}


class UserRequest(_Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"user": "196", "history": [], "k": 10}]})

    user: Text | None = Field(None, description="One whom the run does not know gets what is popular.")
    history: list[Text] | None = Field(None, max_length=MAX_HISTORY, description="Items taken since the training.")
    exclude: Literal["known", "train+valid", "train", "none"] = Field("known", description="`none` allows repeats.")


class ItemRequest(_Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"item": "50", "k": 10}]})

    item: Text


class Item(BaseModel):
    model_config = ConfigDict(extra="allow")

    item_id: str
    score: float


class Answer(BaseModel):
    items: list[Item]
    basis: Literal["user", "history", "popular", "item"]
    skipped: list[str] = Field(description="The request's unknown item ids.")


class Health(BaseModel):
    status: Literal["ok", "stale"] = Field(description="`stale` if a newer run could not be read.")
    run: str
    model: str
    users: int
    items: int
    index_recall: float | None = Field(description="The share of the best items that the index finds, if there is one.")
