"""The types and ranges of the settings that every run has."""

import os
import re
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

from recbole_mm.data.files import text_encoding
from recbole_mm.errors import listing, suggestion
from recbole_mm.models.base import Settings


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return [value] if isinstance(value, int | float) else value


def _metric(name: str) -> str:
    if name.lower() not in metric_types:
        raise ValueError(
            f"there is no metric {name!r}.{suggestion(name, metric_types)} Known: {listing(metric_types, 30)}"
        )
    return name


def _intervals(value: Any) -> Any:
    number = r"\s*[-+]?(inf|[\d.]+(e[-+]?\d+)?)\s*"
    if value is not None and not all(
        re.fullmatch(rf"\s*[\[(]{number},{number}[\])]\s*", part) for part in str(value).split(";")
    ):
        raise ValueError('write an interval such as "[5,inf)"')
    return value


def _split(value: Any) -> Any:
    match value:
        case "auto" | {"LS": "valid_and_test" | "valid_only" | "test_only"}:
            return value
        case {"RS": [int() | float() as train, int() | float() as valid, int() | float() as test]} if (
            train > 0 <= min(valid, test)
        ):
            return value
    raise ValueError("split must be auto, {RS: [train, valid, test]} or {LS: valid_and_test | valid_only | test_only}")


def _unused(value: Any) -> None:
    if value:
        raise ValueError("recbole_mm does not use it. Item features load through `modalities`")


def _domain(value: Any) -> Any:
    value = {"dataset": value} if isinstance(value, str) else value
    if isinstance(value, dict) and "dataset" not in value:
        raise ValueError("name the domain's dataset, as in {dataset: books}")
    if isinstance(value, dict) and "data_path" in value:
        return value | {"data_path": os.path.abspath(os.path.expanduser(value["data_path"]))}
    return value


Domain = Annotated[dict[str, Any] | None, BeforeValidator(_domain)]
Listed = BeforeValidator(_as_list)
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Mode = Annotated[str, Field(pattern=r"^(full|labeled|(uni|pop)[1-9]\d*)$")]
Intervals = Annotated[Any, AfterValidator(_intervals)]
Unused = Annotated[Any, AfterValidator(_unused)]


class _EvalArgs(BaseModel):
    model_config = ConfigDict(extra="forbid")
    split: Annotated[Any, AfterValidator(_split)]
    group_by: Literal["user", "none", "None"] | None
    order: Literal["RO", "TO"]
    mode: Mode | dict[Literal["valid", "test"], Mode]


class _NegativeArgs(BaseModel):
    model_config = ConfigDict(extra="forbid")
    distribution: Literal["uniform", "popularity"] | None = "uniform"
    sample_num: PositiveInt = 1
    alpha: float = 1.0
    dynamic: bool = False
    candidate_num: NonNegativeInt = 0


class RunSettings(Settings):
    seed: Seed
    use_gpu: bool
    nproc: Annotated[int, Field(ge=1, le=64)]
    enable_amp: bool
    enable_scaler: bool
    show_progress: bool
    reproducibility: bool
    shuffle: bool
    state: Annotated[str, Field(pattern=r"^(?i)(debug|info|warning|error|critical)$")]

    epochs: PositiveInt
    stopping_step: NonNegativeInt
    eval_step: NonNegativeInt
    train_batch_size: PositiveInt
    max_steps_per_epoch: PositiveInt | None
    train_neg_sample_args: _NegativeArgs | None
    learner: Annotated[str, Field(pattern=r"^(?i)(adam|adamw|sgd|adagrad|rmsprop|sparse_adam)$")]
    learning_rate: PositiveFloat
    lr_decay: Annotated[Annotated[list[PositiveFloat], Field(min_length=2, max_length=2)] | None, Listed]
    weight_decay: NonNegativeFloat
    clip_grad_norm: dict[Literal["max_norm", "norm_type"], PositiveFloat] | None

    encoding: Annotated[str, AfterValidator(text_encoding)] | None
    field_separator: Annotated[str, Field(min_length=1, max_length=1)]
    benchmark_filename: Annotated[Annotated[list[str], Field(min_length=2, max_length=3)] | None, Listed]
    user_inter_num_interval: Intervals
    item_inter_num_interval: Intervals
    val_interval: dict[str, Any] | None
    rm_dup_inter: Literal["first", "last"] | None
    modalities: Annotated[list[str] | None, Listed]
    modality_columns: dict[str, str]
    shuffle_modalities: bool
    items_with: dict[str, Annotated[list[str], Listed]] | None
    items_without: dict[str, Annotated[list[str], Listed]] | None
    source_domain: Domain
    target_domain: Domain
    user_link_file_path: Annotated[str, AfterValidator(os.path.abspath)] | None
    domain: Literal["joined", "source", "target"]
    preload_weight: Unused
    alias_of_item_id: Unused

    eval_args: _EvalArgs
    split_seed: Seed
    valid_share: Annotated[float, Field(gt=0, lt=1)]
    holdout: Literal["both", "valid", "none"]
    protocol: Literal["recbole", "paper"]
    metrics: Annotated[list[Annotated[str, AfterValidator(_metric)]], Field(min_length=1), Listed]
    topk: Annotated[list[PositiveInt], Field(min_length=1), Listed]
    valid_metric: str | None
    max_valid_users: PositiveInt | None
    eval_batch_size: PositiveInt
    metric_decimal_place: NonNegativeInt

    def metric_names(self) -> list[str]:
        """The keys of a result."""
        names = []
        for metric in map(str.lower, self.metrics):
            has_cutoff = metric_types[metric] == EvaluatorType.RANKING and metric != "gauc"
            names += [f"{metric}@{k}" for k in sorted(self.topk, reverse=True)] if has_cutoff else [metric]
        return names

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if bool(self.source_domain) != bool(self.target_domain):
            raise ValueError("Set both source_domain and target_domain, or neither")
        if self.nproc > 1 and (self.enable_amp or self.enable_scaler):
            raise ValueError("Setting nproc: training in several processes has no enable_amp or enable_scaler")
        if self.valid_metric and self.valid_metric.lower() not in self.metric_names():
            raise ValueError(
                f"Setting valid_metric={self.valid_metric!r}: metrics and topk give {listing(self.metric_names())}"
            )
        return self
