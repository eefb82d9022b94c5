"""Plots of results. Each takes an optional matplotlib `ax`, draws on it, and returns it."""

from formalxai.analysis.plots.counterfactuals import changes
from formalxai.analysis.plots.rules import rule
from formalxai.analysis.plots.scores import bar, beeswarm, pixels, waterfall
from formalxai.analysis.plots.studies import (
    distribution,
    global_side_by_side,
    heatmap,
    overlap,
    side_by_side,
    split_violin,
)
from formalxai.analysis.plots.verifications import verification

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
    "verification",
    "waterfall",
]
