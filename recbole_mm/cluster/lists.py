"""Lists for many users, as Ray tasks. The workers are sent the run, and need no file."""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from recbole_mm.cluster.connection import Cluster
from recbole_mm.serving.ids import Ids
from recbole_mm.serving.lists import Lists
from recbole_mm.serving.recommender import Recommender
from recbole_mm.tuning.options import SearchOptions

_TASKS_PER_CORE = 2


def _part(recommender: Recommender, users: list[str], k: int | None, options: dict[str, Any]) -> Lists:
    return recommender.recommend(users, k, **options)


def recommend_on_ray(address: str, recommender: Recommender, users: Ids | None, k: int | None, **options: Any) -> Lists:
    names = recommender.asked_users(users)
    first = recommender.recommend(names[:1], k, **options)  # it meets any mistake here, and reads the catalogue
    with Cluster(SearchOptions(ray_address=address)) as cluster:
        count = _TASKS_PER_CORE * cluster.share(max(len(names), 1), use_gpu=False).at_once
        import ray

        task, sent, step = ray.remote(num_cpus=1)(_part), ray.put(recommender), max(2, -(-len(names) // count))
        parts = ray.get([task.remote(sent, names[at : at + step], k, options) for at in range(0, len(names), step)])
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts or [first]]) for name in ("items", "scores")
        }
        extra = {name: np.concatenate([part.extra[name] for part in parts or [first]]) for name in first.extra}
    return replace(first, queries=names, basis=list(chain(*(part.basis for part in parts))), extra=extra, **arrays)
