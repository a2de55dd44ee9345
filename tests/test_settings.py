"""Every setting takes effect, is named as having none, or is refused. Data settings give stock RecBole's data."""

import logging
import re
from pathlib import Path

import numpy as np
import planted
import pytest
import recbole.config
import recbole.data.dataset
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from recbole.quick_start import run_recbole

import recbole_mm
from recbole_mm import UserError
from recbole_mm.config import devices
from recbole_mm.config.entry import UserConfig, restore_config, stored_settings
from recbole_mm.config.registry import RECBOLE
from recbole_mm.datasets.two_domains import open_dataset
from recbole_mm.io.files import read_yaml, write_yaml
from recbole_mm.tuning.shared import shortest_form
from recbole_mm.tuning.space import model_space

MMREC = {
    name: value
    for names, value in {
        "is_multimodal_model save_recommended_topk req_training use_neg_sampling end2end": True,
        "use_full_sampling use_raw_features filter_out_cod_start_users": True,
        "training_neg_sample_num max_txt_len max_img_size vocab_size type_vocab_size": 3,
        "hidden_size pad_token_id max_position_embeddings feat_embed_dim latent_embedding n_layers": 3,
        "layer_norm_eps hidden_dropout_prob lambda_coeff mm_image_weight cl_loss": 0.5,
        "inter_splitting_label inter_file_name recommend_topk user_graph_dict_file": "other",
        "vision_feature_file text_feature_file": "other.npy",
        "learning_rate_scheduler weight_size mess_dropout": [0.5, 5],
        "cf_model": "mf",
    }.items()
    for name in names.split()
}
OTHER_VALUES = {
    "state": "DEBUG",
    "learner": "sgd",
    "gpu_id": "1",
    "valid_metric": "Hit@3",
    "metrics": ["Hit"],
    "eval_args": {"mode": "uni3"},
    "train_neg_sample_args": {"sample_num": 2},
    "load_col": {"inter": "*"},
    "topk": [3],
}


def other_value(name, default):
    if name in OTHER_VALUES or not isinstance(default, int | float):
        return OTHER_VALUES.get(name, "other")
    return not default if isinstance(default, bool) else default + 1


class Watched(dict):
    """Records which settings are read."""

    read = set()  # noqa: RUF012

    def get(self, name, default=None):
        self.read.add(name)
        return super().get(name, default)


@pytest.mark.parametrize("model", ["LATTICE", "BPR"])
def test_every_setting_of_recbole_and_mmrec_has_a_fate(model, data_path, caplog, monkeypatch):
    """A setting that is neither refused nor named must change one that a whole run reads."""
    base = {"data_path": str(data_path), "epochs": 1}
    with monkeypatch.context() as patch:
        patch.setattr(recbole.config.Config, "__getitem__", lambda c, name: Watched(c.final_config_dict).get(name))
        recbole_mm.run(model, "planted", config_dict=base)
    read = Watched.read | {"field_separator", "seq_separator", "inter_file_name", "inter_splitting_label"}  # by Dialect

    stock = read_yaml(RECBOLE / "properties/overall.yaml") | read_yaml(RECBOLE / "properties/dataset/sample.yaml")
    plain = stored_settings(UserConfig(model, "planted", config_dict=base))
    for name, value in ({name: other_value(name, plain.get(name)) for name in stock} | MMREC).items():
        caplog.clear()
        write_yaml(Path("c.yaml"), base | {name: value})
        try:
            result = stored_settings(UserConfig(model, "planted", ["c.yaml"]))
        except UserError as error:
            assert name in str(error)
            continue
        differing = {key for key in result if result[key] != plain.get(key)}
        assert (f"{name} has no effect" in caplog.text) == (not differing), name
        assert not differing or differing & read, name


