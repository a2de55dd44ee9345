"""What must hold for a model, in each of its domains. A check raises `AssertionError` if it does not."""

import random
import shutil
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction

from recbole_mm.checks import planted
from recbole_mm.checks.devices import PRETENDED, NoWaiting, PretendedGpu
from recbole_mm.config import registry
from recbole_mm.config.entry import UserConfig
from recbole_mm.config.layers import RunConfig
from recbole_mm.datasets.dataset import Dataset
from recbole_mm.datasets.domain_loaders import scored_domains
from recbole_mm.io.domains import PAIR
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.models.completeness import check_loss
from recbole_mm.models.contract import Model
from recbole_mm.runs.conduct import train
from recbole_mm.runs.reopening import reopened, stored_config
from recbole_mm.training.experiment import Data, build_model, load_data
from recbole_mm.training.trainer import create_trainer

CHANCE = 20 / 92  # Recall@20 of a random order
QUICK = {"epochs": 6, "learning_rate": 0.02, "train_batch_size": 256, "metrics": ["Recall"], "topk": [20]}
QUICK |= {"eval_args": {"mode": "full"}, "show_progress": False, "second_stage": False, "state": "error"}


class Bench:
    """One model with its settings, and planted datasets in a scratch folder."""

    def __init__(self, name: str, scratch: Path, settings: Mapping[str, Any]) -> None:
        self.name, self.kind, self.scratch, self.settings = name, registry.model_class(name), scratch, settings
        self.root, self.dataset = scratch / "data", "a_b" if self.kind.is_cross_domain else "planted"
        for write in (planted.atomic, planted.mmrec, planted.disencdr):
            write(self.root)

    def config(self, dataset: str | None = None, **settings: Any) -> RunConfig:
        chosen = {**QUICK, "data_path": str(self.root), **self.settings, **settings}
        return UserConfig(self.name, dataset or self.dataset, config_dict=chosen)

    def built(self, **settings: Any) -> tuple[Data, Model]:
        config = self.config(**settings)
        return (data := load_data(config)), build_model(config, data)

    def trained(self, **settings: Any) -> tuple[dict[str, Any], Data, Model]:
        """The result, and the run as it is opened again."""
        folder = RunFolder(mkdtemp(dir=self.scratch))
        return train(self.config(**settings), folder.path), *reopened(folder, stored_config(folder, {}, ()))


def _require(holds: object, failure: str) -> None:
    if not holds:
        raise AssertionError(failure)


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
    trainer = create_trainer(bench.config(), model, RunFolder(result["output_dir"]))
    _require(
        trainer.evaluate(data.test, load_best_model=False) == result["test_result"],
        "Scoring draws random numbers, or reads state that is neither a parameter nor a buffer.",
    )


def one_seed_gives_one_result(bench: Bench) -> None:
    if not bench.kind.has_closed_form():
        runs = (bench.trained(epochs=2, seed=seed, use_gpu=False)[0] for seed in (1, 1, 2))
        first, again, other = ([epoch["losses"] for epoch in run["epochs"]] for run in runs)
        _require(first == again, "Two runs with one seed have different losses.")
        _require(first != other, "Two runs with different seeds have the same losses.")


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
        _require(all(map(torch.allclose, before, _scores(model, data))), "Writing into the scores changed later ones.")
        _take_gradient(model.train(), batch)
        torch.optim.Adam(model.parameters()).step()
        _require(
            not any(map(torch.equal, before, _scores(model, data))), "A training step left the scores as they were."
        )


def held_out_rows_and_the_order_of_feature_rows_change_nothing(bench: Bench) -> None:
    shutil.copytree(bench.root, root := bench.scratch / "changed")
    for path in (root / "a_b/test.txt", root / "b_a/test.txt", root / "mmrec/mmrec.inter"):
        rows = [line.split("\t") for line in path.read_text().splitlines()]
        tests = [row for row in rows if path.suffix == ".txt" or row[2] == "2"][-40:]
        for row, item in zip(tests, [row[1] for row in tests][::-1], strict=True):
            row[1] = item
        planted.write_rows(path, None, rows)
    header, *lines = (root / "planted/planted.image").read_text().splitlines()
    random.Random(0).shuffle(lines)
    (root / "planted/planted.image").write_text("\n".join([header, *lines]))

    for dataset in ["a_b"] if bench.kind.is_cross_domain else ["mmrec", "planted"]:
        runs = (bench.trained(dataset=dataset, data_path=str(p), epochs=2, use_gpu=False) for p in (bench.root, root))
        scores, others = (_scores(model, data) for _, data, model in runs)
        cause = "the order of a feature file's rows" if dataset == "planted" else "which user has which test item"
        _require(all(map(torch.equal, scores, others)), f"The scores depend on {cause}.")


def items_without_features_keep_finite_scores_and_gradients(bench: Bench) -> None:
    if bench.kind.takes_content and not (bench.kind.is_cross_domain or bench.kind.has_closed_form()):
        folder = planted.atomic(bench.root, "partial", widths={"text": 8})
        planted.write_vectors(folder / "partial.image", "image", [f"i{n}" for n in range(50)], np.eye(50) + 0.1)
        data, model = bench.built(dataset="partial")
        _take_gradient(model, _first_batch(model, data))
        for name, parameter in model.named_parameters():
            _require(parameter.grad is None or parameter.grad.abs().max() < 1e4, f"The gradient of {name} explodes.")
        _require(all(scores.isfinite().all() for scores in _scores(model, data)), "Some scores are not finite.")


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
