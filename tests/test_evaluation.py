import numpy as np
import planted
import pytest
import recbole.trainer
import torch
from recbole.data import data_preparation
from recbole.evaluator import metric_types
from recbole.utils import EvaluatorType

import recbole_mm
from recbole_mm.evaluation import screening
from recbole_mm.evaluation.ranking import Ranker
from recbole_mm.evaluation.split_queries import queries_of
from recbole_mm.training.stopping import is_exhausted
from recbole_mm.training.trainer import Trainer

RANKING, VALUE = ([name for name in metric_types if metric_types[name] == kind] for kind in EvaluatorType)


def stock_loaders(config, dataset):
    """RecBole's own samplers too: a config of RecBole's class is not treated as ours."""
    stock = object.__new__(recbole.config.Config)
    vars(stock).update(vars(config))
    return data_preparation(stock, dataset)


@pytest.mark.parametrize("model", ["FREEDOM", "BPR", "NeuMF"])
@pytest.mark.parametrize(
    ("mode", "metrics"), [("full", RANKING), ("uni30", RANKING), ("pop30", RANKING), ("uni3", VALUE)]
)
def test_every_metric_equals_recboles(build, model, mode, metrics):
    config, data, net = build(
        model, "mmrec", protocol="recbole", metrics=metrics, topk=[3, 10], eval_args={"mode": mode}
    )
    for parameter in net.parameters():
        torch.nn.init.normal_(parameter, std=0.15)
    train, _, test = stock_loaders(config, data.dataset)
    stock = recbole.trainer.Trainer(config, net)
    stock.eval_collector.data_collect(train)
    results = []
    for trainer, loader in ((stock, test), (Trainer(config, net), data.test)):
        np.random.seed(0)
        results.append(trainer.evaluate(loader, load_best_model=False))
    assert len(results[0]) >= len(metrics)
    assert results[1] == pytest.approx(results[0], abs=2e-6)


@pytest.mark.parametrize(("protocol", "hidden"), [("paper", 6), ("recbole", 8)])
def test_the_protocol_says_what_is_masked_at_test(build, protocol, hidden):
    config, data, _ = build("BPR", "mmrec", **({} if protocol == "paper" else {"protocol": protocol}))
    assert config["protocol"] == protocol
    assert set(queries_of(data.test).hidden.sum(1)) == {hidden}
    assert set(queries_of(data.valid).hidden.sum(1)) == {6}


def test_the_papers_protocol_drops_users_without_training_rows(build, tmp_path):
    with (planted.mmrec(tmp_path) / "mmrec.inter").open("a") as file:
        file.write("500\t1\t2\n")
    counts = [
        build("BPR", "mmrec", data_path=str(tmp_path), protocol=p)[1].dataset.counts() for p in ("paper", "recbole")
    ]
    assert [count["test"] for count in counts] == [240, 241]


def test_fixed_candidates_are_the_same_for_every_model_and_seed(build):
    mode = {"eval_args": {"mode": "uni40"}}
    _, data, _ = build("DisenCDR", "a_b", embedding_size=4, seed=1, **mode)
    for name, loader in data.test.domains.items():
        ours = queries_of(loader)
        assert set(ours.candidates.sum(1)) == {41}
        assert not ours.candidates.multiply(ours.train.inter_matrix("csr")[ours.users]).nnz
        joined, alone = (build("BPR", "a_b", seed=2, domain=domain, **mode)[1].test for domain in ("joined", name))
        for other in (joined.domains[name], alone):
            assert (queries_of(other).candidates != ours.candidates).nnz == 0


def test_ties_never_favour_the_positive(build):
    config, data, model = build("BPR", "a_b", domain="source", eval_args={"mode": "uni10"})
    torch.nn.init.zeros_(model.item_embedding.weight)
    assert Ranker(config).by_model(model, queries_of(data.test)).metrics["hit@10"] == 0


def test_a_score_that_is_not_finite_stops_the_run(build):
    config, data, model = build("BPR")
    model.item_embedding.weight.data[5] = torch.nan
    with pytest.raises(recbole_mm.UserError, match="not finite"):
        Trainer(config, model).evaluate(data.test, load_best_model=False)


def test_training_goes_on_while_validation_climbs_out_of_a_dip():
    dip = [0.218, 0.194, 0.173, 0.159, 0.152, 0.154, 0.158, 0.167, 0.175, 0.183, 0.194, 0.203]
    assert not is_exhausted(dip, 10)
    assert is_exhausted([0.3, *sorted(dip, reverse=True)], 10) and is_exhausted([0.3] * 12, 10)
    noise = np.random.default_rng(0).normal(0.2, 0.01, (200, 12))
    assert np.mean([is_exhausted([1, *scores], 10) for scores in noise]) > 0.9


def test_gains_within_a_samples_noise_do_not_renew_patience_unless_they_add_up():
    level = [0.35, 0.3779, 0.3780, 0.3785]
    assert is_exhausted(level, 1, is_sampled=True) and not is_exhausted(level, 1)
    assert not is_exhausted(0.35 * 1.003 ** np.arange(9), 1, is_sampled=True)


@pytest.mark.parametrize(
    ("model", "given", "users"), [("FREEDOM", 300, 2), ("BPR", 10**6, 120), ("FREEDOM", 4096, 120)]
)
def test_a_chosen_eval_batch_size_bounds_the_scores_held(build, monkeypatch, model, given, users):
    config, data, net = build(model, eval_batch_size=given)
    sizes, predict = [], net.full_sort_predict
    monkeypatch.setattr(net, "full_sort_predict", lambda batch: sizes.append(len(batch)) or predict(batch))
    Ranker(config).by_model(net.eval(), queries_of(data.test))
    assert max(sizes) == users


def test_early_stopping_compares_unrounded_scores(data_path):
    settings = {"data_path": str(data_path), "epochs": 8, "stopping_step": 2, "learning_rate": 0.02}
    runs = [recbole_mm.run("BPR", "planted", config_dict=settings | {"metric_decimal_place": n}) for n in (0, 6)]
    scores = [epoch["valid_score"] for epoch in runs[0]["epochs"]]
    assert runs[0]["best_epoch"] == runs[1]["best_epoch"] == 1 + np.argmax(scores) > 1


def test_threads_that_take_whole_batches_give_the_same_lists(tmp_path):
    planted.atomic(tmp_path, n_users=1200, per_user=5)
    settings = {"data_path": str(tmp_path), "epochs": 1, "use_gpu": False}
    result, threads = recbole_mm.run("MMBlend", "planted", config_dict=settings), torch.get_num_threads()
    try:
        torch.set_num_threads(2)
        assert recbole_mm.evaluate(result["output_dir"])["test_result"] == result["test_result"]
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize(("model", "settings"), [("MMBlend", {"link_weight": 0.3}), ("FREEDOM", {})])
def test_leaving_out_the_users_who_cannot_have_a_hit_changes_no_metric(build, monkeypatch, model, settings):
    monkeypatch.setattr(screening, "_SHARE", 2)
    monkeypatch.setattr(screening, "_FEWEST_RIVALS", 1)
    config, data, model = build(model, topk=[1, 3], epochs=5, learning_rate=0.01, **settings)
    Trainer(config, model).fit(data.train, saved=False)
    ranker, queries = Ranker(config), queries_of(data.valid)
    ranking, kept = ranker.by_model(model.eval(), queries), screening.contenders(model, queries, 3)
    assert set(np.flatnonzero(ranking.hits.any(axis=1))) <= set(kept) and 0 < len(kept) < len(queries.users)
    assert ranker.metrics_by_model(model, queries) == ranking.metrics
