"""Feature attribution that can be trusted: nuSHAP, formal explanations and Pairwise Shapley values."""

import lazy_loader

from formalxai.runtime import guesses as _guesses

__version__ = "0.1.0"

# `__init__.pyi` lists the public names. Each is imported on first use, so that the command line starts at once.
_public, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    return _public(name) if name in __all__ else _guesses.no_such_name("module 'formalxai'", name, _guesses.IN_PACKAGE)
