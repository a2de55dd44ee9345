"""What must hold for every shipped model, in each of its domains."""

import pytest
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.quick_start import load_data_and_model
from recbole.trainer import Trainer
from recbole.utils import get_model, init_seed

from recbole_mm import ops
from recbole_mm.checks import contract
from recbole_mm.evaluation.judge import Judge
from recbole_mm.io.shipped import shipped_models
from recbole_mm.training.trainer import Trainer as OurTrainer

SPECIAL = {"DisenCDR": {"embedding_size": 32, "warmup_epochs": 0, "epochs": 20, "learning_rate": 0.003}}
SPECIAL |= {"ALS": {"embedding_size": 4, "reg_weight": 1.0}}
SPECIAL |= {key: {"hidden_size": 32, "inner_size": 32, "hidden_dropout_prob": 0.1} for key in ("SASRec", "BSARec")}
IMPERSONAL = {"RecentPop", "OwnItems", "RecentlyTaken"}  # among new items, all users get the same order
NEED_ORDER = {"RecentlyTaken", "WhatFollows"}


@pytest.fixture(params=shipped_models())
def bench(request, tmp_path, device):
    settings = SPECIAL.get(request.param, {}) | {"use_gpu": device.type == "cuda"}
    return contract.Bench(request.param, tmp_path, settings, is_ordered=request.param in NEED_ORDER)


@pytest.mark.parametrize("check", contract.CHECKS)
def test_the_contract(bench, check):
    if check is contract.it_learns_planted_clusters and bench.name in IMPERSONAL:
        with pytest.raises(AssertionError, match="chance"):
            check(bench)
    else:
        check(bench)


def test_recbole_opens_a_run(bench):
    result, *_ = bench.trained(epochs=2)
    config, model, _, _, _, test = load_data_and_model(f"{result['output_dir']}/best.pt")
    trainer = OurTrainer(config, model)
    assert trainer.evaluate(test, load_best_model=False) == result["test_result"]
    assert all(ranking.items.min() > 0 for ranking in Judge(config, model).rankings(test).values())


def test_it_trains_under_the_stock_trainer(bench):
    if bench.kind.has_closed_form():
        pytest.skip("it takes no gradient steps")
    if bench.name == "SASRec":
        pytest.skip("RecBole's entry points keep RecBole's model of that name")
    settings = contract.QUICK | bench.settings | {"data_path": str(bench.root)}
    config = Config(bench.name, bench.dataset, config_dict=settings)
    init_seed(config["seed"], True)
    train, valid, test = data_preparation(config, create_dataset(config))
    model = get_model(bench.name)(config, train.dataset).to(config["device"])
    trainer = Trainer(config, model)
    trainer.fit(train, valid)
    assert model.epoch == config["epochs"]
    assert trainer.evaluate(test)["recall@20"] > 2.5 * contract.CHANCE


@pytest.mark.parametrize(
    ("name", "dataset", "settings"),
    [("FREEDOM", "planted", {"train_features": trained}) for trained in (False, True)]
    + [("MMBlend", "planted", {}), ("DisenCDR", "a_b", {}), ("CDRIB", "a_b", {})],
)
def test_a_step_in_bfloat16_has_nearly_the_same_gradients(build, monkeypatch, name, dataset, settings):
    monkeypatch.setattr(ops, "halved", lambda x, *_: x.bfloat16())
    steps = []
    for precision in ("auto", "float32"):
        _, data, model = build(name, dataset, float_precision=precision, **settings)
        model.begin_epoch(20)
        sum(model.calculate_loss(next(iter(data.train)))).backward()
        steps.append([parameter.grad for parameter in model.parameters() if parameter.grad is not None])
    errors = [(near - exact).norm() / exact.norm().clamp_min(1e-12) for near, exact in zip(*steps, strict=True)]
    assert 0 < max(errors) < 0.15
