"""Recent popularity."""

from pydantic import PositiveFloat

from recbole_mm.models.baselines.base import Baseline
from recbole_mm.models.contract import Settings


class RecentPopSettings(Settings):
    half_life: PositiveFloat | None


class RecentPop(Baseline[RecentPopSettings]):
    """score = the number of the item's users, each halved for each `half_life` since they last took it."""

    settings_class = RecentPopSettings

    def fit(self) -> None:
        self.items = self.popular(self.settings.half_life)
