from formalxai.core.compiled import compiled


def test_a_kernel_runs_where_there_is_nowhere_to_cache_it():
    """As in a read-only install without a home folder. A function without a source file has no such place either."""
    assert compiled(eval("lambda number: number + 1"))(1) == 2
