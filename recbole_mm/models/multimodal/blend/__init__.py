"""The parts of MMBlend. Its first stage is `sequence` where histories have an order, and else `graph`."""
