"""What training, resuming and evaluating share, so that all three see one run and give one score."""

from collections.abc import Mapping, Sequence
from typing import Any

from recbole_mm.config import registry
from recbole_mm.config.entry import restore_config
from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import Values, changed, merged
from recbole_mm.config.migration import migrated
from recbole_mm.config.tunable import MACHINE, PATHS
from recbole_mm.errors import UserError, listing, suggestion
from recbole_mm.io.run_folder import RunFolder
from recbole_mm.models.contract import Model
from recbole_mm.training import checkpoint
from recbole_mm.training.experiment import Data, build_model, load_data


def _with_dotted_names(settings: Mapping[str, Any]) -> Values:
    """With each key of `eval_args` as a setting of its own, such as "eval_args.mode"."""
    if not isinstance(settings.get("eval_args"), dict):
        return dict(settings)
    others = {name: value for name, value in settings.items() if name != "eval_args"}
    return others | {f"eval_args.{key}": value for key, value in settings["eval_args"].items()}


def stored_config(folder: RunFolder, changes: Mapping[str, Any], changeable: Sequence[str], **forced: Any) -> RunConfig:
    """The config of a run, with `changes` to the machine's settings and to the `changeable` ones."""
    manifest, allowed = folder.read_manifest(), [*changeable, *MACHINE]
    moved = {name: changes[name] for name in PATHS if name in changes}  # a migration may look at the dataset
    settings = migrated(manifest["settings"] | moved, manifest["format"])
    if "model" in changes:
        name = registry.resolved(changes["model"])
        is_former_name = registry.NAMESAKES.get(name) == settings["model"]  # which a released run was trained under
        changes = {**changes, "model": settings["model"] if is_former_name else name}
    elif settings["model"] not in registry.model_names():
        name = settings["model"]
        raise UserError(f"{folder.path} is a run of {name}. Name its code again, as in --model=my_model.py:{name}.")
    stored = _with_dotted_names(settings)
    for name, value in _with_dotted_names(changes).items():
        is_repeated = name in stored and stored[name] == value
        if not (name in allowed or is_repeated):
            raise UserError(
                f"{name} is not a setting that can change here.{suggestion(name, allowed)} "
                f"These can: {listing(allowed, len(allowed))}."
            )
    return restore_config(merged(settings, changes, forced))


def check_data(folder: RunFolder, fingerprint: Mapping[str, Any], config: RunConfig) -> None:
    stored = folder.read_manifest()["fingerprint"]
    if stored == fingerprint:
        return
    then, now = stored["modalities"], fingerprint["modalities"]
    changed = [f"the modality {name!r}" for name in then | now if then.get(name) != now.get(name)]
    cause = (
        "its ids, interactions or split" if stored["interactions"] != fingerprint["interactions"] else listing(changed)
    )
    raise UserError(
        f"The data in {config['data_path']} is not the data that {folder.path} was trained on: "
        f"the fingerprint differs in {cause}."
    )


def reopened(folder: RunFolder, config: RunConfig) -> tuple[Data, Model]:
    """A run's data, and its model at the best epoch."""
    if not folder.best.is_file():
        advice = "" if folder.result.exists() else f" Go on with --resume={folder.path}."
        raise UserError(f"{folder.best} is missing.{advice}")
    as_trained = data = load_data(config)
    if config["protocol"] != (protocol := folder.read_settings()["protocol"]):  # one may leave users out of a split
        as_trained = load_data(changed(config, {"protocol": protocol}))
    model = build_model(config, data)
    check_data(folder, as_trained.fingerprint(model), config)
    content = checkpoint.load(folder.best)
    checkpoint.restore(model, content)
    model.epoch = content["epoch"] + 1
    return data, model
