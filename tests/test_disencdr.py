import dense
import numpy as np
import planted
import pytest
import torch
import torch.nn.functional as F
from torch.distributions import Normal, kl_divergence

import recbole_mm
from recbole_mm.models.cross_domain.variational_encoder import Gaussian, cross_entropy


def layer(module, x, out, back):
    """The heads of one encoder layer."""
    other = F.leaky_relu(out @ x @ module.out.weight.T + module.out.bias, 0.1)
    returned = [F.leaky_relu(back @ other @ head.weight.T + head.bias, 0.1) for head in module.back]
    return [torch.cat([h, x], 1) @ join.weight.T + join.bias for h, join in zip(returned, module.join, strict=True)]


def encode(encoder, x, out, back):
    for inner in encoder.inner:
        x = layer(inner, x, out, back)[0].relu()
    return layer(encoder.last, x, out, back)


def normal(mean, t):
    return Normal(mean, torch.exp(0.1 + 0.9 * F.softplus(t)))


def kl(q, p=None):
    p = p or (torch.zeros(()), torch.ones(()))
    return kl_divergence(normal(*q), normal(*p)).sum(1)


def sample(q):
    return q[0] + 0.01 * normal(*q).stddev.exp()


@pytest.mark.parametrize(("n_layers", "batch_size"), [(2, 32), (3, 500)])
def test_outputs_and_each_loss_term_follow_the_equations(build, monkeypatch, n_layers, batch_size):
    settings = {"embedding_size": 8, "dropout": 0, "warmup_epochs": 0, "beta": 0.7, "kl_weight": 1, "init_std": 1}
    settings |= {"kl_ramp_epochs": 1}
    settings |= {"reconstruction": "sampled", "n_layers": n_layers, "train_batch_size": batch_size}
    _, data, model = build("DisenCDR", "a_b", **settings)
    monkeypatch.setattr(torch, "randn_like", lambda x: torch.full_like(x, 0.01))
    domains = {"source": model.source, "target": model.target}
    r = {name: dense.interactions(part) for name, part in data.train.dataset.domains.items()}
    hops = {name: (F.normalize(matrix.T, p=1), F.normalize(matrix, p=1)) for name, matrix in r.items()}
    degree = (r["source"].sum(1) + r["target"].sum(1)).clamp_min(1)
    share = (r["source"].sum(1) / degree)[:, None]
    assert share[1:].std() > 0

    x, y = model.source.shared_embedding(), model.target.shared_embedding()
    for first, second in zip(model.source.shared_encoder.inner, model.target.shared_encoder.inner, strict=True):
        x, y = layer(first, x, *hops["source"])[0].relu(), layer(second, y, *hops["target"])[0].relu()
        x = y = share * x + (1 - share) * y
    heads = [layer(domain.shared_encoder.last, x, *hops[name]) for name, domain in domains.items()]
    shared = [share * first + (1 - share) * second for first, second in zip(*heads, strict=True)]

    batch = next(iter(data.train))
    u = batch["user_id"]
    over_users = (1 / degree[u]) / (1 / degree[u]).sum()
    terms, outputs = [], {}
    for (name, domain), prefix in zip(domains.items(), ("source_", ""), strict=True):
        users = encode(domain.user_encoder, domain.user_embedding(), *hops[name])
        items = encode(domain.item_encoder, domain.item_embedding(), *hops[name][::-1])
        guess = encode(domain.guess_encoder, domain.user_embedding(), *hops[name])
        scores = (sample(shared) + sample(users)) @ sample(items).T
        i, j = batch[f"{prefix}item_id"], batch[f"neg_{prefix}item_id"]
        bce = F.binary_cross_entropy_with_logits
        terms += [
            bce(scores[u, i], torch.ones(len(u))) + bce(scores[u, j], torch.zeros(len(u))),
            kl(users)[u] @ over_users + kl(items)[j].mean(),
            0.7 * kl(shared, guess)[u] @ over_users,
        ]
        outputs[name] = shared[0] + users[0], items[0]
    terms.append(0.3 * kl(shared)[u] @ over_users)
    dense.assert_same_loss(model, model.train().calculate_loss(batch), terms, tolerance=1e-3)
    for ours, theirs in zip(model.eval().embeddings().values(), outputs.values(), strict=True):
        torch.testing.assert_close([x[1:] for x in ours], [x[1:] for x in theirs])


@pytest.mark.parametrize("label", [0, 1])
def test_the_expected_cross_entropy_is_the_mean_of_the_sampled_one(label):
    users, shared, items = (Gaussian.from_heads(2 * torch.randn(128), torch.randn(128) / 3 - 2) for _ in range(3))
    items = items._replace(mean=items.mean + users.mean / 4)

    def entropy(noise, count):
        u, s, i = (Gaussian(*(part.expand(count, -1) for part in z)).draw(noise) for z in (users, shared, items))
        return cross_entropy(u.plus(s), i, label).mean().item()

    assert entropy("expected", 1) == pytest.approx(entropy("sampled", 40_000), rel=0.03)


def test_the_warm_up_trains_the_specific_parts_alone(build):
    _, data, model = build("DisenCDR", "a_b", embedding_size=8, warmup_epochs=2)
    for epoch in (1, 2, 3):
        sum(model.train().calculate_loss(next(iter(data.train)))).backward()
        assert model.source.user_embedding.weight.grad.any()
        assert (model.source.shared_embedding.weight.grad is not None) == (epoch == 3)


def test_no_warm_up_epoch_is_the_best_or_stops_the_run(data_path):
    settings = {"embedding_size": 8, "warmup_epochs": 4, "stopping_step": 0, "learning_rate": 1e-12, "epochs": 9}
    result = recbole_mm.run("DisenCDR", "a_b", config_dict={"data_path": str(data_path), **settings})
    assert (result["best_epoch"], len(result["epochs"])) == (5, 6)
    assert len(result["epochs"][0]["losses"]) == 7


def test_the_shared_latent_transfers_taste(tmp_path):
    """Half the users have one source interaction, with a bestseller, so only the target reveals their cluster."""
    rng = np.random.default_rng(0)
    source, target = (planted.pairs(160, 80, 9, rng) for _ in range(2))
    held_out = [pair for pair in source[::9] if pair[0] >= 80]
    files = {
        "a_b": ([pair for pair in source if pair[0] < 80] + [(user, 999) for user in range(80, 160)], held_out),
        "b_a": ([pair for n, pair in enumerate(target) if n % 9], target[::9]),
    }
    for name, (train, test) in files.items():
        planted.write_rows(tmp_path / name / "train.txt", None, train)
        planted.write_rows(tmp_path / name / "test.txt", None, test)
    settings = {
        "data_path": str(tmp_path),
        "embedding_size": 32,
        "epochs": 20,
        "train_batch_size": 512,
        "init_std": 0.1,
    }
    settings |= {"eval_step": 0, "topk": 20, "learning_rate": 0.003, "dropout": 0, "warmup_epochs": 3}

    def hit(use_shared):
        result = recbole_mm.run("DisenCDR", "a_b", config_dict=settings | {"use_shared": use_shared})
        return result["test_result"]["source"]["hit@20"]

    assert hit(True) > hit(False) + 0.3
