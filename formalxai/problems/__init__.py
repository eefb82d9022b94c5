"""Explanation problems: a model, a feature space, an instance, and the ways in which its prediction can change."""
