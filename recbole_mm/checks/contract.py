"""What must hold for a model, in each of its domains. A check raises `AssertionError` if it does not."""

import random
import shutil
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction

from recbole_mm.bundle.store import domains_in
from recbole_mm.checks import planted
from recbole_mm.checks.bench import QUICK as QUICK
from recbole_mm.checks.bench import Bench, require
from recbole_mm.checks.devices import PRETENDED, NoWaiting, PretendedGpu
from recbole_mm.datasets.dataset import Dataset
from recbole_mm.datasets.domain_loaders import scored_domains
from recbole_mm.io.domains import PAIR
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.models.completeness import check_loss
from recbole_mm.models.contract import Model
from recbole_mm.runs.conduct import train
from recbole_mm.runs.reopening import stored_config
from recbole_mm.serving.recommender import Recommender
from recbole_mm.training.experiment import Data, build_model, load_data
from recbole_mm.training.trainer import create_trainer

CHANCE = 20 / 92  # Recall@20 of a random order
_CHANGES = {  # that `_with_other_test_rows` makes to each dataset
    "planted": "the order of a feature file's rows",
    "mmrec": "which user has which test item",
    "a_b": "which user has which test item",
    "ordered": "which user has which test item, or on the order of a feature file's rows",
}


def _all_scores(model: Model, data: Data) -> list[tuple[torch.Tensor, Dataset]]:
    """For each domain, the scores of all users and items, and the test split."""
    found = []
    for _, part in scored_domains(model.eval(), data.test).values():
        users = Interaction({part.dataset.uid_field: torch.arange(part.dataset.user_num, device=model.device)})
        found.append((model.full_sort_predict(users).view(len(users), -1), part.dataset))
    return found


def _scores(model: Model, data: Data) -> list[torch.Tensor]:
    return [scores for scores, _ in _all_scores(model, data)]


def _take_gradient(model: Model, batch: Interaction) -> None:
    torch.stack([term.sum() for term in check_loss(model, model.calculate_loss(batch))]).sum().backward()


def _first_batch(model: Model, data: Data) -> Interaction:
    """It also starts the model's main phase."""
    model.begin_epoch(sum(model.phases.values()) + 1)
    return next(iter(data.train)).to(model.device)


def it_learns_planted_clusters(bench: Bench) -> None:
    for patience in ({}, {"epochs": 40, "learning_rate": 0.003, "stopping_step": 40}):
        result = bench.trained(**patience)[0]["test_result"]
        recall = min(result.get(name, result)["recall@20"] for name in PAIR)
        if recall > 2.5 * CHANCE:
            return
    raise AssertionError(f"Recall@20 is {recall:.2f}, where chance is {CHANCE:.2f} and a sound model nears 1.")


def a_reopened_run_gives_the_same_figures(bench: Bench) -> None:
    result, data, model = bench.trained(epochs=3)
    folder = RunFolder(result["output_dir"])
    trainer = create_trainer(stored_config(folder, {}, ()), model, folder)
    require(
        trainer.evaluate(data.test, load_best_model=False) == result["test_result"],
        "Scoring draws random numbers, or reads state that is neither a parameter nor a buffer.",
    )


def one_seed_gives_one_result(bench: Bench) -> None:
    if not bench.kind.has_closed_form():
        runs = (bench.trained(epochs=2, seed=seed, use_gpu=False)[0] for seed in (1, 1, 2))
        first, again, other = ([epoch["losses"] for epoch in run["epochs"]] for run in runs)
        require(first == again, "Two runs with one seed have different losses.")
        require(first != other, "Two runs with different seeds have the same losses.")


def predict_agrees_with_full_sort_predict(bench: Bench) -> None:
    data, model = bench.built()
    model.fit()
    for scores, split in _all_scores(model, data):
        rows = split[:].to(model.device)
        expected = scores[rows[split.uid_field], rows[split.iid_field]]
        torch.testing.assert_close(model.predict(rows), expected, rtol=1e-4, atol=1e-5)


def scores_follow_training_and_are_no_view_of_a_cache(bench: Bench) -> None:
    if not bench.kind.has_closed_form():
        data, model = bench.built()
        model.begin_epoch(1)
        batch = next(iter(data.train)).to(model.device)
        before = [scores.clone() for scores in _scores(model, data)]
        for scores in _scores(model, data):
            scores.fill_(-torch.inf)
        require(all(map(torch.allclose, before, _scores(model, data))), "Writing into the scores changed later ones.")
        _take_gradient(model.train(), batch)
        torch.optim.Adam(model.parameters()).step()
        require(
            not any(map(torch.equal, before, _scores(model, data))), "A training step left the scores as they were."
        )


