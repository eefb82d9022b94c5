"""What the tests of PyTorch modules and of ONNX graphs share."""

from itertools import product

import numpy as np

import formalxai as fx
from tests import brute

VALUES = [-1.5, 0.0, 0.1, 2.0]
SPACE = np.array(list(product(VALUES, repeat=3)))
DOMAINS = dict.fromkeys(range(3), fx.Categorical(VALUES))


def assert_within_slack(model, margins_of, centre=0.0):
    """`margins_of` is the library's own way to the margins. Alone and in a batch, a row may be added otherwise."""
    imported, rng = fx.import_model(model), np.random.default_rng(0)
    points = centre + rng.normal(size=(300, len(imported.schema))) * 10.0 ** rng.integers(-3, 4, size=(300, 1))
    for rows in (points, points[:1]):
        ours = imported.margins(rows)
        assert (np.abs(margins_of(rows).reshape(ours.shape) - ours).max(axis=1) <= imported.slack_at(rows)).all()
    return imported


def assert_agrees(model, predictions, tolerance=None):
    """`predictions` are the library's own, on `SPACE`."""
    imported, similarity = fx.import_model(model), fx.Similarity(prediction=tolerance)
    assert len(set(predictions)) > 1
    for row in np.random.default_rng(0).choice(len(SPACE), 3):
        oracle = fx.model_oracle(imported, SPACE[row], domains=DOMAINS, similarity=similarity)
        changed = (
            predictions != predictions[row] if tolerance is None else abs(predictions - predictions[row]) > tolerance
        )
        expected = brute.sufficient_sets(SPACE[row] != SPACE, changed)
        assert {fixed for fixed in brute.subsets(3) if oracle.is_waxp(fixed)} == expected
