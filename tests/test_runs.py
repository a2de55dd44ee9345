"""Run folders: resuming, evaluating again, and training on all the data."""

import errno
import itertools
import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch

import recbole_mm
from recbole_mm import UserError
from recbole_mm.cli import main
from recbole_mm.io.run_folder import is_unused, locked

QUICK = {"use_gpu": False, "learning_rate": 0.05, "train_batch_size": 512, "state": "ERROR", "embedding_size": 8}


@pytest.fixture
def start(data_path):
    def start(folder, model="FREEDOM", dataset="mmrec", **settings):
        settings = QUICK | {"data_path": str(data_path)} | settings
        return recbole_mm.run(model, dataset, config_dict=settings, output_dir=folder)

    return start


def outcome(folder):
    """Everything of a finished run but its times."""
    result = json.loads(Path(folder, "result.json").read_text())
    epochs = [(epoch["losses"], epoch.get("valid_score")) for epoch in result.pop("epochs")]
    with np.load(Path(folder, "vectors.npz")) as arrays:
        return result | {"seconds": None}, epochs, {name: arrays[name].tobytes() for name in arrays}


@contextmanager
def failing_write(number, error):
    """Raise `error` when the file of that number, counted from 0, is about to take its place."""
    counter, replace = itertools.count(), Path.replace

    def failing(source, target):
        if "cache" not in Path(target).parts and next(counter) == number:
            raise error
        return replace(source, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "replace", failing)
        yield


@pytest.mark.parametrize(
    ("model", "dataset", "settings", "step"),
    [
        ("FREEDOM", "mmrec", {"stopping_step": 1, "learning_rate": 0.2}, 1),
        ("FREEDOM", "mmrec", {"holdout": "none", "stopping_step": 0, "learning_rate": 0.5}, 3),
        ("GRCN", "mmrec", {"epochs": 3}, 3),
        ("DisenCDR", "a_b", {"epochs": 3, "warmup_epochs": 1, "eval_args": {"mode": "uni20"}}, 3),
        ("BPR", "planted", {"epochs": 3, "eval_args": {"mode": "uni20"}, "lr_decay": [0.5, 2]}, 2),
    ],
)
def test_a_run_stopped_at_any_write_resumes_to_the_same_result(start, model, dataset, settings, step):
    start("whole", model, dataset, **settings)
    for number in itertools.count(0, step):
        folder = Path(f"cut{number}")
        error = OSError(errno.ENOSPC, "No space left on device") if number % 2 else KeyboardInterrupt()
        try:
            with failing_write(number, error):
                start(folder, model, dataset, **settings)
            break
        except type(error):
            torch.rand(3), np.random.rand(3)
        start(folder, model, dataset, **settings) if is_unused(folder) else recbole_mm.resume(folder)
        assert outcome(folder) == outcome("whole")
    assert number > 8


