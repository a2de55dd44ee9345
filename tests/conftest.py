import shutil
import sys

import planted
import pytest
import torch
import visits
from hypothesis import settings

import recbole_mm

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own working folder and cache, and RecBole does not see pytest's arguments."""
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    monkeypatch.setenv("RECBOLE_MM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(sys, "argv", sys.argv[:1])
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def data_path(tmp_path_factory):
    """Holds the datasets `planted`, `mmrec` and the two-domain `a_b`. Tests must not change them."""
    root = tmp_path_factory.mktemp("data")
    planted.atomic(root)
    planted.mmrec(root)
    planted.disencdr(root)
    return root


@pytest.fixture(scope="session")
def shop_runs(tmp_path_factory):
    """Two runs that were trained on all of a shop's export, by model. Its dataset is gone."""
    root = tmp_path_factory.mktemp("shop")
    flags = {"user_column": "Customer", "item_column": "Product", "item_key": "sku", "text_encoder": "tfidf"}
    recbole_mm.prepare(planted.orders(), "shop", items=planted.products(), data_path=root / "data", **flags)
    settings = {"data_path": str(root / "data"), "holdout": "none", "epochs": 12, "use_gpu": False}
    settings |= {"learning_rate": 0.02, "train_batch_size": 256, "embedding_size": 16}
    for model in ("MMBlend", "FREEDOM"):
        recbole_mm.run(model, "shop", config_dict=settings, output_dir=root / model)
    shutil.rmtree(root / "data")
    return {model: root / model for model in ("MMBlend", "FREEDOM")}


@pytest.fixture(scope="session")
def live_run(tmp_path_factory):
    """MMBlend with its usual schedule, on all of `visits.log`. The dataset is in `data` beside it. Change neither."""
    root = tmp_path_factory.mktemp("visits")
    visits.prepare(data_path=root / "data")
    visits.train(root / "run", data_path=str(root / "data"), holdout="none")
    return root / "run"


@pytest.fixture
def build(data_path):
    """build(model, dataset, **settings) -> (config, data, untrained model)"""
    from recbole_mm.config.entry import UserConfig
    from recbole_mm.training.experiment import build_model, load_data

    def build(model, dataset="planted", **settings):
        config = UserConfig(model, dataset, config_dict={"data_path": str(data_path), "use_gpu": False, **settings})
        data = load_data(config)
        return config, data, build_model(config, data)

    return build


needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return torch.device(request.param)