@pytest.fixture(scope="module")
def atomic(tmp_path_factory):
    """Interactions, whole and in three files, with side tables that lack some ids and have others."""
    folder, rng = tmp_path_factory.mktemp("stock") / "d", np.random.default_rng(0)
    rows = [
        (f"u{u}", f"i{i}", rng.integers(1, 6), rng.integers(99), "ab"[i % 2]) for u, i in planted.pairs(30, 48, 11, rng)
    ]
    rows = [rows[n] for n in rng.permutation(len(rows))[:280]]
    header = ["user_id:token", "item_id:token", "rating:float", "timestamp:float", "kind:token"]
    for part, chosen in {"": rows, ".a": rows[:200], ".b": rows[200:240], ".c": rows[240:]}.items():
        planted.write_rows(folder / f"d{part}.inter", header, chosen)
    items = [(f"i{n}", n if n % 9 else "", "x y") for n in range(5, 55)]
    planted.write_rows(folder / "d.item", ["item_id:token", "price:float", "tags:token_seq"], items)
    planted.write_rows(folder / "d.user", ["user_id:token", "age:token"], [(f"u{n}", n % 3) for n in range(2, 34)])
    return folder


intervals = st.sampled_from(["[0,inf)", "[3,Inf)", "(2,9]", "[1,2];[4,inf)", None])
columns = {
    "item": st.sampled_from([["item_id", "price"], ["item_id", "price", "tags"], "*"]),
    "user": st.just(["user_id", "age"]),
}
inter = st.sampled_from([["user_id", "item_id"], ["user_id", "item_id", "rating", "timestamp", "kind"], "*"])
filters = {"rating": st.just("[2,inf)"), "kind": st.just(["a"]), "price": st.just("(8,45]"), "age": st.just(["0", "2"])}
splits = [{"RS": [8, 1, 1]}, {"RS": [0.6, 0, 0.4]}, {"LS": "valid_and_test"}, {"LS": "test_only"}]
eval_args = {
    "split": st.sampled_from(splits),
    "order": st.sampled_from(["RO", "TO"]),
    "group_by": st.sampled_from(["user", "none"]),
}
data_settings = st.fixed_dictionaries(
    {"load_col": st.none() | st.fixed_dictionaries({"inter": inter}, optional=columns)},
    optional={
        "benchmark_filename": st.just(["a", "b", "c"]),
        "val_interval": st.fixed_dictionaries({}, optional=filters),
        "user_inter_num_interval": intervals,
        "item_inter_num_interval": intervals,
        "filter_inter_by_user_or_item": st.booleans(),
        "rm_dup_inter": st.sampled_from(["first", "last"]),
        "normalize_field": st.sampled_from([["price"], ["rating"]]),
        "unused_col": st.sampled_from([{"item": ["price"]}, {"inter": ["rating"]}]),
        "threshold": st.just({"rating": 3}),
        "eval_args": st.fixed_dictionaries({}, optional=eval_args),
    },
)


def described(dataset):
    fields = ("user_id", "item_id")
    parts = [
        list(zip(*(dataset.id2token(f, part.inter_feat[f].numpy()) for f in fields), strict=True)) if len(part) else []
        for part in dataset.build()
    ]
    return [dataset.field2id_token[field].tolist() for field in fields], parts


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(data_settings)
def test_data_settings_give_stock_recboles_users_items_and_split(atomic, chosen):
    chosen = chosen | {"data_path": str(atomic.parent)}
    try:
        torch.manual_seed(2020)
        stock = described(recbole.data.dataset.Dataset(recbole.config.Config("BPR", "d", config_dict=dict(chosen))))
    except (ValueError, KeyError, TypeError):  # it names a column that it does not load
        return
    assert described(open_dataset(UserConfig("BPR", "d", config_dict=chosen))) == stock


def test_mmrecs_files_give_a_run_and_a_search_space(data_path, caplog):
    Path("overall.yaml").write_text(
        "seed: [7]\nUSER_ID_FIELD: userID:token\nlearning_rate_scheduler: [0.9, 5]\nhyper_parameters: [seed]\n"
    )
    Path("MGCN.yaml").write_text(
        "n_layers: 2\ncl_loss: [0.5, 0.01]\nknn_k: [3, 4]\nhyper_parameters: [cl_loss, knn_k]\n"
    )
    config = UserConfig("MGCN", "mmrec", ["overall.yaml", "MGCN.yaml"], {"data_path": str(data_path)})
    expected = {"seed": 7, "lr_decay": [0.9, 5], "n_mm_layers": 2, "cl_weight": 0.01, "knn_k": 3}
    assert {name: config[name] for name in expected} == expected
    assert "one run takes knn_k=3" in caplog.text
    ranges = model_space(config, ()).ranges
    assert {name: values.options() for name, values in ranges.items()} == {"cl_weight": [0.5, 0.01], "knn_k": [3, 4]}
    assert open_dataset(config).counts()["users"] == 120