def test_a_write_that_the_disk_refuses_keeps_the_best_checkpoint(start, capsys):
    resource = pytest.importorskip("resource")
    first = start("run", epochs=2, embedding_size=64)
    best, limits = Path("run/best.pt").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(best) // 2, limits[1]))
    try:
        code = main(["--resume=run", "--epochs=4"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert code == 1
    assert "--resume=run" in capsys.readouterr().err
    assert Path("run/best.pt").read_bytes() == best
    assert recbole_mm.evaluate("run")["test_result"] == first["test_result"]


def test_a_finished_run_can_be_extended_on_moved_data(start, data_path):
    start("long", epochs=4)
    start("short", epochs=2)
    shutil.copytree(data_path / "mmrec", "elsewhere/mmrec")
    assert main(["--resume=short", "--epochs=4", "--data_path=elsewhere", "--model=FREEDOM"]) == 0
    assert outcome("short") == outcome("long")


def test_resuming_changes_no_other_setting(start):
    start("run", epochs=1)
    with pytest.raises(UserError, match="learning_rate is not a setting that can change"):
        recbole_mm.resume("run", learning_rate=0.3)


def test_an_unfinished_run_says_how_to_finish(start):
    with pytest.raises(KeyboardInterrupt), failing_write(6, KeyboardInterrupt()):
        start("run")
    with pytest.raises(UserError, match="--resume=run"):
        recbole_mm.recommend("run")
    assert len(recbole_mm.resume("run", epochs=1)["epochs"]) == 2
    assert len(recbole_mm.recommend("run", 0)) == 10


def test_a_run_cannot_end_before_its_first_validation(start):
    with pytest.raises(KeyboardInterrupt), failing_write(4, KeyboardInterrupt()):
        start("run", eval_step=5)
    with pytest.raises(UserError, match="Set epochs above 1"):
        recbole_mm.resume("run", epochs=1)
    assert recbole_mm.resume("run", epochs=2)["best_epoch"] == 2


def test_two_runs_never_share_a_folder(start):
    assert start(None, epochs=1)["output_dir"] != start(None, epochs=1)["output_dir"]
    start("run", epochs=1)
    with pytest.raises(UserError, match="not empty"):
        start("run", epochs=1)
    with locked(Path("run")), pytest.raises(UserError, match="Another process"):
        recbole_mm.resume("run")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_a_strangers_folder_runs_nothing(start):
    start("run", epochs=1)
    manifest = json.loads(Path("run/run.json").read_text())
    manifest["settings"]["wandb_project"] = "open('sprung', 'w')"
    Path("run/run.json").write_text(json.dumps(manifest))
    for name, action in (("best.pt", recbole_mm.evaluate), ("last.pt", recbole_mm.resume)):
        torch.save({"state_dict": Trap()}, Path("run", name))
        with pytest.raises(UserError, match=f"{name} is damaged"):
            action("run")
    Path("run/run.log").unlink()
    Path("run/run.log").symlink_to(Path("sprung").absolute())
    with pytest.raises(UserError, match="is a link"):
        recbole_mm.resume("run")
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("model", "dataset", "settings"),
    [("FREEDOM", "mmrec", {}), ("BPR", "planted", {"eval_args": {"mode": "uni20"}}), ("DisenCDR", "a_b", {})],
)
def test_evaluate_repeats_the_result_and_writes_nothing(start, model, dataset, settings):
    result = start("run", model, dataset, epochs=2, **settings)
    files = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    again = recbole_mm.evaluate("run")
    assert all(again[key] == result[key] for key in ("test_result", "best_epoch", "protocol", "data"))
    assert files == {path: path.stat().st_mtime_ns for path in Path().rglob("*")}


def test_evaluate_under_other_settings(start):
    result = start("run", epochs=3)
    options = ["--metrics=Recall,MRR,ItemCoverage", "--topk=7", "--protocol=recbole", "--output=other.json"]
    assert main(["evaluate", "--run=run", *options]) == 0
    other = json.loads(Path("other.json").read_text())
    assert set(other["test_result"]) == {"recall@7", "mrr@7", "itemcoverage@7"}
    lists = recbole_mm.recommend("run", k=7, exclude="train+valid").to_pandas()
    assert other["test_result"]["itemcoverage@7"] == round(lists["item_id"].nunique() / 101, 6)  # with padding
    sampled = recbole_mm.evaluate("run", eval_args={"mode": "uni30"})
    assert sampled["test_result"]["recall@10"] > result["test_result"]["recall@10"]
    with pytest.raises(UserError, match="eval_args.split is not a setting that can change"):
        recbole_mm.evaluate("run", eval_args={"split": {"RS": [8, 1, 1]}})


@pytest.mark.parametrize("action", ["evaluate", "resume"])
def test_other_data_is_refused(start, data_path, action):
    start("run", epochs=1)
    folder = shutil.copytree(data_path / "mmrec", Path("other/mmrec"))
    np.save(folder / "text_feat.npy", np.load(folder / "text_feat.npy")[::-1])
    with pytest.raises(UserError, match="differs in the modality 'text'"):
        getattr(recbole_mm, action)("run", data_path="other")
    (folder / "mmrec.inter").write_text((folder / "mmrec.inter").read_text().replace("\t2\n", "\t0\n", 1))
    with pytest.raises(UserError, match="differs in its ids, interactions or split"):
        getattr(recbole_mm, action)("run", data_path="other")


def test_training_on_everything_takes_its_epochs_from_a_pilot(start):
    pilot = start("pilot", holdout="valid", stopping_step=2)
    result = start("run", holdout="none", stopping_step=2)
    assert (pilot["data"]["train"], result["data"]["train"], result["test_result"]) == (960, 1200, None)
    assert len(result["epochs"]) == result["best_epoch"] == pilot["best_epoch"] < len(pilot["epochs"])
    assert len(recbole_mm.recommend("run", k=100, exclude="train")) == 120 * 90
    with pytest.raises(UserError, match="nothing is left to score"):
        recbole_mm.evaluate("run")


def test_given_epochs_need_no_pilot(start):
    assert len(start("run", holdout="none", epochs=2)["epochs"]) == 2
    assert not Path("run/pilot").exists()
    with pytest.raises(UserError, match="set epochs"):
        start("other", holdout="none", eval_step=0)
