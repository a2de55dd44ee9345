import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recbole_mm.cli import main
from recbole_mm.cli.command import parse_settings
from recbole_mm.config.entry import UserConfig, restore_config, stored_settings

ROOT = Path(__file__).parents[1]


def test_a_run_writes_its_folder_and_nothing_else(data_path, capsys):
    assert main(["--model", "FREEDOM", "--dataset=mmrec", f"--data_path={data_path}", "--epochs", "2"]) == 0
    assert os.listdir() == ["runs"]
    (folder,) = Path("runs").iterdir()
    assert {"config.yaml", "run.log", "tensorboard", "best.pt", "last.pt", "ids.json"} <= set(os.listdir(folder))
    result = json.loads((folder / "result.json").read_text())
    assert result["data"] == {"users": 120, "items": 100, "train": 720, "valid": 240, "test": 240}
    assert set(result["test_result"]) == {"recall@10", "recall@20", "ndcg@10", "ndcg@20"}
    assert len(result["seconds"]["train_epochs"]) == len(result["seconds"]["valid_epochs"]) == 2
    assert "Modality image" in (folder / "run.log").read_text()
    output = capsys.readouterr().out
    assert f"{result['test_result']['recall@20']:.4f}" in output
    assert "Masked at test: training items" in output

    assert main([f"--config_files={folder / 'config.yaml'}", "--output_dir=again"]) == 0
    assert json.loads(Path("again/result.json").read_text())["test_result"] == result["test_result"]
    assert main([f"--config_files={folder / 'config.yaml'}", "--output_dir=again"]) == 1


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--model=FREDOM", "Did you mean 'FREEDOM'?"),
        ("--model=lightgcn", "Did you mean 'LightGCN'?"),
        ("--model=BERT4Rec", "split by time"),
        ("--model=DeepFM", "neither a general recommender"),
        ("--model=DisenCDR", "needs two domains"),
        ("--dataset=plantd", "Did you mean 'planted'?"),
        ("--dataset=clothing", "drive.google.com"),
        ("--learning_rat=0.1", "Did you mean 'learning_rate'?"),
        ("--n_layers=3", "FREEDOM has no setting 'n_layers'"),
        ("--modalities=imag", "Did you mean 'image'?"),
        ("--modalities=[]", "no modality"),
        ("--metrics=Recal", "Did you mean 'recall'?"),
        ("--valid_metric=MMR@10", "valid_metric"),
        ("--learner=sparse_adam", "sparse gradients"),
        ("--dropout=1.5", "dropout=1.5"),
        ("--epochs=-1", "epochs=-1"),
        ("--epochs=__import__('os').getpid()", "valid integer"),
        ("--topk=500", "only 100 items"),
        ("--eval_args.mode=unit5", "eval_args"),
        ("--user_inter_num_interval=5", "[5,inf)"),
        ("--user_inter_num_interval=[50,inf)", "Nothing of planted is left"),
        ("--config_files=none.yaml", "none.yaml"),
        ("--learning_rate=1e30", "Lower learning_rate"),
        ("--seed", "needs a value"),
    ],
)
def test_bad_input_gets_one_clear_message(data_path, capsys, argument, message):
    assert main(["--model=FREEDOM", "--dataset=planted", f"--data_path={data_path}", argument]) == 1
    _, error = capsys.readouterr().err.split("error: ")
    assert message in error


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", str(ROOT / "run_recbole_mm.py"), "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "FREEDOM" in done.stdout
    assert not imported & {"torch", "numpy", "pandas", "recbole", "ray"}


def test_settings_are_layered_weakest_first(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["program", "--seed=5"])
    (tmp_path / "d").mkdir()
    (tmp_path / "d/d.yaml").write_text(
        "knn_k: 1\ndropout: 0.1\nepochs: 1\nFREEDOM: {dropout: 0.2, epochs: 2}\nBPR: {seed: 7}"
    )
    Path("mine.yaml").write_text("epochs: 3\nlearning_rate: 1e-2\ntopk: 5\neval_args: {order: TO}")
    settings = {"data_path": str(tmp_path), "topk": [7], "eval_args": {"mode": "uni9"}, "use_gpu": False}
    config = UserConfig("FREEDOM", "d", ["mine.yaml"], settings)
    expected = {
        "seed": 999,
        "n_ui_layers": 2,
        "knn_k": 1,
        "dropout": 0.2,
        "epochs": 3,
        "learning_rate": 0.01,
        "topk": [7],
    }
    assert {name: config[name] for name in expected} == expected
    assert (config["eval_args"]["order"], config["eval_args"]["mode"]["test"]) == ("TO", "uni9")
    assert restore_config(stored_settings(config)).final_config_dict == config.final_config_dict


def test_the_choice_of_visible_gpus_is_left_alone(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    assert UserConfig("FREEDOM", "ml-100k", config_dict={"use_gpu": False})["device"].type == "cpu"
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "3"


numbers = st.integers() | st.floats(allow_nan=False, allow_infinity=False)


@given(numbers | st.booleans() | st.none() | st.lists(numbers) | st.dictionaries(st.sampled_from("abc"), numbers))
def test_python_literals_survive_the_command_line(value):
    assert parse_settings([f"--a={value!r}", "--b", repr(value)]) == {"a": value, "b": value}


def test_other_values_on_the_command_line():
    words = ["--metrics=[Recall,NDCG]", "--a=[5,inf)", "--data_path=2024", "--eval_args.mode", "uni9", "--b=x=y"]
    expected = {
        "metrics": ["Recall", "NDCG"],
        "a": "[5,inf)",
        "data_path": "2024",
        "eval_args": {"mode": "uni9"},
        "b": "x=y",
    }
    assert parse_settings(words) == expected
