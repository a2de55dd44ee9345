"""A real server on loopback."""

import asyncio
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import ANY

import pandas as pd
import planted
import pytest
from servers import ask, ask_in_process, damage, publish, running, started, wait_for

from recbole_mm import Recommender
from recbole_mm.cli import main
from recbole_mm.server.app import create_app
from recbole_mm.server.batching import Batcher
from recbole_mm.server.live import Live
from recbole_mm.server.loading import Loaded
from recbole_mm.server.parsing import MAX_BODY
from recbole_mm.server.protocol import MAX_HEADERS
from recbole_mm.server.schema import UserRequest
from recbole_mm.server.settings import Settings


@pytest.fixture(scope="module")
def port(shop_runs):
    with running([f"--run={shop_runs['MMBlend']}"]) as (port, _):
        yield port


@pytest.mark.parametrize(
    ("route", "body", "flags"),
    [
        ("recommend", {"user": "u1"}, "--users=u1"),
        ("recommend", {"user": "stranger", "k": 3}, "--users=stranger --k=3"),
        ("recommend", {"history": ["i1", "x"], "block": ["i5"]}, "--history=i1,x --block=i5"),
        ("recommend", {"user": "u1", "history": ["i2"], "exclude": "none"}, "--users=u1 --history=i2 --exclude=none"),
        ("recommend", {"user": "u2", "where": {"price": {"max": 30}}}, "--users=u2 --where=price<=30"),
        ("recommend", {"user": "u2", "cap": {"category": 1}}, "--users=u2 --cap=category=1"),
        ("recommend", {"user": "u2", "candidates": ["x", "i1", "i2"]}, "--users=u2 --candidates=x,i1,i2"),
        ("recommend", {"user": "u3", "with": ["title", "reason"]}, "--users=u3 --with=title,reason"),
        ("similar", {"item": "i1", "allow": ["i2", "i5"]}, "--similar_to=i1 --allow=i2,i5"),
        ("together", {"item": "i1", "k": 4}, "--together_with=i1 --k=4"),
        ("recommend", {"user": "u1", "novelty": 1, "exclude": "target"}, "--users=u1 --novelty=1 --exclude=target"),
    ],
)
def test_python_the_command_and_http_give_the_same_lists(port, shop_runs, capsys, route, body, flags):
    status, answer = ask(port, route, body)
    options = {"with_" if name == "with" else name: value for name, value in body.items()}
    method = getattr(Recommender(shop_runs["MMBlend"]), route)
    lists = method(options.pop("user" if route == "recommend" else "item", None), **options)
    assert main(["recommend", f"--run={shop_runs['MMBlend']}", "--format=jsonl", *flags.split()]) == 0
    printed = [list(json.loads(line).values())[2:] for line in capsys.readouterr().out.splitlines()]
    assert status == 200 and answer["items"] and answer["skipped"] == lists.skipped
    assert answer["basis"] == (lists.basis or ["item"])[0]
    for served, row, line in zip(answer["items"], lists, printed, strict=True):
        assert list(served.values()) == pytest.approx(list(row[2:])) and line == pytest.approx(list(row[2:]))


def listed(port, route, body):
    status, answer = ask(port, route, body)
    assert status == 200, answer
    return [item["item_id"] for item in answer["items"]]


def test_a_history_may_have_times_and_kinds(port, shop_runs):
    history = [
        {"item": "i2", "time": 1_700_000_000},
        {"item": "i3", "time": "2024-03-01T12:00", "event": "return"},
        "i1",
    ]
    expected = Recommender(shop_runs["MMBlend"]).recommend(history=history).to_dict()["new"]
    assert listed(port, "recommend", {"history": history}) == expected
    assert listed(port, "recommend", {"history": ["i2", "i3", "i1"]}) != expected


