"""The contract's checks on ordered data pass sound models, and catch the faults that they are for."""

import runpy
from pathlib import Path

import pytest
import torch.nn.functional as F

import recbole_mm
from recbole_mm.checks import contract, order
from recbole_mm.checks.bench import Bench, benches
from recbole_mm.config import registry
from recbole_mm.evaluation.unpadding import histories_of
from recbole_mm.models.sequential import SequentialModel
from recbole_mm.runs import second_stage

EXAMPLE = Path(__file__).parents[1] / "examples" / "content_gru" / "content_gru.py"
ContentGRU = runpy.run_path(str(EXAMPLE))["ContentGRU"]
QUICK = {"use_gpu": False, "embedding_size": 32}


class IgnoresOrder(ContentGRU):
    def encode_places(self, windows, items):
        return F.embedding(windows, items).cumsum(1)


class Peeks(ContentGRU):
    def encode_places(self, windows, items):
        return super().encode_places(windows, items) + self.training * F.embedding(windows.roll(-1, 1), items)


class ReadsItsBatch(ContentGRU):
    def encode_places(self, windows, items):
        return (places := super().encode_places(windows, items)) - places.mean(0)


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))


@pytest.fixture(autouse=True)
def short_fits(monkeypatch):
    for bound in ("_FEWEST_STEPS", "_MOST_STEPS"):
        monkeypatch.setattr(f"recbole_mm.training.scorers.{bound}", 20)


def test_the_example_is_short_and_passes_all_checks():
    assert len(EXAMPLE.read_text().splitlines()) <= 40
    assert len(recbole_mm.check(f"{EXAMPLE}:ContentGRU", **QUICK)) == len(contract.CHECKS + order.ORDER_CHECKS)


@pytest.mark.parametrize(
    ("model", "check", "message"),
    [
        (IgnoresOrder, order.it_learns_which_item_follows_which, "Recall@1 is 0.[0-3]"),
        (IgnoresOrder, order.a_reversed_history_has_another_vector, "ignores the order"),
        (Peeks, order.no_place_reads_a_later_item, "training sees what it predicts"),
        (ReadsItsBatch, order.a_history_has_one_vector_whatever_is_in_its_batch, "others in its batch"),
    ],
)
def test_a_fault_is_caught(tmp_path, model, check, message):
    with pytest.raises(AssertionError, match=message):
        check(Bench(registry.resolved(model), tmp_path, QUICK))


@pytest.mark.parametrize("check", order.ORDER_CHECKS)
@pytest.mark.parametrize("name", ["SASRec", "BSARec"])
def test_our_sequential_models_read_order(tmp_path, name, check):
    check(Bench(name, tmp_path, {"use_gpu": False, "hidden_size": 32, "inner_size": 32, "hidden_dropout_prob": 0.1}))


def test_a_missing_method_is_named():
    class Unfinished(SequentialModel):
        def item_vectors(self): ...

    with pytest.raises(recbole_mm.UserError, match="Unfinished lacks encode"):
        recbole_mm.check(Unfinished)


@pytest.mark.parametrize(
    ("settings", "datasets"),
    [({}, ["planted", "ordered"]), ({"first_stage": "graph"}, ["planted"]), ({"first_stage": "sequence"}, ["ordered"])],
)
def test_mmblend_is_checked_with_each_first_stage_that_its_settings_allow(tmp_path, settings, datasets):
    assert [bench.dataset for bench in benches("MMBlend", tmp_path, settings)] == datasets


@pytest.mark.parametrize("check", contract.CHECKS + order.ORDER_CHECKS)
def test_mmblends_sequence_stage_keeps_the_contract(tmp_path, check):
    check(Bench("MMBlend", tmp_path, QUICK, is_ordered=True))


def test_a_second_stage_that_reads_test_rows_is_caught(tmp_path, monkeypatch):
    def with_test_rows(domain):
        return histories_of(domain).followed_by(histories_of(domain.build()[2]))

    monkeypatch.setattr(second_stage, "histories_of", with_test_rows)
    with pytest.raises(AssertionError, match="second stage's scorers depend on which user has which test item"):
        contract.held_out_rows_and_the_order_of_feature_rows_change_nothing(Bench("MMBlend", tmp_path, QUICK, True))
