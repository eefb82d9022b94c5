import os
from itertools import zip_longest
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MPLBACKEND": "agg"}

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=1, help="how many random models of each kind to try")


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames and not hasattr(metafunc.function, "hypothesis"):
        metafunc.parametrize("seed", range(metafunc.config.getoption("seeds")))


@pytest.fixture(autouse=True)
def each_kernel_is_compiled_once():
    """An argument of another type than its annotation gives would make numba compile the kernel a second time."""
    from formalxai.runtime.compiling import KERNELS

    known = [len(kernel.overloads) for kernel in KERNELS]
    yield
    for kernel, count in zip_longest(KERNELS, known, fillvalue=0):
        for signature in list(kernel.overloads)[count:]:
            assert signature == kernel.declared, kernel.__name__


@pytest.fixture(scope="session")
def papers_data():
    if "FORMALXAI_DATA" not in os.environ:
        pytest.skip("needs the papers' data: set FORMALXAI_DATA to its folder (docs/reproducing.md)")
    folder = Path(os.environ["FORMALXAI_DATA"]).resolve()
    assert folder.is_dir(), f"FORMALXAI_DATA names {folder}, which is no folder"
    return folder


@pytest.fixture(scope="session")
def cancer():
    """XGBoost 50 × 4 on scikit-learn's breast cancer data, and that data."""
    from sklearn.datasets import load_breast_cancer
    from xgboost import XGBClassifier

    features, classes = load_breast_cancer(return_X_y=True, as_frame=True)
    return XGBClassifier(n_estimators=50, max_depth=4).fit(features, classes), features


@pytest.fixture(scope="module")
def scheduler():
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        yield cluster.scheduler_address
