"""SMORE: Ong and Khong, "Spectrum-based Modality Representation Fusion Graph Convolutional Network for Multimodal
Recommendation", WSDM 2025."""

from collections.abc import Iterator
from functools import reduce
from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from recbole_mm import ops
from recbole_mm.models.contract import TrainingData
from recbole_mm.models.multimodal.mgcn import MGCN, MgcnSettings, gate


class SmoreSettings(MgcnSettings):
    image_knn_k: PositiveInt | None
    text_knn_k: PositiveInt | None
    dropout_rate: Annotated[float, Field(ge=0, lt=1)]


class SMORE(MGCN[SmoreSettings]):
    """MGCN whose content is filtered in the frequency domain, with one more view that fuses all modalities there.

    z^m  = FFT(x^m W_m + b_m) for each modality, and z^f = their product
    v^k  = S_k^n (E_items * gate_k(IFFT(filter_k * z^k))) for the items, and R v^k for the users, in each view k;
           S_f is the largest of the modalities' S_m at each edge
    side = mean of preference_m(b) * softmax(query_m(v^f)) * v^m for each modality, and of preference_f(b) * v^f

    b, h and the loss are MGCN's.
    """

    settings_class = SmoreSettings
    table_copies = 25

    def build_views(self, dataset: TrainingData, width: int) -> None:
        settings, n_views = self.settings, len(self.features) + 1
        own_k = {"image": settings.image_knn_k, "text": settings.text_knn_k}
        graphs = [self.content_graph(dataset, f.name, own_k.get(f.name) or settings.knn_k, True) for f in self.features]
        self.item_graphs = [*graphs, reduce(ops.Graph.maximum, graphs)]
        self.projections = nn.ModuleList(ops.Linear(f.width, width) for f in self.features)
        self.filters = nn.Parameter(torch.randn(n_views, width // 2 + 1, 2))  # complex
        self.gates = nn.ModuleList(gate(width) for _ in range(n_views))
        self.preferences = nn.ModuleList(gate(width) for _ in range(n_views))
        self.queries = nn.ModuleList(
            nn.Sequential(ops.Linear(width, width), nn.Tanh(), ops.Linear(width, width, bias=False), nn.Softmax(1))
            for _ in self.features
        )

    def item_gates(self) -> Iterator[Tensor]:
        # The transforms are linear, so each is a small matrix, and an inverse one takes its filter in.
        width = self.settings.embedding_size
        forward = torch.view_as_real(torch.fft.rfft(torch.eye(width, device=self.device), norm="ortho")).flatten(1).T
        units = torch.view_as_complex(torch.eye(len(forward), device=self.device).unflatten(1, (-1, 2)))
        contents = (project(f.table) for f, project in zip(self.features, self.projections, strict=True))
        spectra = [torch.view_as_complex(ops.linear(x, forward).unflatten(1, (-1, 2))) for x in contents]
        spectra.append(reduce(torch.mul, spectra))
        for spectrum, weights, layers in zip(spectra, torch.view_as_complex(self.filters), self.gates, strict=True):
            inverse = torch.fft.irfft(units * weights, width, norm="ortho").T
            yield layers(ops.linear(torch.view_as_real(spectrum).flatten(1), inverse))

    def fuse(self, behaviour: Tensor, views: list[Tensor]) -> Tensor:
        *modal, fused = views
        attended = [query(fused) * view for query, view in zip(self.queries, modal, strict=True)]
        shares = (ops.dropout(p(behaviour), self.settings.dropout_rate, self.training) for p in self.preferences)
        return torch.stack([share * view for share, view in zip(shares, [*attended, fused], strict=True)]).mean(0)
