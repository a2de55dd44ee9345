"""MMBlend, this project's own model. No paper describes it."""

from dataclasses import replace
from typing import Any

from recbole.data.interaction import Interaction
from recbole.utils import InputType
from torch import Tensor

from recbole_mm import ops
from recbole_mm.bundle.encoders import SequenceEncoder
from recbole_mm.bundle.learnt_content import LearntContent
from recbole_mm.errors import UserError
from recbole_mm.models.contract import Config, Size, TrainingData
from recbole_mm.models.multimodal.base import MultimodalRecommender, modality_shares
from recbole_mm.models.multimodal.blend import graph, sequence
from recbole_mm.models.multimodal.blend.item_links import fit_links
from recbole_mm.models.multimodal.blend.sampled_softmax import SampledSoftmax
from recbole_mm.models.multimodal.blend.settings import MmblendSettings

_LINK_WEIGHTS = (0.0, 12.0, 25.0, 50.0, 100.0, 400.0)  # among which validation chooses
_LINK_WEIGHT = 25.0  # where there is no validation


class MMBlend(MultimodalRecommender[MmblendSettings]):
    """The first stage of two: a `SequenceStage` where histories have an order, and else a `GraphStage`.

    The graph's score gains that of `fit_links`, which is not trained. Unless `link_weight` is set, the epoch is chosen
    without the links, and their weight after it.
    """

    settings_class = MmblendSettings
    input_type = InputType.POINTWISE
    takes_negatives = False
    needs_vectors = needs_content = False
    table_copies = 12
    loss_terms = ("softmax",)
    stage: sequence.SequenceStage | graph.GraphStage

    def __init__(self, config: Config, dataset: TrainingData) -> None:
        super().__init__(config, dataset)
        self._rates = config["learning_rate"], config["weight_decay"]
        self.link_weight, self.unit_links = 0.0, None
        if self.settings.first_stage == "sequence":
            names = modality_shares(self.modalities, self.settings.modality_weights) if self.modalities else {}
            modalities = {name: dataset.modalities()[name] for name in names}
            self.stage = sequence.SequenceStage(self.settings, dataset, modalities, self.device)
            return
        self.stage = self._graph_stage(config, dataset)
        self.link_weight = _LINK_WEIGHT if self.settings.link_weight is None else self.settings.link_weight
        if self.settings.link_weight is None:
            self.open_choices = {"link_weight": _LINK_WEIGHTS}
            self.other_parameter_name.append("link_weight")
        if self.link_weight:
            histories, n_links = dataset.histories(), self.settings.n_links
            self.unit_links = fit_links(self.interactions, histories, n_links, config["is_of_format_2"])

    def _graph_stage(self, config: Config, dataset: TrainingData) -> graph.GraphStage:
        settings, content_graph = self.settings, None
        if self.modalities and settings.content_weight:
            shares = modality_shares(self.modalities, settings.modality_weights)
            graphs = (ops.neighbour_graph(dataset.item_neighbours(name, settings.knn_k)[1]) for name in shares)
            nearest = ops.blend(shares.values(), graphs)
            content_graph = settings.content_weight * (nearest + nearest.T).normalized()
        draws_by_domain = settings.domain_balance is not None
        softmax = SampledSoftmax(
            taken=self.interactions.cols,
            domains=dataset.item_domains().to(self.device) * draws_by_domain,
            count=config["n_negatives"],
            popular_share=config["popular_share"],
            balance=settings.domain_balance or 0,
            draws_untrained=config["negatives_from"] == "all",
            may_halve=self._may_halve,
        )
        return graph.GraphStage(settings, self.interactions, content_graph, softmax)

    @classmethod
    def for_data(cls, config: Config, dataset: TrainingData) -> dict[str, Any]:
        has_sequences = dataset.is_ordered and len(sequence.predicted_events(dataset.histories())) > 0
        asks_for_graph = config["n_layers"] is not None or config["user_table"] or config["link_weight"]
        first_stage = config["first_stage"] or ("sequence" if has_sequences and not asks_for_graph else "graph")
        if first_stage == "sequence" and not has_sequences:
            raise UserError(
                "Setting first_stage='sequence' needs histories in order: a log of one domain that is split by time, "
                "or by leave-one-out."
            )
        stage = sequence if first_stage == "sequence" else graph
        return {"first_stage": first_stage} | stage.settings_for(config, dataset)

    @classmethod
    def n_examples(cls, config: Config, dataset: TrainingData) -> int | None:
        return len(sequence.predicted_events(dataset.histories())) if config["first_stage"] == "sequence" else None

    @classmethod
    def memory_need(cls, config: Config, size: Size) -> dict[str, int]:
        """Without a table of their own, users take two copies: their vectors, and in training a hop's."""
        users = size.users if config["user_table"] else 2 * size.users // cls.table_copies
        return super().memory_need(config, size._replace(users=users))

    def parameter_groups(self) -> list[dict[str, Any]]:
        if isinstance(self.stage, graph.GraphStage):
            return super().parameter_groups()
        own = [parameter for name, parameter in self.named_parameters() if not name.startswith("stage.")]
        return self.stage.parameter_groups(*self._rates) + ([{"params": own}] if own else [])

    def forward(self) -> tuple[Tensor, Tensor]:
        return self.stage()

    def calculate_loss(self, interaction: Interaction) -> tuple[Tensor]:
        if isinstance(self.stage, sequence.SequenceStage):
            return (self.stage.loss(interaction),)
        return (self.stage.loss(interaction[self.USER_ID], interaction[self.ITEM_ID]),)

    def history_rows(self) -> Tensor | None:
        return self.stage.history_rows() if isinstance(self.stage, graph.GraphStage) else None

    def history_encoder(self) -> SequenceEncoder | None:
        return self.stage.encoder() if isinstance(self.stage, sequence.SequenceStage) else None

    def learnt_content(self) -> LearntContent | None:
        if isinstance(self.stage, sequence.SequenceStage) and self.stage.content:
            return self.stage.content.learnt()
        return None

    def take_learnt_content(self, learnt: LearntContent) -> None:
        if isinstance(self.stage, sequence.SequenceStage) and self.stage.content:
            self.stage.content.take(learnt)

    def links(self) -> ops.Links | None:
        if not (self.unit_links and self.link_weight):
            return None
        unit = self.unit_links
        return self._cached(f"links {self.link_weight}", lambda: replace(unit, weights=self.link_weight * unit.weights))
