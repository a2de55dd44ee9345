"""From RecBole's numbers to those of `bundle`, and back. This is the one place that adds or removes the padding.

RecBole and the models number users and items from 1. All that is served numbers them from 0, and a stranger -1.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from recbole_mm import ops
from recbole_mm.bundle.encoders import Encoder, SumEncoder
from recbole_mm.bundle.first_stage import FirstStage
from recbole_mm.bundle.history_map import fit_history_map, mapped_rows, means
from recbole_mm.bundle.migration import in_released_order
from recbole_mm.bundle.people import People
from recbole_mm.bundle.stages import Limits, Stages
from recbole_mm.datasets.dataset import Dataset
from recbole_mm.datasets.two_domains import Domains, TwoDomains
from recbole_mm.errors import UserError
from recbole_mm.evaluation.queries import Queries
from recbole_mm.events.clock import popularity
from recbole_mm.events.histories import Histories
from recbole_mm.events.links import Links
from recbole_mm.events.ragged import Ragged
from recbole_mm.io.domains import MAIN, other_than
from recbole_mm.models.contract import Model
from recbole_mm.reranking.signals import STALE


def unpadded(numbers: np.ndarray) -> np.ndarray:
    """The padding, and any number below it, becomes -1."""
    return np.maximum(numbers - 1, -1)


def padded(numbers: np.ndarray) -> np.ndarray:
    return numbers + 1


def histories_of(domain: Dataset) -> Histories:
    """Each user's training events, in the order in which they happened."""
    histories = domain.histories()
    return replace(histories, offsets=histories.offsets[1:], items=unpadded(histories.items))


def served_histories(domain: Dataset) -> Histories:
    histories = histories_of(domain)
    return in_released_order(histories) if domain.config["is_of_format_2"] else histories


def lists_of(marks: csr_array, n_items: int) -> Ragged:
    """Each row's marked items, as far as they are among the first `n_items`."""
    lists = Ragged(marks.indptr, unpadded(marks.indices))
    return lists.where((lists.items >= 0) & (lists.items < n_items))


def people_of(stages: Stages, queries: Queries) -> tuple[People, Limits]:
    """Those who ask the queries, and what their lists may hold."""
    n_items, people = len(stages.first.items), stages.people(unpadded(queries.users))
    if queries.fresh is not None:
        fresh = queries.fresh.renumbered(unpadded(queries.fresh.items))
        people = people.with_events(fresh.where(fresh.items < n_items))
    hidden = Ragged.empty(len(queries)) if queries.hidden is None else lists_of(queries.hidden, n_items)
    if queries.candidates is not None:
        return people, Limits(hidden, queries.candidates[:, 1:].toarray())
    return people, Limits(hidden, None if queries.allowed is None else queries.allowed[1:])


def _array(table: Tensor) -> np.ndarray:
    array = table.float().numpy(force=True)
    if not np.isfinite(array).all():
        raise UserError("Training ended with vectors that are not finite. Lower learning_rate.")
    return array


class _Domain:
    """One domain of a model. `users` and `items` are the model's numbers of its own, in their order."""

    def __init__(self, model: Model, train: Domains, name: str) -> None:
        self.dataset = train.domains[name]
        vectors = model.vectors() or {}
        if name in vectors:
            self.users, self.items = np.arange(1, self.dataset.user_num), np.arange(1, self.dataset.item_num)
        else:  # the model was trained on both domains joined
            self.users, self.items = train.people()[name][1:], train.joined_items()[name][1:]
        users, items = map(_array, vectors[name if name in vectors else MAIN])
        self.user_vectors, self.item_vectors = users[self.users], items[self.items]
        self.histories = served_histories(self.dataset)
        self.trained = self.histories.distinct()


def _links(links: ops.Links, people: np.ndarray, items: np.ndarray) -> Links:
    """The links of `people` to a domain's `items`. Its rows are those items, and then the other domain's."""
    whole = links.arrays
    rows = np.concatenate([items, np.setdiff1d(np.arange(1, whole.table.n_lists), items)])
    number_of = np.full(whole.table.n_lists, len(rows))
    number_of[rows] = np.arange(len(rows))
    shares, table = whole.shares.take(people), whole.table.take(rows)
    table = table.renumbered(number_of[table.items])
    return replace(
        whole, shares=shares.renumbered(number_of[shares.items]), table=table.where(table.items < len(items))
    )