def _with_other_test_rows(bench: Bench) -> Path:
    """A copy of the datasets in which users have swapped their test items, and a feature file is shuffled."""
    root = Path(shutil.copytree(bench.root, Path(mkdtemp(dir=bench.scratch)) / "data"))
    for name in ("a_b/test.txt", "b_a/test.txt", "mmrec/mmrec.inter", "ordered/ordered.test.inter"):
        rows = [line.split("\t") for line in (root / name).read_text().splitlines()]
        tests = [row for row in rows if "test" in name or row[2] == "2"][-40:]
        for row, item in zip(tests, [row[1] for row in tests][::-1], strict=True):
            row[1] = item
        planted.write_rows(root / name, None, rows)
    for path in (root / "planted/planted.image", root / "ordered/ordered.image"):
        header, *lines = path.read_text().splitlines()
        random.Random(0).shuffle(lines)
        path.write_text("\n".join([header, *lines]))
    return root


def _second_stage_of(result: dict[str, Any]) -> tuple[dict[str, bytes], list[Any]]:
    """A run's stored scorers, and the lists that it serves in each domain with no item left out."""
    folder = RunFolder(result["output_dir"])
    with np.load(folder.scorers) as stored:
        scorers = {name: stored[name].tobytes() for name in stored}
    recommenders = (Recommender(folder.path, domain=domain) for domain in domains_in(folder))
    return scorers, [list(recommender.recommend(k=20, exclude="none")) for recommender in recommenders]


def held_out_rows_and_the_order_of_feature_rows_change_nothing(bench: Bench) -> None:
    """If the model has a second stage, that is fitted too."""
    roots = bench.root, _with_other_test_rows(bench)
    for dataset in ["mmrec", "planted"] if bench.dataset == "planted" else [bench.dataset]:
        cause, has_second_stage = _CHANGES[dataset], bench.has_second_stage and dataset != "planted"
        settings = {"dataset": dataset, "epochs": 2, "use_gpu": False, "second_stage": has_second_stage}
        runs = [bench.trained(data_path=str(root), **settings) for root in roots]
        scores, others = (_scores(model, data) for _, data, model in runs)
        require(all(map(torch.equal, scores, others)), f"The scores depend on {cause}.")
        if has_second_stage:
            (scorers, lists), (other_scorers, other_lists) = (_second_stage_of(result) for result, _, _ in runs)
            require(scorers == other_scorers, f"The second stage's scorers depend on {cause}.")
            require(lists == other_lists, f"The served lists depend on {cause}.")


def items_without_features_keep_finite_scores_and_gradients(bench: Bench) -> None:
    if bench.kind.takes_content and not (bench.kind.is_cross_domain or bench.kind.has_closed_form()):
        folder = (planted.ordered if bench.is_ordered else planted.atomic)(bench.root, "partial")
        planted.write_vectors(folder / "partial.image", "image", [f"i{n}" for n in range(50)], np.eye(50) + 0.1)
        data, model = bench.built(dataset="partial")
        _take_gradient(model, _first_batch(model, data))
        for name, parameter in model.named_parameters():
            require(parameter.grad is None or parameter.grad.abs().max() < 1e4, f"The gradient of {name} explodes.")
        require(all(scores.isfinite().all() for scores in _scores(model, data)), "Some scores are not finite.")


def it_would_run_on_a_gpu_and_no_step_would_wait_for_it(bench: Bench) -> None:
    """An epoch's first step may wait, as it builds the epoch's graphs."""
    config = bench.config(epochs=2)
    is_real = config["device"].type == "cuda"
    config["device"] = config["device"] if is_real else PRETENDED
    with nullcontext() if is_real else PretendedGpu():
        train(config, mkdtemp(dir=bench.scratch))
        if not bench.kind.has_closed_form():
            model = build_model(config, data := load_data(config))
            _take_gradient(model, batch := _first_batch(model, data))
            with NoWaiting():
                _take_gradient(model, batch)


CHECKS: list[Callable[[Bench], None]] = [
    it_learns_planted_clusters,
    a_reopened_run_gives_the_same_figures,
    one_seed_gives_one_result,
    predict_agrees_with_full_sort_predict,
    scores_follow_training_and_are_no_view_of_a_cache,
    held_out_rows_and_the_order_of_feature_rows_change_nothing,
    items_without_features_keep_finite_scores_and_gradients,
    it_would_run_on_a_gpu_and_no_step_would_wait_for_it,
]
