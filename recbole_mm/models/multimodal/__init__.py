"""Models of one domain that see item content."""

from recbole_mm.models.multimodal.base import MultimodalRecommender
