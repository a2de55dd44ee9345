"""Real searches, on one cluster of two nodes. Its GPUs are only Ray's bookkeeping."""

import os
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import planted
import pytest
import torch
from ray_nodes import two_nodes

import recbole_mm
from recbole_mm import UserError
from recbole_mm.config import registry
from recbole_mm.config.entry import UserConfig, stored_settings
from recbole_mm.models.multimodal.grcn import GRCN
from recbole_mm.runs import result as results
from recbole_mm.tuning.search import Plan, Search
from recbole_mm.tuning.shared import Datasets
from recbole_mm.tuning.space import read_space


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as on the nodes
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RECBOLE_MM_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("CUDA_VISIBLE_DEVICES", "14,15")
        with two_nodes(num_gpus=2):
            yield
    torch.set_num_threads(threads)


@pytest.fixture
def settings(data_path):
    return {"data_path": str(data_path), "use_gpu": False, "epochs": 2}


def params(tmp_path, text):
    (tmp_path / "hyper.test").write_text(text)
    return tmp_path / "hyper.test"


def misleading(folder):
    """Validation follows the clusters that training shows, and the test split is a cluster further on."""
    pairs = planted.pairs(120, 100, 10, np.random.default_rng(0))
    rows = [(user, item, int(n % 10 >= 8)) for n, (user, item) in enumerate(pairs)]
    rows += [(user, (user + 1) % 4 + 4 * ((user + n) % 25), 2) for user in range(120) for n in range(3)]
    planted.write_rows(folder / f"{folder.name}.inter", ["userID", "itemID", "x_label"], rows)


def test_a_search_over_two_nodes_in_which_validation_wins(tmp_path, monkeypatch):
    misleading(tmp_path / "odd")
    settings = {"data_path": str(tmp_path), "use_gpu": False, "epochs": 4}
    good, poor = (
        recbole_mm.run("LightGCN", "odd", config_dict=settings | {"learning_rate": rate}, saved=False)
        for rate in (0.05, 1e-6)
    )
    assert good["best_valid_score"] > poor["best_valid_score"]
    assert good["test_result"]["recall@20"] < poor["test_result"]["recall@20"]

    scored, evaluate, next_trial = [], results.tested, Search.next_trial
    monkeypatch.setattr(results, "tested", lambda *args: scored.append(1) or evaluate(*args))
    # No worker can read the dataset's files.
    monkeypatch.setattr(Search, "next_trial", lambda self: shutil.rmtree(tmp_path / "odd", True) or next_trial(self))
    options = {"params_file": params(tmp_path, "learning_rate choice [1e-6,0.05,1e30,-1]"), "output_dir": "out"}
    outcome = recbole_mm.tune("LightGCN", "odd", None, settings, **options)

    trials = pd.read_csv("out/trials.csv")
    assert list(trials["status"]) == ["finished", "finished", "failed", "failed"]
    assert "Lower learning_rate" in trials["error"][2]
    assert trials["worker"].nunique() == 2
    assert all(Path("out/trials", name, "run.log").is_file() for name in ("00001", "00002"))
    assert "test" not in "".join(trials.columns)
    assert outcome["best_params"] == {"learning_rate": 0.05}
    assert outcome["best"]["test_result"] == good["test_result"]

    misleading(tmp_path / "odd")
    assert recbole_mm.tune("LightGCN", "odd", None, settings, **options)["best"] == outcome["best"]
    assert len(scored) == 1
    with pytest.raises(UserError, match="differs in embedding_size"):
        recbole_mm.tune("LightGCN", "odd", None, settings | {"embedding_size": 8}, **options)


def test_one_trial_is_the_plain_run_and_best_yaml_repeats_it(settings):
    plain = recbole_mm.run("DisenCDR", "a_b", config_dict=settings, saved=False)
    best = recbole_mm.tune("DisenCDR", "a_b", config_dict=settings, num_samples=1, output_dir="out")["best"]
    again = recbole_mm.run(config_file_list=["out/best.yaml"], config_dict={"use_gpu": False}, saved=False)
    for key in ("best_valid_score", "test_result"):
        assert best[key] == plain[key] == again[key]


def test_an_interrupted_search_resumes_and_asha_remembers(tmp_path, settings):
    settings |= {"epochs": 6, "use_gpu": True, "gpu_id": ""}
    space = params(tmp_path, "learning_rate choice [0.05,1e-6]\nmodalities choice [[text]]")
    config = UserConfig("FREEDOM", "planted", config_dict=settings)
    search = Search(Path("out"), stored_settings(config), Plan(read_space(space, config, ()), "grid", 2, 3), Datasets())
    done, _ = search.next_trial(), search.next_trial()
    vars(done).update(status="finished", valid_score=0.99, curve=[(3, 0.99)], worker="before")
    search.save(done)

    options = {"params_file": space, "grace_epochs": 3, "output_dir": "out", "gpus_per_trial": 1}
    outcome = recbole_mm.tune("FREEDOM", "planted", None, settings, **options)
    first, second = outcome["trials"]
    assert first["worker"] == "before"
    assert (second["status"], second["epochs_run"]) == ("stopped", 3)
    assert second["worker"].endswith(("GPU 14", "GPU 15"))  # not the gpu_id of the settings


