"""Training in two CPU processes on loopback."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import recbole_mm
from recbole_mm.errors import UserError

SETTINGS = {"epochs": 4, "learning_rate": 0.02, "train_batch_size": 256, "use_gpu": False, "show_progress": False}

# Each process records its graph and its weights at the start of every epoch, and its first batch.
SCRIPT = """
import json, sys
import torch
import recbole_mm
from recbole.quick_start import run
from recbole_mm.models.multimodal.freedom import FREEDOM

loss, seen = FREEDOM.calculate_loss, {}

def recording(model, batch):
    if model.epoch not in seen:
        seen[model.epoch] = model.pruned_graph.cols, model.embedding.detach().clone(), batch["user_id"]
        torch.save(seen, f"rank{torch.distributed.get_rank()}.pt")
    return loss(model, batch)

FREEDOM.calculate_loss = recording

if __name__ == "__main__":
    result = run("FREEDOM", "planted", None, json.loads(sys.argv[1]), nproc=2, ip="127.0.0.1", port=sys.argv[2])
    json.dump(result, open("result.json", "w"))
"""


def test_recboles_nproc_trains_one_model_on_one_pruned_graph(data_path):
    Path("script.py").write_text(SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {"PYTHONPATH": str(Path(recbole_mm.__file__).parents[1]), "OMP_NUM_THREADS": "1"}
    settings = json.dumps(SETTINGS | {"data_path": str(data_path)})
    subprocess.run([sys.executable, "script.py", settings, str(port)], env=environment, check=True, timeout=300)

    first, second = (torch.load(f"rank{rank}.pt") for rank in (0, 1))
    assert list(first) == list(second) == [1, 2, 3, 4]
    for epoch in first:
        (graph, weights, users), (other_graph, other_weights, other_users) = first[epoch], second[epoch]
        assert torch.equal(graph, other_graph)
        assert torch.equal(weights, other_weights)
        assert len(users) == 128
        assert not torch.equal(users, other_users)
    assert not any(map(torch.equal, first[1], first[2]))
    assert json.loads(Path("result.json").read_text())["test_result"]["recall@20"] > 0.5


@pytest.mark.parametrize(("name", "dataset"), [("MMBlend", "planted"), ("DisenCDR", "a_b")])
def test_a_run_in_two_processes_resumes_exactly(data_path, name, dataset):
    settings = SETTINGS | {"data_path": str(data_path), "nproc": 2, "embedding_size": 16}
    settings |= {"warmup_epochs": 1} if name == "DisenCDR" else {}
    whole = recbole_mm.run(name, dataset, config_dict=settings)
    recbole_mm.run(name, dataset, config_dict=settings | {"epochs": 2}, output_dir="part")
    resumed = recbole_mm.resume("part", epochs=4)
    assert [epoch["losses"] for epoch in resumed["epochs"]] == [epoch["losses"] for epoch in whole["epochs"]]
    assert resumed["test_result"] == whole["test_result"] == recbole_mm.evaluate("part")["test_result"]


def test_value_metrics_cover_all_rows_in_two_processes(data_path):
    settings = SETTINGS | {"data_path": str(data_path), "nproc": 2, "metrics": "AUC", "eval_args": {"mode": "uni2"}}
    result = recbole_mm.run("FREEDOM", "planted", config_dict=settings)
    assert result["test_result"] == recbole_mm.evaluate(result["output_dir"])["test_result"]


def test_bad_data_ends_every_process_with_one_message(data_path, capfd):
    with pytest.raises(UserError, match="no modality 'smell'"):
        recbole_mm.run(
            "FREEDOM", "planted", config_dict={"data_path": str(data_path), "nproc": 2, "modalities": "smell"}
        )
    assert "Traceback" not in capfd.readouterr().err
    assert not torch.distributed.is_initialized()


DIVIDING = """
import sys
import torch
import recbole_mm
from recbole_mm import ops
from recbole_mm.config.entry import UserConfig
from recbole_mm.training import distributed
from recbole_mm.training.experiment import build_model, load_data

rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", f"file://{sys.argv[3]}", rank=rank, world_size=2)
calls, reduce = [], torch.distributed.all_reduce
torch.distributed.all_reduce = lambda x: calls.append(reduce(x))
for name, own in (("MMBlend", {"hide_batch": False}), ("PGL", {})):
    settings = {"data_path": sys.argv[2], "embedding_size": 2, "train_batch_size": 64, "use_gpu": False}
    config = UserConfig(name, "planted", config_dict=settings | own)
    model = build_model(config, data := load_data(config)).train()
    batch, gradients, counts = list(data.train)[rank], [], []
    for is_divided in (False, True):
        torch.manual_seed(rank)
        calls.clear()
        with ops.dividing(is_divided):
            gradients.append(torch.autograd.grad(sum(model.calculate_loss(batch)), list(model.parameters())))
        counts.append(len(calls))
        distributed.average(gradients[-1])
    assert counts[0] == 0 < counts[1]
    for whole, divided in zip(*gradients):
        assert (whole - divided).norm() < 1e-4 * whole.norm()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it names the loopback interface")
def test_divided_work_gives_the_gradients_of_repeated_work(data_path, tmp_path):
    environment = os.environ | {"PYTHONPATH": str(Path(recbole_mm.__file__).parents[1]), "GLOO_SOCKET_IFNAME": "lo"}
    commands = ([sys.executable, "-c", DIVIDING, str(rank), data_path, tmp_path / "store"] for rank in (0, 1))
    processes = [subprocess.Popen(command, env=environment) for command in commands]
    assert [process.wait(300) for process in processes] == [0, 0]
