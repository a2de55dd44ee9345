import logging

import pytest
from recbole.quick_start import objective_function
from recbole.trainer import HyperTuning


@pytest.mark.parametrize("algo", ["exhaustive", "random", "bayes"])
def test_hyper_tuning_finds_our_models(algo, tmp_path, data_path, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])  # RecBole puts its own there, and leaves them
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    (tmp_path / "fixed.yaml").write_text(f"model: FREEDOM\ndataset: planted\ndata_path: {data_path}\nepochs: 1")
    (tmp_path / "hyper.test").write_text("learning_rate choice [1e-6,0.05]")
    files = {"params_file": tmp_path / "hyper.test", "fixed_config_file_list": [tmp_path / "fixed.yaml"]}
    tuning = HyperTuning(objective_function, algo=algo, max_evals=2, **files)
    tuning.run()
    tuning.export_result(tmp_path / "result")
    assert len(tuning.score_list) == 2
    assert tuning.best_score == max(tuning.score_list) > 0


def test_exhaustive_search_visits_each_point_of_a_flat_grid_once(tmp_path, monkeypatch):
    def flat(params, files):
        return {"model": "m", "best_valid_score": 1, "valid_score_bigger": True} | dict.fromkeys(
            ["best_valid_result", "test_result"]
        )

    monkeypatch.setattr("webbrowser.open", lambda url: None)
    grid = {"choice": {"a": [1, 2, 3, 4], "b": [1, 2, 3, 4]}}
    tuning = HyperTuning(flat, params_dict=grid, display_file=str(tmp_path / "plot.html"))
    tuning.run()
    assert len(tuning.params_list) == len(set(tuning.params_list)) == 16
    assert (tmp_path / "plot.html").is_file()
