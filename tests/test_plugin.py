"""RecBole's own entry points, after `import recbole_mm`."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import recbole.config
import recbole.data.dataset
import recbole.sampler
import torch
from recbole.data import create_dataset, data_preparation
from recbole.data.interaction import Interaction
from recbole.model.general_recommender import LightGCN
from recbole.quick_start import load_data_and_model, objective_function, run_recbole
from recbole.trainer import Trainer
from recbole.utils.case_study import full_sort_topk

import recbole_mm
from recbole_mm.config.registry import builtin_names

ROOT = str(Path(__file__).parents[1])


@pytest.fixture
def settings(data_path):
    return {"data_path": str(data_path), "epochs": 2, "show_progress": False}


@pytest.mark.parametrize(("model", "dataset"), [("FREEDOM", "planted"), ("BPR", "mmrec"), ("ItemKNN", "planted")])
def test_run_recbole_then_load_and_recommend(settings, model, dataset):
    result = run_recbole(model, dataset, config_dict=settings)
    (path,) = Path("saved").glob("*.pth")
    assert isinstance(torch.load(path, weights_only=True)["config"], dict)
    config, restored, data, _, _, test = load_data_and_model(str(path))
    assert Trainer(config, restored).evaluate(test, load_best_model=False) == pytest.approx(result["test_result"])
    _, items = full_sort_topk([1, 2], restored, test, 5, config["device"])
    assert items.shape == (2, 5)
    assert 0 < items.min() <= items.max() < data.item_num


def test_two_domains_through_run_recbole_and_objective_function(settings):
    settings |= {"embedding_size": 8}
    result = run_recbole("DisenCDR", "a_b", config_dict=dict(settings))
    assert set(result["test_result"]) == {"source", "target"}
    assert (
        objective_function(settings | {"model": "DisenCDR", "dataset": "a_b"})["test_result"] == result["test_result"]
    )


def test_other_runs_keep_recboles_defaults_and_dataset(settings):
    config = recbole.config.Config("BPR", "planted", config_dict=settings)
    assert (config["seed"], config["valid_metric"]) == (2020, "MRR@10")
    assert type(create_dataset(config)) is recbole.data.dataset.Dataset


def test_our_default_split_is_recboles(build, settings):
    config = recbole.config.Config("BPR", "planted", config_dict=settings)
    torch.manual_seed(config["seed"])
    stock = create_dataset(config).build()
    for seed in (1, 2):
        for ours, theirs in zip(build("FREEDOM", seed=seed)[1].dataset.build(), stock, strict=True):
            assert (ours.inter_matrix() != theirs.inter_matrix()).nnz == 0


@pytest.mark.parametrize("distribution", ["uniform", "popularity"])
def test_our_sampler_draws_what_recboles_does(build, distribution):
    _, data, _ = build("BPR", train_neg_sample_args={"distribution": distribution}, negatives_from="all")
    stock = recbole.sampler.Sampler(["train", "valid", "test"], data.dataset.build(), distribution).set_phase("train")
    for users in (np.arange(1, 100), np.full(4, 7)):
        draws = []
        for sampler in (stock, data.train._sampler):
            np.random.seed(0)
            draws.append(sampler.sample_by_user_ids(users, None, 3))
        assert torch.equal(*draws)


def test_a_pickled_dataset_cache_is_never_read(settings):
    Path("saved").mkdir()
    for name in ("planted-open_dataset.pth", "planted-for-FREEDOM-dataloader.pth"):
        Path("saved", name).write_text("not a pickle")
    config = recbole.config.Config("FREEDOM", "planted", config_dict=settings)
    assert len(data_preparation(config, create_dataset(config))[0].dataset) == 960


@pytest.mark.parametrize(
    "imports",
    [
        "import recbole_mm, sys; assert 'torch' not in sys.modules; from recbole.utils import get_model",
        "from recbole.utils import get_model; import recbole_mm",
        "import recbole_mm.config.entry; from recbole.utils import get_model",
        "import recbole_mm.models.multimodal.freedom; from recbole.utils import get_model",
    ],
)
def test_any_order_of_imports_registers_the_models(imports):
    code = f"{imports}; print(get_model('FREEDOM').__name__)"
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": ROOT}, text=True)
    assert output.split() == ["FREEDOM"]


@pytest.mark.parametrize("model", sorted(set(builtin_names()) - {"RaCT"}))
def test_recboles_general_recommenders_learn_the_planted_clusters(settings, model):
    special = {
        "DGCF": {"train_batch_size": 64, "epochs": 2},
        "NNCF": {"neigh_info_method": "knn", "dropout": 0.0, "learning_rate": 0.005, "epochs": 24},
        "FISM": {"reg_weights": [0, 0], "alpha": 0.5},
        "RecVAE": {"learning_rate": 0.002, "hidden_dimension": 32, "latent_dimension": 8, "train_batch_size": 16},
        "ConvNCF": {
            "reg_weights": [0, 0],
            "embedding_size": 16,
            "cnn_channels": [1, 8],
            "cnn_kernels": [1],
            "cnn_strides": [1],
            "dropout_prob": 0.0,
            "epochs": 30,
        },
        "NCEPLRec": {"rank": 4},
        "LDiffRec": {"n_cate": 1},
        "NCL": {"num_clusters": 4},
    }
    settings |= {"epochs": 12, "eval_step": 4, "learning_rate": 0.02, "train_batch_size": 256}
    settings |= {"eval_args": {"mode": "uni20"}, "topk": 5} | special.get(model, {})
    recall = recbole_mm.run(model, "planted", config_dict=settings)["test_result"]["recall@5"]
    assert (recall > 0.5) == (model not in ("Pop", "Random")), recall  # chance is 0.26, and all items are as popular


def test_pop_counts_every_training_interaction(build):
    _, data, model = build("Pop")
    for batch in data.train:
        model.calculate_loss(batch)
    assert model.item_cnt.flatten().tolist() == data.train.dataset.inter_matrix().sum(0).A1.tolist()


def test_ngcf_has_no_dropout_in_evaluation(build):
    model = build("NGCF", message_dropout=0.5)[2]
    assert torch.equal(model.eval()()[0], model()[0])
    assert not torch.equal(model.train()()[0], model()[0])


def test_diffrec_predicts_each_rows_own_item(build):
    model = build("DiffRec")[2].eval()
    batch = Interaction({"user_id": torch.tensor([1, 2, 3]), "item_id": torch.tensor([9, 8, 7])})
    assert torch.equal(model.predict(batch), model.full_sort_predict(batch)[[0, 1, 2], [9, 8, 7]])


def test_the_fast_lightgcn_equals_recboles(build):
    config, data, fast = build("LightGCN")
    stock = LightGCN(config, data.train.dataset)
    stock.load_state_dict(fast.state_dict())
    assert stock.norm_adj_matrix._nnz() == 2 * len(data.train.dataset)
    torch.testing.assert_close(fast(), stock())
