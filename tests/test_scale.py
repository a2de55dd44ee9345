"""What changes with the size of the data, and what is refused for it."""

import logging

import numpy as np
import psutil
import pytest
import torch
import torch.nn.functional as F
from recbole.data.dataloader import FullSortEvalDataLoader

import recbole_mm
from recbole_mm import ops
from recbole_mm.errors import UserError
from recbole_mm.evaluation.split_queries import queries_of
from recbole_mm.io import memory
from recbole_mm.ops import approximate, search


@pytest.mark.parametrize("name", ["FREEDOM", "DisenCDR"])
def test_the_batch_grows_to_keep_to_the_number_of_steps(build, name):
    dataset = "a_b" if name == "DisenCDR" else "planted"
    assert len(build(name, dataset, train_batch_size=4, max_steps_per_epoch=5)[1].train) == 5
    assert build(name, dataset, train_batch_size=512, max_steps_per_epoch=100)[1].train.batch_size == 512


def test_a_batch_size_that_the_user_sets_is_kept(build):
    _, data, _ = build("FREEDOM", train_batch_size=4)
    assert data.train.batch_size == 4
    assert len(data.train) > build("FREEDOM")[0]["max_steps_per_epoch"]


def test_a_grown_batch_contrasts_groups_of_the_usual_size():
    left, right = torch.randn(2, 10, 4)
    parts = [len(a) * ops.info_nce(a, b, 0.2, 10) for a, b in zip(left.split(4), right.split(4), strict=True)]
    torch.testing.assert_close(ops.info_nce(left, right, 0.2, 4), sum(parts) / 10)


@pytest.mark.parametrize("mode", ["full", "uni10"])
def test_validation_takes_a_fixed_sample_of_users_and_the_test_takes_all(build, data_path, mode):
    settings = {"max_valid_users": 20, "eval_args": {"mode": mode}}
    first, second = (build("FREEDOM", "mmrec", seed=seed, **settings)[1] for seed in (1, 2))
    assert len(set(queries_of(first.valid).users)) == 20
    assert np.array_equal(queries_of(first.valid).users, queries_of(second.valid).users)
    assert set(queries_of(first.test).users) == set(first.test.dataset.inter_feat["user_id"].tolist())
    result = recbole_mm.run("BPR", "mmrec", config_dict=settings | {"data_path": str(data_path), "epochs": 1})
    assert result["protocol"]["max_valid_users"] == 20


def test_a_sampled_test_gives_its_standard_error_and_can_be_scored_in_full(data_path):
    settings = {"data_path": str(data_path), "epochs": 1, "max_test_users": 50}
    result = recbole_mm.run("BPR", "mmrec", config_dict=settings, output_dir="run")
    recalls = np.load("run/test_ranks.npz")["hits"].sum(1) / 2
    assert len(recalls) == 50
    assert result["test_standard_errors"]["recall@20"] == pytest.approx(recalls.std() / 50**0.5, abs=1e-6)
    assert "test_standard_errors" not in recbole_mm.evaluate("run", max_test_users=None)


def test_free_memory_respects_ulimit():
    resource, mapped = pytest.importorskip("resource"), psutil.Process().memory_info().vms
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped + 10**9, limits[1]))
    try:
        assert 0 < memory.free_memory() <= 1.01e9
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


@pytest.mark.parametrize("settings", [{}, {"protocol": "paper"}, {"repeatable": True}])
def test_our_full_sort_loader_gives_recboles_batches(build, settings):
    config, data, _ = build("BPR", eval_batch_size=1000, **settings)

    def contents(loader):
        for users, history, *positives in loader:
            yield (
                users["user_id"].tolist(),
                *(sorted(torch.stack(list(pair)).T.tolist()) for pair in (history, positives)),
            )

    for ours in (data.valid, data.test):
        assert list(contents(ours)) == list(contents(FullSortEvalDataLoader(config, ours.dataset, ours._sampler)))


