"""Taking a run up to its first step of training, so that whatever would refuse it does so at once."""

from recbole_mm.config.entry import restore_config
from recbole_mm.config.layers import RunConfig
from recbole_mm.config.merging import Values
from recbole_mm.datasets.two_domains import Domains
from recbole_mm.errors import OutOfMemory, UserError
from recbole_mm.evaluation.ranking import list_length
from recbole_mm.runs.second_stage import check_has_vectors
from recbole_mm.training.experiment import build_model, load_data
from recbole_mm.training.footprint import check_footprint
from recbole_mm.training.logs import silenced
from recbole_mm.training.processes import check_nproc
from recbole_mm.tuning.shared import Datasets


def _check_settings(config: RunConfig, dataset: Domains) -> None:
    """Those that a run would refuse only after it has begun."""
    check_nproc(config)
    check_has_vectors(config, config.model_class)
    list_length(config, min(part.item_num - 1 for part in dataset.domains.values()))


def _is_fitted_when_built(config: RunConfig) -> bool:
    """RecBole's closed forms are, so building one would be training it. They refuse nothing."""
    is_recboles = any(base.__module__.startswith("recbole.model.general_") for base in config.model_class.__mro__)
    return is_recboles and config.model_class.has_closed_form()


def _build(config: RunConfig, dataset: Domains) -> None:
    data = load_data(config, dataset)
    check_footprint(config, data.train.dataset)
    if _is_fitted_when_built(config):
        return
    unvalidated = sum(build_model(config, data).phases.values())
    if unvalidated >= config["epochs"]:
        raise UserError(f"Setting epochs={config['epochs']}: its first {unvalidated} epochs are not validated.")


def rehearse(settings: Values, datasets: Datasets, trains_here: bool) -> None:
    """Raise the `UserError` that the run would meet. Unless it `trains_here`, this machine's memory does not count."""
    with silenced():
        datasets.by_holdout(settings)
        config, dataset = restore_config(settings), datasets.get(settings)
        _check_settings(config, dataset)
        try:
            _build(config, dataset)
        except OutOfMemory:
            if trains_here:
                raise
        except UserError:
            raise
        except Exception:
            return  # a fault in one model's code is no refusal: its runs report it, and the others go on
