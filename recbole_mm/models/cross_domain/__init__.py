"""Models of two domains."""

from recbole_mm.models.cross_domain.base import CrossDomainEmbeddingModel, CrossDomainRecommender
