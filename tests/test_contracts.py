"""What must hold for every shipped model, in each of its domains."""

import random
import shutil
from contextlib import ExitStack

import numpy as np
import planted
import pytest
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.data.interaction import Interaction
from recbole.quick_start import load_data_and_model
from recbole.trainer import Trainer
from recbole.utils import get_model, init_seed
from torch.utils._python_dispatch import TorchDispatchMode

import recbole_mm
from recbole_mm.config.registry import model_class
from recbole_mm.datasets.domain_loaders import scored_domains
from recbole_mm.io.shipped import shipped_models
from recbole_mm.training.trainer import Trainer as OurTrainer

QUICK = {"epochs": 6, "learning_rate": 0.02, "train_batch_size": 256, "metrics": ["Recall"], "topk": [20]}
QUICK |= {"eval_args": {"mode": "full"}, "show_progress": False}
SPECIAL = {"DisenCDR": {"embedding_size": 32, "warmup_epochs": 0, "epochs": 20, "learning_rate": 0.003}}
SPECIAL |= {"ALS": {"embedding_size": 4, "reg_weight": 1.0}}
CHANCE = 20 / 92
IMPERSONAL = {"RecentPop", "OwnItems"}  # among new items, all users get the same order

pytestmark = pytest.mark.parametrize("name", shipped_models())


def dataset_for(name):
    return "a_b" if model_class(name).is_cross_domain else "planted"


def skip_closed_form(name):
    if model_class(name).has_closed_form():
        pytest.skip("it takes no gradient steps")


def settings_for(name, data_path, **more):
    return QUICK | SPECIAL.get(name, {}) | {"data_path": str(data_path)} | more


def by_domain(result):
    return [result[domain] for domain in ("source", "target")] if "source" in result else [result]


def all_scores(model, loader):
    """For each domain, the scores of all users and items, and the dataset."""
    for _, part in scored_domains(model.eval(), loader).values():
        users = Interaction({part.dataset.uid_field: torch.arange(part.dataset.user_num, device=model.device)})
        yield model.full_sort_predict(users).view(len(users), -1), part.dataset


def test_it_learns_planted_clusters_and_restores(name, data_path, device):
    settings = settings_for(name, data_path, use_gpu=device.type == "cuda")
    result = recbole_mm.run(name, dataset_for(name), config_dict=settings, output_dir="run")
    learnt = all(metrics["recall@20"] > 2.5 * CHANCE for metrics in by_domain(result["test_result"]))
    assert learnt == (name not in IMPERSONAL)

    config, model, _, _, _, test = load_data_and_model("run/best.pt")
    trainer = OurTrainer(config, model)
    assert trainer.evaluate(test, load_best_model=False) == result["test_result"]
    assert all(ranking.items.min() > 0 for ranking in trainer.rankings.values())


def test_it_trains_under_the_stock_trainer(name, data_path):
    skip_closed_form(name)
    config = Config(name, dataset_for(name), config_dict=settings_for(name, data_path))
    init_seed(config["seed"], True)
    train, valid, test = data_preparation(config, create_dataset(config))
    model = get_model(name)(config, train.dataset).to(config["device"])
    trainer = Trainer(config, model)
    trainer.fit(train, valid)
    assert model.epoch == config["epochs"]
    assert trainer.evaluate(test)["recall@20"] > 2.5 * CHANCE


def test_one_seed_gives_one_result(name, data_path):
    skip_closed_form(name)

    def losses(seed):
        settings = settings_for(name, data_path, epochs=2, seed=seed, use_gpu=False)
        result = recbole_mm.run(name, dataset_for(name), config_dict=settings)
        return [epoch["losses"] for epoch in result["epochs"]], result["test_result"]

    assert losses(1) == losses(1) != losses(2)


def test_predict_agrees_with_full_sort_predict(name, build):
    _, data, model = build(name, dataset_for(name))
    model.fit()
    for scores, dataset in all_scores(model, data.test):
        users, items = dataset.inter_feat[dataset.uid_field], dataset.inter_feat[dataset.iid_field]
        torch.testing.assert_close(model.predict(dataset[:]), scores[users, items], rtol=1e-4, atol=1e-5)


