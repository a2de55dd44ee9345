"""The arrays of run folders of formats 1 and 2, as those of the current format that give the same lists."""

from dataclasses import asdict, replace

import numpy as np

from recbole_mm.bundle.bundle import TRAIN, Bundle, Known
from recbole_mm.bundle.encoders import ModelEncoder, SumEncoder
from recbole_mm.events.clock import Clock
from recbole_mm.events.histories import Histories
from recbole_mm.events.kinds import Kinds, UsualEvent
from recbole_mm.events.ragged import Ragged
from recbole_mm.events.table import Table
from recbole_mm.io.arrays import Arrays, as_array, from_array, grouped, in_group
from recbole_mm.reranking.reranker import NEXT_PERIOD
from recbole_mm.reranking.scorer import Scorer
from recbole_mm.reranking.signals import Signals

_RENAMED = {
    **{name: name for name in ("users", "items", "popular")},
    **{f"known_{name}": f"known/{name}" for name in ("offsets", "items", "splits")},
    **{f"index_{name}": f"index/{name}" for name in ("centres", "cell_of", "probes", "recall")},
    "history_map": "encoder/history_map",
    "history_rows": "encoder/exact_rows",
    "abroad_rows": "encoder/other_rows",
    "abroad_visitors": "visitors",
    "abroad_offsets": "other_items/offsets",
    "abroad_items": "other_items/items",
}
_SEQUENTIAL_MODELS = ("SASRec", "GRU4Rec")

# Format 2 stacked its tables, and its scorers read their features by position.
_TABLES = ("ease", "together", "alike", "two_hops", "around")
_OTHER_TABLES = ("together", "alike", "two_hops")
_HABITS = ["own", "own_amount", "own_lately", "own_age"]
_HABITS += ["user_empty", "user_idle", "user_tenure", "user_lately", "user_repeats"]


def in_released_order(histories: Histories) -> Histories:
    """Among events of one time, and without times among all, format 2 took the item of the lowest number as latest."""
    times = np.zeros(len(histories.items)) if histories.times is None else histories.times
    return histories.rearranged(histories.offsets, np.lexsort((-histories.items, times, histories.owners)))


def as_released(bundle: Bundle) -> Bundle:
    """For a run of format 1 or 2 that is written again: a request gets from it what it got before."""
    usual_event = UsualEvent(weight=bundle.usual_event.weight, now=bundle.usual_event.now)
    if bundle.stages.second is None:  # it kept neither times nor repeats
        items = bundle.stages.histories.distinct()
        bundle = replace(
            bundle, stages=replace(bundle.stages, histories=Histories.of(items.owners, items.items, items.n_lists))
        )
    return replace(bundle, kinds=Kinds(), usual_event=usual_event, default_exclude="known", fewest_users=0)


