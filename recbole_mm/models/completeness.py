"""Naming the piece of the contract that a user's model lacks."""

from collections.abc import Collection
from typing import Any

from recbole.model.abstract_recommender import AbstractRecommender
from torch import Tensor, nn

from recbole_mm.errors import UserError, listing
from recbole_mm.models.base import EmbeddingModel
from recbole_mm.models.contract import Model, Settings


def check_class(model: type) -> None:
    name = model.__name__
    if not issubclass(model, Model):
        raise UserError(
            f"{name} must be a subclass of MultimodalRecommender (in recbole_mm.models.multimodal), of "
            "CrossDomainEmbeddingModel (in recbole_mm.models.cross_domain), of SequentialModel "
            "(in recbole_mm.models.sequential), or of one of the models there."
        )
    needs = {
        "calculate_loss(self, interaction), or fit(self) for a closed form": (
            model.calculate_loss is AbstractRecommender.calculate_loss and not model.has_closed_form()
        ),
        "forward(self), which returns the users' and the items' vectors": (
            issubclass(model, EmbeddingModel) and model.forward is nn.Module.forward
        ),
        "predict(self, interaction)": model.predict is AbstractRecommender.predict,
        "input_type, such as InputType.PAIRWISE": not hasattr(model, "input_type"),
        "a settings_class that is a subclass of Settings": not (
            isinstance(model.settings_class, type) and issubclass(model.settings_class, Settings)
        ),
    }
    needs |= dict.fromkeys(sorted(getattr(model, "__abstractmethods__", ())), True)
    if missing := [piece for piece, is_missing in needs.items() if is_missing]:
        raise UserError(f"{name} lacks {'; and '.join(missing)}.")


def check_defaults(model: type[Model], defaults: Collection[str]) -> None:
    if missing := [name for name in model.settings_class.model_fields if name not in defaults]:
        raise UserError(
            f"{model.__name__} has no default for {listing(missing)}. Give one in its settings_class, "
            f"as in `{missing[0]}: float = 0.5`, or in {model.__name__}.yaml beside its source."
        )


def check_loss(model: Model, losses: Any) -> tuple[Tensor, ...]:
    """What `calculate_loss` returned, as a tuple of terms."""
    terms = losses if isinstance(losses, tuple) else (losses,)
    if not all(isinstance(term, Tensor) and term.numel() == 1 for term in terms):
        raise UserError(
            f"{type(model).__name__}.calculate_loss must return a tensor of one number, or a tuple of them."
        )
    return terms


def check_vectors(model: Model, vectors: Any, n_users: int, n_items: int) -> None:
    shapes = [
        tuple(getattr(part, "shape", ())) for part in (vectors if isinstance(vectors, tuple | list) else [vectors])
    ]
    if [shape[:-1] for shape in shapes] != [(n_users,), (n_items,)] or shapes[0][1] != shapes[1][1]:
        raise UserError(
            f"{type(model).__name__}.forward must return the users' and the items' vectors, as [{n_users}, d] and "
            f"[{n_items}, d] with row 0 for padding. It gave the shapes {shapes}."
        )
