"""The bodies of requests and answers, with their limits."""

import json
from typing import Annotated, Any, Literal, NotRequired, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    FiniteFloat,
    PrivateAttr,
    StrictInt,
    Tag,
)
from typing_extensions import TypedDict  # pydantic needs it before Python 3.12

from recbole_mm.errors import UserError

MAX_K = 1000
MAX_HISTORY = 10_000
MAX_CART = 100
MAX_FILTER = 100_000
MAX_COLUMNS = 20
MAX_TEXT = 1000


def _unchanged(values: list[Any]) -> list[Any]:
    return values


# pydantic keeps all other threads waiting until it calls Python, so it is made to after each long list.
_LET_OTHERS_RUN = AfterValidator(_unchanged)

Text = Annotated[str, Field(max_length=MAX_TEXT)]
# Each list stops at its first fault, since describing 100,000 of them would take a second.
Ids = Annotated[list[str], Field(max_length=MAX_FILTER, fail_fast=True), _LET_OTHERS_RUN]
Value = Annotated[str, Field(max_length=MAX_TEXT, strict=True)] | bool | StrictInt | FiniteFloat | None
Values = Value | Annotated[list[Value], Field(max_length=MAX_K, fail_fast=True), _LET_OTHERS_RUN]
Time = Annotated[FiniteFloat, Field(strict=True)] | Annotated[Text, Field(strict=True)]
Test = Literal["is", "not", "has", "min", "max", "above", "below"]
Basis = Literal["user", "history", "popular", "item"]


class ListRequest(BaseModel):
    """The options that every route for lists takes."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    k: int | None = Field(None, ge=1, le=MAX_K, description="The length of the list: 10, or all `candidates`.")
    allow: Ids | None = Field(None, description="Only these items. `[]` allows none.")
    block: Ids | None = Field(None, description="Never these items.")
    where: dict[Text, dict[Test, Values] | Values] | None = Field(
        None, max_length=MAX_COLUMNS, description='As in {"category": "Kitchen", "price": {"max": 20}}.'
    )
    cap: dict[Text, Annotated[int, Field(ge=1, le=MAX_K)]] | None = Field(
        None, max_length=MAX_COLUMNS, description='The most items that share a value, as in {"parent": 1}.'
    )
    candidates: list[Text] | None = Field(
        None, max_length=MAX_K, description="Rank all of these that pass the filters."
    )
    novelty: float | None = Field(None, ge=0, le=1, description="How far popular items give way to others that fit.")
    new_places: int | None = Field(None, ge=0, le=MAX_K, description="Places that are kept for new items.")
    with_: list[Text] | None = Field(
        None, alias="with", max_length=MAX_COLUMNS, description="Columns of the catalogue to add, or `reason`."
    )
    unknown: Literal["popular", "error"] = Field("popular", description="`error` refuses unknown ids.")

    _n_bytes: int = PrivateAttr(0)

    @property
    def n_bytes(self) -> int:
        """The size of the JSON that it was read from."""
        return self._n_bytes

    @classmethod
    def from_json(cls, content: bytes) -> Self:
        """In two steps, between which another thread can run."""
        body = cls.model_validate(json.loads(content))
        body._n_bytes = len(content)
        return body

    def options(self) -> dict[str, Any]:
        """As keywords of `Recommender`."""
        return {name: getattr(self, name) for name in ListRequest.model_fields}

    def field_for(self, option: str) -> str:
        """The field that an option of `Recommender` came from."""
        return "user" if option == "users" else option


class Event(TypedDict):
    item: Text
    time: NotRequired[Annotated[Time | None, Field(description="A number as in the export, or an ISO 8601 date.")]]
    event: NotRequired[Annotated[Text | None, Field(description="Its kind, such as `cart`.")]]


def _form_of(entry: object) -> str:
    return "event" if isinstance(entry, dict) else "id"


# Choosing the form first lets an error name the fault of that form alone.
Entry = Annotated[Annotated[Text, Tag("id")] | Annotated[Event, Tag("event")], Discriminator(_form_of)]
History = Annotated[list[Entry], Field(max_length=MAX_HISTORY, fail_fast=True)]


class UserRequest(ListRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"user": "196", "history": [], "k": 10}]})

    user: Text | None = Field(None, description="One whom the run does not know gets what is popular.")
    history: History | None = Field(None, description="Ids or events since the training, oldest first.")
    exclude: Literal["known", "target", "train+valid", "train", "none"] | None = Field(
        None, description="Which of the user's own items to leave out. By default, as the run was trained."
    )


class ItemRequest(ListRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"item": "50", "k": 10}]})

    item: Text | None = Field(None, description="Give this or `items`.")
    items: list[Text] | None = Field(None, max_length=MAX_CART, description="A cart, which gets one list.")
    user: Text | None = Field(None, description="The list leans to this user's taste, and leaves out their own items.")

    def cart(self) -> list[str]:
        if (self.item is None) == (self.items is None):
            raise UserError("items: give either `item` or `items`.")
        return [self.item] if self.item is not None else self.items or []

    def field_for(self, option: str) -> str:
        return "item" if option == "items" and self.items is None else super().field_for(option)


class Item(BaseModel):
    model_config = ConfigDict(extra="allow")

    item_id: str
    score: float


class Answer(BaseModel):
    items: list[Item]
    basis: Basis
    skipped: list[str] = Field(description="The request's unknown item ids.")
    run: str = Field(description="The name of the run that made the list.")
    request_id: str = Field(description="It is unique, and finds the answer in the trace.")


class Health(BaseModel):
    status: Literal["ok", "stale"] = Field(description="`stale` if a newer run or feed is not being served.")
    reason: str | None = Field(description="Why the status is `stale`.")
    run: str
    pinned: bool
    model: str
    users: int
    items: int
    index_recall: float | None = Field(description="The share of the best items that the index finds, if there is one.")
