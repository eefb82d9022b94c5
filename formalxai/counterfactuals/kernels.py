"""The searches' kernels take large named tuples, and most of the time to compile one would go to unpacking them."""

from formalxai.core.compiled import F, compiled


def inner(function: F) -> F:
    """A kernel that allocates nothing and that only other kernels call, so that it needs no entrance for Python."""
    return compiled(function, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def outer(function: F) -> F:
    """A kernel that allocates nothing, and that Python calls."""
    return compiled(function, _nrt=False, no_cfunc_wrapper=True)
