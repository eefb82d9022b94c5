"""Additive models whose terms are curves. They build on the linear family."""
