"""Running a search to its end."""

from recbole_mm.cluster.connection import Cluster
from recbole_mm.config.merging import overridden
from recbole_mm.io.files import write_yaml
from recbole_mm.tuning.search import Search, Trial
from recbole_mm.tuning.shared import Datasets, shortest_form


def find_winner(search: Search, datasets: Datasets, cluster: Cluster) -> Trial | None:
    """Run what remains of a search, and write `trials.csv` and `best.yaml`. None if every trial failed."""
    before = None if search.remaining else search.leader()
    if search.remaining:
        cluster.connect()
        from recbole_mm.cluster.trials import run_trials

        run_trials(search, datasets, cluster)
    search.write_table()
    winner, path = search.leader(), search.folder / "best.yaml"
    if winner and (winner is not before or not path.exists()):
        write_yaml(path, shortest_form(overridden(search.settings, winner.params), kept=winner.params))
    return winner
