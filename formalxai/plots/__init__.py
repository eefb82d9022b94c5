"""Plots of results. Each takes an optional matplotlib `ax`, draws on it, and returns it."""

from formalxai.plots.counterfactuals import changes
from formalxai.plots.rules import rule
from formalxai.plots.scores import bar, beeswarm, pixels, waterfall
from formalxai.plots.studies import distribution, global_side_by_side, heatmap, overlap, side_by_side, split_violin

__all__ = [
    "bar",
    "beeswarm",
    "changes",
    "distribution",
    "global_side_by_side",
    "heatmap",
    "overlap",
    "pixels",
    "rule",
    "side_by_side",
    "split_violin",
    "waterfall",
]
