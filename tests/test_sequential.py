"""SASRec and BSARec against dense versions of their equations, and the windows that they are trained on."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from recbole.data.interaction import Interaction

import recbole_mm
from recbole_mm.checks import planted
from recbole_mm.config.entry import UserConfig
from recbole_mm.events.ragged import Ragged
from recbole_mm.models.contract import EXAMPLE
from recbole_mm.models.sequential import windows as cutting
from recbole_mm.models.sequential.packing import Packing
from recbole_mm.training.experiment import build_model, load_data

LENGTH = 8
SMALL = {"MAX_ITEM_LIST_LENGTH": LENGTH, "hidden_size": 8, "inner_size": 12, "n_heads": 2}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ordered")
    planted.ordered(folder, n_users=40)
    planted.atomic(folder)
    return folder


def built(root, name, dataset="ordered", **settings):
    """In evaluation mode, with weights so large that every term of the equations counts."""
    config = UserConfig(name, dataset, config_dict={"data_path": str(root), "use_gpu": False} | SMALL | settings)
    model = build_model(config, load_data(config)).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return model


def norm(layer, x):
    return F.layer_norm(x, x.shape[-1:], layer.norm.weight, layer.norm.bias, layer.norm.eps)


def attend(layer, x, has_item):
    heads, reads = [], (torch.ones(len(x), len(x)).tril().bool() & has_item) | torch.eye(len(x), dtype=torch.bool)
    for query, key, value in zip(*(part(x).chunk(2, 1) for part in (layer.query, layer.key, layer.value)), strict=True):
        heads.append((query @ key.T / query.shape[1] ** 0.5).masked_fill(~reads, -torch.inf).softmax(1) @ value)
    return norm(layer.add_and_norm, x + layer.output(torch.cat(heads, 1)))


def feed_forward(layer, x):
    return norm(layer.add_and_norm, x + layer.outer(F.gelu(layer.inner(x))))


def dense_sasrec(model, window):
    x = norm(model.inputs, model.item_vectors()[window] + model.inputs.positions[: len(window)])
    for attention, network in zip(model.attentions, model.feed_forwards, strict=True):
        x = feed_forward(network, attend(attention, x, window > 0))
    return x[-1]


def dense_bsarec(model, window):
    settings, window = model.settings, F.pad(window, (LENGTH - len(window), 0))
    has_item = window > 0
    x = norm(model.inputs, model.item_vectors()[window] * has_item[:, None] + model.inputs.positions.flip(0))
    for layer in model.layers:
        x = x if settings.filters_padding else x * has_item[:, None]
        low = torch.fft.irfft(torch.fft.rfft(x, dim=0)[: settings.c // 2 + 1], LENGTH, dim=0)
        filtered = norm(layer.add_and_norm, x + low + layer.root_of_beta**2 * (x - low))
        mixed = settings.alpha * filtered + (1 - settings.alpha) * attend(layer.attention, x, has_item)
        x = feed_forward(layer.feed_forward, mixed)
    return x[-1]


def predictions(model, examples):
    """Each (window, next item) that some examples stand for."""
    batch = Interaction({EXAMPLE: examples})
    for window, last in zip(*model.batch_windows(batch), strict=True):
        items = torch.cat([window[window > 0], last[None]])
        for end in range(1, len(items)) if hasattr(model, "encode_places") else [len(items) - 1]:
            yield items[:end], items[end]


@pytest.mark.parametrize(
    ("name", "dense", "settings"),
    [
        ("SASRec", dense_sasrec, {}),
        ("SASRec", dense_sasrec, {"item_input": "both", "n_layers": 1}),
        ("BSARec", dense_bsarec, {}),
        ("BSARec", dense_bsarec, {"filters_padding": True, "c": 3, "n_layers": 3}),
        ("BSARec", dense_bsarec, {"c": 9, "n_layers": 1}),
    ],
)
def test_the_loss_and_its_gradients_are_those_of_the_equations(root, name, dense, settings):
    model, examples = built(root, name, **settings), torch.arange(14)
    pairs = list(predictions(model, examples))
    assert {len(window) for window, _ in pairs} == set(range(1, LENGTH + 1))
    logits = torch.stack([dense(model, window) for window, _ in pairs]) @ model.item_vectors()[1:].T
    expected = F.cross_entropy(logits, torch.stack([target for _, target in pairs]) - 1)
    loss = model.calculate_loss(Interaction({EXAMPLE: examples}))
    torch.testing.assert_close(loss, expected)
    gradients = (torch.autograd.grad(own, list(model.parameters()), materialize_grads=True) for own in (loss, expected))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)

    users = model()[0]
    for user in (1, 2, 3):
        torch.testing.assert_close(users[user], dense(model, torch.tensor(model.histories[user][-LENGTH:]).long()))


def test_a_sampled_softmax_is_over_the_target_and_the_other_draws(root):
    model = built(root, "SASRec", n_negatives=90)
    vectors, targets, items = torch.randn(4, 8), torch.tensor([5, 0, 9, 70]), model.item_vectors()
    torch.manual_seed(1)
    loss = model.next_item_loss(vectors, targets, items)
    torch.manual_seed(1)
    draws = torch.randint(1, model.n_items, (90,))
    assert torch.isin(targets, draws).any()
    terms = [
        -(items[torch.cat([target[None], draws[draws != target]])] @ vector).log_softmax(0)[0]
        for vector, target in zip(vectors, targets, strict=True)
        if target
    ]
    torch.testing.assert_close(loss, torch.stack(terms).mean())


def test_content_passes_through_a_mixture_of_whitenings(root):
    model = built(root, "SASRec", item_input="content", modalities=["text"], missing_modalities={"text": 0.2})
    (adaptor,) = model.item_encoder.adaptors
    content = adaptor.features.table
    gates = (content @ adaptor.gate.T).softmax(1)
    experts = [(content - centre) @ weight.T for centre, weight in zip(adaptor.centres, adaptor.weights, strict=True)]
    expected = sum(gate[:, None] * expert for gate, expert in zip(gates.T, experts, strict=True))
    torch.testing.assert_close(model.item_vectors(), expected * content.any(1, keepdim=True))
    assert model.modalities == ["text"]
    assert not built(root, "SASRec").modalities


@pytest.mark.parametrize("cut", [cutting.before_each_event, cutting.without_overlap])
def test_each_event_but_the_first_is_predicted_once_from_its_own_history(cut):
    histories = Ragged.grouped(np.repeat(np.arange(6), [0, 1, 2, 4, 5, 11]), np.arange(23), 6)
    starts, stops = cut(histories, 3)
    assert (histories.owners[starts] == histories.owners[stops]).all()
    assert (stops - starts == np.minimum(3, stops - histories.offsets[histories.owners[stops]])).all()
    if cut is cutting.without_overlap:
        stops = np.concatenate([np.arange(start, stop) + 1 for start, stop in zip(starts, stops, strict=True)])
    assert sorted(stops) == sorted(set(range(23)) - set(histories.offsets))


def test_short_windows_share_rows():
    lengths = torch.tensor([1, 5, 2, 8, 3, 3, 1])
    windows = torch.arange(1, 57).view(7, 8) * (torch.arange(8) < lengths[:, None])
    packing = Packing.of(lengths, 8)
    assert len(packing.pack(windows)) == 3 * 8
    assert torch.equal(packing.unpack(packing.pack(windows)) * (windows > 0), windows)


@pytest.mark.parametrize(
    ("dataset", "settings", "message"),
    [
        ("planted", {}, "SASRec needs a dataset that `prepare` has split by time"),
        ("ordered", {"n_heads": 3}, "hidden_size=8 must be a multiple of n_heads=3"),
        ("ordered", {"loss_type": "BPR"}, "Setting loss_type='BPR'"),
        ("ordered", {"MAX_ITEM_LIST_LENGTH": 0}, "Setting MAX_ITEM_LIST_LENGTH=0"),
        ("ordered", {"item_input": "both", "modalities": []}, "SASRec needs item vectors"),
    ],
)
def test_what_cannot_work_is_refused(root, dataset, settings, message):
    with pytest.raises(recbole_mm.UserError, match=message):
        built(root, "SASRec", dataset, **settings)