@pytest.mark.parametrize("route", ["similar", "together"])
def test_a_cart_gets_one_list_which_may_be_for_a_user(port, shop_runs, route):
    find, cart = getattr(Recommender(shop_runs["MMBlend"]), route), ["i1", "i2"]
    for_anyone, for_u1 = (listed(port, route, {"items": cart, "user": user}) for user in (None, "u1"))
    assert for_anyone == [row[2] for row in find(cart, cart=True)] != for_u1
    assert for_u1 == [row[2] for row in find(cart, cart=True, user="u1")]
    assert listed(port, route, {"items": []}) == []
    for body, field in (
        ({}, "item"),
        ({"item": "i1", "items": cart}, "items"),
        ({"item": "x", "unknown": "error"}, "item"),
    ):
        status, answer = ask(port, route, body)
        assert (status, answer["detail"][0]["loc"]) == (422, ["body", field])


@pytest.mark.parametrize(("n_repeats", "n_calls"), [(1, 2), (5, 4)])
def test_requests_that_wait_together_each_get_their_own_answer(shop_runs, monkeypatch, n_repeats, n_calls):
    loaded, batcher, calls = Loaded.open(shop_runs["MMBlend"], None), Batcher(), []
    run, users = loaded.recommender, ["u1", "stranger", "u2", "u1"] * n_repeats
    bodies = [{"user": user, "k": k, "with": ["title"]} for k in (3, 5) for user in users]
    expected = [run.recommend(body["user"], body["k"], with_="title") for body in bodies]
    monkeypatch.setattr(run, "recommend", lambda *a, **k: calls.append(a) or Recommender.recommend(run, *a, **k))

    async def together():
        return await asyncio.gather(*(batcher.recommend(loaded, UserRequest(**body)) for body in bodies))

    for found, alone in zip(asyncio.run(together()), expected, strict=True):
        assert found.basis == alone.basis
        pd.testing.assert_frame_equal(found.to_pandas(), alone.to_pandas(), atol=1e-4)
    assert len(calls) == n_calls


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("recommend", {"user": "u1", "with": ["reason"]}),
        ("recommend", {"user": "u1", "k": 1000}),
        ("recommend", {"history": ["i1"] * 10_000}),
        ("recommend", {"user": "u1", "where": {"title": {"has": "size"}}}),
        ("similar", {"item": "i1", "cap": {"category": 1}}),
        ("together", {"item": "i1"}),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_light_request_is_answered_while_a_heavy_one_is_computed(shop_runs, monkeypatch, route, body):
    live = Live(Settings(run=shop_runs["MMBlend"]))
    app, run = create_app(live, ""), live.state.loaded.recommender
    has_begun, may_end, compute = threading.Event(), threading.Event(), getattr(run, route)

    def blocking_once(*arguments, **options):
        if not has_begun.is_set():
            has_begun.set()
            assert may_end.wait(10), "the light request had to wait"
        return compute(*arguments, **options)

    async def both():
        heavy = asyncio.create_task(ask_in_process(app, route, body))
        await asyncio.to_thread(has_begun.wait, 10)
        light = await ask_in_process(app, "recommend", {"user": "u2"})
        may_end.set()
        return light[0], (await heavy)[0]

    monkeypatch.setattr(run, route, blocking_once)
    assert asyncio.run(both()) == (200, 200)


def test_a_large_body_is_parsed_outside_the_event_loop(shop_runs, monkeypatch):
    app, threads, parse = create_app(Live(Settings(run=shop_runs["MMBlend"])), ""), [], UserRequest.from_json
    monkeypatch.setattr(
        UserRequest, "from_json", lambda text: threads.append(threading.current_thread()) or parse(text)
    )
    for body in ({}, {"block": ["i1"] * 10_000}):
        assert asyncio.run(ask_in_process(app, "recommend", body))[0] == 200
    assert [thread is threading.current_thread() for thread in threads] == [True, False]


