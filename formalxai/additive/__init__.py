"""Additive models whose terms are curves."""
