"""What `import recbole_mm` does to RecBole.

RecBole's entry points treat a run as ours if the model is ours, or if the dataset is in a layout that only we read.
All other runs keep RecBole's settings, data handling and trainers, and gain only the fixes.
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import recbole.config
import recbole.data.dataset
import recbole.data.utils
import recbole.trainer
import torch
import wrapt
from recbole import evaluator
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import AbstractRecommender

from recbole_mm.compat import builtin_models, checkpoints, hyper_tuning, libraries
from recbole_mm.config import registry
from recbole_mm.config.layers import RunConfig
from recbole_mm.datasets import loaders
from recbole_mm.datasets.two_domains import open_dataset
from recbole_mm.evaluation.list_metrics import INTERACTIONS, Diversity, Novelty
from recbole_mm.io.shipped import PROPERTIES, shipped_models
from recbole_mm.models.completeness import check_class
from recbole_mm.models.contract import Model
from recbole_mm.training.trainer import Trainer


def _adopt_config(stock: Callable[..., None], config: Any, args: Any, kwargs: Any) -> None:
    stock(*args, **kwargs)
    if type(config) is recbole.config.Config and RunConfig.claims(config):
        config.__class__ = RunConfig


def _take_rows(stock: Callable[..., Any], rows: Interaction, args: Any, kwargs: Any) -> Any:
    """RecBole turns an array of row numbers into a list, which takes a hundred times as long to index with."""
    index = args[0]
    if isinstance(index, np.ndarray | torch.Tensor) and index.ndim == 1 and index.dtype in (np.int64, torch.int64):
        index = torch.as_tensor(index.copy() if isinstance(index, np.ndarray) else index).cpu()
        return Interaction({name: column[index] for name, column in rows.interaction.items()})
    return stock(index)


def _mend_data_preparation() -> None:
    """`data_preparation` looks these two functions up each time it runs."""
    stock_samplers, stock_loader = recbole.data.utils.create_samplers, recbole.data.utils.get_dataloader

    def create_samplers(config: Any, dataset: Any, built_datasets: list[Any]) -> Any:
        if not isinstance(config, RunConfig):
            return stock_samplers(config, dataset, built_datasets)
        loaders.fill_unset_settings(config, built_datasets[0])  # this is the first call that sees the training split
        return loaders.create_samplers(config, dataset, built_datasets)

    def get_dataloader(config: Any, phase: str) -> Any:
        stock_class = stock_loader(config, phase)
        return partial(loaders.create_loader, stock_class, phase) if isinstance(config, RunConfig) else stock_class

    recbole.data.utils.create_samplers, recbole.data.utils.get_dataloader = create_samplers, get_dataloader


def _load_data_and_model(model_file: str) -> Any:
    from recbole_mm.compat.checkpoints import load_data_and_model

    return load_data_and_model(model_file)


def _report_to_ray(**metrics: Any) -> None:
    from ray import tune
    from ray.tune.trainable.trainable_fn_utils import _in_tune_session

    if _in_tune_session():
        tune.report(metrics)


def _mend_quick_start(module: ModuleType) -> None:
    # The code is swapped, not the name, because users often import the function before they import recbole_mm.
    module.load_data_and_model.__code__ = _load_data_and_model.__code__
    vars(module)["tune"] = SimpleNamespace(report=_report_to_ray)


def _add_metrics() -> None:
    def collect(stock: Callable[..., None], collector: Any, args: Any, kwargs: Any) -> None:
        stock(*args, **kwargs)
        if collector.register.need(INTERACTIONS):
            collector.data_struct.set(INTERACTIONS, args[0].dataset.inter_matrix())

    wrapt.wrap_function_wrapper(evaluator.Collector, "data_collect", collect)
    for metric in (Novelty, Diversity):
        name = metric.__name__.lower()
        evaluator.metrics_dict[name], evaluator.metric_types[name] = metric, metric.metric_type
        evaluator.metric_information[name] = metric.metric_need


def register(model: type[Model], defaults: str | Path | None = None) -> type[Model]:
    """Make a model known by its class name. Its defaults are in `<ClassName>.yaml` beside its source, unless given."""
    check_class(model)
    registry.add(model, defaults)
    name = model.__name__
    if name in registry.NAMESAKES:  # RecBole's own entry points keep RecBole's model
        return model
    module = module_from_spec(ModuleSpec(f"recbole.model.general_recommender.{name.lower()}", None))
    setattr(module, name, model)
    sys.modules[module.__name__] = module
    setattr(recbole.data.dataset, f"{name}Dataset", open_dataset)
    setattr(recbole.trainer, f"{name}Trainer", Trainer)
    return model


def install() -> None:
    libraries.install()
    builtin_models.install()
    hyper_tuning.install()
    wrapt.wrap_function_wrapper(Interaction, "__getitem__", _take_rows)
    wrapt.wrap_function_wrapper(recbole.config.Config, "_load_internal_config_dict", _adopt_config)
    _mend_data_preparation()
    _add_metrics()
    wrapt.wrap_function_wrapper(AbstractRecommender, "load_other_parameter", checkpoints.load_other_parameter)
    recbole.trainer.Trainer._save_checkpoint = checkpoints.save_for_stock_trainer
    wrapt.register_post_import_hook(_mend_quick_start, "recbole.quick_start.quick_start")

    def Dataset(config: Any) -> Any:
        return open_dataset(config) if isinstance(config, RunConfig) else recbole.data.dataset.Dataset(config)

    for name in registry.builtin_names():
        setattr(recbole.data.dataset, f"{name}Dataset", Dataset)
    for source in Path(__file__).parents[1].glob("models/*/*.py"):
        for name in (name for name in shipped_models() if name.lower() == source.stem):
            module = import_module(f"recbole_mm.models.{source.parent.name}.{source.stem}")
            register(getattr(module, name), PROPERTIES / "model" / f"{name}.yaml")
