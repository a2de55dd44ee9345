"""The multimodal baselines against dense transcriptions of their equations, with three modalities."""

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


def in_batch(left, right):
    return F.cross_entropy(left @ right.T, torch.arange(len(left)))


def mean_squares(*parts):
    return sum(part.square().mean() for part in parts)


def freedom_graph(features):
    return sum(dense.normalized(dense.knn(x, 10)) for x in features) / len(features)


def test_mmgcn(prepare):
    model, batch, adjacency, features = prepare("MMGCN", reg_weight=0.5, content_size=5, train_embeddings=True)
    outputs, ids, n = [], model.embedding, model.n_users
    for gcn, content in zip(model.gcns, features, strict=True):
        x = F.normalize(torch.cat([gcn.preference, gcn.projection(content)]))
        for layer in gcn.layers:
            around = F.leaky_relu(F.normalize(adjacency, p=1) @ layer.aggregate(x))
            x = F.leaky_relu(layer.combine(torch.cat([around, F.leaky_relu(layer.own(x)) + ids], 1)))
        outputs.append(x)
    assert [gcn.preference.shape[1] for gcn in model.gcns] == [6, 5, 8]
    users, items = (sum(outputs) / 3).tensor_split([n])
    u, i, j = dense.triples(batch)
    l2 = mean_squares(ids[u], ids[n + torch.cat([i, j])], *(gcn.preference[u] for gcn in model.gcns))
    dense.assert_same_loss(model, model.calculate_loss(batch), (dense.bpr(users[u], items[i], items[j]), 0.5 * l2))
    dense.assert_same_scores(model, users, items)


def test_slmrec(prepare):
    model, batch, adjacency, features = prepare("SLMRec", ssl_alpha=0.3, ssl_temp=0.5)
    user_ids, item_ids = model.embedding.tensor_split([n := model.n_users])
    inputs = [item_ids, *(p(F.normalize(x)) for p, x in zip(model.projections, features, strict=True))]
    views = [dense.light_gcn(dense.normalized(adjacency), torch.cat([user_ids, x]), 3) for x in inputs]
    users, items = model.user_head(torch.cat(views, 1)[:n]), model.item_head(torch.cat(views, 1)[n:])
    u, i = batch["user_id"], batch["item_id"]
    anchor, alignment = views[0][n + i], 0
    for m in range(3):
        anchor = model.anchors[m](anchor)
        alignment = alignment + in_batch(anchor / 0.5, model.targets[m](views[m + 1][n + i]))
    main = in_batch(F.normalize(users[u]) / model.settings.temperature, F.normalize(items[i]))
    dense.assert_same_loss(model, model.calculate_loss(batch), (main, 0.3 * alignment))
    dense.assert_same_scores(model, users, items)


@pytest.mark.parametrize("name", ["DualGNN", "DRAGON"])
def test_dualgnn_and_dragon(prepare, name):
    model, batch, adjacency, features = prepare(name, reg_weight=0.5, user_k=7)
    n, views = model.n_users, []
    for mlp, preference, content in zip(model.mlps, model.preferences, features, strict=True):
        views.append(
            3 * dense.light_gcn(dense.normalized(adjacency), F.normalize(torch.cat([preference, mlp(content)])), 2)
        )
    shared = (adjacency @ adjacency)[:n, :n].fill_diagonal_(0)
    counts, nearest = (part[:, :7] for part in shared.sort(descending=True, stable=True))
    user_graph = torch.zeros(n, n).scatter(1, nearest, counts.masked_fill(counts == 0, -1e9).softmax(1) * (counts > 0))
    weighted = [w * view[:n] for w, view in zip(model.weights, views, strict=True)]
    if name == "DualGNN":
        users, items = sum(weighted), sum(views)[n:]
    else:
        users, items = torch.cat(weighted, 1), torch.cat(views, 1)[n:]
        items = items + freedom_graph(features) @ items
    users = users + user_graph @ users
    u, i, j = dense.triples(batch)
    l2 = mean_squares(model.weights, *(preference[u] for preference in model.preferences))
    dense.assert_same_loss(model, model.calculate_loss(batch), (dense.bpr(users[u], items[i], items[j]), 0.5 * l2))
    dense.assert_same_scores(model, users, items)


