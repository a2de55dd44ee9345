"""From weighed events to a split log: every event with its part, and one row for each positive pair."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recbole_mm.errors import UserError
from recbole_mm.preparation import filters
from recbole_mm.preparation.guests import crawlers_rows
from recbole_mm.preparation.importers.roles import ROW
from recbole_mm.preparation.importers.times import in_seconds, spelt
from recbole_mm.preparation.options import Options, Split
from recbole_mm.preparation.splitting import splits
from recbole_mm.preparation.summary import Summary

_PAIR_COLUMNS = ("user", "item", "domain", "rating", "time", "part")


@dataclass(frozen=True)
class SplitLog:
    events: pd.DataFrame  # in the file's order, with times in seconds where their unit can be told
    order: np.ndarray  # the events' positions by time
    pairs: pd.DataFrame  # the first positive event of each user and item, in the file's order


def _default_split(events: pd.DataFrame, options: Options) -> Split:
    if "part" in events:
        return "column"
    if "time" not in events:
        return "random"
    if options.time_column == ROW and not options.target_events:
        # In a file that lists one user after the other, the order says nothing about two users' events.
        users = events["user"].array.codes
        if np.count_nonzero(np.diff(users)) + 1 == len(pd.unique(users)):
            return "user_time" if "ratios" in options.model_fields_set else "leave_one_out"
    return "global_time"


def _chosen_split(events: pd.DataFrame, options: Options, summary: Summary) -> Split:
    split = options.split or _default_split(events, options)
    for flag in ("target_events", "crawler_ids"):
        if getattr(options, flag) and split != "global_time":
            raise UserError(f"--{flag} needs the global_time split, not {split}.")
    if "ratios" in options.model_fields_set and split in ("column", "leave_one_out"):
        raise UserError(f"--ratios has no effect on the {split} split. Choose another --split.")
    if "split_seed" in options.model_fields_set and split == "global_time":
        raise UserError("--split_seed has no effect on the global_time split. Add --split=random.")
    if split == "leave_one_out" and "time" not in events:
        summary.note(
            "There is no time column, so leave-one-out holds out random interactions. "
            f"--time_column={ROW} takes the order of the rows as the time."
        )
    return split


def _core_step(options: Options) -> str:
    steps = [f"{'/'.join(map(str, options.k_core))}-core"] * bool(options.k_core)
    return ", ".join(steps + ["shared users"] * options.only_shared_users)


def _cuts(
    events: pd.DataFrame, positives: np.ndarray, options: Options, summary: Summary
) -> tuple[np.ndarray, np.ndarray]:
    """Return the last of the `positives` in training and in validation, and a mark on the rows of crawlers."""
    times = events["time"].to_numpy()
    first_cut, _ = splits.cut_events(times[positives], options.ratios)
    is_crawler = crawlers_rows(events, positives[first_cut + 1 :], options, summary)
    positives = positives[~is_crawler[positives]]
    if not len(positives) or times[positives[0]] == times[positives[-1]]:
        raise UserError("All positive events have the same time, so no --ratios can cut them. Give --split=random.")
    return positives[list(splits.cut_events(times[positives], options.ratios))], is_crawler


def split_log(events: pd.DataFrame, options: Options, summary: Summary, time_is_noticed: bool) -> SplitLog:
    """Under `global_time` the cuts come first, and the filters see and remove only what is before the first."""
    summary.split = split = _chosen_split(events, options, summary)
    weights = events.pop("weight").to_numpy()
    times = events["time"].to_numpy() if "time" in events else None
    ranked = order = np.arange(len(events)) if times is None else filters.stable_order(times)
    columns = [name for name in _PAIR_COLUMNS if name in events and not events[name].hasnans]
    if split == "random" and time_is_noticed:  # a random split does not depend on whether dates were noticed
        ranked = np.arange(len(events))
        columns.remove("time")
    elif split == "column":
        ranked = order[np.argsort(events["part"].to_numpy()[order], kind="stable")]
    elif split == "global_time":
        assert times is not None
        cuts, is_crawler = _cuts(events, order[weights[order] > 0], options, summary)
        events["part"] = (times > times[cuts[0]]).astype(np.int8) + (times > times[cuts[1]])
        columns.append("part")
        if is_crawler.any():
            events["guest"] = events.get("guest", False) | is_crawler
            ranked = order[~(is_crawler & (events["part"].to_numpy() > 0))[order]]

    pair_of = filters.pair_numbers(events)
    firsts = filters.first_of_each(pair_of, ranked[weights[ranked] > 0])
    summary.step("without repeats", events, firsts)
    if step := _core_step(options):
        counted = events["part"].to_numpy() == 0 if split == "global_time" else np.ones(len(events), bool)
        per_user, per_item = (options.k_core[0], options.k_core[-1]) if options.k_core else (0, 0)
        ids = events.filter(["user", "item", "domain"])[firsts & counted]
        kept = filters.core(ids, per_user, per_item, options.only_shared_users).index
        summary.require(step, len(kept))
        survives = np.zeros(len(events), bool)
        survives[pair_of[kept]] = True
        weights = np.where(counted & ~survives[pair_of], np.float32(0), weights)
        firsts = filters.first_of_each(pair_of, ranked[weights[ranked] > 0])
        summary.step(step + " in training" * (split == "global_time"), events, firsts)

    pairs = pd.DataFrame({name: events[name].array[firsts] for name in columns}, copy=False)
    if split not in ("column", "global_time"):
        pairs["part"] = splits.by_user(pairs, split, options.ratios, options.split_seed)
    if split != "global_time":
        parts = np.full(len(events), -1, np.int8)
        parts[pair_of[firsts]] = pairs["part"]
        events["part"] = np.where(parts[pair_of] >= 0, parts[pair_of], events.get("part", np.int8(0)))
    events["weight"] = weights
    if times is not None:
        seconds = in_seconds(times)
        events["time"] = times.astype(np.float64) if seconds is None else seconds
        summary.time_unit = "other" if seconds is None else "seconds"
        if split == "global_time":
            summary.cuts = events["time"].to_numpy()[cuts].tolist()
            ends = [spelt(cut, seconds is not None) for cut in summary.cuts]
            summary.inputs.append(f"  training ends at {ends[0]}, and validation at {ends[1]}")
    return SplitLog(events, order, pairs)
