"""All that is served of one domain, and its form as named arrays."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from recbole_mm.bundle.encoders import Encoder, ModelEncoder, SequenceEncoder, SumEncoder
from recbole_mm.bundle.first_stage import FirstStage
from recbole_mm.bundle.index import Index
from recbole_mm.bundle.stages import Stages
from recbole_mm.events.histories import Histories
from recbole_mm.events.kinds import Kinds, UsualEvent
from recbole_mm.events.links import Links
from recbole_mm.events.ragged import Ragged
from recbole_mm.events.table import Table
from recbole_mm.io.arrays import Arrays, as_array, from_array, grouped, in_group

TRAIN, VALID, TEST, FILTERED = range(4)
FEWEST_USERS = 5  # with fewer, what an item was taken with is mostly chance


@dataclass(frozen=True, eq=False)
class Known(Ragged):
    """Each user's distinct items."""

    splits: np.ndarray  # for each: TRAIN, VALID, TEST, or FILTERED if it is no positive or a filter left it out

    def up_to(self, split: int) -> Ragged:
        kept = self.where(self.splits <= split)
        return Ragged(kept.offsets, kept.items)


@dataclass(frozen=True, eq=False)
class Bundle:
    stages: Stages
    known: Known
    unsold_ids: list[str]  # they follow the ids of the trained items
    kinds: Kinds
    usual_event: UsualEvent
    default_exclude: str  # which of a user's own items the lists leave out, unless a request says otherwise
    fewest_users: int = FEWEST_USERS  # below which an item's nearest ones stand in for it in `together`

    def to_arrays(self) -> Arrays:
        """All but the second stage, which has a file of its own."""
        first = self.stages.first
        about = {
            "unsold_ids": self.unsold_ids,
            "kinds": asdict(self.kinds),
            "usual_event": asdict(self.usual_event),
            "default_exclude": self.default_exclude,
            "fewest_users": self.fewest_users,
            "encoder": type(first.encoder).__name__,
            "link_powers": (first.links.power, first.links.place_power) if first.links else None,
        }
        arrays = {name: getattr(first, name) for name in ("users", "visitors", "items", "popular", "newness")}
        arrays |= {"about": as_array(about)} | grouped("encoder", _encoder_arrays(first.encoder))
        lists = {"known": self.known, "histories": self.stages.histories, "other_items": self.stages.other_items}
        lists |= {"link_shares": first.links.shares, "link_table": first.links.table} if first.links else {}
        for name, own in lists.items():
            arrays |= grouped(name, {"offsets": own.offsets, **own.columns}) if own else {}
        return arrays | grouped("index", first.index.to_arrays() if first.index else {})

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        about, items, known = from_array(arrays["about"]), arrays["items"], Known(**in_group(arrays, "known"))
        links = None
        if about["link_powers"]:
            shares, table = (Table(**in_group(arrays, name)) for name in ("link_shares", "link_table"))
            links = Links(shares, table, *about["link_powers"])
        index_arrays, other_items = in_group(arrays, "index"), in_group(arrays, "other_items")
        first = FirstStage(
            arrays["users"],
            arrays["visitors"],
            _encoder(about["encoder"], in_group(arrays, "encoder"), items, known),
            arrays["popular"],
            arrays["newness"],
            links,
            Index.from_arrays(index_arrays, items) if index_arrays else None,
        )
        histories: dict[str, Any] = {"times": None} | in_group(arrays, "histories")
        stages = Stages(first, Histories(**histories), Ragged(**other_items) if other_items else None)
        kinds = about["kinds"] | {name: tuple(about["kinds"][name]) for name in ("names", "weights")}
        usual_event = UsualEvent(**about["usual_event"])
        defaults = about["default_exclude"], about["fewest_users"]
        return cls(stages, known, about["unsold_ids"], Kinds(**kinds), usual_event, *defaults)

    def fits(self, n_users: int, n_items: int, n_other_items: int) -> bool:
        """Whether the arrays fit each other, and so many trained users and items."""
        first, other_items = self.stages.first, self.stages.other_items
        width, n_people, n_unsold = first.users.shape[-1], n_users + len(first.visitors), len(self.unsold_ids)
        return bool(
            first.users.shape == (n_users, width)
            and first.visitors.shape[1:] == (width,)
            and first.items.shape == (n_items + n_unsold, width)
            and all(array.dtype == np.float32 and np.isfinite(array).all() for array in (first.users, first.items))
            and (first.n_sold, len(first.newness)) == (n_items, n_unsold)
            and _encoder_fits(first.encoder, n_items, n_other_items)
            and self.known.fits(n_users, n_items)
            and self.stages.histories.fits(n_users, n_items)
            and (other_items is None or other_items.fits(n_people, n_other_items))
            and (first.links is None or first.links.fits(n_people, n_items))
        )


def _encoder_arrays(encoder: Encoder) -> Arrays:
    if isinstance(encoder, SequenceEncoder):
        return {name: np.asarray(value) for name, value in vars(encoder).items() if name != "items"}
    if isinstance(encoder, SumEncoder):
        arrays = {name: getattr(encoder, name) for name in ("history_map", "exact_rows", "other_rows")}
        return {name: array for name, array in arrays.items() if array is not None}
    return {}


def _encoder(kind: str, arrays: Arrays, items: np.ndarray, known: Known) -> Encoder:
    if kind == SequenceEncoder.__name__:
        return SequenceEncoder(items, **arrays)
    if kind == SumEncoder.__name__:
        return SumEncoder(items, known.up_to(TRAIN), **arrays)
    return ModelEncoder(items)


def _encoder_fits(encoder: Encoder, n_items: int, n_other_items: int) -> bool:
    width = encoder.items.shape[1]
    if isinstance(encoder, SequenceEncoder):
        return encoder.places.shape[1:] == (width,) and encoder.inner.shape == encoder.outer.shape[::-1]
    if isinstance(encoder, SumEncoder):
        return (
            encoder.history_map.shape in ((2 * width + 1, width), (3, width))
            and (encoder.exact_rows is None or encoder.exact_rows.shape == (n_items, width))
            and (encoder.other_rows is None or encoder.other_rows.shape == (n_other_items, width))
        )
    return True
