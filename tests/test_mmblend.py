import dense
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from recbole.data.interaction import Interaction
from recbole.quick_start import load_data_and_model
from scipy.sparse import load_npz

import recbole_mm
from recbole_mm import ops
from recbole_mm.datasets.domain_loaders import scored_domains
from recbole_mm.events import cooccurrence, table
from recbole_mm.events.histories import Histories
from recbole_mm.models.multimodal.blend import graph as graph_stage
from recbole_mm.models.multimodal.blend.item_links import fit_links

LINKED = {"epochs": 2, "link_weight": 25, "second_stage": False}


def embed(model, data, weights, adjacency):
    gains = dense.interactions(data.train.dataset).sum(0).clamp_min(1).sqrt().clamp_max(3)[:, None]
    nearest = sum(w * dense.knn(x, 10, False) for w, x in zip((0.1, 0.9), dense.features(data).values(), strict=True))
    if not model.settings.user_table:
        content = 0.5 * dense.normalized(nearest + nearest.T) @ weights
        graph = dense.normalized(dense.bipartite(adjacency))[: model.n_users, model.n_users :]
        mean = (weights + content + graph.T @ graph @ (weights + content)) / 2
        return graph @ (gains * mean), (mean + content) / 2
    content = torch.zeros_like(weights)
    content[model.n_users :] = 0.5 * dense.normalized(nearest + nearest.T) @ weights[model.n_users :]
    nodes = dense.light_gcn(dense.normalized(dense.bipartite(adjacency)), weights + content, 3) + content
    return nodes.tensor_split([model.n_users])


