"""CMF, EMCDR, BiTGCF and CDRIB against dense transcriptions, on domains that share only some of their users."""

import dense
import numpy as np
import planted
import pytest
import torch
import torch.nn.functional as F

import recbole_mm
from recbole_mm import ops

PAIR = {"source_domain": "books", "target_domain": "films", "cold_start_share": 0.4}


@pytest.fixture
def root(tmp_path):
    rng = np.random.default_rng(0)
    for name, users in (("books", range(60)), ("films", range(30, 100))):
        rows = [(f"u{u}", f"i{i}") for u, i in planted.pairs(100, 60, 8 if name == "books" else 5, rng) if u in users]
        planted.write_rows(tmp_path / name / f"{name}.inter", ["user_id:token", "item_id:token"], rows)
    return tmp_path


@pytest.fixture
def prepare(build, root):
    def prepare(name, **settings):
        """The model, a batch, each domain's [people, items] matrix, and each domain's people, positives, negatives."""
        _, data, model = build(
            name, "pair", data_path=str(root), embedding_size=8, train_batch_size=99, **PAIR, **settings
        )
        dense.randomize(model)
        batch, matrices, rows = next(iter(data.train)), [], []
        for own, part in zip(model.people.values(), data.train.dataset.domains.values(), strict=True):
            matrices.append(
                torch.zeros(model.total_num_users, part.item_num).index_add(0, own, dense.interactions(part))
            )
            u, i, j = (batch[field] for field in (part.uid_field, part.iid_field, f"neg_{part.iid_field}"))
            rows.append((own[u[u > 0]], i[u > 0], j[u > 0]))
        assert len(rows[0][0]) + len(rows[1][0]) == 99
        return model.train(), batch, matrices, rows

    return prepare


def labelled(users, items, u, i, j):
    """Vectors and labels, with each positive and each negative as a row."""
    return users[u.repeat(2)], items[torch.cat([i, j])], torch.cat([torch.ones(len(u)), torch.zeros(len(u))])


def entropy(users, items, labels):
    return F.binary_cross_entropy_with_logits((users * items).sum(1), labels)


def norms(users, items, _):
    return (users.norm() + items.norm()) / len(users)


def assert_same_scores(model, users, items):
    ours = model.eval().embeddings()
    for (name, own), all_users, all_items in zip(model.people.items(), users, items, strict=True):
        expected = all_users[own[1:]] @ all_items[1:].T
        torch.testing.assert_close(ours[name][0][1:] @ ours[name][1][1:].T, expected, rtol=1e-4, atol=1e-4)


def test_cmf(prepare):
    model, batch, _, rows = prepare("CMF", alpha=0.3, source_reg=0.5, target_reg=2.0)
    source, target = (labelled(model.users, items, *own) for items, own in zip(model.items, rows, strict=True))
    expected = 0.3 * (entropy(*source) + 0.5 * norms(*source)), 0.7 * (entropy(*target) + 2 * norms(*target))
    dense.assert_same_loss(model, model.calculate_loss(batch), expected)
    assert_same_scores(model, [model.users] * 2, model.items)


@pytest.mark.parametrize(("factors", "mapped"), [("MF", "shared"), ("BPR", "cold")])
def test_emcdr(prepare, factors, mapped):
    model, batch, matrices, rows = prepare("EMCDR", latent_factor_model=factors, mapped_users=mapped, reg_weight=0.5)
    sides, degrees = (model.source, model.target), [matrix.sum(1) for matrix in matrices]
    owners = model.people.values()
    users = [
        torch.zeros(model.total_num_users, 8).index_add(0, own, s.users) for own, s in zip(owners, sides, strict=True)
    ]
    expected = []
    for side, own, (u, i, j) in zip(sides, users, rows, strict=True):
        p, q, labels = labelled(own, side.items, u, i, j)
        fit = F.mse_loss((p * q).sum(1), labels) if factors == "MF" else dense.bpr(own[u], side.items[i], side.items[j])
        expected.append(fit + 0.5 * norms(p, q, labels))
    dense.assert_same_loss(model, model.calculate_loss(batch), expected)

    model.epoch = model.phases["factors"] + 1
    people = torch.cat([u for u, _, _ in rows])
    people = people[(degrees[0] * degrees[1])[people] > 0]
    weights, frozen = F.normalize(1 / sum(degrees)[people], p=1, dim=0), [own.detach() for own in users]
    mapped_vectors = [sides[x].mapping(frozen[1 - x]) for x in (0, 1)]
    expected = [weights @ (mapped_vectors[x] - frozen[x])[people].square().mean(1) for x in (0, 1)]
    dense.assert_same_loss(model, model.calculate_loss(batch), expected)
    takes_map = [(degrees[1 - x] > 0) & ((degrees[x] == 0) | (mapped == "shared")) for x in (0, 1)]
    scored = [torch.where(takes_map[x][:, None], mapped_vectors[x], users[x]) for x in (0, 1)]
    assert_same_scores(model, scored, [side.items for side in sides])


@pytest.mark.parametrize("stop", [2, 3, 4])
def test_emcdr_resumes_in_each_phase(root, stop):
    from recbole_mm.config.entry import UserConfig
    from recbole_mm.runs.conduct import train
    from recbole_mm.training.trainer import Trainer

    settings = PAIR | {"data_path": str(root), "epochs": 6, "factor_epochs": 3, "train_batch_size": 99}
    whole, save = recbole_mm.run("EMCDR", config_dict=settings), Trainer._save

    def save_and_stop(trainer, epoch):
        save(trainer, epoch)
        if epoch == stop:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_save", save_and_stop)
        train(UserConfig("EMCDR", config_dict=settings), "run")
    resumed = recbole_mm.resume("run")
    assert [epoch["losses"] for epoch in resumed["epochs"]] == [epoch["losses"] for epoch in whole["epochs"]]
    assert resumed["test_result"] == whole["test_result"]


