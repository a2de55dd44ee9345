"""Scoring one model on a held-out split, in each of its domains."""

from collections.abc import Mapping, Sequence

import numpy as np
from recbole.data.dataloader import AbstractDataLoader

from recbole_mm.bundle.stages import Stages
from recbole_mm.config.layers import RunConfig
from recbole_mm.datasets.domain_loaders import Predictor, scored_domains, whole_of
from recbole_mm.evaluation.log_queries import next_event_queries, period_queries
from recbole_mm.evaluation.queries import Queries
from recbole_mm.evaluation.ranking import Metrics, Ranker, Ranking
from recbole_mm.evaluation.split_queries import queries_of
from recbole_mm.evaluation.unpadding import stages_of
from recbole_mm.models.contract import Model
from recbole_mm.reranking.reranker import NEXT_EVENT

_PERIOD_GROUPS = {False: "new_to_user", True: "with_repeats"}  # by whether repeats count


class Judge:
    """The model's own `full_sort_predict` ranks, unless the lists need what only serving does.

    That is a second stage, unsold items, or events that the model was not trained on. The model must not change
    while a judge is in use.
    """

    def __init__(self, config: RunConfig, model: Model, served: Mapping[str, Sequence[Stages]] | None = None) -> None:
        """`served` has each domain's stages: one, or one for each fold. Without it, first stages are made if needed."""
        self.model, self.ranker, self._served = model.eval(), Ranker(config), served

    def _needs_serving(self, name: str, queries: Queries) -> bool:
        model, is_log = self.model, self.ranker.config["protocol"] == "time"
        if self._served and self._served[name][0].second:
            return True
        if type(model).vectors is Model.vectors:
            return False
        if is_log:
            return queries.question == NEXT_EVENT or model.learnt_content() is not None
        # Under leave-one-out, a model that has learnt a vector for each user is scored by that, as RecBole does.
        return queries.fresh is not None and any(
            part is not None for part in (model.history_encoder(), model.links(), model.history_rows())
        )

    def _rank(self, name: str, predictor: Predictor, loader: AbstractDataLoader, queries: Queries) -> Ranking:
        """`loader` is that of all domains."""
        if not self._needs_serving(name, queries):
            return self.ranker.by_model(predictor, queries)
        if not self._served:
            self._served = {name: [own] for name, own in stages_of(self.model, whole_of(loader).build()[0]).items()}
        return self.ranker.as_served(self._served[name], queries)

    def rankings(self, loader: AbstractDataLoader) -> dict[str, Ranking]:
        domains = scored_domains(self.model, loader).items()
        return {name: self._rank(name, predictor, loader, queries_of(own)) for name, (predictor, own) in domains}

    def metrics(self, loader: AbstractDataLoader, most: int | None = None) -> dict[str, Metrics]:
        """Those of `rankings`, for at most so many queries in each domain, and without making every list."""
        found = {}
        for name, (predictor, own) in scored_domains(self.model, loader).items():
            queries = queries_of(own).thinned(most)
            if self._needs_serving(name, queries):
                found[name] = self._rank(name, predictor, loader, queries).metrics
            else:
                found[name] = self.ranker.metrics_by_model(predictor, queries)
        return found

    def log_rankings(
        self,
        loader: AbstractDataLoader,
        name: str,
        ranked: Ranking,
        most_events: int | None,
        both_periods: bool = False,
    ) -> dict[str, Ranking]:
        """A log's rankings in the domain `name`, by group. `ranked` answers the run's own question.

        With `both_periods`, the next period is ranked both with and without repeats.
        """
        if ranked.queries.question == NEXT_EVENT:
            return {"next_event": ranked}
        predictor, own = scored_domains(self.model, loader)[name]
        is_repeatable = own.config["repeatable"]
        rankings = {_PERIOD_GROUPS[is_repeatable]: ranked}
        further = {"next_event": next_event_queries(own, most_events)}
        if both_periods:
            further[_PERIOD_GROUPS[not is_repeatable]] = period_queries(own, with_repeats=not is_repeatable)
        for group, queries in further.items():
            if len(queries):
                rankings[group] = self._rank(name, predictor, loader, queries)
        return rankings

    def groups(self, rankings: Mapping[str, Ranking]) -> dict[str, Metrics | None]:
        """The metrics of `log_rankings` and of parts of them. A group without any query has None."""

        def part_of(ranking: Ranking, rows: np.ndarray) -> Metrics | None:
            return self.ranker.metrics(ranking, rows) if rows.any() else None

        groups: dict[str, Metrics | None] = {}
        if new := rankings.get("new_to_user"):
            is_known = new.queries.users > 0
            groups |= {"new_to_user": new.metrics, "known_users": part_of(new, is_known)}
            groups["new_users"] = part_of(new, ~is_known)
        if repeats := rankings.get("with_repeats"):
            groups["with_repeats"] = repeats.metrics
        groups |= {"next_event": None, "new_items": None}
        if events := rankings.get("next_event"):
            is_on_sold_item = events.queries.positives[:, : events.queries.train.item_num].sum(axis=1) > 0
            groups |= {"next_event": events.metrics, "new_items": part_of(events, ~is_on_sold_item)}
        return groups
