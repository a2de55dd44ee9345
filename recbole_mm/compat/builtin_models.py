"""Fixes for those of RecBole's general recommenders that are silently wrong."""

from collections.abc import Callable
from typing import Any

import torch
import wrapt
from recbole.model.general_recommender import NGCF, DiffRec, ItemKNN, LDiffRec, Pop
from torch import Tensor


def _count_items(stock: Callable[..., None], model: Any, args: Any, kwargs: Any) -> None:
    """Pop counts an item once a batch, and counts sampled negatives too. Count the training interactions instead."""
    stock(*args, **kwargs)
    dataset = kwargs.get("dataset", args[-1] if args else None)
    model.item_cnt = torch.bincount(dataset.inter_feat[model.ITEM_ID], minlength=model.n_items)[:, None].to(
        model.device
    )
    model.max_cnt = model.item_cnt.amax(0)


def _store_rows_compactly(stock: Callable[..., None], model: Any, args: Any, kwargs: Any) -> None:
    stock(*args, **kwargs)
    model.pred_mat = model.pred_mat.tocsr()


def _dropout_only_in_training(stock: Callable[..., Any], model: Any, args: Any, kwargs: Any) -> Any:
    rate = model.message_dropout
    model.message_dropout = rate if model.training else 0.0
    try:
        return stock(*args, **kwargs)
    finally:
        model.message_dropout = rate


def _predict_own_item(model: Any, interaction: Any) -> Tensor:
    scores = model.full_sort_predict(interaction).view(-1, model.n_items)
    return scores.gather(1, interaction[model.ITEM_ID][:, None]).squeeze(1)


def install() -> None:
    wrapt.wrap_function_wrapper(Pop, "__init__", _count_items)
    Pop.calculate_loss = lambda model, interaction: model.fake_loss * 0
    wrapt.wrap_function_wrapper(ItemKNN, "__init__", _store_rows_compactly)
    wrapt.wrap_function_wrapper(NGCF, "forward", _dropout_only_in_training)
    DiffRec.predict = LDiffRec.predict = _predict_own_item