def vectors(old: Arrays, old_signals: Arrays, model: str) -> Arrays:
    """`vectors.npz`. The events of a run were in its `signals.npz`, if it had one."""
    arrays = {new: old[name] for name, new in _RENAMED.items() if name in old}
    items, train = arrays["items"], Known(**in_group(arrays, "known")).up_to(TRAIN)
    counts = np.bincount(train.items, minlength=len(items))
    arrays.setdefault("popular", (counts / counts.max()).astype(np.float32))  # format 1 had no times
    arrays.setdefault("visitors", items[:0])
    arrays["newness"] = np.zeros(0, np.int8)

    histories, usual_event = Histories.of(train.owners, train.items, train.n_lists), UsualEvent()
    if "histories_items" in old_signals:
        events = Ragged(old_signals["histories_offsets"][1:], old_signals["histories_items"])  # user 0 was padding
        times, weights = old_signals.get("histories_times"), old_signals["histories_weights"]
        histories = in_released_order(Histories.of(events.owners, events.items, events.n_lists, times, weights))
        now = 0.0 if times is None else float(old_signals["signals_clock"][-1])
        usual_event = UsualEvent(weight=float(old_signals["signals_mean_weight"]), now=now)
    arrays |= grouped("histories", {"offsets": histories.offsets, **histories.columns})

    about = {
        "unsold_ids": [],
        "kinds": asdict(Kinds()),
        "usual_event": asdict(usual_event),
        "default_exclude": "known",
        "fewest_users": 0,
        "encoder": (ModelEncoder if model in _SEQUENTIAL_MODELS else SumEncoder).__name__,
        "link_powers": (float(old["link_power"]), None) if "link_power" in old else None,
    }
    if "link_power" in old:
        power = float(old["link_power"])
        rows = Ragged(old["link_offsets"], old["link_rows"])
        shares = old.get("link_shares", rows.lengths[rows.owners].astype(np.float32) ** np.float32(-power))
        n_rows, width = old["link_items"].shape
        table = Table(np.arange(n_rows + 1) * width, old["link_items"].ravel(), old["link_weights"].ravel())
        arrays |= grouped("link_shares", {"offsets": rows.offsets, "items": rows.items, "values": shares})
        arrays |= grouped("link_table", {"offsets": table.offsets, **table.columns})
    return arrays | {"about": as_array(about)}


def _unstacked(old: Arrays, prefix: str, names: tuple[str, ...]) -> dict[str, Table]:
    if f"{prefix}data" not in old:
        return {}
    stacked = Table(old[f"{prefix}indptr"], old[f"{prefix}indices"], old[f"{prefix}data"])
    return dict(zip(names, map(stacked.take, np.split(np.arange(stacked.n_lists), len(names))), strict=True))


def signals(old: Arrays) -> Arrays:
    """`signals.npz`."""
    clock = Clock(old["signals_clock"])
    found = Signals(
        dict(zip(old["signals_names"].tolist(), old["signals_items"], strict=True)),
        _unstacked(old, "signals_", _TABLES),
        _unstacked(old, "signals_crossing_", _OTHER_TABLES),
        clock,
        clock.has_times,
        float(old["signals_mean_weight"]),
    )
    scorer = _scorer({name: old[f"scorer_{name}"] for name in ("weights", "biases", "outputs")}, found)
    return grouped("signals", found.to_arrays()) | grouped(f"scorers/{NEXT_PERIOD}", scorer.to_arrays())


def scorers(old: Arrays, found: Signals) -> Arrays:
    """`scorers.npz`: the served scorer, and one for each of three folds."""
    arrays: Arrays = {}
    for number in range(4):
        arrays |= grouped(f"scorers/{NEXT_PERIOD}/{number}", _scorer(in_group(old, str(number)), found).to_arrays())
    return arrays


def _scorer(old: Arrays, found: Signals) -> Scorer:
    has_times = found.clock.has_times
    names = ["first", "length", *found.columns, "norm"]
    names += _HABITS if has_times else []
    names += ["ease", "together", "alike", "two_hops"]
    names += ["alike_lately", "around_lately"] if has_times else []
    names += ["cosine", "cosine_rare"]
    names += ["cosine_lately"] if has_times else []
    names += ["cosine_max", "cosine_rms"]
    names += [*(f"other_{table}" for table in _OTHER_TABLES), "other_length"] if found.other_tables else []
    if len(names) != old["weights"].shape[1]:
        raise ValueError("its scorer does not fit its signals")
    sources = {"own": 100, "first_stage": 100} | ({"trending": 100} if has_times else {"popular": 28})
    return replace(Scorer.neutral(sources), features=tuple(names), **old)  # type: ignore[arg-type]


def content(old: Arrays) -> Arrays:
    """`content.npz`."""
    about = from_array(old.pop("about"))
    kept = old | {"names": as_array(about["reduced"]), "texts": as_array(about["texts"])}
    return grouped("kept", kept) | {"columns": as_array(about["columns"])}
