"""Fitting a run's second stage on its validation split, and handing it to evaluation."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from recbole.data.dataloader import AbstractDataLoader
from recbole.utils import EvaluatorType

from recbole_mm.config.layers import RunConfig
from recbole_mm.datasets.dataset import Dataset
from recbole_mm.datasets.domain_loaders import scored_domains
from recbole_mm.datasets.log import Log
from recbole_mm.datasets.two_domains import Domains, TwoDomains
from recbole_mm.errors import UserError
from recbole_mm.evaluation.queries import Queries, queries_of
from recbole_mm.io.cache import Arrays
from recbole_mm.io.domains import labelled, other_than
from recbole_mm.io.run_folder import RunFolder, reading_arrays, write_arrays
from recbole_mm.models.base import events_of
from recbole_mm.models.contract import Model
from recbole_mm.models.multimodal.base import modality_shares
from recbole_mm.serving.events import Events
from recbole_mm.serving.features import Stock
from recbole_mm.serving.scorer import FOLDS, Scorer, cross_fit
from recbole_mm.serving.second_stage import SecondStage
from recbole_mm.serving.signals import Signals
from recbole_mm.serving.store import Vectors

_NEIGHBOURS = 10

logger = logging.getLogger(__name__)


def takes_second_stage(config: RunConfig, model: Model, has_validation: bool) -> bool:
    if not config["second_stage"]:
        return False
    if type(model).vectors is Model.vectors:
        raise UserError(f"Setting second_stage: {config['model']} has no user and item vectors for it to build on.")
    if not (can := bool(has_validation and config["eval_step"] and config["eval_type"] == EvaluatorType.RANKING)):
        logger.warning("There is no validation by ranking to fit a second stage on, so the run has none.")
    return can


def _neighbours(config: RunConfig, train: Domains, names: Iterable[str]) -> dict[str, np.ndarray]:
    k = config["knn_k"] or _NEIGHBOURS
    return {name: train.item_neighbours(name, k)[1].numpy(force=True) for name in names if name in train.modalities()}


def _unfitted(config: RunConfig, model: Model, train: Domains, name: str, vectors: Vectors) -> SecondStage:
    events = events_of(train.domains[name])
    events = replace(events, items=events.items - 1)
    shares = modality_shares(model.modalities, config["modality_weights"]) if model.modalities else {}
    neighbours = {key: lists[1:] - 1 for key, lists in _neighbours(config, train.domains[name], shares).items()}
    signals = Signals.build(events, len(vectors.items), neighbours, shares)
    if not (isinstance(train, TwoDomains) and vectors.abroad):
        return SecondStage(Stock(signals, vectors.items), events)
    order = np.concatenate([train.joined_items()[domain][1:] for domain in (name, other_than(name))])
    numbers = np.concatenate([[-1], order.argsort()])
    neighbours = {key: numbers[lists[order]] for key, lists in _neighbours(config, train, shares).items()}
    signals = signals.with_crossing(train.joined_matrix()[:, order], neighbours, shares)
    return SecondStage(Stock(signals, vectors.items), events, foreign=vectors.abroad.histories)


def _labels(domain: Dataset, queries: Queries) -> tuple[np.ndarray, Events]:
    """The users of the validation split, and what each of them took. With sampled candidates, these are the queries."""
    if queries.candidates is not None:
        rows, items = queries.positives.nonzero()
        return queries.users, Events.of(rows, items - 1, len(queries.users))
    if isinstance(domain, Log):
        users, items, _ = domain.period("valid")
    else:
        users, items = (domain.build()[1].inter_feat[field].numpy() for field in (domain.uid_field, domain.iid_field))
    users, rows = np.unique(users[items > 0], return_inverse=True)
    return users, Events.of(rows, items[items > 0] - 1, len(users))


class SecondStages:
    """A run's second stage in each domain. Validation is scored by scorers that have not seen a user's labels."""

    def __init__(self, config: RunConfig, model: Model, dataset: Domains, vectors: Mapping[str, Vectors]) -> None:
        self.model, self.dataset, self.vectors = model, dataset, vectors
        train = dataset.build()[0]
        self.whole = {name: _unfitted(config, model, train, name, vectors[name]) for name in dataset.domains}
        self.out_of_fold: dict[str, SecondStage] = {}

    def fit(self, folder: RunFolder, valid: AbstractDataLoader) -> None:
        arrays: dict[str, Arrays] = {}
        for name, stage in self.whole.items():
            queries = queries_of(scored_domains(self.model, valid)[name][1])
            users, labels = _labels(self.dataset.domains[name], queries)
            examples = stage.examples(self.vectors[name].first_stage, users, labels, queries.ranked)
            # A first stage knows neither times nor repeats, so on a log even a scorer from ten users does far better.
            scorer, folds = cross_fit(examples, needs_proof=not stage.signals.timed)
            if scorer is folds[0]:
                logger.info("Validation shows no gain from a second stage, so it keeps the model's order.")
            arrays |= {labelled(name, str(n)): part.to_arrays() for n, part in enumerate([scorer, *folds])}
        write_arrays(folder.scorers, arrays)
        self.load(folder)

    def load(self, folder: RunFolder) -> None:
        """Take the scorers that were fitted in `folder`."""
        if not folder.scorers.is_file():
            raise UserError(f"{folder.scorers} is missing. Resuming the run writes it again.")
        with reading_arrays(folder.scorers) as arrays:
            for name, stage in self.whole.items():
                scorer, *folds = (
                    Scorer.from_arrays({key.rpartition("/")[2]: arrays[key] for key in arrays if key.startswith(at)})
                    for at in (labelled(name, f"{n}/") for n in range(1 + FOLDS))
                )
                self.whole[name], self.out_of_fold[name] = (
                    replace(stage, scorers=[scorer]),
                    replace(stage, scorers=folds),
                )
