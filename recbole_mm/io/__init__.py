"""Files, tables and the cache. This package knows neither RecBole nor the models."""
