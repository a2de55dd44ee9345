"""Cold-start splits, content in joined domains, and lists for people whom only the other domain knows."""

import numpy as np
import pandas as pd
import planted
import pytest
import torch

import recbole_mm
from recbole_mm import Recommender, UserError
from recbole_mm.config.registry import model_class
from recbole_mm.io.shipped import shipped_models

QUICK = {"epochs": 15, "learning_rate": 0.02, "train_batch_size": 256, "embedding_size": 16}


def write_pair(root, item_prefixes=("b", "f")):
    """Books has the users u0 to u159 and films u40 to u199. One encoder made both texts, and only books has images."""
    rng = np.random.default_rng(0)
    texts = planted.content(200, 8, rng)
    for n, (name, users, prefix) in enumerate(
        zip(("books", "films"), (range(160), range(40, 200)), item_prefixes, strict=True)
    ):
        rows = [(f"u{u}", f"{prefix}{i}") for u, i in planted.pairs(200, 100, 10, rng) if u in users]
        planted.write_rows(root / name / f"{name}.inter", ["user_id:token", "item_id:token"], rows)
        ids = [f"{prefix}{i}" for i in range(100)]
        planted.write_vectors(root / name / f"{name}.text", "text", ids, texts[100 * n : 100 * n + 100])
        if name == "books":
            planted.write_vectors(root / name / f"{name}.image", "image", ids, planted.content(100, 6, rng))
    return {"data_path": str(root), "source_domain": "books", "target_domain": "films"}


@pytest.fixture
def pair(tmp_path):
    return write_pair(tmp_path)


def cluster(token):
    return int(token.rpartition("/")[2][1:]) % 4


def test_a_cold_start_split_holds_whole_users_out_of_one_domain(build, pair):
    dataset = build("CMF", "pair", cold_start_share=0.2, **pair)[1].dataset
    users = {
        name: [set(s.inter_feat[s.uid_field].tolist()) for s in part.build()] for name, part in dataset.domains.items()
    }
    for (train, valid, test), (other_train, *_) in zip(users.values(), list(users.values())[::-1], strict=True):
        assert (len(valid), len(test), len(valid | test | train)) == (6, 6, 160)
        assert not (valid | test) & train
        assert valid | test <= other_train
    with pytest.raises(UserError, match="cold_start_share"):
        build("CMF", "pair", cold_start_share=0.01, **pair)


@pytest.mark.parametrize("model", ["MMBlend", "CMF", "EMCDR", "BiTGCF", "CDRIB"])
def test_taste_carries_over_to_cold_start_users(pair, model):
    settings = (
        pair | QUICK | {"cold_start_share": 0.4, "topk": [25]} | ({"factor_epochs": 10} if model == "EMCDR" else {})
    )
    result = recbole_mm.run(model, config_dict=settings, output_dir="run")
    assert result["protocol"]["split"] == "cold-start users"
    assert min(metrics["hit@25"] for metrics in result["test_result"].values()) > 0.8  # chance is 0.27
    assert len(np.load("run/test_ranks.npz")["target/users"]) == result["data"]["target"]["test"] == 120


@pytest.mark.parametrize("model", ["MMBlend", "FREEDOM", "CMF", "EMCDR", "BiTGCF", "CDRIB", "DisenCDR"])
def test_the_target_answers_for_a_user_and_a_history_of_the_source_alone(pair, model):
    more = {"EMCDR": {"factor_epochs": 12, "epochs": 25}, "DisenCDR": {"learning_rate": 0.003, "embedding_size": 32}}
    settings = pair | QUICK | more.get(model, {}) | {"holdout": "none", "eval_step": 0}
    recbole_mm.run(model, config_dict=settings, output_dir="run")
    run = Recommender("run")
    visitors = run.recommend([f"u{n}" for n in range(40)], 5)
    histories = run.recommend(k=5, history={f"u{c}": [f"b{c + 4 * n}" for n in range(6)] for c in range(4)})
    assert (set(visitors.basis), set(histories.basis), histories.skipped) == ({"user"}, {"history"}, [])
    for lists in (visitors, histories):
        assert all(row[2].startswith("f") for row in lists)
        assert np.mean([cluster(row[0]) == cluster(row[2]) for row in lists]) > 0.8
    explained = run.recommend(k=5, history=["b1", "b2"], with_="reason")
    assert any(row[-1] == f"because of source/b{cluster(row[2])}" for row in explained)
    assert len(run.recommend(k=1)) == 160


