"""MMBlend's first stage for ordered histories, against the equations in its docstring."""

import math

import dense
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import visits

from recbole_mm.models.contract import EXAMPLE

LENGTH, WIDTH, SCALE = 6, 8, 5.0


@pytest.fixture
def built(build):
    visits.prepare(visits.log()[:600], event_weights="view=1,buy=3")
    settings = {"history_length": LENGTH, "embedding_size": WIDTH, "score_scale": SCALE, "content_weight": 0.5}
    settings |= {"n_negatives": 10, "train_batch_size": 50, "history_dropout": 0.0, "popular_share": 0.5}

    def built(**more):
        _, data, model = build("MMBlend", "shop", data_path="dataset", **settings | {"id_dropout": 0.0} | more)
        dense.randomize(model)
        return data, model

    return built


def item_vectors(data, stage, ids_weight=1):
    words = stage.content.readers["text"].tfidf(data.dataset.modalities()["text"].texts.tolist())
    tfidf = torch.zeros(words.n_lists, len(stage.content.maps[0]))
    tfidf[words.owners, words.items] = torch.from_numpy(words.values)
    return F.normalize(ids_weight * stage.embedding + 0.5 * tfidf @ stage.content.maps[0])


def query(stage, vectors, history):
    latest = enumerate(history[::-1][:LENGTH].tolist(), 1)
    z = sum(p**-0.7 * stage.group_vectors[math.ceil(math.log2(p))] * vectors[item] for p, item in latest)
    z = F.normalize(z, dim=0)
    hidden = (stage.inner.weight @ z * WIDTH**0.5 + stage.inner.bias).relu()
    return SCALE * F.normalize(z + stage.outer.weight @ hidden / WIDTH**0.5, dim=0)


def test_its_loss_agrees_with_its_equations(built, monkeypatch):
    data, model = built()
    stage, histories, batch = model.stage, data.train.dataset.histories(), next(iter(data.train))
    negatives, vectors = stage._negatives(), item_vectors(data, stage)
    monkeypatch.setattr(stage, "_negatives", lambda: negatives)
    examples = [(user, n) for user in range(histories.n_lists) for n in range(1, len(histories[user]))]
    weights = np.array([histories.weights[histories.offsets[user] + n] for user, n in examples])
    counts = torch.tensor(histories.items).bincount()
    odds = 0.5 + 0.5 * counts / counts[counts > 0].float().mean()
    assert set(weights) == {1, 3} and max(n for _, n in examples) > LENGTH

    losses = []
    for example in batch[EXAMPLE].tolist():
        user, n = examples[example]
        ranked = torch.cat([torch.tensor([histories[user][n]]), negatives])
        scores = vectors[ranked] @ query(stage, vectors, histories[user][:n]) - odds[ranked].log()
        losses.append(-scores.log_softmax(0)[0] * weights[example] / weights.mean())
    dense.assert_same_loss(model, model.train().calculate_loss(batch), (torch.stack(losses).mean(),))


def test_an_epoch_predicts_each_event_but_a_users_first_once(built):
    data, _ = built()
    histories = data.train.dataset.histories()
    examples = torch.cat([batch[EXAMPLE] for batch in data.train]).sort().values
    assert examples.tolist() == list(range(len(histories.items) - np.count_nonzero(histories.lengths)))


def test_the_served_encoder_gives_the_queries_that_were_trained(built):
    data, model = built()
    histories, vectors = data.train.dataset.histories(), item_vectors(data, model.stage)
    expected = torch.stack([query(model.stage, vectors, histories[user]) for user in range(1, histories.n_lists)])
    encoder = model.eval().history_encoder()
    found = encoder.of_histories(histories.renumbered(histories.items - 1))[1:]
    np.testing.assert_allclose(found, expected.detach(), atol=1e-4)
    dense.assert_same_scores(model, F.pad(expected, (0, 0, 1, 0)), vectors)


def test_a_step_drops_a_share_of_the_id_vectors_and_never_the_content(built):
    data, model = built(id_dropout=0.25)
    found = torch.stack([model.stage.item_vectors(drops_ids=True)[1:] for _ in range(20)])
    is_dropped, is_kept = (
        found.isclose(item_vectors(data, model.stage, weight)[1:], atol=1e-5).all(2) for weight in (0, 1)
    )
    assert (is_dropped ^ is_kept).all()
    assert is_dropped.float().mean() == pytest.approx(0.25, abs=0.04)


def test_an_unsold_item_is_placed_as_training_places_one_without_its_id(built):
    data, model = built()
    text = data.dataset.modalities()["text"].texts[5]
    placed = model.learnt_content().place(["new"], {"text": {"new": text}})
    np.testing.assert_allclose(placed[0], item_vectors(data, model.stage, ids_weight=0)[5].detach(), atol=1e-5)