@pytest.mark.parametrize("way", ["concat", "mean"])
def test_bitgcf(prepare, way):
    model, batch, matrices, rows = prepare("BiTGCF", drop_rate=0.0, reg_weight=0.5, lambda_target=0.6, connect_way=way)
    n, degrees = model.total_num_users, [matrix.sum(1, keepdim=True) for matrix in matrices]
    is_shared = (torch.arange(n) < model.overlapped_num_users)[:, None]
    nodes = [torch.cat(pair) for pair in zip(model.users, model.items, strict=True)]
    layers = [[x] for x in nodes]
    for _ in range(2):
        around = [dense.normalized(dense.bipartite(matrix)) @ x for matrix, x in zip(matrices, nodes, strict=True)]
        new = [x + a + x * a for x, a in zip(nodes, around, strict=True)]
        by_degree = (degrees[0] * new[0][:n] + degrees[1] * new[1][:n]) / (sum(degrees) + 1e-7)
        for x, weight in enumerate((0.8, 0.6)):
            mixed = (weight * new[x][:n] + (1 - weight) * new[1 - x][:n] + by_degree) / 2
            nodes[x] = torch.cat([torch.where(is_shared, mixed, new[x][:n]), new[x][n:]])
            layers[x].append(F.normalize(nodes[x]))
    final = [torch.cat(own, 1) if way == "concat" else sum(own) / 3 for own in layers]
    expected = [
        entropy(*labelled(h[:n], h[n:], *own)) + 0.5 * norms(*labelled(first[:n], first[n:], *own))
        for h, (first, *_), own in zip(final, layers, rows, strict=True)
    ]
    dense.assert_same_loss(model, model.calculate_loss(batch), expected)
    assert_same_scores(model, [h[:n] for h in final], [h[n:] for h in final])


def encoded(nodes, matrix):
    """The means and the KL of the rows of `matrix`."""
    x, outputs = nodes.embedding(), []

    def layer(own, head):
        there = F.leaky_relu(own.out(F.normalize(matrix.T, p=1) @ x), 0.1)
        back = F.leaky_relu(own.back[head](F.normalize(matrix, p=1) @ there), 0.1)
        return F.linear(torch.cat([back, x], 1), own.join[head].weight, own.join[head].bias)

    for inner in nodes.encoder.inner:
        outputs.append(x := layer(inner, 0).relu())
    mean, spread = (layer(nodes.encoder.last, head) for head in (0, 1))
    deviation, prior = ((0.1 + 0.9 * F.softplus(t.clamp_max(0.4))).exp() for t in (spread, torch.ones(())))
    normal = torch.distributions.Normal
    kl = torch.distributions.kl_divergence(normal(mean, deviation), normal(0, prior)).sum(1)
    return torch.cat([*outputs, mean + 0.5 * deviation], 1), torch.cat([*outputs, mean], 1), kl


@pytest.mark.parametrize("in_domain", [True, False])
def test_cdrib(prepare, monkeypatch, in_domain):
    settings = {"n_layers": 2, "dropout": 0.0, "kl_weight": 0.3, "cl_weight": 2.0, "beta": 1.5, "embedding_gain": 1}
    model, batch, matrices, rows = prepare("CDRIB", reconstruction="sampled", in_domain=in_domain, **settings)
    monkeypatch.setattr(torch, "randn_like", lambda x: torch.full_like(x, 0.5))
    users, degrees = [], [matrix.sum(1) for matrix in matrices]
    for nodes, matrix, own in zip(model.users, matrices, model.people.values(), strict=True):
        parts = encoded(nodes, matrix[own])
        users.append([part.new_zeros(len(matrix), *part.shape[1:]).index_add(0, own, part) for part in parts])
    items = [
        encoded(nodes, m[own].T) for nodes, m, own in zip(model.items, matrices, model.people.values(), strict=True)
    ]
    expected, in_both = [], degrees[0] * degrees[1] > 0
    for x, (u, i, j) in enumerate(rows):
        (z, _, kl), z_items = users[x], items[x][0]
        own, other = (
            F.softplus(-ops.dot(p[u], z_items[i])) + F.softplus(ops.dot(p[u], z_items[j])) for p in (z, users[1 - x][0])
        )
        negatives = batch[(model.SOURCE_NEG_ITEM_ID, model.TARGET_NEG_ITEM_ID)[x]]
        user_kl = F.normalize(1 / degrees[x][u], p=1, dim=0) @ kl[u]
        expected.append(torch.where(in_both[u], other + own * in_domain, own).mean())
        expected.append(0.3 * (1.5 * user_kl + items[x][2][negatives].mean()))
    people = model.batch_people(batch)
    pairs = people[in_both[people]], (degrees[0][people] > 0) & (degrees[1][people.roll(1)] > 0)
    same = model.critic(torch.cat([users[0][0][pairs[0]], users[1][0][pairs[0]]], 1))
    strangers = model.critic(torch.cat([users[0][0][people], users[1][0][people.roll(1)]], 1)[pairs[1]])
    expected.append(2 * (F.softplus(-same).mean() + F.softplus(strangers).mean()))
    dense.assert_same_loss(model, model.calculate_loss(batch), expected)
    takes_other = [(degrees[1 - x] > 0) & ((degrees[x] == 0) | (not in_domain)) for x in (0, 1)]
    scored = [torch.where(takes_other[x][:, None], users[1 - x][1], users[x][1]) for x in (0, 1)]
    assert_same_scores(model, scored, [means for _, means, _ in items])