def test_approximate_neighbours_reach_their_recall_and_repeat(monkeypatch, caplog):
    vectors = (torch.randn(40, 33).repeat(100, 1) + 0.5 * torch.randn(4000, 33)).index_fill(0, torch.tensor(0), 0)
    _, exact = ops.nearest_neighbours(vectors, 10)
    monkeypatch.setattr(search, "MAX_EXACT_ROWS", 1000)
    with caplog.at_level(logging.INFO):
        cosines, found = ops.nearest_neighbours(vectors, 10)
    assert "are approximate: recall" in caplog.text
    assert (found[1:, 1:, None] == exact[1:, None]).any(2).float().mean() > approximate.MIN_RECALL - 0.02
    assert torch.equal(found[:, 0], torch.arange(4000))
    assert not found[0].any()
    unit = F.normalize(vectors)
    torch.testing.assert_close(cosines, (unit[:, None] * unit[found]).sum(2))
    assert torch.equal(found, ops.nearest_neighbours(vectors, 10)[1])


def test_vectors_that_defeat_the_index_are_searched_exactly(monkeypatch):
    vectors = torch.randn(2000, 64)
    _, exact = ops.nearest_neighbours(vectors, 10)
    monkeypatch.setattr(search, "MAX_EXACT_ROWS", 1000)
    assert torch.equal(ops.nearest_neighbours(vectors, 10)[1], exact)


@pytest.mark.parametrize(("name", "dataset"), [("FREEDOM", "planted"), ("BPR", "planted"), ("DisenCDR", "a_b")])
def test_a_model_that_cannot_fit_is_refused_and_leaves_nothing(data_path, tmp_path, name, dataset):
    with pytest.raises(UserError, match=r"needs about [\d,.]+ GB more, and [\d,.]+ GB are free\. Lower embedding_size"):
        recbole_mm.run(name, dataset, config_dict={"data_path": str(data_path), "embedding_size": 10**10})
    assert not any((tmp_path / "cwd").iterdir())


@pytest.mark.parametrize(
    ("name", "settings", "free", "advice"),
    [
        ("EASE", {}, 1000, "every pair of items"),
        ("FREEDOM", {"train_features": True}, 1000, "Reading .*feat.npy.* narrower vectors"),
        ("FREEDOM", {"train_features": True, "embedding_size": 1}, 20_000, "train_features=false"),
    ],
)
def test_a_refusal_names_what_to_change(data_path, monkeypatch, name, settings, free, advice):
    monkeypatch.setattr(memory, "free_memory", lambda: free)
    monkeypatch.setattr(
        "recbole_mm.models.multimodal.freedom.FREEDOM.row_floats", 1
    )  # the features here are very narrow
    with pytest.raises(UserError, match=advice):
        recbole_mm.run(name, "mmrec", config_dict={"data_path": str(data_path), "use_gpu": False, **settings})


def test_recomputed_activations_give_the_same_gradients(build, monkeypatch):
    _, data, model = build("DisenCDR", "a_b", warmup_epochs=0, embedding_size=8, train_batch_size=32)
    batch, gradients, model = next(iter(data.train)), [], model.train()
    for many in (10**9, 0):
        monkeypatch.setattr(ops.memory, "_MANY", many)
        torch.manual_seed(0)
        gradients.append(torch.autograd.grad(sum(model.calculate_loss(batch)), list(model.parameters())))
    torch.testing.assert_close(*gradients)


def test_wide_vectors_place_new_users_with_a_map_that_is_linear_in_the_width(data_path):
    settings = {"data_path": str(data_path), "embedding_size": 600, "epochs": 8, "learning_rate": 0.01}
    recbole_mm.run("BPR", "planted", config_dict=settings | {"train_batch_size": 256}, output_dir="run")
    assert np.load("run/vectors.npz")["encoder/history_map"].shape == (3, 600)
    assert {int(row[2][1:]) % 4 for row in recbole_mm.recommend("run", k=5, history=["i1", "i5", "i9", "i13"])} == {1}
