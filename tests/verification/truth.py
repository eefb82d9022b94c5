"""Verification by brute force: the model's own answers on every point of a finite space."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import formalxai as fx
from formalxai.certificates.reviewing import check_against
from formalxai.importers.importing import as_black_box


def outputs(model, rows, output):
    """By row and column: a class's place in `classes_`, or numbers. Of two classes, the second's."""
    box = as_black_box(model)
    with warnings.catch_warnings(action="ignore"):
        if output != "prediction":
            numbers = box.outputs_of_table(rows, len(rows), output)
            return numbers[:, 1:] if numbers.shape[1] == 2 else numbers
        answers = box.predict_table(rows, len(rows))
    return (answers if box.classes is None else pd.Index(box.classes).get_indexer(answers)).astype(float)[:, None]


def codes(column):
    return pd.factorize(column, use_na_sentinel=False)[0]


def ranks(column):
    return (
        column.cat.codes.where(column.notna()).to_numpy(float) if column.dtype == "category" else column.to_numpy(float)
    )


@dataclass
class Truth:
    """`changes` is by first and second point, in the forbidden way, and −∞ for two that are no pair."""

    rows: pd.DataFrame
    changes: np.ndarray
    tolerance: float

    @classmethod
    def of(cls, models, features, rows, moves, output="prediction", tolerance=0):
        """A move is some names, and a direction."""
        one, other = (outputs(model, rows, output) for model in (models[0], models[-1]))
        rises, changes = other[None] - one[:, None], np.full((len(rows), len(rows)), -np.inf)
        for names, direction in moves:
            is_pair = np.all(
                [np.equal.outer(*[codes(features[name])] * 2) for name in features if name not in names], axis=0
            )
            sizes = np.abs(rises).max(axis=2)
            if direction:
                way = -np.sign(np.subtract.outer(*[ranks(features[names[0]])] * 2))
                is_pair, sizes = is_pair & (np.abs(way) == 1), -direction * way * rises[..., 0]
            changes = np.where(is_pair, np.maximum(changes, sizes), changes)
        return cls(rows, changes, tolerance)

    def positions(self, table):
        same = self.rows.astype(object).to_numpy()[None] == (own := table.astype(object).to_numpy())[:, None]
        same |= self.rows.isna().to_numpy()[None] & pd.isna(own)[:, None]
        assert same.all(axis=2).any(axis=1).all(), "a point is outside the space"
        return same.all(axis=2).argmax(axis=1)

    def check(self, found, data_positions, *, is_inside=None):
        """`data_positions` are those of the data's rows that are inside."""
        noise, most = 2 * found._question.error, self.changes.max(axis=1)
        surely, maybe = most > self.tolerance + (noise if found.worst else 0), most > self.tolerance
        assert found.holds is not None
        assert not surely.any() if found.holds else maybe.any()
        rows = found.rows if is_inside is None else found.rows[is_inside]
        assert found.rows_complete
        assert rows.sum() == found.rows.sum()
        assert (surely[data_positions] <= rows).all()
        assert (rows <= maybe[data_positions]).all()
        if found.worst is not None:
            (lower, upper), largest = found.worst, max(most.max(), 0)
            assert lower - noise <= largest <= (upper or noise)
            assert upper <= max(1.01 * lower, 1.003 * lower + noise)
        if found.holds:
            assert (found.witness, found.regions) == (None, [])
            return
        first, *second = self.positions(found.witness)
        assert self.changes[first, (second or [first])[0]] > self.tolerance
        assert first in data_positions or not rows.any()
        coverages = [rule.coverage for rule in found.regions]
        assert coverages == sorted(coverages, reverse=True)
        for rule in found.regions:
            assert rule.covers(self.rows).any()
            assert maybe[rule.covers(self.rows)].all()


def check_certificate(found, *models):
    """It returns the certificate, where there can be one."""
    if found.holds is False and found.worst is None:
        with pytest.raises(fx.InputError, match="fails"):
            fx.certify(found)
        return None
    certificate = fx.certify(found)
    assert check_against(certificate.content, *map(fx.import_model, models)).startswith("PROVEN")
    return certificate
