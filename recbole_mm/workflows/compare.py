"""Train several models over several seeds, on one split of each dataset, and report how they differ."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from recbole_mm.cluster.connection import Cluster
from recbole_mm.comparison.conduct import Comparison
from recbole_mm.comparison.experiment import Experiment
from recbole_mm.errors import UserError
from recbole_mm.tuning.options import SearchOptions


def compare(
    models: Sequence[str] | str = (),
    dataset: str | None = None,
    config_file_list: Sequence[str | Path] | None = None,
    config_dict: Mapping[str, Any] | None = None,
    *,
    datasets: Sequence[str] | str | None = None,
    reference: str | None = None,
    experiment: str | Path | Mapping[str, Any] | None = None,
    seeds: Sequence[int] | None = None,
    ablate: bool = False,
    output_dir: str | Path | None = None,
    **search_options: Any,
) -> dict[str, Any]:
    """Return the `results` by model and seed, the significance `tests`, the `table` as text, and any `failures`.

    `experiment` is a YAML file or its content, over which the other arguments win. With `num_samples`, each model is
    first tuned with that many trials. Runs that `output_dir` holds are not repeated. The further keywords are those of
    `SearchOptions`.
    """
    if dataset and datasets:
        raise UserError("Give dataset or datasets, not both.")
    given = dict(config_dict or {})
    whole = Experiment.read(
        experiment,
        models=models,
        datasets=[dataset] if dataset else datasets,
        reference=reference,
        seeds=seeds,
        ablate=ablate,
        config_files=config_file_list,
        output_dir=given.pop("output_dir", output_dir),
        settings=given,
    )
    whole.resolve()
    options = replace(SearchOptions(num_samples=whole.num_samples), **search_options)
    if options.search and options.num_samples is None:
        raise UserError("search needs num_samples, the number of trials that each model gets.")
    with Cluster(options) as cluster:
        return Comparison(whole, options, cluster).conduct()