def test_scores_are_fresh_after_training_and_are_no_view_of_a_cache(name, build):
    skip_closed_form(name)
    _, data, model = build(name, dataset_for(name))
    before = [scores.clone() for scores, _ in all_scores(model, data.test)]
    for scores, _ in all_scores(model, data.test):
        scores.fill_(-torch.inf)
    torch.testing.assert_close([scores for scores, _ in all_scores(model, data.test)], before)
    sum(model.train().calculate_loss(next(iter(data.train)))).backward()
    torch.optim.Adam(model.parameters()).step()
    assert not any(map(torch.equal, before, (scores for scores, _ in all_scores(model, data.test))))


def test_held_out_rows_and_the_order_of_feature_rows_change_nothing(name, data_path, tmp_path):
    """Dealing the test items to other users would change the scores if a held-out edge entered a graph or a batch."""

    def trained(folder, root):
        settings = settings_for(name, root, epochs=2, use_gpu=False)
        run = recbole_mm.run(name, folder, config_dict=settings)
        _, model, _, _, _, test = load_data_and_model(f"{run['output_dir']}/best.pt")
        return run["fingerprint"], [scores for scores, _ in all_scores(model, test)]

    shutil.copytree(data_path, root := tmp_path / "data")
    dataset = "a_b" if model_class(name).is_cross_domain else "mmrec"
    for path in (root / "a_b/test.txt", root / "b_a/test.txt", root / "mmrec/mmrec.inter"):
        rows = [line.split("\t") for line in path.read_text().splitlines()]
        tests = [row for row in rows if path.suffix == ".txt" or row[2] == "2"][-40:]
        for row, item in zip(tests, [row[1] for row in tests][::-1], strict=True):
            row[1] = item
        path.write_text("".join("\t".join(row) + "\n" for row in rows))
    header, *lines = (root / "planted/planted.image").read_text().splitlines()
    random.Random(0).shuffle(lines)
    (root / "planted/planted.image").write_text("\n".join([header, *lines]))

    for folder in {dataset, dataset_for(name)}:
        (data, scores), (other_data, other_scores) = trained(folder, data_path), trained(folder, root)
        assert (data == other_data) == (folder == "planted")
        assert all(map(torch.equal, scores, other_scores))


def test_items_without_features_keep_finite_scores_and_gradients(name, build, tmp_path):
    if not model_class(name).takes_content:
        pytest.skip("it uses no features")
    folder = planted.atomic(tmp_path, widths={"text": 8})
    planted.write_vectors(folder / "planted.image", "image", [f"i{n}" for n in range(50)], np.eye(50) + 0.1)
    _, data, model = build(name, data_path=str(tmp_path))
    sum(model.train().calculate_loss(next(iter(data.train)))).backward()
    assert all(p.grad is None or p.grad.abs().max() < 1e4 for p in model.parameters())
    assert all(scores.isfinite().all() for scores, _ in all_scores(model, data.test))


class NoWaiting(TorchDispatchMode):
    """Refuses the operations whose result a GPU would have to hand to the host."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tags, kwargs = set(operation.tags), kwargs or {}
        if operation is torch.ops.aten.index.Tensor:
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            waits = tags & {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
        assert not waits or kwargs.get("output_size") is not None, f"{operation} waits for the device"
        return operation(*args, **kwargs)


def test_a_training_step_never_waits_for_the_device(name, build, device, monkeypatch):
    """A CPU takes the GPU's branches here. An epoch's first step may wait, as it builds the epoch's graphs."""
    skip_closed_form(name)
    _, data, model = build(name, dataset_for(name), use_gpu=device.type == "cuda")
    batch = next(iter(data.train)).to(device)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    model.epoch = sum(model.phases.values())
    sum(model.train().calculate_loss(batch)).backward()
    with NoWaiting(), ExitStack() as stack:
        if device.type == "cuda":
            torch.cuda.set_sync_debug_mode("error")
            stack.callback(torch.cuda.set_sync_debug_mode, "default")
        sum(model.calculate_loss(batch)).backward()
