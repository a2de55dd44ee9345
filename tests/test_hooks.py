"""What a model may give beside `forward` and `calculate_loss`."""

from pathlib import Path

import pytest
import torch

import recbole_mm
from recbole_mm import ops
from recbole_mm.config import registry
from recbole_mm.models.multimodal import MultimodalRecommender
from recbole_mm.models.multimodal.vbpr import VBPR


@pytest.fixture
def run(data_path, monkeypatch):
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))

    def run(model, folder="run", **settings):
        Path("defaults.yaml").write_text("embedding_size: 8\nreg_weight: 0.0\n")
        recbole_mm.register(model, "defaults.yaml")
        settings |= {"data_path": str(data_path), "use_gpu": False}
        return recbole_mm.run(model.__name__, "planted", config_dict=settings, output_dir=folder)

    return run


class Spectral(MultimodalRecommender):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.register_buffer("axes", torch.zeros(self.n_items, 4))

    def fit(self):
        self.axes = torch.linalg.svd(self.interactions @ torch.eye(self.n_items)).Vh[:4].T

    def forward(self):
        return self.interactions @ self.axes, self.axes


def test_a_closed_form_is_fitted_once_and_served(run):
    result = run(Spectral)
    assert len(result["epochs"]) == 1 and result["test_result"]["recall@20"] > 0.9
    assert recbole_mm.evaluate("run")["test_result"] == result["test_result"]
    assert {int(item[1:]) % 4 for item in recbole_mm.recommend("run", "u1", k=5).to_dict()["u1"]} == {1}


class Staged(VBPR):
    phases = {"users": 2}  # noqa: RUF012

    def make_optimizer(self):
        return torch.optim.Adam([self.user_embedding if self.phase == "users" else self.item_embedding], 0.05)

    def calculate_loss(self, interaction):
        self.train()  # a stray call must not count as an epoch
        return super().calculate_loss(interaction)


def test_phases_have_their_own_optimisers_and_resume(run):
    def weights(folder):
        return torch.load(f"{folder}/last.pt")["state_dict"]

    whole, short = run(Staged, "whole", epochs=5, lr_decay=[0.5, 2]), run(Staged, "short", epochs=3, lr_decay=[0.5, 2])
    assert ["valid_score" in epoch for epoch in whole["epochs"]] == [False, False, True, True, True]
    assert torch.equal(weights("whole")["user_embedding"], weights("short")["user_embedding"])
    assert not torch.equal(weights("whole")["item_embedding"], weights("short")["item_embedding"])
    assert len(short["epochs"]) == 3 and recbole_mm.resume("short", epochs=5)["test_result"] == whole["test_result"]
    assert torch.equal(weights("whole")["item_embedding"], weights("short")["item_embedding"])


class Linked(Spectral):
    def links(self):
        following = (torch.arange(self.n_items)[:, None] + 1) % self.n_items
        return ops.Links(self.interactions, following, torch.full((self.n_items, 1), 0.3), 0.0)


def test_any_models_links_reach_its_lists(run):
    result = run(Linked, topk=[5], metrics=["ItemCoverage"])
    listed = recbole_mm.recommend("run", k=5, exclude="train+valid").to_pandas()
    assert listed["score"].max() > 0.3 + recbole_mm.recommend(run(Spectral, "plain")["output_dir"]).scores.mean()
    assert result["test_result"]["itemcoverage@5"] == round(listed["item_id"].nunique() / 101, 6)
