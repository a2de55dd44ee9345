"""Traces, metrics, and what happened after the answers."""

import gzip
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import planted
import pytest
from servers import ask, metrics, running, wait_until

import recbole_mm
from recbole_mm import UserError
from recbole_mm.cli import main
from recbole_mm.server.outcomes import difference_of, groups_of
from recbole_mm.server.trace import Trace, read_trace

NOON = pd.Timestamp("2024-06-01 12:00").timestamp()


def test_workers_share_one_trace_and_add_up_their_metrics(shop_runs):
    bodies = [{"user": "u1"}, {"user": "nobody", "block": ["x", "y"]}, {"history": ["i1"], "allow": []}, {"k": 0}] * 30
    with running([f"--run={shop_runs['MMBlend']}", "--workers=2", "--trace=trace.jsonl"]) as (port, _):
        with ThreadPoolExecutor(8) as pool:
            answers = [
                answer for status, answer in pool.map(lambda b: ask(port, "recommend", b), bodies) if status == 200
            ]
        counts = metrics(port)
    assert [counts["requests_total", "/recommend", status] for status in ("2xx", "4xx", "5xx")] == [90, 30, 0]
    assert [counts["answers_total", basis] for basis in ("user", "popular", "history", "item")] == [30, 30, 30, 0]
    assert counts["request_seconds_count", "/recommend"] == 120
    assert [counts[(name,)] for name in ("skipped_ids_total", "empty_answers_total", "stale")] == [60, 30, 0]
    assert counts["run_info", "MMBlend", "MMBlend"] == 1 and counts[("run_age_seconds",)] > 0

    traced = {record["request_id"]: record for record in read_trace(Path("trace.jsonl"))}
    assert len(traced) == 90 and {record["user"] for record in traced.values()} == {"u1", "nobody", None}
    for answer in answers:
        record = traced[answer["request_id"]]
        assert (record["run"], record["basis"]) == ("MMBlend", answer["basis"])
        assert record["items"] == [item["item_id"] for item in answer["items"]]
    assert os.name == "nt" or Path("trace.jsonl").stat().st_mode & 0o077 == 0


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_under_the_trace_fails_no_request(shop_runs):
    with running([f"--run={shop_runs['MMBlend']}", "--trace=/dev/full"]) as (port, _):
        assert {ask(port, "recommend", {"user": "u1"})[0] for _ in range(5)} == {200}
        wait_until(lambda: metrics(port)[("lost_traces_total",)] == 5)
        assert ask(port, "recommend", {"user": "u1"})[0] == 200


def test_the_trace_is_written_into_no_other_file(shop_runs, capsys):
    Path("orders.csv").write_text("user,item\n")
    for path, message in (("orders.csv", "is no trace"), ("nowhere/trace.jsonl", "cannot be written")):
        assert main(["serve", f"--run={shop_runs['MMBlend']}", f"--trace={path}", "--port=18473"]) == 1
        assert message in capsys.readouterr().err


def write_trace(*answers, path="trace.jsonl"):
    """Each answer is a run, a user, its items, and its hours after `NOON`."""
    trace = Trace(Path(path), lambda n_lost: None)
    for run, user, items, hours in answers:
        origin = {"time": NOON + 3600 * hours, "run": run, "request_id": os.urandom(8).hex()}
        trace.add(origin | {"user": user, "basis": "user" if user == "ann" else "popular", "items": items.split()})
    trace.flush()


def write_export(*events):
    """Each event is a user, an item, its hours after `NOON`, and a quantity."""
    rows = [(user, item, pd.Timestamp(NOON + 3600 * hours, unit="s"), count) for user, item, hours, count in events]
    pd.DataFrame(rows, columns=["Customer", "Product", "When", "Quantity"]).to_csv("later.csv", index=False)


def test_a_line_that_was_cut_off_spoils_no_other():
    write_trace(("a", "ann", "i1", 0), ("a", "bo", "i1", 0))
    os.truncate("trace.jsonl", Path("trace.jsonl").stat().st_size - 20)
    write_trace(("a", "zoë\n", "i1", 0))
    assert [record and record["user"] for record in read_trace(Path("trace.jsonl"))] == ["ann", None, "zoë\n"]


