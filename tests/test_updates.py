"""`--from_run`: going on from an earlier run, on newer data."""

import errno
import itertools
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import visits
from test_runs import failing_write, outcome
from visits import cluster, listed

import recbole_mm
from recbole_mm import Recommender, UserError
from recbole_mm.io.run_folder import is_unused
from recbole_mm.runs import update as updating

LIVE = {"holdout": "none"}
BRIEF = LIVE | {"epochs": 2, "second_stage": False}


def newer_log():
    """Two days later. The user u1001 is new, and so is i300, which has no title and which all take after i1."""
    rows = [("u1001", item) for item in ("i5", "i9", "i13", "i17")]
    rows += [(f"u{user}", item) for user in range(1, 89, 4) for item in ("i1", "i300")]
    fresh = pd.DataFrame(rows, columns=["user_id", "item_id"]).assign(event="view")
    return pd.concat([visits.log(), fresh.assign(timestamp=visits.END + visits.HOUR * fresh.index)], ignore_index=True)


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def old(live_run):
    """Copies of a run and of its dataset, which is then prepared again from the newer log."""
    shutil.copytree(live_run.parent / "data", "dataset")
    visits.prepare(newer_log())
    return shutil.copytree(live_run, Path("old"))


def test_an_update_has_no_pilot_and_learns_the_new_users_and_items(old):
    before, full = files_of(old), json.loads((old / "result.json").read_text())
    result = visits.train("new", from_run=old, **LIVE)
    assert files_of(old) == before
    assert result["updates"] == 1 and not Path("new/pilot").exists()
    assert len(result["epochs"]) < len(full["epochs"]) / 2
    assert result["epochs"][0]["losses"]["softmax"] < 1.2 * full["epochs"][-1]["losses"]["softmax"]
    assert Path("new/scorers.npz").read_bytes() == before[Path("pilot/scorers.npz")]

    shop = Recommender("new")
    lists = shop.recommend("u1001", 5)
    assert lists.basis == ["user"] and {cluster(item) for item in listed(lists) if item != "i300"} == {1}
    assert "i300" in listed(shop.recommend(history="i1", k=3))
    assert visits.train("newer", from_run="new", **LIVE)["updates"] == 2


def test_weights_are_handed_over_by_id_when_the_numbers_change(old, monkeypatch):
    """The oldest events have left the export, and the update hardly moves."""
    monkeypatch.setattr(updating, "_RATE_SHARE", 1e-6)
    visits.prepare(newer_log()[200:])
    visits.train("new", from_run=old, **LIVE)
    then, now = Recommender(old), Recommender("new")
    ids = now.item_ids[:50]
    assert ids != then.item_ids[:50]
    cosines = (then.directions[then.numbering.items(ids)] * now.directions[:50]).sum(axis=1)
    assert cosines.min() > 0.99


def test_an_erased_person_is_in_no_file_of_the_next_run():
    log = visits.log().replace("u7", "erika.mustermann")
    visits.prepare(log)
    visits.train("old", **BRIEF)
    visits.prepare(log[log["user_id"] != "erika.mustermann"])
    assert visits.train("new", from_run="old", **BRIEF)["updates"] == 1
    for folder, is_there in (("old", True), ("new", False), ("dataset", False)):
        assert any(b"erika" in content for content in files_of(folder).values()) == is_there
    assert len(Recommender("new").stages.histories.items) == (log["user_id"] != "erika.mustermann").sum()


def test_an_update_stopped_at_any_write_leaves_both_runs_sound_and_resumes_to_the_same_result(old):
    before = files_of(old)
    visits.train("whole", from_run=old, **LIVE)
    for number in itertools.count(0):
        folder = Path(f"cut{number}")
        error = OSError(errno.ENOSPC, "No space left on device") if number % 2 else KeyboardInterrupt()
        try:
            with failing_write(number, error):
                visits.train(folder, from_run=old, **LIVE)
            break
        except type(error):
            assert files_of(old) == before
        visits.train(folder, from_run=old, **LIVE) if is_unused(folder) else recbole_mm.resume(folder)
        assert outcome(folder) == outcome("whole"), number
        assert (folder / "signals.npz").read_bytes() == Path("whole/signals.npz").read_bytes()
    assert number > 8


def much_newer_log():
    later = visits.log(seed=1)[:1200]
    return pd.concat([visits.log(), later.assign(timestamp=later["timestamp"] + visits.END - visits.START)])


@pytest.mark.parametrize(
    ("preparation", "settings", "reason"),
    [
        ({}, {"model": "BPR"}, "its model is MMBlend"),
        ({}, {"embedding_size": 8}, "it has other settings (embedding_size)"),
        ({}, {"learning_rate": 0.03}, "it has other settings (learning_rate)"),
        ({}, {"repeatable": True}, "it answers another question"),
        ({"target_events": "buy"}, {}, "it has other target events"),
        (
            {"name": "other", "items": visits.catalogue().assign(title=visits.catalogue()["title"] + " thing")},
            {"name": "other"},
            "its content comes from another encoder",
        ),
        ({"events": much_newer_log()}, {}, "over 10% of the events have changed"),
        ({"events": much_newer_log()[1200:]}, {}, "over 10% of the events have changed"),
    ],
)
def test_where_the_earlier_run_does_not_fit_it_trains_afresh_and_says_why(caplog, preparation, settings, reason):
    visits.prepare()
    visits.train("old", **BRIEF)
    visits.prepare(**preparation)
    result = visits.train("new", from_run="old", **BRIEF | settings)
    assert "Training afresh" in caplog.text and f"old: {reason}" in caplog.text
    assert "updates" not in result and len(result["epochs"]) == BRIEF["epochs"]


def test_after_many_updates_in_a_row_it_trains_afresh(monkeypatch):
    monkeypatch.setattr(updating, "_MOST_UPDATES", 1)
    visits.prepare()
    visits.train("0", **BRIEF)
    counts = [visits.train(str(n + 1), from_run=str(n), **BRIEF).get("updates") for n in range(3)]
    assert counts == [1, None, 1]


def test_an_update_is_not_tested_on_events_that_the_earlier_run_has_seen(old):
    with pytest.raises(UserError, match="needs --holdout=none"):
        visits.train("new", from_run=old)
