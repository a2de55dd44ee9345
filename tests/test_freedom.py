import dense
import numpy as np
import planted
import pytest
import torch

from recbole_mm import UserError


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"knn_weights": "cosine", "n_mm_layers": 2, "n_ui_layers": 3, "modality_weights": {"image": 3, "text": 1}},
        {"train_features": True, "n_mm_layers": 0, "n_ui_layers": 1},
    ],
)
def test_scores_loss_and_gradients_follow_the_equations(build, settings):
    config, data, model = build("FREEDOM", dropout=0, reg_weight=0.5, train_batch_size=16, **settings)
    dense.randomize(model)
    shares = {"image": 0.75, "text": 0.25} if "modality_weights" in settings else {"image": 0.1, "text": 0.9}
    weighted = config["knn_weights"] == "cosine"
    item_graph = sum(
        shares[name] * dense.normalized(dense.knn(x, 10, weighted)) for name, x in dense.features(data).items()
    )
    adjacency = dense.normalized(dense.bipartite(dense.interactions(data.train.dataset)))
    users, items = dense.light_gcn(adjacency, model.embedding, config["n_ui_layers"]).tensor_split([model.n_users])
    items = items + item_graph.matrix_power(config["n_mm_layers"]) @ model.embedding[model.n_users :]

    batch = next(iter(data.train))
    u, i, j = dense.triples(batch)
    projected = [f.table @ p.weight.T + torch.randn(64) for f, p in zip(model.features, model.projections, strict=True)]
    expected = dense.bpr(users[u], items[i], items[j]), 0.5 * sum(dense.bpr(users[u], x[i], x[j]) for x in projected)
    dense.assert_same_loss(model, model.train().calculate_loss(batch), expected)
    dense.assert_same_scores(model, users, items)
    assert any("table" in name for name in model.state_dict()) == config["train_features"]


def test_each_epoch_prunes_anew_and_renormalises(build):
    _, data, model = build("FREEDOM", dropout=0.75)
    full = dense.bipartite(dense.interactions(data.train.dataset))
    drawn = []
    for _ in range(2):
        pruned = model.train().pruned_graph @ torch.eye(len(full))
        assert (pruned > 0).sum() == full.sum() // 4
        assert (full[pruned > 0] == 1).all()
        torch.testing.assert_close(pruned, dense.normalized(pruned.sign()))
        drawn.append(pruned)
    assert not torch.equal(*drawn)


def test_pruning_spares_the_edges_of_rare_items(build, tmp_path):
    rows = [(user, item) for user in range(200) for item in ("hub", f"a{user}", f"b{user}")]
    planted.write_rows(tmp_path / "d/d.inter", ["user_id:token", "item_id:token"], rows)
    planted.write_vectors(tmp_path / "d/d.text", "text", ["hub"], [[1.0]])
    _, data, model = build("FREEDOM", "d", data_path=str(tmp_path), holdout="none", epochs=1, dropout=0.5)
    hub = model.n_users + data.dataset.token2id("item_id", "hub")
    assert (model.train().pruned_graph.rows == hub).sum() < 40  # uniform pruning would keep 100


def test_neighbour_lists_alone_give_the_same_graph(build, tmp_path):
    folder = planted.mmrec(tmp_path)
    _, _, from_vectors = build("FREEDOM", "mmrec", data_path=str(tmp_path))
    for name in ("image", "text"):
        unit = torch.nn.functional.normalize(torch.tensor(np.load(folder / f"{name}_feat.npy")))
        np.save(folder / f"{name}_knn.npy", (unit @ unit.T).topk(10).indices.numpy())
        (folder / f"{name}_feat.npy").unlink()
    _, _, from_lists = build("FREEDOM", "mmrec", data_path=str(tmp_path))
    identity = torch.eye(from_lists.n_items)
    torch.testing.assert_close(from_lists.item_graph @ identity, from_vectors.item_graph @ identity)
    with pytest.raises(UserError, match="neighbour lists only"):
        build("GRCN", "mmrec", data_path=str(tmp_path))


def test_weights_must_name_the_modalities(build):
    with pytest.raises(UserError, match="one weight to each of image, text"):
        build("FREEDOM", modality_weights={"image": 1, "txt": 1})