def test_compare_tunes_a_model_of_the_users_own_and_trains_on_ray(settings, monkeypatch):
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    recbole_mm.register(type("Mine", (GRCN,), {}))
    options = {"config_dict": settings, "seeds": [1]}
    outcome = recbole_mm.compare(["Pop", "Mine"], "planted", num_samples=1, output_dir="out", **options)
    assert "trials: Pop 0, Mine 1" in outcome["table"]
    [best] = Path("out/tuning").rglob("best.yaml")
    assert not list(best.parent.rglob("result.json"))
    here = recbole_mm.compare(["Pop", "Mine"], "planted", [best], **options)
    assert "Mine was tuned earlier, with 1 trial" in here["table"]
    assert [row["ndcg@20"] for row in here["results"]] == [row["ndcg@20"] for row in outcome["results"]]


def test_a_trial_that_lacked_memory_is_tried_again(settings, tmp_path):
    space = params(tmp_path, "embedding_size choice [8,10000000000]")
    outcome = recbole_mm.tune("BPR", "planted", None, settings, params_file=space)
    assert [trial["status"] for trial in outcome["trials"]] == ["finished", "crashed"]


def test_objective_function_in_a_ray_trial(tmp_path, settings, monkeypatch):
    from ray import tune

    def trial(config):
        from recbole.quick_start import objective_function

        import recbole_mm  # noqa: F401

        result = objective_function(config | settings | {"model": "FREEDOM", "dataset": "planted"}, saved=False)
        tune.report({"valid_score": result["best_valid_score"]})

    run_config = tune.RunConfig(storage_path=str(tmp_path), verbose=0)
    monkeypatch.setenv("TUNE_DISABLE_STRICT_METRIC_CHECKING", "1")
    by_validation = tune.TuneConfig(metric="valid_score", mode="max")
    tuner = tune.Tuner(trial, param_space={"dropout": 0.5}, tune_config=by_validation, run_config=run_config)
    result = tuner.fit().get_best_result()
    assert 0 < result.metrics["valid_score"] <= 1
    assert 0 < result.metrics_dataframe["recall@20"][0] <= 1


def test_a_node_with_another_version_stops_the_search(settings, monkeypatch):
    monkeypatch.setattr("recbole_mm.cluster.connection.__version__", "0.0.0")
    with pytest.raises(UserError, match="Every Ray node needs recbole_mm 0.0.0"):
        recbole_mm.tune("BPR", "planted", None, settings)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no niceness")
def test_workers_are_as_nice_as_the_command():
    import ray

    assert ray.get(ray.remote(lambda: os.nice(0)).remote()) == os.nice(0)


@pytest.mark.skipif(os.name == "nt", reason="it sends a signal")
def test_ctrl_c_ends_a_run_on_ray_as_any_other_and_frees_the_workers(settings):
    import ray

    def interrupt_after_an_epoch():
        while not (Path("run/last.pt").exists() or has_ended.is_set()):
            time.sleep(0.05)
        if not has_ended.is_set():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a `Tuner` of an earlier test leaves its own behind
    has_ended = threading.Event()
    threading.Thread(target=interrupt_after_an_epoch).start()
    long = settings | {"epochs": 1000, "stopping_step": 1000}
    try:
        with pytest.raises(KeyboardInterrupt, match="--resume=run"):
            recbole_mm.run("VBPR", "planted", config_dict=long, output_dir="run", ray_address="auto")
    finally:
        has_ended.set()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert ray.get(ray.remote(num_cpus=1)(lambda: "free").remote(), timeout=120) == "free"


def test_workers_that_find_no_room_are_not_awaited_for_ever(settings, monkeypatch):
    import ray

    monkeypatch.setenv("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "0.2")
    taken = ray.util.placement_group([{"CPU": 1}])  # as if one node were gone
    taken.wait(60)
    try:
        with pytest.raises(UserError, match="found no room, 6 times"):
            recbole_mm.run("VBPR", "planted", config_dict=settings, ray_address="auto")
    finally:
        ray.util.remove_placement_group(taken)


FRAGILE = """
import os
from pathlib import Path

import torch
from fragile_marks import MARK

from recbole_mm.models.multimodal.mmblend import MMBlend


class Fragile(MMBlend):
    def start_epoch(self):
        if self.epoch == 3 and torch.distributed.get_rank() and not Path(MARK).exists():
            Path(MARK).touch()
            os.kill(os.getpid(), 9)
"""


def test_a_run_on_two_nodes_survives_a_killed_worker_and_equals_two_processes(settings, tmp_path, monkeypatch, caplog):
    """The nodes have neither the model's file nor the module beside it."""
    (tmp_path / "fragile.py").write_text(FRAGILE)
    (tmp_path / "fragile_marks.py").write_text(f"MARK = {str(tmp_path / 'killed')!r}")
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))
    monkeypatch.setattr("sys.path", list(sys.path))
    model, settings = f"{tmp_path}/fragile.py:Fragile", settings | {"epochs": 4}
    spread = recbole_mm.run(model, "planted", config_dict=settings, output_dir="run", ray_address="auto")
    assert (tmp_path / "killed").exists() and "A worker was lost" in caplog.text
    local = recbole_mm.run(model, "planted", config_dict=settings | {"nproc": 2})
    assert [epoch["losses"] for epoch in spread["epochs"]] == [epoch["losses"] for epoch in local["epochs"]]
    assert spread["test_result"] == local["test_result"]

    lists = [recbole_mm.recommend("run", k=5, with_="reason", **place) for place in ({}, {"ray_address": "auto"})]
    assert [(*row[:3], row[4]) for row in lists[0]] == [(*row[:3], row[4]) for row in lists[1]]
    np.testing.assert_allclose(lists[0].scores, lists[1].scores, rtol=1e-4, atol=1e-5)