def test_an_item_counts_if_the_same_user_takes_it_in_the_hours_after_the_answer(shop_runs, capsys):
    write_trace(
        ("a", "ann", "i1 i2 i3 i4", 0),
        ("a", "bo", "i1 i2 i3 i4", 0),
        ("a", None, "i1", 0),
        ("b", "bo", "i5 i6", 1),
        ("b", "cy", "i5 i6", 40),  # the export ends too soon after it
    )
    taken = ("ann", "i1", 1, 1), ("ann", "i1", 2, 1), ("ann", "i2", 23, 1), ("bo", "i5", 2, 1)
    before, too_late, returned, unlisted = (
        ("bo", "i1", -1, 1),
        ("bo", "i2", 25, 1),
        ("bo", "i3", 1, -1),
        ("bo", "i9", 48, 1),
    )
    write_export(*taken, before, too_late, returned, unlisted)
    Path("old.jsonl.gz").write_bytes(gzip.compress(Path("trace.jsonl").read_bytes()))  # no answer counts twice
    found = recbole_mm.outcomes(["trace.jsonl", "old.jsonl.gz"], "later.csv", shop_runs["MMBlend"])
    assert [(g.run, g.basis, g.answers, g.hit_rate.value, g.item_rate.value) for g in found.groups] == [
        ("a", "all", 2, 0.5, 0.25),
        ("a", "popular", 1, 0, 0),
        ("a", "user", 1, 1, 0.5),
        ("b", "all", 1, 1, 0.5),
        ("b", "popular", 1, 1, 0.5),
    ]
    assert found.difference.low < 0 < found.difference.value == 0.5
    assert main(["outcomes", "--trace=trace.jsonl", "--interactions=later.csv", f"--run={shop_runs['MMBlend']}"]) == 0
    printed = capsys.readouterr().out
    assert all(
        text in printed for text in ("50.00%", "b minus a", "1 answers name no user", "1 answers whose 24 hours")
    )


def test_the_target_events_count_unless_others_are_named():
    log = planted.log().assign(event=["view", "view", "purchase"] * 1000)
    recbole_mm.prepare(log, "shop", target_events=["purchase"])
    run = recbole_mm.run("RecentPop", "shop", config_dict={"holdout": "none"})["output_dir"]
    write_trace(("a", "ann", "i1 i2 i3 i4", 0))
    later = [("i1", 60, "view"), ("i2", 60, "view"), ("i3", 60, "Purchase"), ("i4", 200_000, "view")]
    rows = [("ann", item, int(NOON) + seconds, kind) for item, seconds, kind in later]
    pd.DataFrame(rows, columns=log.columns).to_csv("later.csv", index=False)
    found = [recbole_mm.outcomes("trace.jsonl", "later.csv", run, events=events) for events in (None, "view")]
    assert [each.groups[0].item_rate.value for each in found] == [0.25, 0.5]


def test_an_export_in_local_time_is_shifted(shop_runs):
    write_trace(("a", "ann", "i1", 0))
    write_export(("ann", "i1", 1, 1), ("bo", "i1", 50, 1))
    rates = [
        recbole_mm.outcomes("trace.jsonl", "later.csv", shop_runs["MMBlend"], timezone=zone).groups[0].hit_rate.value
        for zone in (None, "Europe/Berlin")
    ]
    assert rates == [1, 0]  # 13:00 in Berlin is an hour before noon in UTC


@pytest.mark.parametrize(
    ("hours", "options", "message"),
    [
        (-5, {}, "an export that follows them"),
        (50, {"hours": 0}, "above 0"),
        (50, {"timezone": "Mars"}, "'Mars' is unknown"),
        (50, {"events": "click"}, "has no event click"),
        (50, {"trace": "later.csv"}, "later.csv, line 1 is no answer"),
        (50, {"trace": "next.jsonl"}, "has format 2"),
    ],
)
def test_what_cannot_be_joined_is_named(shop_runs, hours, options, message):
    write_trace(("a", "ann", "i1", 0))
    write_export(("ann", "i1", -9, 1), ("ann", "i1", hours, 1))
    Path("next.jsonl").write_text(json.dumps({"format": 2}))
    with pytest.raises(UserError, match=message):
        recbole_mm.outcomes(
            **{"trace": "trace.jsonl", "interactions": "later.csv", "run": shop_runs["MMBlend"]} | options
        )


def test_intervals_hold_though_a_users_answers_are_alike():
    random, n_covering = np.random.default_rng(0), np.zeros(2)
    users = np.arange(150).repeat(10)

    def answers(appetites):
        taken = (random.random(len(users)) < appetites[users]).astype(int)
        return pd.DataFrame({"run": "a", "basis": "user", "user": users, "listed": 10, "taken": taken})

    for _ in range(100):
        appetites = random.beta(0.2, 0.8, 150)  # their mean is 0.2
        first, second = answers(appetites), answers(appetites)
        rate, difference = groups_of(first)[0].hit_rate, difference_of(first, second)
        n_covering += rate.low <= 0.2 <= rate.high, difference.low <= 0 <= difference.high
        assert rate.high - rate.low < 0.15 and difference.high - difference.low < 0.08
    assert (n_covering >= 89).all()