def test_lgmrec(prepare, monkeypatch):
    model, batch, adjacency, features = prepare(
        "LGMRec", reg_weight=0.5, cl_weight=0.01, n_hyper_layer=2, temperature=2.0, alpha=0.3
    )
    n, interactions, graph = model.n_users, adjacency[: model.n_users, model.n_users :], dense.normalized(adjacency)
    noise, mask = torch.randn(len(graph), 4), torch.tensor([2.0, 0, 2, 2])
    monkeypatch.setattr(F, "gumbel_softmax", lambda x, tau, dim: ((x + noise.T) / tau).softmax(dim))
    monkeypatch.setattr(ops, "dropout", lambda x, rate: x * mask)

    def embed(noise, mask):
        total = behaviour = dense.light_gcn(graph, model.embedding, 2)
        overall = []
        for x, weight in zip(features, model.projections, strict=True):
            content, logits = x @ weight[:16].T, x @ weight[16:].T
            total = total + F.normalize(graph @ graph @ torch.cat([F.normalize(interactions, p=1) @ content, content]))
            members = ((torch.cat([interactions @ logits, logits]) + noise) / 2).softmax(1) * mask
            own = members[n + 1 :]
            overall.append(members @ own.T @ own @ own.T @ behaviour[n + 1 :])
        return *(total + 0.3 * F.normalize(sum(overall))).tensor_split([n]), overall

    users, items, overall = embed(noise, mask)
    u, i, j = dense.triples(batch)
    contrast = 0
    for first, second in (overall[:2], overall[1:]):
        cosines = F.normalize(first) @ F.normalize(second).T / 2
        contrast = contrast + F.cross_entropy(cosines[u, 1:n], u - 1, reduction="sum")
        contrast = contrast + F.cross_entropy(cosines[n + i, n + 1 :], i - 1, reduction="sum")
    norms = (users[u].norm() + items[i].norm() + items[j].norm()) / len(u)
    expected = dense.bpr(users[u], items[i], items[j]), 0.01 * contrast, 0.5 * norms
    dense.assert_same_loss(model, model.calculate_loss(batch), expected)
    dense.assert_same_scores(model, *embed(0, 1)[:2])


def test_smore(prepare):
    model, batch, adjacency, features = prepare("SMORE", reg_weight=0.5, cl_weight=0.3, text_knn_k=4)
    n, adjacency = model.n_users, dense.normalized(adjacency)
    graphs = [dense.normalized(dense.knn(x, k, True)) for x, k in zip(features, (10, 10, 4), strict=True)]
    graphs.append(torch.stack(graphs).amax(0))
    spectra = [torch.fft.rfft(p(x), norm="ortho") for p, x in zip(model.projections, features, strict=True)]
    spectra.append(spectra[0] * spectra[1] * spectra[2])
    behaviour, views = dense.light_gcn(adjacency, model.embedding, 3), []
    for k in range(4):
        filtered = torch.fft.irfft(spectra[k] * torch.view_as_complex(model.filters[k]), norm="ortho")
        view = graphs[k] @ (model.embedding[n:] * model.gates[k](filtered))
        views.append(torch.cat([adjacency[:n, n:] @ view, view]))
    attended = [model.queries[m][:3](views[3]).softmax(1) * views[m] for m in range(3)] + [views[3]]
    side = sum(prefer(behaviour) * view for prefer, view in zip(model.preferences, attended, strict=True)) / 4
    users, items = (behaviour + side).tensor_split([n])
    u, i, j = dense.triples(batch)
    expected = (
        dense.bpr(users[u], items[i], items[j]),
        0.5 * half_squares(users[u], items[i], items[j]),
        0.3 * sum(in_batch(F.normalize(side[rows]) / 0.2, F.normalize(behaviour[rows])) for rows in (u, n + i)),
    )
    dense.assert_same_loss(model, model.calculate_loss(batch), expected)
    dense.assert_same_scores(model, users, items)


def test_pgl(prepare, monkeypatch):
    model, batch, adjacency, features = prepare("PGL", reg_weight=0.5, keep_rate=0.3)
    masks = [torch.arange(48) % 3 > 0, torch.arange(48) % 4 > 0]
    turns = iter(masks * 2)
    monkeypatch.setattr(ops, "dropout", lambda x, rate: x * next(turns))
    kept = torch.zeros_like(adjacency).index_put(
        (model.principal_graph.rows, model.principal_graph.cols), torch.ones(1)
    )
    assert (kept <= adjacency).all()
    assert kept.sum() == 2 * int(0.3 * adjacency.sum() / 2)
    x = torch.cat([F.normalize(p(part.table)) for p, part in zip(model.projections, model.features, strict=True)], 1)
    content = freedom_graph(features) @ x

    def embed(edges):
        nodes = dense.light_gcn(dense.normalized(edges), torch.cat([model.user_embedding, x]), 2)
        return nodes[: model.n_users], nodes[model.n_users :] + content

    (users, items), (u, i, j) = embed(kept), dense.triples(batch)
    contrast = sum(in_batch(F.normalize(h * masks[0]) / 0.2, F.normalize(h * masks[1])) for h in (users[u], items[i]))
    dense.assert_same_loss(model, model.calculate_loss(batch), (dense.bpr(users[u], items[i], items[j]), contrast / 4))
    dense.assert_same_scores(model, *embed(adjacency))


@pytest.mark.parametrize("name", ["MMGCN", "SLMRec", "DualGNN", "DRAGON", "LGMRec", "SMORE", "PGL"])
def test_one_modality_is_enough(build, name):
    _, data, model = build(name, modalities=["text"])
    sum(model.train().calculate_loss(next(iter(data.train)))).backward()
    assert all(p.grad is None or p.grad.isfinite().all() for p in model.parameters())
    assert any(p.grad is not None and p.grad.any() and 8 in p.shape for p in model.parameters())


def test_the_learning_rate_follows_its_schedule(data_path):
    settings = {"data_path": str(data_path), "epochs": 5, "learning_rate": 0.01, "lr_decay": [0.5, 2]}
    recbole_mm.run("MGCN", "planted", config_dict=settings, output_dir="run")
    assert torch.load("run/last.pt")["optimizer"]["param_groups"][0]["lr"] == pytest.approx(0.0025)
