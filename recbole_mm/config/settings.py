"""The types and ranges of the settings that every run has."""

import math
import os
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)
from recbole.evaluator import metric_types
from recbole.utils import EvaluatorType

from recbole_mm.errors import listing, suggestion
from recbole_mm.io.files import comma_list, text_encoding
from recbole_mm.models.base import Settings


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return comma_list(value)
    return [value] if isinstance(value, int | float) else value


def _metric(name: str) -> str:
    if name.lower() not in metric_types:
        raise ValueError(
            f"there is no metric {name!r}.{suggestion(name, metric_types)} Known: {listing(metric_types, 30)}"
        )
    return name


def is_interval(value: Any) -> bool:
    """Whether RecBole reads it as one or more intervals, such as "[1,2];[5,inf)"."""
    for part in map(str.strip, str(value).replace("'", "").split(";")):
        try:
            low, high = map(float, part[1:-1].split(","))
        except ValueError:
            return False
        if not (part[0] in "[(" and part[-1] in "])" and low <= high):
            return False
    return True


def _intervals(value: Any) -> Any:
    if value is not None and not is_interval(value):
        raise ValueError('write an interval such as "[5,inf)"')
    return value and str(value).replace("'", "")


def _gpus(value: Any) -> Any:
    parts = [str(part) for part in _as_list(value) or () if part != ""]
    if not all(map(str.isdecimal, parts)):
        raise ValueError("give the number of a GPU, or several as in 2,3")
    return ",".join(parts)


def _learner(name: str) -> str:
    if name.lower() not in ("adam", "adamw", "sgd", "adagrad", "rmsprop"):
        raise ValueError("choose adam, adamw, sgd, adagrad or rmsprop. No model has sparse_adam's sparse gradients")
    return name


def _split(value: Any) -> Any:
    match value:
        case "auto" | {"LS": "valid_and_test" | "valid_only" | "test_only"}:
            return value
        case {"RS": [int() | float() as train, int() | float() as valid, int() | float() as test]} if (
            train > 0 <= min(valid, test)
        ):
            return value
    raise ValueError("split must be auto, {RS: [train, valid, test]} or {LS: valid_and_test | valid_only | test_only}")


def _lr_decay(value: Any) -> Any:
    if value is None or value == "linear":
        return value
    try:
        factor, epochs = map(float, _as_list(value))
    except (TypeError, ValueError):
        factor = epochs = 0
    if not (0 < factor < math.inf and 0 < epochs < math.inf):
        raise ValueError("give linear, or a factor and a number of epochs above 0, as in [0.96, 50]")
    return [factor, epochs]


def _domain(value: Any) -> Any:
    value = {"dataset": value} if isinstance(value, str) else value
    if isinstance(value, dict) and "dataset" not in value:
        raise ValueError("name the domain's dataset, as in {dataset: books}")
    if isinstance(value, dict) and "data_path" in value:
        return value | {"data_path": os.path.abspath(os.path.expanduser(value["data_path"]))}
    return value


_DomainBlock = Annotated[dict[str, Any] | None, BeforeValidator(_domain)]
Listed = BeforeValidator(_as_list)
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Mode = Annotated[str, Field(pattern=r"^(full|labeled|(uni|pop)[1-9]\d*)$")]
Intervals = Annotated[Any, AfterValidator(_intervals)]
Names = Annotated[list[str] | None, Listed]
Columns = dict[str, Literal["*"] | Names] | None


class _EvalArgs(BaseModel):
    model_config = ConfigDict(extra="forbid")
    split: Annotated[Any, AfterValidator(_split)]
    group_by: Literal["user", "none", "None", "NONE"] | None
    order: Literal["RO", "TO"]
    mode: Mode | dict[Literal["valid", "test"], Mode]


class _NegativeArgs(BaseModel):
    model_config = ConfigDict(extra="forbid")
    distribution: Literal["uniform", "popularity", "None"] | None = "uniform"
    sample_num: PositiveInt = 1
    alpha: float = 1.0
    dynamic: bool = False
    candidate_num: NonNegativeInt = 0


