"""Every command on a pretended GPU, and on a real one if there is one."""

import planted
import pytest
import torch
from conftest import needs_cuda

import recbole_mm
from recbole_mm.checks import contract
from recbole_mm.checks.devices import PRETENDED, PretendedGpu
from recbole_mm.config import devices
from recbole_mm.io.shipped import shipped_models
from recbole_mm.training.experiment import build_model, load_data


@pytest.fixture
def gpu(device, monkeypatch):
    if device.type == "cuda":
        yield
        return
    monkeypatch.setattr(devices, "choose", lambda config, local_rank=0: PRETENDED)
    with PretendedGpu():
        yield


def test_the_pretence_refuses_what_cuda_refuses():
    with PretendedGpu():
        there, here = torch.ones(3).to(PRETENDED), torch.arange(3)
        for mistake in (
            lambda: there + here,
            there[:2].numpy,
            lambda: here[there.long()],
            lambda: torch.cat([there, here]),
        ):
            with pytest.raises(AssertionError, match="GPU"):
                mistake()
        assert (there[here] * torch.tensor(2.0)).cpu().numpy().tolist() == [2, 2, 2]


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize(
    ("model", "dataset", "settings"),
    [
        ("MMBlend", "planted", {"metrics": ["Recall", "GAUC", "Diversity"]}),
        ("MMBlend", "planted", {"new_item_share": 0.5, "user_table": True}),
        ("MMBlend", "a_b", {}),
        ("EMCDR", "a_b", {"cold_start_share": 0.3, "second_stage": True}),
        ("GRCN", "mmrec", {"n_routing": 2, "eval_args": {"mode": "uni10"}}),
        ("FREEDOM", "planted", {"train_features": True, "metrics": "AUC", "eval_args": {"mode": "uni2"}}),
        ("LightGCN", "planted", {}),
    ],
)
def test_a_run_trains_resumes_scores_again_and_recommends(data_path, model, dataset, settings):
    recbole_mm.run(model, dataset, config_dict=settings | {"data_path": str(data_path), "epochs": 2}, output_dir="run")
    result = recbole_mm.resume("run", epochs=3)
    assert not result["device"].startswith("cpu,")
    assert recbole_mm.evaluate("run")["test_result"] == result["test_result"]
    assert len(recbole_mm.recommend("run", k=1)) == 120
    assert model != "GRCN" or len(recbole_mm.interaction_weights("run")) == 720


@pytest.mark.usefixtures("gpu")
def test_models_are_compared_on_a_log():
    recbole_mm.prepare(planted.log(), "log", items=planted.titles(), text_encoder="tfidf")
    outcome = recbole_mm.compare("MMBlend,SASRec,OwnItems,SparseEASE", "log", None, {"epochs": 2}, seeds=[1])
    assert (len(outcome["results"]), outcome["failures"]) == (5, {})  # MMBlend has a row for its first stage


@needs_cuda
@pytest.mark.parametrize("name", [name for name in shipped_models() if name != "ALS"])
def test_a_gpu_gives_the_scores_of_the_cpu(name, tmp_path):
    bench, models, scores = contract.Bench(name, tmp_path, {}), [], []
    for use_gpu in (False, True):
        config = bench.config(use_gpu=use_gpu)
        models.append(model := build_model(config, load_data(config)))
        model.fit()
        model.load_state_dict(models[0].state_dict())
        scores.append([(users @ items.T).cpu() for users, items in model.eval().vectors().values()])
    torch.testing.assert_close(*scores, rtol=1e-3, atol=1e-3)