def test_a_runs_own_config_draws_no_notice(data_path, caplog):
    recbole_mm.run("MMBlend", "mmrec", config_dict={"data_path": str(data_path), "epochs": 1}, output_dir="run")
    recbole_mm.run(config_file_list=["run/config.yaml"])
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_domains_own_yaml_is_its_weakest_layer(tmp_path):
    for name in ("books", "films"):
        folder = planted.atomic(tmp_path, name)
        (folder / f"{name}.yaml").write_text('item_inter_num_interval: "[11,inf)"\nmodalities: [text]\n')
    Path("pair.yaml").write_text("source_domain: {dataset: books, modalities: [image]}\ntarget_domain: films\n")

    def opened(domain, **given):
        config = UserConfig("FREEDOM", None, ["pair.yaml"], {"data_path": str(tmp_path), "domain": domain, **given})
        dataset = open_dataset(restore_config(stored_settings(config)))
        return list(dataset.modalities()), dataset.counts()["items"] == 100

    assert (opened("source"), opened("target")) == ((["image"], False), (["text"], False))
    assert opened("source", item_inter_num_interval=None, modalities="text") == (["text"], True)


def test_the_shortest_form_of_settings_gives_the_same_run(data_path):
    given = {"data_path": str(data_path), "train_batch_size": 64, "max_steps_per_epoch": 128}
    full = stored_settings(UserConfig("FREEDOM", "planted", config_dict=given))
    assert stored_settings(UserConfig(config_dict=shortest_form(full))) == full


def test_a_valid_metric_alone_is_measured(data_path):
    given = {"data_path": str(data_path), "epochs": 1, "valid_metric": "MRR@7"}
    result = recbole_mm.run("BPR", "planted", config_dict=given)
    assert result["best_valid_score"] == pytest.approx(result["best_valid_result"]["mrr@7"], abs=1e-6)


@pytest.mark.parametrize(("model", "dataset"), [("VBPR", "planted"), ("DisenCDR", "a_b"), ("LightGCN", "planted")])
def test_mixed_precision_runs_or_is_named(data_path, caplog, model, dataset):
    given = {"data_path": str(data_path), "epochs": 1, "enable_amp": True}
    assert recbole_mm.run(model, dataset, config_dict=given)["test_result"]
    assert ("enable_amp has no effect" in caplog.text) == (model != "LightGCN")


@pytest.mark.parametrize("model", ["SASRec", "FM"])
def test_recboles_other_models_are_told_about_a_layout_that_they_cannot_read(data_path, model):
    with pytest.raises(UserError, match=f"{model} reads RecBole's atomic files only"):
        run_recbole(model, "mmrec", config_dict={"data_path": str(data_path)})


@pytest.mark.parametrize(
    ("gpu_id", "nproc", "expected"),
    [("2,3", 1, [2]), ((3, 1), 2, [3, 1]), (2, 2, [2, 3]), ("0", 2, [0, 1]), (3, 2, None), ("1,2", 3, None)],
)
def test_processes_take_the_gpus_that_are_named(monkeypatch, gpu_id, nproc, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    config = UserConfig("BPR", "ml-100k", config_dict={"gpu_id": gpu_id, "nproc": nproc})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    if expected is None:
        with pytest.raises(UserError, match="needs a GPU of its own"):
            devices.choose(config)
    else:
        assert [devices.choose(config, rank).index for rank in range(nproc)] == expected


def test_a_gpu_that_cannot_be_used_is_named(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(devices.shutil, "which", lambda name: name)
    UserConfig("BPR", "ml-100k")
    assert re.search("Running on the CPU: there is an NVIDIA driver", caplog.text)
