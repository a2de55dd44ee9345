import dense
import pytest
import torch

import recbole_mm
from recbole_mm.errors import UserError


def embed(model, data, weights, adjacency):
    nearest = sum(w * dense.knn(x, 10, False) for w, x in zip((0.1, 0.9), dense.features(data).values(), strict=True))
    content = torch.zeros_like(weights)
    content[model.n_users :] = 0.5 * dense.normalized(nearest + nearest.T) @ weights[model.n_users :]
    nodes = dense.light_gcn(dense.normalized(dense.bipartite(adjacency)), weights + content, 3) + content
    return nodes.tensor_split([model.n_users])


def test_it_agrees_with_its_equations(build, monkeypatch):
    settings = {"embedding_size": 16, "content_weight": 0.5, "dropout": 0.0, "n_layers": 3, "averaging": 0.75}
    _, data, model = build("MMBlend", train_batch_size=200, n_negatives=7, **settings)
    start = model.average.clone()
    dense.randomize(model)
    batch, adjacency = next(iter(data.train)), dense.interactions(data.train.dataset)
    u, i, drawn = batch["user_id"], batch["item_id"], model.draw_negatives(2)
    monkeypatch.setattr(model, "draw_negatives", lambda n_groups: drawn)

    users, items = embed(model, data, model.embedding, adjacency.index_put((u, i), torch.tensor(0.0)))
    scores = (users[u] @ items.T).gather(1, torch.cat([i[:, None], drawn[torch.arange(200) // 128]], 1))
    dense.assert_same_loss(model, model.train().calculate_loss(batch), (-scores.log_softmax(1)[:, 0].mean(),))
    dense.assert_same_scores(model, *embed(model, data, start.lerp(model.embedding, 1 - 0.75**2), adjacency))


def test_a_step_drops_the_same_edges_in_both_directions(build):
    _, data, model = build("MMBlend", dropout=0.3, train_batch_size=16)
    batch = next(iter(data.train))
    graph = model.visible_graph(batch["user_id"], batch["item_id"])
    assert torch.equal(graph.weights, graph.T.weights)
    assert graph.weights.mean() == pytest.approx(0.7, abs=0.05)


def test_negatives_cover_the_items_evenly_and_never_the_padding(build):
    _, _, model = build("MMBlend", n_negatives=50)
    counts = model.draw_negatives(9).flatten().bincount(minlength=model.n_items)
    assert counts[0] == 0
    assert counts[1:].max() - counts[1:].min() <= 1


def test_it_trains_on_joined_domains_which_have_no_content(data_path):
    settings = {"data_path": str(data_path), "epochs": 8, "eval_args": {"mode": "full"}, "topk": [20]}
    result = recbole_mm.run("MMBlend", "a_b", config_dict=settings, output_dir="run")
    assert all(result["test_result"][domain]["hit@20"] > 0.6 for domain in ("source", "target"))
    assert len(recbole_mm.Recommender("run", "source").recommend(k=3).to_pandas()) > 0


def test_sampled_negatives_are_refused(build):
    with pytest.raises(UserError, match="takes no sampled negatives"):
        build("MMBlend", train_neg_sample_args={"distribution": "uniform"})
