"""What must also hold for a model that reads a history's order. A check raises `AssertionError` if it does not."""

from collections.abc import Callable

import numpy as np
import torch

from recbole_mm.bundle.people import People
from recbole_mm.checks.bench import Bench, require
from recbole_mm.evaluation.unpadding import histories_of
from recbole_mm.events.histories import Histories
from recbole_mm.events.ragged import Ragged
from recbole_mm.models.contract import Model
from recbole_mm.models.sequential import CausalModel
from recbole_mm.models.sequential.windows import latest_windows

# Recall@1 on the planted histories. Each has five runs of items, and without order a model must guess which came last.
_LEAST_RECALL = 0.5
_ROUNDING = 1e-4  # of a vector's largest coordinate: a smaller change is none


def _vectors(model: Model, histories: Histories) -> np.ndarray:
    """The vectors of strangers who have these histories."""
    encoder, nothing = model.eval().history_encoder(), Ragged.empty(histories.n_lists)
    assert encoder is not None, "The model gives no history_encoder."
    strangers = People.stored(np.full(histories.n_lists, -1), histories, nothing)
    return encoder(strangers, np.zeros((histories.n_lists, encoder.items.shape[1]), np.float32))


def _differ(left: np.ndarray, right: np.ndarray) -> bool:
    return bool(np.abs(left - right).max() > _ROUNDING * np.abs(left).max())


def it_learns_which_item_follows_which(bench: Bench) -> None:
    for patience in ({"epochs": 12}, {"epochs": 60, "learning_rate": 0.005, "eval_step": 10}):
        recall = bench.trained(topk=[1], **patience)[0]["test_result"]["recall@1"]
        if recall > _LEAST_RECALL:
            return
    raise AssertionError(f"Recall@1 is {recall:.2f}, although the last item of a history reveals the next.")


def a_reversed_history_has_another_vector(bench: Bench) -> None:
    _, data, model = bench.trained(epochs=1)
    short = histories_of(data.train.dataset).latest(3)  # so that a window holds the same items both ways
    backwards = short.renumbered(short.items.reshape(-1, 3)[:, ::-1].flatten())
    require(_differ(_vectors(model, short), _vectors(model, backwards)), "The model ignores the order of a history.")


def a_history_has_one_vector_whatever_is_in_its_batch(bench: Bench) -> None:
    _, data, model = bench.trained(epochs=1)
    whole = histories_of(data.train.dataset)
    histories = whole.spans(whole.offsets[:8], whole.offsets[:8] + np.arange(1, 9))  # of 1 to 8 events
    alone = np.concatenate([_vectors(model, histories.take(np.array([row]))) for row in range(histories.n_lists)])
    require(not _differ(_vectors(model, histories), alone), "A history's vector depends on the others in its batch.")


def no_place_reads_a_later_item(bench: Bench) -> None:
    """A model that is trained on all places at once would see the very item that it is to predict.

    It is checked in training mode too, under one draw of the dropout. Any other model is given only earlier items.
    """
    if not issubclass(bench.kind, CausalModel):
        return
    _, data, model = bench.trained(epochs=1)
    assert isinstance(model, CausalModel)
    windows = latest_windows(data.train.dataset.histories().take(np.arange(1, 9)), model.window_length, model.device)

    @torch.no_grad()
    def places(windows: torch.Tensor) -> np.ndarray:
        torch.manual_seed(0)
        return model.encode_places(windows, model.item_vectors()).numpy(force=True)

    for is_training in (False, True):
        model.train(is_training)
        for place in range(1, int(windows.count_nonzero(1).min())):
            changed = windows.clone()
            changed[:, place] = windows[:, place].roll(1)
            require(
                not _differ(places(windows)[:, :place], places(changed)[:, :place]),
                f"The vectors before place {place} change with the item there, so training sees what it predicts.",
            )


ORDER_CHECKS: list[Callable[[Bench], None]] = [
    it_learns_which_item_follows_which,
    a_reversed_history_has_another_vector,
    a_history_has_one_vector_whatever_is_in_its_batch,
    no_place_reads_a_later_item,
]