def test_empty_fields_ask_nothing_but_an_empty_allow_allows_nothing(port):
    empty = {"history": [], "block": [], "where": {}}
    assert (
        ask(port, "recommend", {"user": "u1"} | empty)[1]["items"] == ask(port, "recommend", {"user": "u1"})[1]["items"]
    )
    assert ask(port, "recommend", {"user": "u1", "allow": []})[1]["items"] == []
    assert ask(port, "recommend", {})[1]["basis"] == "popular"
    nothing = {"items": [], "basis": "item", "skipped": ["404"], "run": "MMBlend", "request_id": ANY}
    assert ask(port, "similar", {"item": 404}) == (200, nothing)


@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        ({"k": 0}, 422, "k"),
        ({"k": 1001}, 422, "k"),
        ({"users": ["u1"]}, 422, "users"),
        ({"history": ["i1"] * 10_001}, 422, "history"),
        ({"user": "\ud800"}, 422, "user"),
        ({"user": "ghost", "unknown": "error"}, 422, "user"),
        ({"where": {"colour": "red"}}, 422, "where"),
        ({"where": {"price": {"max": [1]}}}, 422, "where"),
        ({"with": ["colour"]}, 422, "with"),
        ({"novelty": 2}, 422, "novelty"),
        ({"new_places": -1}, 422, "new_places"),
        ({"history": [{"time": 1}]}, 422, "history"),
        ({"history": [{"item": "i1", "kind": "cart"}]}, 422, "history"),
        ({"history": [{"item": "i1", "time": True}]}, 422, "history"),
        ({"history": [{"item": "i1", "time": "yesterday"}]}, 422, "history"),
        (b"{", 422, "body"),
        (b"[" * 100_000, 422, "body"),
        (b'{"user": "\xff"}', 422, "body"),
        (b" " * (MAX_BODY + 1), 413, "body"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_named_without_a_path(port, shop_runs, body, status, field):
    found, answer = ask(port, "recommend", body)
    assert found == status and field in answer["detail"][0]["loc"]
    assert str(shop_runs["MMBlend"].parent) not in str(answer) and "Traceback" not in str(answer)


def test_it_describes_itself_and_answers_only_to_loopbacks_names(port):
    assert set(ask(port, "openapi.json")[1]["paths"]) == {"/recommend", "/similar", "/together", "/health", "/metrics"}
    assert ask(port, "health")[1] == {
        "status": "ok",
        "reason": None,
        "run": "MMBlend",
        "pinned": False,
        "model": "MMBlend",
        "users": 144,
        "items": 100,
        "index_recall": None,
    }
    assert ask(port, "recommend", {}, Host="shop.example")[0] == 403


def test_without_a_token_a_proxy_is_not_answered(port):
    status, answer = ask(port, "recommend", {}, **{"X-Forwarded-For": "203.0.113.7"})
    assert status == 403 and "RECBOLE_MM_TOKEN" in answer["detail"][0]["msg"]


def test_a_form_of_a_web_page_is_not_answered(port):
    assert ask(port, "recommend", {}, **{"Content-Type": "text/plain"})[0] == 422


def test_headers_are_refused_before_they_end_if_they_are_too_long(port):
    assert ask(port, "recommend", {}, Cookie="a" * (MAX_HEADERS // 2))[0] == 200
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nCookie: ".ljust(MAX_HEADERS + 1, b"a"))
        assert connection.recv(100).startswith(b"HTTP/1.1 400")


def test_the_address_is_announced_only_when_the_server_listens(shop_runs):
    with started([f"--run={shop_runs['MMBlend']}"], stderr=subprocess.PIPE) as (port, process):
        assert f"http://127.0.0.1:{port}" in process.stderr.readline().decode()
        assert ask(port, "health")[0] == 200


def test_another_address_demands_a_token(shop_runs, capsys, monkeypatch):
    monkeypatch.delenv("RECBOLE_MM_TOKEN", raising=False)
    assert main(["serve", f"--run={shop_runs['MMBlend']}", "--host=0.0.0.0"]) == 1
    assert "RECBOLE_MM_TOKEN" in capsys.readouterr().err
    with running([f"--run={shop_runs['MMBlend']}"], RECBOLE_MM_TOKEN="a" * 16 + "\n") as (port, _):
        tokens = "", "Bearer " + "b" * 16, "Bearer " + "a" * 16
        assert [ask(port, "recommend", {}, Authorization=token)[0] for token in tokens] == [401, 401, 200]


def test_a_taken_port_is_named(port, shop_runs, capsys):
    assert main(["serve", f"--run={shop_runs['MMBlend']}", f"--port={port}"]) == 1
    assert f"--port={port}" in capsys.readouterr().err


def test_workers_take_up_a_new_run_without_a_failed_request_and_keep_it_if_the_next_is_damaged(shop_runs):
    publish(shop_runs["MMBlend"], "monday")
    damage(shutil.copytree(shop_runs["MMBlend"], Path("damaged")))
    statuses, stop = [], threading.Event()
    with running(["--run=live", "--workers=2"]) as (port, _):

        def load():
            while not stop.wait(0.005):
                statuses.append(None)
                statuses[-1] = ask(port, "recommend", {"user": "u1"})[0]

        (thread := threading.Thread(target=load, daemon=True)).start()
        publish(shop_runs["FREEDOM"], "tuesday")
        wait_for(port, run="tuesday", model="FREEDOM", status="ok")
        publish("damaged", "wednesday")
        wait_for(port, run="tuesday", status="stale")
        publish(shop_runs["MMBlend"], "thursday")
        wait_for(port, run="thursday", status="ok")
        stop.set()
        thread.join()
    assert set(statuses) == {200}


@pytest.mark.skipif("SERVING_PYTHON" not in os.environ, reason="`make light` sets it up")
def test_the_light_install_serves_in_under_400_mb(shop_runs):
    python = Path(os.environ["SERVING_PYTHON"])
    files = [path for path in python.parents[1].rglob("*") if path.is_file() and not path.is_symlink()]
    assert sum(path.stat().st_size for path in files) < 400e6
    assert not {"torch", "recbole", "ray"} & {
        path.parent.name for path in files if path.parents[1].name == "site-packages"
    }
    with running([f"--run={shop_runs['MMBlend']}", "--workers=2"], python, PYTHONPATH="") as (port, _):
        answer = ask(port, "recommend", {"user": "u1", "history": ["i2"], "with": ["title", "reason"]})[1]
    expected = Recommender(shop_runs["MMBlend"]).recommend("u1", history="i2").to_dict()["u1"]
    assert [item["item_id"] for item in answer["items"]] == expected


def test_the_manuals_way_from_an_export_to_a_nightly_service(capsys):
    planted.log().to_csv("orders.csv", index=False)
    planted.products().rename(columns={"sku": "item_id"}).to_csv("products.csv", index=False)
    page = (Path(__file__).parents[1] / "docs/serving.md").read_text("utf-8")
    lines = [
        shlex.split(line) for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL) for line in block.splitlines()
    ]
    shorter = {"prepare": ["--text_encoder=tfidf"], "recommend": []}
    with ExitStack() as stack:
        for program, *words in lines:
            if words[0] == "serve":
                port, _ = stack.enter_context(running(words[1:]))
            elif program == "curl":
                status, answer = ask(port, words[0].rpartition("/")[2], words[-1].encode())
                assert status == 200 and answer["basis"] == ("user" if words[0].endswith("recommend") else "item")
                assert answer["items"] and all(item["title"] for item in answer["items"])
            elif program == "recbole-mm":
                assert main([*words, *shorter.get(words[0], ["--epochs=2"])]) == 0, capsys.readouterr().err
        (nightly,) = Path("live").glob("MMBlend-*")
        wait_for(port, run=nightly.name)
