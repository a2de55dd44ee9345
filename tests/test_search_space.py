import socket

import pytest

import recbole_mm
from recbole_mm import UserError
from recbole_mm.cluster.connection import Share, divide
from recbole_mm.config import registry
from recbole_mm.config.entry import UserConfig, stored_settings
from recbole_mm.tuning.options import SearchOptions
from recbole_mm.tuning.search import Plan, Search
from recbole_mm.tuning.shared import Datasets
from recbole_mm.tuning.space import Range, Space, model_space, read_space


def space_of(**texts):
    return Space({name: Range.parse(text, name) for name, text in texts.items()})


def test_recboles_params_syntax(tmp_path):
    (tmp_path / "p").write_text(
        "learning_rate loguniform -8, 0\n\n# a remark\nmlp_hidden_size choice ['[64,64]','[128]']\n"
        "mf_embedding_size quniform 16,64,16\nclip_grad_norm choice [None, {'max_norm':5}]\nweight_decay choice [1e-5]"
    )
    ranges = read_space(tmp_path / "p", UserConfig("NeuMF", "ml-100k"), ()).ranges
    assert ranges.pop("learning_rate") == Range("loguniform", [-8, 0])
    assert repr([values.options() for values in ranges.values()]) == repr(
        [[[64, 64], [128]], [16, 32, 48, 64], [None, {"max_norm": 5}], [1e-5]]
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("learning_rat choice [1]", "line 1: BPR has no setting 'learning_rat'. Did you mean 'learning_rate'"),
        ("split_seed choice [1,2]", "could not be compared"),
        ("learning_rate choice open('made','w')", "choice takes a list"),
        ("learning_rate normal 0,1", "none of choice"),
        ("learning_rate uniform 1,0", "LOW below HIGH"),
        ("learning_rate", "none of choice"),
        ("epochs choice [1]", "also given one value"),
        ("", "names no setting"),
        ("embedding_size quniform 1,1e12,1", "at most 10,000"),
    ],
)
def test_a_bad_params_file_is_refused_before_anything_starts(tmp_path, line, message):
    (tmp_path / "p").write_text(line)
    with pytest.raises(UserError, match=message):
        recbole_mm.tune("BPR", "ml-100k", config_dict={"epochs": 1}, params_file=tmp_path / "p")
    assert not list((tmp_path / "cwd").iterdir())


def test_every_model_has_a_default_space_that_holds_its_defaults():
    for model in set(registry.model_names()) - {"RaCT"}:
        config = UserConfig(model, "ml-100k")
        space = model_space(config, ())
        assert bool(space.ranges) == (model not in ("Pop", "Random", "RecentlyTaken"))
        assert {name: config[name] for name in space.ranges} in space
    assert "learning_rate" not in model_space(UserConfig("BPR", "ml-100k"), ["learning_rate"]).ranges


@pytest.mark.parametrize("method", ["grid", "random", "bayes"])
def test_a_finite_space_is_covered_without_repeats(method):
    space, tried = space_of(a="choice [[1], x, 0.5, 0.5]", b="quniform 0.1,0.3,0.1"), []
    for _ in range(int(space.size)):
        losses = [(point, point["b"]) for point in tried] if method == "bayes" else ()
        tried.append(space.next_on_grid(tried) if method == "grid" else space.draw(tried, 0, losses))
    assert sorted(map(repr, tried)) == sorted(repr({"a": a, "b": b}) for a in ([1], "x", 0.5) for b in (0.1, 0.2, 0.3))


def test_a_bayes_search_learns_from_ended_trials_and_starts_untuned(tmp_path, data_path):
    settings = stored_settings(UserConfig("BPR", "planted", config_dict={"data_path": str(data_path)}))
    plan = Plan.create(space_of(learning_rate="uniform 0,1"), SearchOptions(40, "bayes", 0))
    datasets = Datasets()
    for _ in range(40):
        search = Search(tmp_path / "out", settings, plan, datasets)
        trial = search.next_trial()
        trial.status, trial.valid_score = "finished", -abs(trial.params["learning_rate"] - 0.85)
        search.save(trial)
    assert search.trials[0].params == {"learning_rate": settings["learning_rate"]}
    assert sorted(trial.valid_score for trial in search.trials[20:])[10] > -0.2  # chance would give -0.35
    assert search.leader().valid_score == max(trial.valid_score for trial in search.trials)


def test_cores_and_gpus_are_divided():
    assert divide([{"CPU": 8}], 20, None, 0) == Share(1, 0, 8)
    assert divide([{"CPU": 8}], 1, None, 0) == Share(8, 0, 1)
    assert divide([{"CPU": 8}, {"CPU": 8}, {}], 3, None, 0) == Share(4, 0, 3)
    assert divide([{"CPU": 16, "GPU": 2}, {"CPU": 4}], 20, None, 0.5) == Share(4, 0.5, 4)
    with pytest.raises(UserError, match="No Ray node has cpus_per_trial=9"):
        divide([{"CPU": 8}], 1, 9, 0)


def test_a_wrong_address_is_refused_at_once(data_path):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unanswered.getsockname()[1]}"
        with pytest.raises(UserError, match="No Ray cluster answers"):
            recbole_mm.tune("BPR", "planted", config_dict={"data_path": str(data_path)}, ray_address=address)