@pytest.mark.parametrize("user_table", [False, True])
def test_it_agrees_with_its_equations(build, monkeypatch, user_table):
    settings = {"embedding_size": 16, "content_weight": 0.5, "n_layers": 3, "averaging": 0.75, "history_gain": 3}
    _, data, model = build(
        "MMBlend", train_batch_size=200, n_negatives=7, link_weight=0, user_table=user_table, **settings
    )
    start = model.stage.average.clone()
    dense.randomize(model)
    batch, adjacency = next(iter(data.train)), dense.interactions(data.train.dataset)
    u, i, drawn = batch["user_id"], batch["item_id"], model.stage.softmax.draw(200)
    monkeypatch.setattr(model.stage.softmax, "draw", lambda n_rows: drawn)

    users, items = embed(model, data, model.stage.embedding, adjacency.index_put((u, i), torch.tensor(0.0)))
    scores = (users[u] @ items.T).gather(1, torch.cat([i[:, None], drawn[torch.arange(200) // 128]], 1))
    dense.assert_same_loss(model, model.train().calculate_loss(batch), (-scores.log_softmax(1)[:, 0].mean(),))
    dense.assert_same_scores(model, *embed(model, data, start.lerp(model.stage.embedding, 1 - 0.75**2), adjacency))


def test_without_hops_a_row_hides_its_own_edge_and_popular_negatives_are_corrected_for(build, monkeypatch):
    settings = {"n_layers": 1, "content_weight": 0, "popular_share": 0.5, "n_negatives": 8, "train_batch_size": 100}
    _, data, model = build("MMBlend", batch_by_user=True, **settings)
    dense.randomize(model)
    batches, adjacency = list(data.train), dense.interactions(data.train.dataset)
    assert len(torch.cat([batch["user_id"] for batch in batches]).unique_consecutive()) == 120
    assert sum(map(len, batches)) == adjacency.sum()
    u, i, drawn = batches[0]["user_id"], batches[0]["item_id"], model.stage.softmax.draw(100)
    monkeypatch.setattr(model.stage.softmax, "draw", lambda n_rows: drawn)
    counts, others = adjacency.sum(0), adjacency[u] - F.one_hot(i, model.n_items)
    scores = (
        others
        / others.sum(1, keepdim=True).sqrt()
        / counts.clamp_min(1).sqrt()
        @ model.stage.embedding
        @ model.stage.embedding.T
        / 2
    )
    odds = 0.5 + 0.5 * counts / counts[counts > 0].mean()
    logits = torch.cat([scores.gather(1, i[:, None]), (scores - odds.log())[:, drawn[0]]], 1)
    dense.assert_same_loss(model, model.train().calculate_loss(batches[0]), (-logits.log_softmax(1)[:, 0].mean(),))


def test_large_dense_data_trains_without_hops_and_resumes_exactly(data_path, monkeypatch):
    monkeypatch.setattr(graph_stage, "_MANY_ROWS", 100)
    monkeypatch.setattr(graph_stage, "_PLENTY_OF_USERS", 5)
    settings = {"data_path": str(data_path), "epochs": 8, "stopping_step": 90}
    whole = recbole_mm.run("MMBlend", "planted", config_dict=settings)
    recbole_mm.run("MMBlend", "planted", config_dict=settings | {"epochs": 2}, output_dir="part")
    assert [e["losses"] for e in recbole_mm.resume("part", epochs=8)["epochs"]] == [
        e["losses"] for e in whole["epochs"]
    ]
    assert whole["test_result"]["recall@20"] > 0.8
    assert load_data_and_model("part/best.pt")[1].stage.round_trips == 0


@pytest.mark.parametrize("hide_batch", [True, False])
def test_a_step_hides_its_batch_in_both_directions(build, hide_batch):
    _, data, model = build("MMBlend", hide_batch=hide_batch, user_table=True, train_batch_size=16)
    batch = next(iter(data.train))
    graph = model.stage.visible_graph(batch["user_id"], batch["item_id"])
    assert torch.equal(graph.weights, graph.T.weights)
    assert (graph.weights == 0).sum() == 32 * hide_batch


def test_negatives_cover_the_items_evenly_and_never_the_padding(build):
    _, _, model = build("MMBlend", n_negatives=50)
    counts = model.stage.softmax.draw(9 * 128).flatten().bincount(minlength=model.n_items)
    assert counts[0] == 0
    assert counts[1:].max() - counts[1:].min() <= 1


@pytest.mark.parametrize("seed", range(3))
def test_links_agree_with_their_equation(monkeypatch, seed):
    monkeypatch.setattr(table, "_ROWS_PER_BLOCK", 7)
    monkeypatch.setattr(cooccurrence, "LATEST_ITEMS", 12)
    torch.manual_seed(seed)
    has = (torch.rand(40, 30) < 0.6 * torch.rand(40, 1)).float()
    has[0] = has[:, 0] = 0
    lengths, graph = has.sum(1, keepdim=True).clamp_min(1), ops.Graph.from_edges(*has.nonzero().T, has.shape)
    histories = Histories.of(*has.nonzero().T.numpy(), len(has))
    latest = has * (has.flip(1).cumsum(1).flip(1) <= 12)
    assert latest.sum() < has.sum()
    shares = latest / latest.sum(1, keepdim=True).clamp_min(1).sqrt()
    together = (latest.T @ shares * has.sum(0).clamp_min(1) ** -0.25).fill_diagonal_(0)
    torch.testing.assert_close(fit_links(graph, histories, 5).weights, F.normalize(together.topk(5).values))

    links, users = fit_links(graph, histories, 30), torch.arange(40)
    expected = has / lengths**1.5 @ F.normalize(together)
    torch.testing.assert_close(links.add_to(torch.zeros(1200), users), expected.flatten())
    torch.testing.assert_close(links.pair_scores(users, users % 30), expected[users, users % 30])


@pytest.mark.parametrize(("dataset", "domain"), [("mmrec", "main"), ("a_b", "source"), ("a_b", "target")])
def test_lists_and_the_export_have_the_models_scores(data_path, dataset, domain):
    recbole_mm.run("MMBlend", dataset, config_dict=LINKED | {"data_path": str(data_path)}, output_dir="run")
    _, model, _, _, _, test = load_data_and_model("run/best.pt")
    scorer, loader = scored_domains(model, test)[domain]
    users = Interaction({"user_id": torch.arange(1, loader.dataset.user_num, device=model.device)})
    expected = scorer.full_sort_predict(users).view(len(users), -1)[:, 1:].cpu().numpy()

    assert recbole_mm.export("run", "out", domain=domain)["score"] == "dense + sparse dot product"
    dense_part = np.load("out/users.npy") @ np.load("out/items.npy").T
    sparse_part = (load_npz("out/users_sparse.npz") @ load_npz("out/items_sparse.npz").T).toarray()
    assert sparse_part.any()
    np.testing.assert_allclose(dense_part + sparse_part, expected, atol=1e-4)

    recommender = recbole_mm.Recommender("run", domain)
    listed = recommender.recommend(k=1000, exclude="none", block=recommender.item_ids[:5]).to_pandas()
    np.testing.assert_allclose(listed["score"], -np.sort(-expected[:, 5:]).ravel(), atol=1e-4)


def test_a_new_users_history_reaches_its_links_and_may_hold_new_items(data_path):
    recbole_mm.run("MMBlend", "mmrec", config_dict=LINKED | {"data_path": str(data_path)}, output_dir="run")
    recommender = recbole_mm.Recommender("run").with_items(neighbours={"fresh": ["1", "5"]})
    first, rows = recommender.stages.first, [3, 7, 100]
    expected = first.items @ first.encoder.rows[rows].sum(0) / 3**0.5
    links = first.links.table.take(np.array(rows[:2]))
    np.add.at(expected, links.items, links.values / 2**1.5)
    listed = recommender.recommend_new([recommender.item_ids[row] for row in rows], k=101, exclude="none").to_pandas()
    np.testing.assert_allclose(listed["score"], -np.sort(-expected), atol=1e-4)


def test_it_trains_on_joined_domains_which_have_no_content(data_path):
    settings = {"data_path": str(data_path), "epochs": 8, "eval_args": {"mode": "full"}, "topk": [20]}
    result = recbole_mm.run("MMBlend", "a_b", config_dict=settings, output_dir="run")
    assert all(result["test_result"][domain]["hit@20"] > 0.6 for domain in ("source", "target"))


def test_the_epoch_is_chosen_without_the_links_and_their_weight_after_it(data_path):
    def run(**settings):
        settings |= {"data_path": str(data_path), "epochs": 3, "embedding_size": 1, "second_stage": False}
        return recbole_mm.run("MMBlend", "planted", config_dict=settings)

    auto, plain = run(), run(link_weight=0)
    assert auto["epochs"][-1]["valid_score"] == plain["epochs"][-1]["valid_score"]
    assert auto["best_epoch"] == plain["best_epoch"]
    assert auto["chosen"]["link_weight"] > 0 and auto["best_valid_score"] > plain["best_valid_score"]
    assert recbole_mm.evaluate(auto["output_dir"])["test_result"] == auto["test_result"] != plain["test_result"]


def test_a_user_is_a_function_of_their_history(data_path):
    recbole_mm.run("MMBlend", "mmrec", config_dict={"epochs": 2, "data_path": str(data_path)}, output_dir="run")
    recommender = recbole_mm.Recommender("run")
    own = [recommender.item_ids[item] for item in recommender.excluded("train")[7]]
    user, fresh = recommender.user_ids[7], sorted(set(recommender.item_ids) - set(own))[:3]
    for more in ([], fresh):
        known, anonymous = (
            recommender.recommend(user, history=more, exclude="train"),
            recommender.recommend_new(own + more),
        )
        assert known.items.tolist() == anonymous.items.tolist()
        np.testing.assert_allclose(known.scores, anonymous.scores, atol=1e-4)
