"""A run's second stage in each domain: its signals, and fitting or loading its scorers."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from recbole.data.dataloader import AbstractDataLoader
from recbole.utils import EvaluatorType

from recbole_mm.bundle.stages import Stages
from recbole_mm.bundle.store import Folds, read_scorers
from recbole_mm.config.layers import RunConfig
from recbole_mm.datasets.domain_loaders import scored_domains
from recbole_mm.datasets.log import Log
from recbole_mm.datasets.two_domains import Domains, TwoDomains
from recbole_mm.errors import UserError
from recbole_mm.evaluation.log_queries import hides_own_items, next_event_queries, owned_by, period_queries
from recbole_mm.evaluation.queries import Queries
from recbole_mm.evaluation.split_queries import queries_of
from recbole_mm.evaluation.unpadding import histories_of, unpadded
from recbole_mm.events.cooccurrence import latest_items
from recbole_mm.events.ragged import Ragged
from recbole_mm.io.domains import other_than
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.models.contract import Model
from recbole_mm.models.multimodal.base import modality_shares
from recbole_mm.reranking.reranker import NEXT_EVENT, NEXT_PERIOD, Reranker
from recbole_mm.reranking.scorer import Scorer
from recbole_mm.reranking.signals import ItemFacts, Signals
from recbole_mm.training.examples import gather_examples
from recbole_mm.training.scorers import Plan, fit_scorers
from recbole_mm.training.signals import Neighbours, build_signals, with_other_domain

_NEIGHBOURS = 10  # by content, for a model that has no knn_k
_MOST_EVENTS = 40_000  # of validation, that a scorer for the next event is fitted on
_MOST_CANDIDATES = {NEXT_PERIOD: 1_500_000, NEXT_EVENT: 3_000_000}  # of all examples, which are held in memory
_HIDDEN_UNITS = {NEXT_PERIOD: 16, NEXT_EVENT: 32}

# The candidates from each of the sources in `reranking.candidates`.
_WITHOUT_ORDER = {"first_stage": 100, "popular": 28}
_FOR_A_PERIOD = {"own": 100, "first_stage": 100, "trending": 70, "ease": 30}
_FOR_AN_EVENT = {"latest": 30, "first_stage": 70, "trending": 20, "following": 20}
_UNSOLD = {"unsold": 20}

logger = logging.getLogger(__name__)


def check_has_vectors(config: RunConfig, model_class: type[Model]) -> None:
    if config["second_stage"] and model_class.vectors is Model.vectors:
        raise UserError(f"Setting second_stage: {config['model']} has no user and item vectors for it to build on.")


def takes_second_stage(config: RunConfig, model: Model, has_validation: bool) -> bool:
    check_has_vectors(config, type(model))
    if not config["second_stage"]:
        return False
    if has_validation and config["eval_step"] and config["eval_type"] == EvaluatorType.RANKING:
        return True
    logger.warning("There is no validation by ranking to fit a second stage on, so the run has none.")
    return False


class SecondStages:
    def __init__(self, config: RunConfig, model: Model, dataset: Domains, first_stages: Mapping[str, Stages]) -> None:
        self.config, self.model, self.train = config, model, dataset.build()[0]
        self.has_learnt_content = model.learnt_content() is not None
        self.unfitted = {}
        for name, stages in first_stages.items():
            signals = self._signals(name, stages)
            if isinstance(self.train, TwoDomains):
                signals = self._with_other_domain(self.train, name, signals, first_stages)
            facts = ItemFacts(signals, stages.first.items, stages.first.newness)
            self.unfitted[name] = replace(stages, second=Reranker(facts, {}))

    def _neighbours(self, dataset: Domains) -> Neighbours:
        """In RecBole's numbers."""
        model, k = self.model, self.config["knn_k"] or _NEIGHBOURS
        shares = modality_shares(model.modalities, self.config["modality_weights"]) if model.modalities else {}
        names = [name for name in shares if name in dataset.modalities()]
        return {name: (dataset.item_neighbours(name, k)[1].numpy(force=True), shares[name]) for name in names}

    def _signals(self, name: str, stages: Stages) -> Signals:
        domain = self.train.domains[name]
        neighbours = {key: (unpadded(lists[1:]), share) for key, (lists, share) in self._neighbours(domain).items()}
        return build_signals(
            histories_of(domain),
            stages.histories,
            stages.first.n_sold,
            neighbours,
            domain.is_ordered,
            domain.kinds.common,
            self.has_learnt_content,
        )

    def _with_other_domain(
        self, pair: TwoDomains, name: str, signals: Signals, stages: Mapping[str, Stages]
    ) -> Signals:
        domains = name, other_than(name)
        joined_numbers = np.concatenate([pair.joined_items()[domain][1:] for domain in domains])
        number_of_joined = np.concatenate([[-1], joined_numbers.argsort()])
        neighbours = {
            key: (number_of_joined[lists[joined_numbers]], share)
            for key, (lists, share) in self._neighbours(pair).items()
        }
        own, other = (latest_items(stages[domain].histories) for domain in domains)
        people = np.concatenate(
            [pair.people()[domains[0]][1:][own.owners], pair.people()[domains[1]][1:][other.owners]]
        )
        groups = Ragged.grouped(people, np.concatenate([own.items, other.items + signals.n_items]), people.max() + 1)
        return with_other_domain(signals, groups, len(joined_numbers), neighbours)

    def fit(self, valid: AbstractDataLoader) -> dict[str, Folds]:
        loaders = scored_domains(self.model, valid)
        return {name: self._fit_domain(stages, loaders[name][1]) for name, stages in self.unfitted.items()}

    def _fit_domain(self, stages: Stages, valid: AbstractDataLoader) -> Folds:
        log = valid.dataset
        if not isinstance(log, Log):
            queries = queries_of(valid)
            sources = _FOR_AN_EVENT if queries.question == NEXT_EVENT else _WITHOUT_ORDER
            return {queries.question: self._fit(stages, queries, sources, judged_list=None)}

        folds, is_repeatable = {}, self.config["repeatable"]
        if log.question == NEXT_PERIOD:
            queries = period_queries(valid, with_repeats=True, with_strangers=True)
            queries = replace(queries, hidden=owned_by(log, queries.users))
            folds[NEXT_PERIOD] = self._fit(stages, queries, _FOR_A_PERIOD, judged_list=int(is_repeatable))
        if len(queries := next_event_queries(valid, _MOST_EVENTS)):
            queries = replace(queries, hidden=owned_by(log, queries.users, queries.fresh))
            judged_list = int(not hides_own_items(log, is_repeatable))
            folds[NEXT_EVENT] = self._fit(stages, queries, _FOR_AN_EVENT, judged_list)
        return folds

    def _fit(self, stages: Stages, queries: Queries, sources: dict[str, int], judged_list: int | None) -> list[Scorer]:
        """On a log, each query has a list of new items (0) and one with repeats (1), of which one is judged."""
        sources = sources | _UNSOLD if self.has_learnt_content else sources
        most_candidates = _MOST_CANDIDATES[queries.question]
        examples = gather_examples(stages, queries, sources, judged_list is not None, most_candidates)
        # A first stage without order knows nearly all that the second does, so there the second must prove itself.
        needs_proof = not queries.train.is_ordered
        scorers = fit_scorers(examples, Plan(_HIDDEN_UNITS[queries.question], judged_list or 0, needs_proof))
        outcome = "shows no gain, so the first stage's order stays" if scorers[0].is_neutral else "is kept"
        logger.debug(
            "The scorer for %s, fitted on %d examples, %s.", queries.question, len(examples.block.users), outcome
        )
        return scorers

    def load(self, folder: RunFolder) -> tuple[dict[str, Stages], dict[str, Sequence[Stages]]]:
        """With the scorers that were fitted in `folder`: each domain's stages to serve, and those for each fold."""
        served: dict[str, Stages] = {}
        by_fold: dict[str, Sequence[Stages]] = {}
        for name, stages in self.unfitted.items():
            assert stages.second is not None
            folds = read_scorers(folder, name, stages.second.facts.signals)
            served[name], *by_fold[name] = (
                replace(stages, second=Reranker(stages.second.facts, dict(zip(folds, scorers, strict=True))))
                for scorers in zip(*folds.values(), strict=True)
            )
        return served, by_fold