class RunSettings(Settings):
    seed: Seed
    use_gpu: bool
    gpu_id: Annotated[str, BeforeValidator(_gpus)]
    log_wandb: bool
    checkpoint_dir: Annotated[str, BeforeValidator(str)]
    nproc: Annotated[int, Field(ge=1, le=64)]
    enable_amp: bool
    enable_scaler: bool
    show_progress: bool
    reproducibility: bool
    shuffle: bool
    state: Annotated[str, Field(pattern=r"^(?i)(debug|info|warning|error|critical)$")]

    epochs: PositiveInt
    stopping_step: NonNegativeInt
    watched_users: PositiveInt | None
    eval_step: NonNegativeInt
    train_batch_size: PositiveInt
    batch_by_user: bool
    max_steps_per_epoch: PositiveInt | None
    train_neg_sample_args: _NegativeArgs | None
    learner: Annotated[str, AfterValidator(_learner)]
    learning_rate: PositiveFloat
    lr_decay: Annotated[Any, AfterValidator(_lr_decay)]
    weight_decay: NonNegativeFloat
    decay_per_row: NonNegativeFloat
    clip_grad_norm: dict[Literal["max_norm", "norm_type"], PositiveFloat] | None

    encoding: Annotated[str, AfterValidator(text_encoding)] | None
    field_separator: Annotated[str, Field(min_length=1)]
    inter_file_name: str | None
    load_col: Columns
    unload_col: Columns
    rework_split_files: bool
    filter_inter_by_user_or_item: bool | None
    threshold: Annotated[dict[str, float], Field(min_length=1, max_length=1)] | None
    normalize_field: Names
    normalize_all: bool | None
    benchmark_filename: Annotated[Annotated[list[str], Field(min_length=2, max_length=3)] | None, Listed]
    user_inter_num_interval: Intervals
    item_inter_num_interval: Intervals
    val_interval: dict[str, Any] | None
    rm_dup_inter: Literal["first", "last"] | None
    modalities: Names
    modality_files: dict[str, str]
    extra_feature_rows: Literal["first", "last"] | None
    modality_columns: dict[str, str]
    shuffle_modalities: bool
    missing_modalities: dict[str, Annotated[float, Field(ge=0, lt=1)]]
    float_precision: Literal["auto", "float32"]
    items_with: dict[str, Annotated[list[str], Listed]] | None
    items_without: dict[str, Annotated[list[str], Listed]] | None
    source_domain: _DomainBlock
    target_domain: _DomainBlock
    user_link_file_path: Annotated[str, AfterValidator(os.path.abspath)] | None
    cold_start_share: Annotated[float, Field(gt=0, lt=1)] | None
    separate_modalities: Names
    domain: Literal["joined", "source", "target"]
    additional_feat_suffix: Names
    alias_of_item_id: Names

    eval_args: _EvalArgs
    split_seed: Seed
    new_item_share: Annotated[float, Field(gt=0, lt=1)] | None
    valid_share: Annotated[float, Field(ge=0, lt=1)]
    holdout: Literal["both", "valid", "test", "none"]
    second_stage: bool
    exact_epochs: bool | None
    negatives_from: Literal["trained", "all"]
    protocol: Literal["recbole", "paper", "time"]
    metrics: Annotated[list[Annotated[str, AfterValidator(_metric)]], Field(min_length=1), Listed]
    topk: Annotated[list[PositiveInt], Field(min_length=1), Listed]
    repeatable: bool
    valid_metric: str | None
    max_valid_users: PositiveInt | None
    max_test_users: PositiveInt | None
    max_next_events: PositiveInt | None
    question: Literal["next_period", "next_event"] | None
    is_of_format_2: bool
    eval_batch_size: PositiveInt
    metric_decimal_place: NonNegativeInt

    def metric_names(self) -> list[str]:
        """The keys of a result."""
        names = []
        for metric in map(str.lower, self.metrics):
            has_cutoff = metric_types[metric] == EvaluatorType.RANKING and metric != "gauc"
            names += [f"{metric}@{k}" for k in sorted(self.topk, reverse=True)] if has_cutoff else [metric]
        return names

    @model_validator(mode="before")
    @classmethod
    def _measure_the_valid_metric(cls, values: dict[str, Any]) -> dict[str, Any]:
        name, _, cutoff = str(values["valid_metric"]).partition("@")
        metrics, topk = _as_list(values["metrics"]), _as_list(values["topk"])
        if name.lower() in metric_types and isinstance(metrics, list) and isinstance(topk, list):
            values["metrics"] = metrics + [name] * (name.lower() not in [str(metric).lower() for metric in metrics])
            values["topk"] = topk + [cutoff] * (cutoff.isdecimal() and cutoff not in map(str, topk))
        return values

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if bool(self.source_domain) != bool(self.target_domain):
            raise ValueError("Set both source_domain and target_domain, or neither")
        modes = self.eval_args.mode.values() if isinstance(self.eval_args.mode, dict) else [self.eval_args.mode]
        if self.protocol == "time" and (set(modes) != {"full"} or "gauc" in self.metric_names()):
            raise ValueError(
                "Setting protocol='time' takes the top of all items. For other modes and GAUC, set protocol=recbole"
            )
        is_split = self.cold_start_share or self.eval_args.split != "auto"
        if self.new_item_share and (is_split or set(modes) != {"full"} or self.protocol != "paper"):
            raise ValueError(
                "Setting new_item_share makes a split of its own. It takes no other, and needs protocol=paper and "
                "eval_args.mode=full"
            )
        if self.normalize_field and self.normalize_all:
            raise ValueError("Set normalize_field or normalize_all, not both")
        if self.valid_metric and self.valid_metric.lower() not in self.metric_names():
            raise ValueError(
                f"Setting valid_metric={self.valid_metric!r}: metrics and topk give {listing(self.metric_names())}"
            )
        return self
