"""Settings that depend on the data are filled once, before the pilot, and only where the user has set none."""

import json
from pathlib import Path

import pytest
import visits

import recbole_mm
from recbole_mm.models.multimodal.blend import graph
from recbole_mm.training.trainer import Trainer


def manifest(folder):
    return json.loads(Path(folder, "run.json").read_text())


@pytest.fixture
def trained_with(monkeypatch):
    """For each model that is trained, its trainer and the size of its batches."""
    seen, fit = [], Trainer.fit

    def recording(trainer, loader, *arguments, **options):
        seen.append((trainer, loader.config["train_batch_size"]))
        return fit(trainer, loader, *arguments, **options)

    monkeypatch.setattr(Trainer, "fit", recording)
    return seen


@pytest.mark.parametrize("first_stage", ["sequence", "graph"])
def test_settings_that_the_user_gives_are_obeyed_and_stored(monkeypatch, trained_with, first_stage):
    monkeypatch.setattr(graph, "_MANY_ROWS", 100)  # large, dense data has defaults of its own
    monkeypatch.setattr(graph, "_PLENTY_OF_USERS", 5)
    given = {"learning_rate": 0.013, "stopping_step": 8, "epochs": 3, "weight_decay": 0.07, "train_batch_size": 333}
    visits.prepare()
    result = visits.train("run", first_stage=first_stage, second_stage=False, **given)

    assert len(trained_with) == 2 and len(result["epochs"]) == 3
    for trainer, batch_size in trained_with:
        assert (trainer.optimizer.defaults["lr"], trainer.optimizer.defaults["weight_decay"]) == (0.013, 0.07)
        assert (trainer.stopping_step, batch_size) == (8, 333)
    assert given.items() <= manifest("run")["settings"].items()
    assert result["filled"] and not result["filled"].keys() & given.keys()


def test_the_final_model_has_what_was_filled_for_its_pilot(live_run):
    pilot, final = manifest(live_run / "pilot"), manifest(live_run)
    assert {"first_stage", "epochs", "train_batch_size", "weight_decay"} <= final["filled"].keys()
    assert final["filled"] == pilot["filled"] == json.loads((live_run / "result.json").read_text())["filled"]
    assert final["filled"].items() <= final["settings"].items()
    assert final["settings"] == pilot["settings"] | {"holdout": "none"}


@pytest.mark.parametrize(("many_rows", "n_layers"), [(900, 1), (1100, 3)])
def test_a_threshold_between_the_pilots_size_and_the_final_one_changes_no_model(
    data_path, monkeypatch, trained_with, many_rows, n_layers
):
    """The pilot has 960 rows, and the final model 1,200."""
    monkeypatch.setattr(graph, "_MANY_ROWS", many_rows)
    monkeypatch.setattr(graph, "_PLENTY_OF_USERS", 5)
    settings = {"data_path": str(data_path), "holdout": "none", "second_stage": False, "embedding_size": 8}
    recbole_mm.run("MMBlend", "mmrec", config_dict=settings | {"stopping_step": 1})
    assert [trainer.model.stage.n_layers for trainer, _ in trained_with] == [n_layers, n_layers]
