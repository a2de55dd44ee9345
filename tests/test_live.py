"""Which run of a folder is served: bad nights, restarts, feeds, and the ways back."""

import shutil
from pathlib import Path

import planted
import pytest
from servers import ask, damage, publish, running

import recbole_mm
from recbole_mm import Recommender, UserError, manage_runs
from recbole_mm.cli import main
from recbole_mm.io.live.choice import served_run
from recbole_mm.io.live.losses import losses
from recbole_mm.io.live.seen import Seen
from recbole_mm.server import live as live_module
from recbole_mm.server.live import Live
from recbole_mm.server.settings import Settings

DAY = 86_400
START = 1_700_000_000


@pytest.fixture
def night(shop_runs):
    """night(name, events) publishes a run that was trained on so many events."""
    return lambda name, events=1000: publish(shop_runs["FREEDOM"], name, events=events)


def start(*new_items):
    return Live(Settings(run=Path("live").absolute(), new_items=[Path(path).absolute() for path in new_items]))


def served(server):
    """The run of a server that keeps running, which must be that of one that starts now."""
    server.refresh()
    restarted = start()
    assert (server.state.loaded.name, server.state.problem) == (restarted.state.loaded.name, restarted.state.problem)
    return server.state.loaded.name


def in_stock(server):
    return {row[2] for row in server.state.loaded.recommender.recommend("stranger", 100, where="stock>0")}


def write_feed(*items):
    planted.products().assign(stock=lambda rows: rows["sku"].isin(items).astype(int)).to_csv("next.csv", index=False)
    Path("next.csv").replace("feed.csv")


def log_of(first_day, last_day, stray_day=None, users=100, items=100, events=1000):
    first, last = START + first_day * DAY, START + last_day * DAY
    return {"main": Seen(users, items, events, first, START + (stray_day or last_day) * DAY, first, last)}


@pytest.mark.parametrize(
    ("new", "old", "lost"),
    [
        (log_of(0, 61), log_of(0, 60), None),
        (log_of(1, 61, users=90, items=90, events=850), log_of(0, 60), None),
        (log_of(0, 61), log_of(0, 60, stray_day=27_000), None),
        (log_of(0, 999), log_of(0, 1000), None),
        ({"main": Seen(100, 100, 400, is_complete=False)}, log_of(0, 60), None),
        ({"main": Seen(100, 100, 900, 0, 899, 9, 890)}, {"main": Seen(100, 100, 1000, 0, 999, 10, 990)}, None),
        (log_of(0, 61, users=60), log_of(0, 60), "60 users against 100"),
        (log_of(0, 61, items=60), log_of(0, 60), "60 items against 100"),
        (log_of(30, 61, events=500), log_of(0, 60), "500 events against 1,000"),
        (log_of(0, 990), log_of(0, 1000), "events up to 2026-07-31 against 2026-08-10"),
        (log_of(0, 50, stray_day=27_000), log_of(0, 60), "events up to"),
        ({"main": Seen(100, 100, 1000)}, log_of(0, 60), "no dates"),
    ],
)
def test_only_a_plain_loss_counts(new, old, lost):
    assert [lost in phrase for phrase in losses(new, old)] == ([True] if lost else [])


def test_a_truncated_export_does_not_go_live_until_it_is_accepted(shop_runs, capsys):
    publish(shop_runs["MMBlend"], "first")
    recbole_mm.prepare(planted.log()[:300], "shop")
    recbole_mm.run("RecentPop", "shop", config_dict={"holdout": "none"}, output_dir="live/second")
    with running(["--run=live"]) as (port, _):
        health = ask(port, "health")[1]
    assert (health["run"], health["status"]) == ("first", "stale")
    assert all(word in health["reason"] for word in ("second is held back", "events against", "events up to"))
    assert main(["runs", "--run=live"]) == 0
    assert main(capsys.readouterr().out.rpartition("recbole-mm ")[2].split()) == 0
    assert (served(server := start()), server.state.problem) == ("second", "")


def test_a_second_bad_night_is_held_against_the_last_good_one(night):
    night("monday")
    server = start()
    night("tuesday", 100)
    night("wednesday", 110)
    assert served(server) == served_run("live").name == "monday" and "110 events against 1,000" in server.state.problem
    night("thursday", 1010)
    assert served(server) == "thursday" and not server.state.problem


def test_a_log_may_shrink_slowly_whatever_runs_are_deleted(night):
    night("0")
    server = start()
    for number in range(1, 6):
        night(str(number), round(1000 * 0.8**number))
        assert served(server) == str(number)
        if number > 1:
            shutil.rmtree(f"live/{number - 1}")
    assert served(server) == "5"


def test_deleting_the_good_run_does_not_let_the_bad_one_pass(night):
    good = night("monday")
    server = start()
    night("tuesday", 100)
    good.rename("elsewhere")
    server.refresh()
    assert server.state.loaded.name == "monday" and "tuesday is held back" in server.state.problem
    with pytest.raises(UserError, match="tuesday is held back.*--accept"):
        start()


