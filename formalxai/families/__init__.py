"""One adapter for each family of models: its oracles, its formulas and its exact routes."""
