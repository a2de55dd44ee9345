"""ALS: Hu, Koren and Volinsky, "Collaborative Filtering for Implicit Feedback Datasets", ICDM 2008, by `implicit`."""

from importlib.util import find_spec

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from recbole_mm.errors import UserError
from recbole_mm.models.baselines.base import Baseline
from recbole_mm.models.contract import Config, Settings, TrainingData


class AlsSettings(Settings):
    embedding_size: PositiveInt
    reg_weight: NonNegativeFloat
    alpha: PositiveFloat
    half_life: PositiveFloat | None
    iterations: PositiveInt
    seed: int


class ALS(Baseline[AlsSettings]):
    """Matrix factorisation in which a pair has the confidence 1 + alpha * log(1 + its decayed events)."""

    settings_class = AlsSettings

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        if not find_spec("implicit"):
            raise UserError('ALS needs the `als` extra: pip install ".[als]" in the checkout of recbole_mm')
        super().__init__(config, dataset, config["embedding_size"])

    def fit(self) -> None:
        from implicit.cpu.als import AlternatingLeastSquares

        settings, confidence = self.settings, csr_matrix(self.amounts(self.settings.half_life))
        confidence.data = 1 + settings.alpha * np.log1p(confidence.data)
        with threadpool_limits(1, "blas"):  # it has threads of its own
            solver = AlternatingLeastSquares(
                settings.embedding_size,
                settings.reg_weight,
                iterations=settings.iterations,
                num_threads=torch.get_num_threads(),
                random_state=settings.seed,
            )
            solver.fit(confidence, show_progress=False)
        self.users, self.items = (
            torch.from_numpy(x).to(self.device) for x in (solver.user_factors, solver.item_factors)
        )