def test_a_verdict_does_not_pass_to_a_later_run_of_the_same_name(night):
    night("monday"), night("tuesday", 100)
    manage_runs("live", accept="tuesday")
    shutil.rmtree("live/tuesday")
    night("tuesday", 100)
    assert served_run("live").name == "monday"


@pytest.mark.parametrize("spoil", [damage, lambda run: (run / "run.json").write_text("{")])
def test_a_restart_beside_a_damaged_run_serves_the_good_one(shop_runs, spoil):
    publish(shop_runs["MMBlend"], "first")
    server = start()
    spoil(publish(shop_runs["MMBlend"], "second"))
    assert served(server) == "first" and "second" in server.state.problem
    assert str(Path.cwd()) not in server.without_folders(server.state.problem)
    assert [run.status for run in manage_runs("live")] == ["damaged", "served"]
    with pytest.raises(UserError, match="second cannot be served"):
        manage_runs("live", pin="second")


def test_a_failed_reload_is_tried_again(night, monkeypatch):
    monkeypatch.setattr(live_module, "_FIRST_RETRY_SECONDS", 0)
    night("monday")
    server = start()
    path, content = damage(night("tuesday"))
    assert served(server) == "monday"
    path.write_bytes(content)
    assert served(server) == "tuesday" and not server.state.problem


@pytest.mark.parametrize("reading_fails", [False, True])
def test_the_server_survives_a_feed_that_is_replaced_while_it_starts(night, monkeypatch, reading_fails):
    night("monday"), write_feed("i1")
    read = Recommender.with_item_files

    def read_while_replaced(run, paths):
        monkeypatch.setattr(Recommender, "with_item_files", read)
        fed = read(run, paths)
        write_feed("i2")
        if reading_fails:
            raise FileNotFoundError
        return fed

    monkeypatch.setattr(Recommender, "with_item_files", read_while_replaced)
    server = start("feed.csv")
    server.refresh()
    assert in_stock(server) == {"i2"} and not server.state.problem


def test_the_feed_is_followed_while_a_newer_run_is_not_served(night):
    night("monday"), write_feed("i1")
    server = start("feed.csv")
    damage(night("tuesday")), write_feed("i2")
    server.refresh()
    assert in_stock(server) == {"i2"}


def test_a_bad_feed_leaves_the_run_and_the_last_feed(night):
    night("monday"), night("tuesday"), write_feed("i1")
    server = start("feed.csv")
    Path("feed.csv").unlink()
    server.refresh()
    assert server.state.loaded.name == "tuesday" and in_stock(server) == {"i1"} and "feed.csv" in server.state.problem


def test_a_pinned_run_is_served_until_it_is_unpinned(night):
    night("monday"), night("tuesday")
    server = start()
    manage_runs("live", pin="live/monday")
    night("wednesday")
    assert served(server) == "monday" and server.state.is_pinned and not server.state.problem
    manage_runs("live", unpin=True)
    assert served(server) == "wednesday" and not server.state.is_pinned


def test_a_roll_back_lasts_until_the_next_run(night):
    night("monday"), night("tuesday", 2000), night("wednesday", 1000)
    server = start()
    manage_runs("live", roll_back=True)
    assert served(server) == "monday" and not server.state.problem
    with pytest.raises(UserError, match="no earlier run"):
        manage_runs("live", roll_back=True)
    night("thursday")
    assert served(server) == "thursday"


def test_pruning_spares_the_served_and_the_pinned_run_and_changes_no_verdict(night):
    for name, events in zip("abcdefg", (1000, 800, 640, 520, 100, 100, 100), strict=True):
        night(name, events)
    Path("live/unfinished").mkdir()
    manage_runs("live", pin="a")
    statuses = {run.name: run.status for run in manage_runs("live", keep=1)}
    assert statuses == {"a": "served, pinned", "d": "passed", "g": "held back"} | dict.fromkeys("bcef", "deleted")
    assert {path.name for path in Path("live").iterdir() if path.is_dir()} == {"a", "d", "g", "unfinished"}
    manage_runs("live", unpin=True)
    assert served_run("live").name == "d"


def test_pruning_spares_the_good_run_behind_a_damaged_one(night):
    night("monday"), night("tuesday"), damage(night("wednesday"))
    assert [run.status for run in manage_runs("live", keep=1)] == ["damaged", "served", "deleted"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--run=live", "--pin=mondy"], "Did you mean 'monday'"),
        (["--run=live", "--keep=0"], "at least 1"),
        (["--run=live/monday"], "is one run"),
        (["--run=nowhere"], "nowhere is neither"),
    ],
)
def test_a_mistake_in_managing_runs_is_named(night, capsys, flags, message):
    night("monday")
    assert main(["runs", *flags]) == 1 and message in capsys.readouterr().err
