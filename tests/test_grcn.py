import dense
import planted
import pytest
import torch
import torch.nn.functional as F

import recbole_mm

RELEASED = {"n_routing": 0, "confidence_from": "sender", "confidence_init": "random"}


def masked_softmax(scores, mask):
    return scores.masked_fill(mask == 0, -1e9).softmax(1) * mask


def transcription(model, config, data):
    r = dense.interactions(data.train.dataset)
    contents, affinities = [], []
    for view, x in zip(model.views, dense.features(data).values(), strict=True):
        f = F.normalize(F.leaky_relu(x @ view.projection.weight.T + view.projection.bias))
        p = F.normalize(view.preference)
        for _ in range(config["n_routing"]):
            p = F.normalize(p + masked_softmax(p @ f.T, r) @ f)
        nodes = torch.cat([p, f])
        affinities.append(masked_softmax(nodes @ nodes.T, dense.bipartite(r)))
        contents.append(nodes + affinities[-1] @ nodes if config["content_hop"] else nodes)
    s = torch.stack(affinities)  # [modality, receiver, sender]
    if config["weight_mode"] == "confidence":
        s = s * model.confidence.unsqueeze(2 if config["confidence_from"] == "receiver" else 1)
    s = s.mean(0) if config["weight_mode"] == "mean" else s.amax(0)
    s = s.relu() if config["pruning"] == "hard" else s
    e = sum(s.matrix_power(layer) @ F.normalize(model.embedding) for layer in range(config["n_layers"] + 1))
    fused = {"concat": torch.cat([e, *contents], 1), "mean": (e + sum(contents)) / (len(contents) + 1), "id": e}
    return fused[config["fusion_mode"]].tensor_split([model.n_users]), s


@pytest.mark.parametrize(
    ("n_modalities", "settings"),
    [
        (2, {"n_routing": 3, "content_hop": True}),
        (2, RELEASED),
        (3, {"pruning": "soft", "content_hop": False, "n_layers": 3}),
        (1, {"weight_mode": "max", "fusion_mode": "id"}),
        (3, {"weight_mode": "mean", "fusion_mode": "mean"}),
    ],
)
def test_scores_loss_and_gradients_follow_the_equations(build, tmp_path, n_modalities, settings):
    planted.atomic(tmp_path, widths={f"m{n}": 5 + n for n in range(n_modalities)})
    config, data, model = build("GRCN", data_path=str(tmp_path), reg_weight=0.5, train_batch_size=16, **settings)
    dense.randomize(model)
    (users, items), s = transcription(model, config, data)
    batch = next(iter(data.train))
    u, i, j = dense.triples(batch)
    decayed = [model.embedding[u], model.embedding[model.n_users + torch.cat([i, j])]]
    l2 = sum(rows.square().mean() for rows in decayed + [view.preference[u] for view in model.views])
    dense.assert_same_loss(model, model.calculate_loss(batch), (dense.bpr(users[u], items[i], items[j]), 0.5 * l2))
    dense.assert_same_scores(model, users, items)
    user, item = model.interactions.rows, model.n_users + model.interactions.cols
    torch.testing.assert_close(model.interaction_weights(), (s[user, item], s[item, user]))


def test_routing_moves_preferences_towards_the_users_items(build):
    _, data, model = build("GRCN", n_routing=3)
    view = model.views[0]
    routed, items = view(model.interactions)
    liked = F.normalize(dense.interactions(data.train.dataset) @ items)[1:]
    assert F.cosine_similarity(view.preference[1:], liked).mean() < 0.1
    assert F.cosine_similarity(routed[1:], liked).mean() > 0.7


def test_no_tensor_of_edges_by_width_is_kept(build):
    _, data, model = build("GRCN", train_batch_size=16, n_routing=3)
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
        model.calculate_loss(next(iter(data.train)))
    assert max(sizes) <= (model.n_users + model.n_items) * 64 < len(model.interactions.cols) * 64


def test_noise_edges_get_low_weights(tmp_path):
    planted.atomic(tmp_path, per_user=12, noise=3)
    settings = {"data_path": str(tmp_path), "epochs": 15, "holdout": "none", "train_batch_size": 512, "n_routing": 3}
    result = recbole_mm.run("GRCN", "planted", config_dict=settings)
    table = recbole_mm.interaction_weights(result["output_dir"])
    users, items = (table[column].str[1:].astype(int) for column in ("user_id", "item_id"))
    noise = users % planted.CLUSTERS != items % planted.CLUSTERS
    assert (len(table), noise.sum()) == (120 * 15, 120 * 3)
    assert table["weight"][noise].mean() < 0.8 * table["weight"][~noise].mean()
    assert noise[: noise.sum()].mean() > 0.9


def test_other_models_have_no_weights(data_path):
    result = recbole_mm.run("BPR", "planted", config_dict={"data_path": str(data_path), "epochs": 1})
    with pytest.raises(recbole_mm.UserError, match="learns no weights"):
        recbole_mm.interaction_weights(result["output_dir"])