def test_mmblend_gives_a_visitor_and_their_history_the_same_list(tmp_path, caplog):
    """Item ids collide here, so those of the other domain need its name."""
    recbole_mm.run("MMBlend", config_dict=write_pair(tmp_path, "ii") | QUICK | {"holdout": "none"}, output_dir="run")
    run, rows = Recommender("run"), pd.read_csv(tmp_path / "books/books.inter", sep="\t").set_axis(["u", "i"], axis=1)
    own = list(rows["i"][rows["u"] == "u3"])
    known, given = run.recommend("source/u3"), run.recommend(history=[f"source/{item}" for item in own])
    assert np.array_equal(known.items, given.items)
    np.testing.assert_allclose(known.scores, given.scores, rtol=1e-4, atol=1e-4)
    assert not np.array_equal(run.recommend(history=own).scores, given.scores)


def test_content_is_linked_across_domains_only_where_one_encoder_made_it(build, pair):
    def crossing(name, **settings):
        joined = build("FREEDOM", "pair", **pair, **settings)[1].train.dataset
        neighbours, domains = joined.item_neighbours(name, 10)[1], joined.item_domains()
        clusters = torch.tensor([0, *map(cluster, joined.id_maps()["items"][1:])])
        found = neighbours > 0
        assert (clusters[neighbours] == clusters[:, None])[found].float().mean() > 0.9
        return (domains[neighbours] != domains[:, None])[found].float().mean(), found.any(1).sum()

    assert crossing("text")[0] > 0.3
    assert crossing("text", separate_modalities=["text"]) == (0, 200)
    assert crossing("image") == (0, 100)


@pytest.mark.parametrize(
    "model",
    [name for name in shipped_models() if model_class(name).takes_content and not model_class(name).is_sequential],
)
def test_every_multimodal_model_trains_on_joined_domains_with_their_content(pair, model):
    result = recbole_mm.run(model, config_dict=pair | QUICK | {"epochs": 4, "topk": [25]}, output_dir="run")
    assert [text.partition(":")[0] for text in result["modalities"]] == ["image", "text"]
    assert min(metrics["hit@25"] for metrics in result["test_result"].values()) > 0.6
    added = Recommender("run", "source").with_items({"image": {"new": np.ones(6)}})
    assert added.item_ids[-1] == "new"


def test_mmblend_draws_negatives_in_the_positives_domain_and_balances_the_domains(build, tmp_path):
    planted.disencdr(tmp_path, per_user=(17, 3))
    model = build("MMBlend", "a_b", data_path=str(tmp_path), domain_balance=1.0, n_negatives=5)[2]
    softmax = model.stage.softmax
    assert (softmax.domains[softmax.draw(300)] == torch.arange(10) // 5).all()
    rows = softmax.domains[model.interactions.cols]
    torch.testing.assert_close(rows.bincount(softmax.weights[rows]), torch.full((2,), len(rows) / 2), rtol=1e-4, atol=0)


def test_text_that_some_items_lack_is_still_one_space_for_both_domains(build, pair, tmp_path):
    for name, prefix in (("books", "b"), ("films", "f")):
        (tmp_path / name / f"{name}.text").unlink()
        rows = [(f"{prefix}{n}", f"{name[0] * (2 + n % 3)} colour{n % 4} shape{n % 4}") for n in range(100)]
        planted.write_rows(tmp_path / name / f"{name}.item", ["item_id:token", "title:token_seq"], rows)
    settings = pair | {"modalities": ["title"]}
    whole, damaged = (
        build("MMBlend", "pair", **settings, missing_modalities={"title": share})[1]
        .dataset.modalities()["title"]
        .vectors
        for share in (0, 0.3)
    )
    kept = damaged.any(axis=1)
    assert kept.sum() == 140 and np.array_equal(damaged[kept], whole[kept])