def _one_domain(model: Model, own: _Domain, exact_rows: np.ndarray | None) -> Stages:
    encoder: Encoder | None = model.history_encoder()
    if encoder is None:
        rows = None if exact_rows is None else exact_rows[own.items]
        history_map = fit_history_map(own.user_vectors, own.item_vectors, own.trained, 1 if rows is None else 0.5)
        encoder = SumEncoder(own.item_vectors, own.trained, history_map, rows)
    links = model.links()
    first = FirstStage(
        users=own.user_vectors,
        visitors=own.user_vectors[:0],
        encoder=encoder,
        popular=popularity(own.histories, len(own.items)),
        newness=np.zeros(0, np.int8),
        links=_links(links, own.users, own.items) if links else None,
    )
    return _with_unsold(model, own.dataset, Stages(first, own.histories))


def _with_unsold(model: Model, dataset: Dataset, stages: Stages) -> Stages:
    """Only a model that has learnt to place items by their content ranks the catalogue's unsold ones."""
    learnt = model.learnt_content()
    if learnt is None or not dataset.unsold().ids:
        return stages
    unsold = dataset.unsold()
    vectors = learnt.place(unsold.ids, dataset.unsold_content(learnt.text_modalities, learnt.vector_modalities))
    return stages.with_items(vectors, np.where(vectors.any(axis=1), unsold.newness, STALE).astype(np.int8))


def _with_other_domain(
    model: Model,
    pair: TwoDomains,
    name: str,
    domains: dict[str, _Domain],
    stages: Stages,
    exact_rows: np.ndarray | None,
) -> Stages:
    """Add the visitors, whom only the other domain knows, and everyone's items there.

    Where the model cannot place those items or the visitors, a map that is fitted on the shared users does.
    """
    own, other, n_shared = domains[name], domains[other_than(name)], pair.overlapped_num_users - 1
    shared, visiting = np.arange(n_shared), np.arange(n_shared, len(other.users))
    if exact_rows is None:
        taken = other.trained.take(shared)
        history_map = fit_history_map(own.user_vectors[shared], other.item_vectors, taken)
        other_rows = np.ascontiguousarray(mapped_rows(other.item_vectors, taken, history_map), np.float32)
    else:
        other_rows = exact_rows[other.items]

    visitors = pair.people()[other_than(name)][1:][visiting]  # by their numbers among all people
    vectors = model.vectors() or {}
    everyone = vectors[MAIN][0] if MAIN in vectors else model.people_vectors().get(name)
    visitor_vectors = (
        means(other.trained.take(visiting), other_rows) if everyone is None else _array(everyone)[visitors]
    )

    links, encoder = model.links(), stages.first.encoder
    first = replace(
        stages.first,
        visitors=visitor_vectors,
        encoder=replace(encoder, other_rows=other_rows) if isinstance(encoder, SumEncoder) else encoder,
        links=_links(links, np.concatenate([own.users, visitors]), own.items) if links else None,
    )
    there = np.concatenate([shared, np.full(len(own.users) - n_shared, -1), visiting])
    return replace(stages, first=first, other_items=other.trained.take(there))


@torch.no_grad()
def stages_of(model: Model, train: Domains) -> dict[str, Stages]:
    """A model's first stage in each domain of its training split. It is empty unless the model gives `vectors`."""
    if not model.eval().vectors():
        return {}
    rows = model.history_rows()
    exact_rows = None if rows is None else _array(rows)
    domains = {name: _Domain(model, train, name) for name in train.domains}
    stages = {name: _one_domain(model, own, exact_rows) for name, own in domains.items()}
    if isinstance(train, TwoDomains):
        return {name: _with_other_domain(model, train, name, domains, own, exact_rows) for name, own in stages.items()}
    return stages
