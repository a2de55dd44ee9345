"""What becomes of each setting: it takes effect, it is named on the console as having none, or it is refused.

A setting that is not listed here takes effect if a YAML of defaults has it, and is refused otherwise. A setting
without effect is dropped, so that it cannot have one by accident.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from recbole_mm.config.merging import Values
from recbole_mm.errors import UserError
from recbole_mm.models.contract import Model


def _each(reasons: Mapping[str, str]) -> dict[str, str]:
    return {name: reason for names, reason in reasons.items() for name in names.split()}


NO_EFFECT = _each(
    {
        "save_dataset dataset_save_path save_dataloaders dataloaders_save_path": "data is always read from its files",
        "device": "use_gpu and gpu_id choose the device",
        "preload_weight": "vectors in a file of their own are read as a modality",
        "worker": "batches are made in the training process",
        "loss_decimal_place": "losses are stored unrounded",
        "valid_metric_bigger": "the metric says whether more is better",
        "MODEL_TYPE MODEL_INPUT_TYPE eval_type valid_neg_sample_args test_neg_sample_args single_spec verbose": (
            "it follows from other settings"
        ),
        "config_file config_files": "name files with --config_files",
        "RATING_FIELD": "every row is a positive unless val_interval or threshold names its rating",
        "unused_col seq_len numerical_features discretization alias_of_user_id": (
            "these models read only ids, labels and modalities"
        ),
        "transform ITEM_LIST_LENGTH_FIELD LIST_SUFFIX POSITION_FIELD": (
            "it is for RecBole's own pipeline of sequences"
        ),
        "HEAD_ENTITY_ID_FIELD TAIL_ENTITY_ID_FIELD RELATION_ID_FIELD ENTITY_ID_FIELD kg_reverse_r alias_of_entity_id "
        "alias_of_relation_id entity_kg_num_interval relation_kg_num_interval": "it is for knowledge graphs",
        # Earlier versions of RecBole, and RecBole-CDR
        "neg_sampling training_neg_sample_num training_neg_sample_distribution use_neg_sampling use_full_sampling": (
            "train_neg_sample_args chooses the negatives"
        ),
        "eval_setting group_by_user split_ratio leave_one_num source_split eval_args.split_valid": (
            "eval_args.split chooses the split"
        ),
        "max_user_inter_num min_user_inter_num max_item_inter_num min_item_inter_num": (
            "user_inter_num_interval and item_inter_num_interval replaced it"
        ),
        "lowest_val highest_val equal_val not_equal_val": "val_interval replaced it",
        "real_time_process draw_loss_pic fill_nan drop_filter_field drop_preload_weight fields_in_same_space": (
            "RecBole has retired it"
        ),
        "overlap_batch_size": "every batch has both domains",
        # MMRec
        "save_recommended_topk recommend_topk": "`recbole-mm recommend` writes lists",
        "is_multimodal_model req_training": "it follows from the model",
        "weight_size mess_dropout": "it is for LATTICE's NGCF backbone",
        "reg init": "SLMRec takes weight_decay, and starts from Xavier's weights",
        "user_graph_dict_file": "DualGNN and DRAGON build the graph of users themselves",
        "end2end use_raw_features max_txt_len max_img_size vocab_size type_vocab_size pad_token_id "
        "max_position_embeddings": "`recbole-mm prepare` encodes text and pictures",
    }
)


@dataclass(frozen=True)
class Subject:
    """The model that the settings are for."""

    name: str
    kind: type[Model]
    defaults: Mapping[str, Any]
    is_ours: bool


def _no_effect_in_this_run(model: Subject, settings: Mapping[str, Any]) -> dict[str, str]:
    conditions = {
        ("enable_amp enable_scaler", f"{model.name} goes by float_precision"): model.is_ours,
        ("float_precision", "it is for this project's own models"): not model.is_ours,
        (
            "train_neg_sample_args",
            f"{model.name} draws its own negatives or needs none",
        ): not model.kind.takes_negatives,
        ("batch_by_user", "it is for models of one domain"): model.kind.is_cross_domain,
        ("require_pow", "it is for LightGCN and SimpleX"): model.name not in ("LightGCN", "SimpleX"),
        (
            "modalities modality_columns modality_files shuffle_modalities extra_feature_rows additional_feat_suffix "
            "alias_of_item_id missing_modalities",
            f"{model.name} uses no content",
        ): not model.kind.takes_content,
        (
            "modalities shuffle_modalities missing_modalities n_experts content_dropout_prob",
            "item_input is ids",
        ): settings.get("item_input") == "ids",
        (
            "epochs stopping_step learner learning_rate weight_decay decay_per_row lr_decay clip_grad_norm",
            f"{model.name} is fitted in one step",
        ): model.kind.has_closed_form(),
        ("enable_scaler", "it is for a GPU"): not torch.cuda.is_available(),
        ("MAX_ITEM_LIST_LENGTH", "it is for sequential models"): not model.kind.is_sequential,
        ("exact_epochs", "it is for holdout=none"): settings["holdout"] != "none",
        ("wandb_project", "log_wandb is off"): not settings["log_wandb"],
        ("gpu_id", "use_gpu is off"): settings["use_gpu"] is False,
        ("domain user_link_file_path cold_start_share separate_modalities", "the dataset has one domain"): not settings[
            "source_domain"
        ],
        ("tail_ratio", "it is for the metric TailPercentage"): "tailpercentage" not in str(settings["metrics"]).lower(),
    }
    return _each({names: reason for (names, reason), holds in conditions.items() if holds})


def without_idle(model: Subject, settings: Values, defaults: Mapping[str, Any]) -> Iterator[str]:
    """Put each of `settings` that this run would not use back to its default, and yield a notice for it."""
    for name, reason in _no_effect_in_this_run(model, settings).items():
        if settings.get(name) != defaults.get(name):
            settings[name] = defaults.get(name)
            yield f"{name} has no effect: {reason}."


def _train_epochs(phases: Any) -> Values:
    match [str(phase).upper().split(":") for phase in (phases if isinstance(phases, list) else [phases])]:
        case [["BOTH", epochs]]:
            return {"epochs": epochs}
        case [["SOURCE", first], ["TARGET", second], ["OVERLAP", last]] if (first + second + last).isdecimal():
            return {"factor_epochs": (longer := max(int(first), int(second))), "epochs": longer + int(last)}
    raise UserError(f"Setting train_epochs={phases!r}: both domains train together. Give [BOTH:N], or set epochs.")


def _backbone(name: Any) -> Values:
    if name not in ("lightgcn", "mf"):
        raise UserError(f"Setting cf_model={name!r}: the backbones are lightgcn and mf.")
    return {"n_ui_layers": 0} if name == "mf" else {}


def _only(name: str, built: str) -> Callable[[Any], Values]:
    def check(value: Any) -> Values:
        if value != built:
            raise UserError(f"Setting {name}={value!r}: only {built!r} is built here.")
        return {}

    return check


def _no_item_links(path: Any) -> Values:
    if path:
        raise UserError("Setting item_link_file_path: two domains share users here, and never items.")
    return {}


def _image_weight(weight: Any) -> Values:
    if not isinstance(weight, int | float):
        raise UserError(f"Setting mm_image_weight={weight!r}: give a number from 0 to 1.")
    return {"modality_weights": None if weight == 0.1 else {"image": weight, "text": 1 - weight}}


# MMRec's and RecBole-CDR's settings, as ours. One that would give a setting which the model lacks has no effect.
TRANSLATED: dict[str, Callable[[Any], Values]] = {
    "learning_rate_scheduler": lambda value: {"lr_decay": value},
    "feat_embed_dim": lambda value: {"content_size": value},
    "latent_embedding": lambda value: {"content_size": value},
    "recdim": lambda value: {"embedding_size": value},
    "layer_num": lambda value: {"n_ui_layers": value},
    "temp": lambda value: {"temperature": value},
    "cl_loss": lambda value: {"cl_weight": value},
    "n_layers": lambda value: {"n_mm_layers": value},  # of LATTICE, MGCN and SMORE
    "mm_image_weight": _image_weight,
    "cf_model": _backbone,
    "ssl_task": _only("ssl_task", "FAC"),
    "mm_fusion_mode": _only("mm_fusion_mode", "concat"),
    "adj_type": _only("adj_type", "pre"),
    "aggr_mode": _only("aggr_mode", "add"),
    "mode": _only("mode", "local"),
    "vision_feature_file": lambda file: {"modality_files": {"image": file} if file else {}},
    "text_feature_file": lambda file: {"modality_files": {"text": file} if file else {}},
    "filter_out_cod_start_users": lambda drop: {"protocol": "paper" if drop else "recbole"},
    "lambda": lambda value: {"source_reg": value},
    "gamma": lambda value: {"target_reg": value},
    "source_embedding_size": lambda value: {"embedding_size": value},
    "target_embedding_size": lambda value: {"embedding_size": value},
    "train_epochs": _train_epochs,
    "item_link_file_path": _no_item_links,
}


def _translations(name: str, value: Any, model: Subject) -> Values | None:
    is_foreign = model.name in ("LATTICE", "MGCN", "SMORE") if name == "n_layers" else name not in model.defaults
    return TRANSLATED[name](value) if name in TRANSLATED and is_foreign else None


def _one_of_each_list(layer: Values, model: Subject) -> Iterator[str]:
    """MMRec tries every value of the lists that `hyper_parameters` names. They become the search space."""
    for name in dict.fromkeys(["seed", *(layer.pop("hyper_parameters", None) or ())]):
        if isinstance(values := layer.get(name), list) and values:
            ours = next(iter(_translations(name, values[0], model) or [name]))
            layer[name] = model.defaults[ours] if model.defaults.get(ours) in values else values[0]
            if len(values) > 1 and ours in model.defaults:
                if name != "seed":
                    layer.setdefault("search_space", {})[ours] = f"choice {values}"
                command = "compare --seeds" if name == "seed" else "tune"
                yield f"one run takes {name}={layer[name]}. `recbole-mm {command}` tries all its values."


def translate(layer: Values, model: Subject) -> Iterator[str]:
    """Turn one source's settings into ours, in place, and yield a notice for each that is dropped."""
    if model.name == "GRCN" and "latent_embedding" in layer and layer.pop("n_layers", None) is not None:
        yield "n_layers has no effect: it counts MMRec's rounds of routing, which change nothing. See n_routing."
    yield from _one_of_each_list(layer, model)
    if isinstance(layer.get("eval_args"), dict) and "split_valid" in layer["eval_args"]:
        layer["eval_args.split_valid"] = layer["eval_args"].pop("split_valid")
    for name, value in list(layer.items()):
        if name.endswith("_FIELD") and isinstance(value, str):
            layer[name] = value = value.partition(":")[0]  # MMRec adds the type
        if value == "None" or (name in ("data_path", "checkpoint_dir") and value in (None, "")):
            layer[name] = value = model.defaults[name] if name in ("data_path", "checkpoint_dir") else None
        if name in NO_EFFECT:
            if layer.pop(name) != model.defaults.get(name, ...):
                yield f"{name} has no effect: {NO_EFFECT[name]}."
        elif (ours := _translations(name, value, model)) is not None:
            del layer[name]
            known = model.defaults.keys() - (() if model.kind.takes_content else {"modality_files"})
            if not ours.keys() <= known:
                yield f"{name} has no effect: {model.name} has no such setting."
            for key in ours.keys() & known:
                layer[key] = ours[key] | layer.get(key, {}) if key == "modality_files" else layer.get(key, ours[key])
