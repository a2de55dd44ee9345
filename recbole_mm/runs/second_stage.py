"""Fitting a run's second stage on its validation split, and handing it to evaluation."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from recbole.utils import EvaluatorType

from recbole_mm.config.layers import RunConfig
from recbole_mm.datasets.dataset import Dataset
from recbole_mm.datasets.log import Log
from recbole_mm.datasets.two_domains import Domains
from recbole_mm.errors import UserError
from recbole_mm.io.cache import Arrays
from recbole_mm.io.domains import labelled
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


def _unfitted(config: RunConfig, model: Model, train: Dataset, vectors: Vectors) -> SecondStage:
    events = events_of(train)
    events = replace(events, items=events.items - 1)
    shares = modality_shares(model.modalities, config["modality_weights"]) if model.modalities else {}
    lists = {name: train.item_neighbours(name, config["knn_k"] or _NEIGHBOURS)[1] for name in shares}
    neighbours = {name: found[1:].numpy(force=True) - 1 for name, found in lists.items()}
    signals = Signals.build(events, len(vectors.items), neighbours, shares)
    return SecondStage(Stock(signals, vectors.items), events)


def _labels(domain: Dataset) -> tuple[np.ndarray, Events]:
    """The users of the validation split, and what each of them took."""
    if isinstance(domain, Log):
        users, items, _ = domain.period("valid")
    else:
        users, items = (domain.build()[1].inter_feat[field].numpy() for field in (domain.uid_field, domain.iid_field))
    users, rows = np.unique(users[items > 0], return_inverse=True)
    return users, Events.of(rows, items[items > 0] - 1, len(users))


class SecondStages:
    """A run's second stage in each domain. Validation is scored by scorers that have not seen a user's labels."""

    def __init__(self, config: RunConfig, model: Model, dataset: Domains, vectors: Mapping[str, Vectors]) -> None:
        self.dataset, self.vectors = dataset, vectors
        self.whole = {
            name: _unfitted(config, model, domain.build()[0], vectors[name]) for name, domain in dataset.domains.items()
        }
        self.out_of_fold: dict[str, SecondStage] = {}

    def fit(self, folder: RunFolder) -> None:
        arrays: dict[str, Arrays] = {}
        for name, stage in self.whole.items():
            examples = stage.examples(self.vectors[name].first_stage, *_labels(self.dataset.domains[name]))
            scorer, folds = cross_fit(examples)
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
