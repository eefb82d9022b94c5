"""Additive models whose terms are curves.

Such a model is a `LinearModel` too, whose adapter would be taken for it. So its own is registered with the package.
"""

from formalxai.additive import adapter

__all__ = ["adapter"]
