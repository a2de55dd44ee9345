"""VBPR, LATTICE, BM3 and MGCN against dense transcriptions of their equations, with three modalities."""

import dense
import planted
import pytest
import torch
import torch.nn.functional as F

import recbole_mm
from recbole_mm import ops


@pytest.fixture
def prepare(build, tmp_path):
    planted.atomic(tmp_path, widths={"audio": 6, "image": 12, "text": 8})

    def prepare(name, **settings):
        _, data, model = build(name, data_path=str(tmp_path), embedding_size=16, train_batch_size=32, **settings)
        dense.randomize(model)
        adjacency = dense.bipartite(dense.interactions(data.train.dataset))
        return model.train(), next(iter(data.train)), adjacency, list(dense.features(data).values())

    return prepare


def half_squares(*parts):
    return sum(part.square().sum() for part in parts) / 2 / len(parts[0])


def test_vbpr(prepare):
    model, batch, _, features = prepare("VBPR", reg_weight=0.5)
    users = model.user_embedding
    items = torch.cat([model.item_embedding, torch.cat(features, 1) @ model.projection.T + model.bias], 1)
    u, i, j = dense.triples(batch)
    norms = (users[u].norm() + items[i].norm() + items[j].norm()) / len(u)
    dense.assert_same_loss(model, model.calculate_loss(batch), (dense.bpr(users[u], items[i], items[j]), 0.5 * norms))
    dense.assert_same_scores(model, users, items)


def test_lattice(prepare):
    model, batch, adjacency, features = prepare("LATTICE", reg_weight=0.5, lambda_coeff=0.3, n_mm_layers=2)
    weights = model.modality_logits.softmax(0)
    initial = sum(w * dense.normalized(dense.knn(x, 10, True)) for w, x in zip(weights, features, strict=True))
    learned = sum(w * dense.knn(p(x), 10, True) for w, p, x in zip(weights, model.projections, features, strict=True))
    item_graph = 0.3 * initial + 0.7 * dense.normalized(learned)
    adjacency = F.normalize(adjacency + torch.eye(len(adjacency)), p=1)
    users, items = dense.light_gcn(adjacency, model.embedding, 2).tensor_split([model.n_users])
    items = items + F.normalize(item_graph @ item_graph @ model.embedding[model.n_users :])
    u, i, j = dense.triples(batch)
    expected = dense.bpr(users[u], items[i], items[j]), 0.5 * half_squares(users[u], items[i], items[j])
    dense.assert_same_loss(model, model.calculate_loss(batch), expected)
    assert len(model.epoch_graph.cols) <= model.n_items * 10 * 2 * len(features)

    sum(model.calculate_loss(batch)).backward()  # the epoch's later steps reuse the graph
    assert model.modality_logits.grad is None
    sum(model.train().calculate_loss(batch)).backward()
    assert model.modality_logits.grad.any()
    dense.assert_same_scores(model, users, items)


def test_bm3(prepare, monkeypatch):
    model, batch, adjacency, _ = prepare("BM3", reg_weight=0.5, n_layers=2)
    features = [part.table for part in model.features]
    mask = torch.arange(16) % 3 > 0
    monkeypatch.setattr(ops, "dropout", lambda x, rate: x * mask)
    users, items = dense.light_gcn(dense.normalized(adjacency), model.embedding, 2).tensor_split([model.n_users])
    items = items + model.embedding[model.n_users :]

    def mismatch(online, target):
        return 1 - F.cosine_similarity(model.predictor(online), target.detach() * mask).mean()

    assert set(batch.columns) == {"user_id", "item_id"}
    u, i = batch["user_id"], batch["item_id"]
    contents = [project(x)[i] for project, x in zip(model.projections, features, strict=True)]
    expected = (
        mismatch(users[u], items[i]) + mismatch(items[i], users[u]),
        2 * sum(mismatch(content, items[i]) + mismatch(content, content) for content in contents),
        0.5 * (users[1:].norm() + items[1:].norm()) / len(items[1:]),
    )
    dense.assert_same_loss(model, model.calculate_loss(batch), expected)
    dense.assert_same_scores(model, model.predictor(users), model.predictor(items))


def test_bm3_drops_the_same_entries_in_every_row_of_a_node(prepare):
    model, *_ = prepare("BM3")
    _, targets = model._views(torch.ones(4, 16), torch.tensor([3, 5, 3, 5]), 6)
    assert torch.equal(targets[:2], targets[2:])
    assert not torch.equal(targets[0], targets[1])


def test_mgcn(prepare):
    model, batch, adjacency, features = prepare("MGCN", reg_weight=0.5, cl_weight=0.3)
    n, adjacency = model.n_users, dense.normalized(adjacency)
    behaviour, views = dense.light_gcn(adjacency, model.embedding, 2), []
    for gate, x in zip(model.gates, features, strict=True):
        view = dense.normalized(dense.knn(x, 10, True)) @ (model.embedding[n:] * gate(x))
        views.append(torch.cat([adjacency[:n, n:] @ view, view]))
    attention = torch.cat([model.query(view) for view in views], 1).softmax(1)
    common = sum(attention[:, [m]] * view for m, view in enumerate(views))
    side = (common + sum(p(behaviour) * (view - common) for p, view in zip(model.preferences, views, strict=True))) / 4
    users, items = (behaviour + side).tensor_split([n])

    def contrast(rows):
        odds = (F.normalize(side[rows]) @ F.normalize(behaviour[rows]).T / 0.2).exp()
        return -(odds.diag() / odds.sum(1)).log().mean()

    u, i, j = dense.triples(batch)
    expected = (
        dense.bpr(users[u], items[i], items[j]),
        0.5 * half_squares(users[u], items[i], items[j]),
        0.3 * (contrast(u) + contrast(n + i)),
    )
    dense.assert_same_loss(model, model.calculate_loss(batch), expected)
    dense.assert_same_scores(model, users, items)


def test_the_learning_rate_follows_its_schedule(data_path):
    settings = {"data_path": str(data_path), "epochs": 5, "learning_rate": 0.01, "lr_decay": [0.5, 2]}
    recbole_mm.run("MGCN", "planted", config_dict=settings, output_dir="run")
    assert torch.load("run/last.pt")["optimizer"]["param_groups"][0]["lr"] == pytest.approx(0.0025)
