"""What the checks run on: a model, and the planted data that suits it."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from recbole_mm.checks import planted
from recbole_mm.config import registry
from recbole_mm.config.entry import UserConfig
from recbole_mm.config.layers import RunConfig
from recbole_mm.errors import UserError
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.models.contract import Model
from recbole_mm.models.sequential import CausalModel
from recbole_mm.runs.conduct import train
from recbole_mm.runs.reopening import reopened, stored_config
from recbole_mm.training.experiment import Data, build_model, load_data

QUICK = {"epochs": 6, "learning_rate": 0.02, "train_batch_size": 256, "metrics": ["Recall"], "topk": [20]}
QUICK |= {"eval_args": {"mode": "full"}, "show_progress": False, "second_stage": False, "state": "error"}
_WINDOW_LENGTH = 12  # shorter than most planted histories, so that those are cut
_WINDOWS_PER_STEP = 32  # of a model that predicts all their places: about as many events as in another model's batch


class Bench:
    """One model with its settings, and planted datasets in a scratch folder."""

    def __init__(self, name: str, scratch: Path, settings: Mapping[str, Any], is_ordered: bool = False) -> None:
        """A sequential model always gets the data that `is_ordered`."""
        self.name, self.kind, self.scratch, self.settings = name, registry.model_class(name), scratch, settings
        self.root, self.is_ordered = scratch / "data", is_ordered or self.kind.is_sequential
        self.dataset = "ordered" if self.is_ordered else "planted"
        if self.kind.is_cross_domain:
            self.dataset = "a_b"
        self.has_second_stage = bool(settings.get("second_stage", registry.defaults(name).get("second_stage")))
        for write in (planted.atomic, planted.mmrec, planted.disencdr, planted.ordered):
            write(self.root)

    def config(self, dataset: str | None = None, **settings: Any) -> RunConfig:
        chosen = QUICK | {"data_path": str(self.root)}
        if self.kind.is_sequential:
            chosen["MAX_ITEM_LIST_LENGTH"] = _WINDOW_LENGTH
        if issubclass(self.kind, CausalModel):
            chosen["train_batch_size"] = _WINDOWS_PER_STEP
        return UserConfig(self.name, dataset or self.dataset, config_dict={**chosen, **self.settings, **settings})

    def built(self, **settings: Any) -> tuple[Data, Model]:
        config = self.config(**settings)
        return (data := load_data(config)), build_model(config, data)

    def trained(self, **settings: Any) -> tuple[dict[str, Any], Data, Model]:
        """The result, and the run as it is opened again."""
        folder = RunFolder(mkdtemp(dir=self.scratch))
        return train(self.config(**settings), folder.path), *reopened(folder, stored_config(folder, {}, ()))


def benches(name: str, scratch: Path, settings: Mapping[str, Any]) -> list[Bench]:
    """One for each kind of data that the model has a way of its own for. MMBlend has one with order and one without."""
    usual = Bench(name, scratch, settings)
    if usual.is_ordered or usual.kind.is_cross_domain or usual.kind.history_encoder is Model.history_encoder:
        return [usual]
    ordered = Bench(name, scratch, settings, is_ordered=True)
    if ordered.built()[1].eval().history_encoder() is None:
        return [usual]
    try:
        usual.built()
    except UserError:  # its settings ask for order
        return [ordered]
    return [usual, ordered]


def require(holds: object, failure: str) -> None:
    if not holds:
        raise AssertionError(failure)
