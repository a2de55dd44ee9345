"""Models that predict a user's next item from the items before it, in their order."""

from recbole_mm.models.sequential.base import CausalModel, SequentialModel, SequentialSettings
