"""Trees over the user's own features: behind a pipeline's steps, or over groups of dummy columns."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from formalxai.data.domains import LARGEST
from formalxai.data.groups import Grouping, dummy_codes
from formalxai.data.schema import Schema
from formalxai.models.bins import BinnedColumn, are_equal, around, bins_of, changes_between
from formalxai.models.links import cuts_between, float_of, narrowed, rank_of
from formalxai.models.preprocessing import Preprocessing
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import UnsupportedModelError
from formalxai.trees.ensemble import MAX_LEAVES, TreeEnsemble, membership
from formalxai.trees.nodes import Nodes, directions

_BEYOND = 1e100  # no scaler takes a number that a tree library accepts this far
_BINADE = 2**52  # floats from one power of two to the next
_CHEAP_CELLS, _MOST_WAYS = 50_000, 64  # a table of so many values costs a pipeline little more than a single row


def trees_behind(inner: TreeEnsemble, steps: Preprocessing) -> TreeEnsemble:
    if inner.sparse_is_missing and steps.is_sparse():
        if not np.isnan(inner.nodes.band).all():
            raise UnsupportedModelError("This XGBoost model has both a sparse input and a missing marker.")
        band = np.zeros_like(inner.nodes.band)  # a sparse matrix leaves out its zeros
        inner = replace(inner, nodes=inner.nodes._replace(band=band))
    nodes, crossings = _nodes(inner, steps)
    nodes, origin = with_every_crossing(nodes, crossings) if crossings else (nodes, np.arange(len(nodes.left)))
    return with_thresholds(replace(inner.with_nodes(nodes, origin), validity=steps.validity), inner, origin, steps)


def _nodes(inner: TreeEnsemble, steps: Preprocessing) -> tuple[Nodes, dict[int, Array]]:
    """The nodes of `inner`, over the user's columns, and all the crossings of any node whose threshold is crossed
    several times. Only those, and the tests of bins, are still to be rewritten."""
    nodes, tests = inner.nodes, inner.tests_by_feature
    nan_left, members, at_nan = nodes.nan_left.copy(), dict[int, Array](), steps.inputs_if_missing()
    for j, which in enumerate(tests):
        nan_left[which] = directions(nodes, which, at_nan[j : j + 1])[:, 0]
    for feature in steps.schema.categorical:
        inputs = steps.inputs_at(feature, np.arange(len(steps.schema.columns[feature].categories or ())))
        for j in np.flatnonzero(steps.sources == feature).tolist():
            members |= inner.sides(j, inputs[:, j])

    nodes = _mirrored(nodes._replace(nan_left=nan_left), steps.signs < 0)
    is_number = ~np.isin(steps.sources, steps.schema.categorical) & ~steps.in_state("binned")
    numeric = [j for j, which in enumerate(tests) if len(which) and is_number[j]]
    edges = {
        j: np.append(nodes.threshold[tests[j]], [np.nextafter(nodes.band[j, 0], -np.inf), nodes.band[j, 1]])
        for j in numeric
    }
    threshold, band_left, band = nodes.threshold.copy(), nodes.band_left.copy(), np.full((len(steps.schema), 2), np.nan)
    unbanded, crossings, last_at_most = [], dict[int, Array](), _last_at_most(steps, edges)
    for (j, edge), several in wobbling(steps, edges, last_at_most).items():
        if edge in edges[j][-2:]:
            name = steps.schema.names[steps.sources[j]]
            raise UnsupportedModelError(
                f"The steps take several ranges of {name!r} to the value that counts as missing."
            )
        crossings |= dict.fromkeys(tests[j][edges[j][:-2] == edge].tolist(), several)
    for j, pulled in last_at_most.items():
        which, source, (before, last) = tests[j], steps.sources[j], pulled[-2:]
        threshold[which] = pulled[:-2]
        if before == -np.inf and last == np.inf:  # an input that is always in its band
            threshold[which] = np.where(band_left[which], np.inf, -np.inf)
        elif before < last:
            own = max(np.nextafter(before, np.inf), -LARGEST), min(last, LARGEST)
            if not np.isnan(band[source, 0]) and tuple(band[source]) != own:
                raise UnsupportedModelError(f"Two different values of {steps.schema.names[source]!r} count as missing.")
            band[source] = own
            continue
        unbanded.append(j)
    for j in unbanded:
        band_left[tests[j]] = band[steps.sources[j], 0] <= threshold[tests[j]]
    categories = membership(members, len(threshold), steps.schema)
    sources = steps.sources[nodes.feature]
    return Nodes(*nodes[:3], sources, threshold, nodes.nan_left, band_left, *categories, band), crossings


def _mirrored(nodes: Nodes, falls: Array) -> Nodes:
    """The same tests, of the negatives of the inputs that are marked."""
    turned = falls[nodes.feature] & (nodes.left >= 0)
    return nodes._replace(
        left=np.where(turned, nodes.right, nodes.left),
        right=np.where(turned, nodes.left, nodes.right),
        threshold=np.where(turned, np.nextafter(-nodes.threshold, -np.inf), nodes.threshold),
        nan_left=nodes.nan_left ^ turned,
        band_left=nodes.band_left ^ turned,
        band=np.where(falls[:, None], -nodes.band[:, ::-1], nodes.band),
    )


def _last_at_most(steps: Preprocessing, edges: dict[int, Array]) -> dict[int, Array]:
    """For each input and edge, the largest float that the pipeline turns into at most that edge, once a
    falling input is negated.

    Bisection over the floats themselves makes this exact, where inverting a scaler's formula would be off by a few
    roundings. Edges of different columns share a row, so each step is one call of the pipeline, and a small
    table tries several cuts in one.
    """
    if not edges:
        return {}
    distinct = {j: np.unique(values, return_inverse=True) for j, values in edges.items()}
    filled, rows = np.zeros(len(steps.schema), np.int64), []
    for j, (values, _) in distinct.items():
        rows.append(filled[steps.sources[j]] + np.arange(len(values)))
        filled[steps.sources[j]] += len(values)
    counts = [len(part) for part in rows]
    row, inputs = np.concatenate(rows), np.repeat(list(distinct), counts)
    edge = np.concatenate([values for values, _ in distinct.values()])
    top, columns, signs = int(rank_of(LARGEST)), steps.sources[inputs], steps.signs[inputs]
    low, high, height = np.full(len(edge), -top - 1), np.full(len(edge), top + 1), int(filled.max())
    low[edge >= _BEYOND] = top  # these need no search, which would take narrow floats to where they overflow
    high[~(edge > -_BEYOND)] = -top
    ways = min(max(2, _CHEAP_CELLS // (height * len(steps.sources))), _MOST_WAYS)
    while (low + 1 < high).any():
        is_vast = (high // 2 - low // 2 > _BINADE // 2).any()  # then more cuts might go to where the steps overflow
        cuts = cuts_between(low, high, 2 if is_vast else ways)
        tried = cuts[:, 1:-1].T
        at, points = row + height * np.arange(len(tried))[:, None], steps.ordinary_points(height * len(tried))
        points[at, columns] = np.where(low < tried, float_of(tried), steps.validity.ordinary[columns])
        is_under = signs * steps.transform(steps.held(points))[at, inputs] <= edge
        low, high = narrowed(cuts, np.pad(~is_under.T, ((0, 0), (1, 1))))
    found = np.where(low < -top, -np.inf, np.where(low == top, np.inf, float_of(low)))
    parts = np.split(found, np.cumsum(counts)[:-1])
    return {j: part[inverse] for (j, (_, inverse)), part in zip(distinct.items(), parts, strict=True)}


def trees_over_groups(model: TreeEnsemble, grouping: Grouping, schema: Schema) -> TreeEnsemble:
    """A test of a dummy becomes a test of the group's categories."""
    nodes = model.nodes
    n_categories, band = grouping.of_features(nodes.n_categories), grouping.of_features(nodes.band)
    members_at, members, filled = nodes.members_at.copy(), [nodes.members], len(nodes.members)
    for group in grouping.groups:
        count = len(group.columns) + 1
        n_categories[group.feature], band[group.feature] = count, np.nan
        for column, codes in zip(group.columns, dummy_codes(group, schema).T, strict=True):
            tests = model.tests_by_feature[column]
            distinct, which = np.unique(directions(nodes, tests, codes), axis=0, return_inverse=True)
            members_at[tests] = filled + count * which.ravel()
            members.append(distinct.ravel())
            filled += distinct.size
    folded = nodes._replace(
        feature=grouping.feature_of_columns()[nodes.feature],
        members_at=members_at,
        members=np.concatenate(members),
        n_categories=n_categories,
        band=band,
    )
    return replace(model, nodes=folded)


# Functions that rise, but not in their last bit.
#
# NumPy's logarithm, exponential and cube root err by more than half a unit, so they may fall from one float to the
# next. Such a function can cross a threshold three or five times within a few floats. Each crossing then becomes a test
# of its own, so that the trees over the user's numbers are right at those floats too.


def wobbling(
    steps: Preprocessing, edges: dict[int, Array], crossings: dict[int, Array]
) -> dict[tuple[int, float], Array]:
    """For each input and edge that it crosses more than once: all the crossings, which are an odd number.

    `crossings` has one for each of the `edges`, the last float at which the input, times its sign, is at most that.
    """
    bent = [j for j in edges if steps.traces[j].state == "bent" and np.isfinite(crossings[j]).any()]
    levels = {j: np.unique(edges[j][np.isfinite(crossings[j])]) for j in bent}
    inputs = {feature: [j for j in bent if steps.sources[j] == feature] for feature in steps.sources[bent].tolist()}

    def edges_below(feature: int, table: Array) -> Array:
        return np.column_stack([np.searchsorted(levels[j], steps.signs[j] * table[:, j]) for j in inputs[feature]])

    known = {feature: np.concatenate([crossings[j] for j in own]) for feature, own in inputs.items()}
    ranks = {feature: around(steps, feature, np.unique(own[np.isfinite(own)])) for feature, own in known.items()}
    found = {}
    for feature, (ends, counts) in changes_between(steps, ranks, edges_below).items():
        for j, count in zip(inputs[feature], counts.T, strict=True):
            falls = np.flatnonzero(np.diff(count) < 0)
            for k in {k for fall in falls for k in range(count[fall + 1], count[fall])}:
                is_above = np.concatenate([[False], count > k, [True]])
                found[j, float(levels[j][k])] = np.concatenate([[-np.inf], ends, [np.inf]])[np.diff(is_above)]
    return found


def with_every_crossing(nodes: Nodes, crossings: dict[int, Array]) -> tuple[Nodes, Array]:
    """The nodes with a chain of tests in place of each of some, and for each new node the one that it copies.

    The test of crossing number k sends left what lies between crossings k − 1 and k: to a copy of the node's left
    subtree if k is even, and else of its right one. The last sends the rest to the right subtree.
    """
    counts, starts = np.ones(len(nodes.left), np.int64), np.zeros(len(nodes.left), np.int64)
    counts[list(crossings)] = [len(own) for own in crossings.values()]
    starts[1:] = np.cumsum(counts)[:-1]
    thresholds = nodes.threshold.repeat(counts)
    for node, own in crossings.items():
        thresholds[starts[node] : starts[node] + len(own)] = own

    at, k, total, levels = nodes.roots, np.zeros(len(nodes.roots), np.int64), 0, []
    while len(at):
        is_inner, total = nodes.left[at] >= 0, total + len(at)
        if total > 2 * MAX_LEAVES:
            raise UnsupportedModelError(
                f"Over the user's own numbers these trees have more than {MAX_LEAVES:,} leaves."
            )
        levels.append((at, k, np.where(is_inner, total + 2 * (np.cumsum(is_inner) - 1), -1)))
        at, k = at[is_inner], k[is_inner]
        goes_on = k + 1 < counts[at]
        children = np.where(k % 2, nodes.right[at], nodes.left[at]), np.where(goes_on, at, nodes.right[at])
        at, k = np.column_stack(children).ravel(), np.column_stack([0 * k, np.where(goes_on, k + 1, 0)]).ravel()
    origin, k, left = map(np.concatenate, zip(*levels, strict=True))
    copied, order = copies(nodes, origin, left)
    origin, k = origin[order], k[order]
    # A missing value that is to go left does so at the first test. Any other passes them all.
    first_left = {name: getattr(copied, name) & (k == 0) for name in ("nan_left", "band_left")}
    return copied._replace(threshold=thresholds[starts[origin] + k], **first_left), origin


def copies(nodes: Nodes, origin: Array, left: Array) -> tuple[Nodes, Array]:
    """New nodes that were grown level by level, each a copy of its `origin`, with its right child after its `left` one.

    They are sorted by tree, and the second result is that order.
    """
    order = np.argsort(np.searchsorted(nodes.roots, origin, "right"), kind="stable")
    origin, left, place = origin[order], left[order], np.argsort(order)
    kept = {
        name: getattr(nodes, name)[origin] for name in ("feature", "threshold", "nan_left", "band_left", "members_at")
    }
    children = {"left": np.where(left < 0, -1, place[left]), "right": np.where(left < 0, -1, place[left + 1])}
    return nodes._replace(roots=place[: len(nodes.roots)], **children, **kept), order


class _Tests(NamedTuple):
    """The tests of binned inputs, with a row for each. Pieces are padded to one length."""

    row: Array  # by node, or -1 for any other node
    column: Array  # by row, the feature's number among the binned ones
    left: Array  # (rows, pieces)
    run_end: Array  # (rows, pieces): the last of the pieces from this one on that go the same way
    ends: Array  # (binned features, pieces)
    missing_piece: Array  # by binned feature, the piece that a missing value is treated like


def with_thresholds(folded: TreeEnsemble, inner: TreeEnsemble, of_inner: Array, steps: Preprocessing) -> TreeEnsemble:
    """The trees with each test of a bin written as thresholds on the user's number.

    `folded` has copies of the nodes of `inner` that `of_inner` names, with all other tests rewritten. A test of one bin
    among several sends both ends of the line one way, so the subtree on that side is copied, without the branches that
    each copy cannot reach.
    """
    if not (bins := bins_of(steps)):
        return folded
    for j, own in bins.items():
        band_low, band_high = folded.nodes.band[j]
        if ((band_low <= own.ends) & (own.ends < band_high)).any():
            raise UnsupportedModelError(f"A bin of {steps.schema.names[j]!r} ends at the value that counts as missing.")
    tests = _tests(inner, steps, bins)
    tests = tests._replace(row=tests.row[of_inner])
    origin, cut, left = _unrolled(folded.nodes, tests)
    copied, order = copies(folded.nodes, origin, left)
    origin, cut = origin[order], cut[order]

    column = tests.column[tests.row[origin]]
    threshold = np.where(cut < 0, copied.threshold, tests.ends[column, cut])
    nodes = copied._replace(
        threshold=threshold,
        nan_left=np.where(cut < 0, copied.nan_left, tests.missing_piece[column] <= cut),
        band_left=np.where(cut < 0, copied.band_left, copied.band[copied.feature, 0] <= threshold),
    )
    return folded.with_nodes(nodes, origin)


def _tests(inner: TreeEnsemble, steps: Preprocessing, bins: dict[int, BinnedColumn]) -> _Tests:
    width, at_nan = max(len(own.values) for own in bins.values()), steps.inputs_if_missing()
    row, ends, missing_piece = np.full(len(inner.values), -1), np.zeros((len(bins), width)), np.zeros(len(bins), int)
    columns, sides = [0], [np.zeros((1, width), bool)]  # a row to spare, for a model that tests no bin
    for column, (feature, own) in enumerate(bins.items()):
        alike = are_equal(own.values, at_nan[None, own.inputs])
        if not alike.any():
            raise UnsupportedModelError(f"A missing {steps.schema.names[feature]!r} is put into two different bins.")
        ends[column, : len(own.ends)], missing_piece[column] = own.ends, alike.argmax()
        for j, values in zip(own.inputs.tolist(), own.values.T, strict=True):
            which = inner.tests_by_feature[j]
            row[which] = len(columns) + np.arange(len(which))
            columns += [column for _ in which]
            sides.append(directions(inner.nodes, which, np.pad(values, (0, width - len(values)), "edge")))
    left = np.vstack(sides)
    run_end = np.full(left.shape, width - 1)
    for piece in reversed(range(width - 1)):
        run_end[:, piece] = np.where(left[:, piece] == left[:, piece + 1], run_end[:, piece + 1], piece)
    return _Tests(row, np.array(columns), left, run_end, ends, missing_piece)


def _unrolled(nodes: Nodes, tests: _Tests) -> tuple[Array, Array, Array]:
    """The new nodes, level by level: the node that each copies, the last piece that it sends left if it tests a bin,
    and its left child, which the right one follows. `low` and `high` hold the pieces that can reach each."""
    at, pieces = nodes.roots.copy(), tests.left.shape[1]
    low = np.zeros((len(at), len(tests.ends)), np.min_scalar_type(pieces))
    high, levels, count = np.full_like(low, pieces - 1), [], 0
    while len(at):
        cut = _descend_while_settled(nodes, tests, at, low, high)
        parents, count = np.flatnonzero(nodes.left[at] >= 0), count + len(at)
        if count + 2 * len(parents) > 2 * MAX_LEAVES:
            raise UnsupportedModelError(
                f"Over the user's own numbers these trees have more than {MAX_LEAVES:,} leaves. "
                "Fit the KBinsDiscretizer with encode='ordinal'."
            )
        left = np.full(len(at), -1)
        left[parents] = count + 2 * np.arange(len(parents))
        levels.append((at, cut, left))

        at, cut = at[parents], cut[parents]
        low, high = low[parents].repeat(2, axis=0), high[parents].repeat(2, axis=0)
        split = np.flatnonzero(cut >= 0)
        column = tests.column[tests.row[at[split]]]
        high[2 * split, column], low[2 * split + 1, column] = cut[split], cut[split] + 1
        children = np.column_stack([nodes.left[at], nodes.right[at]])
        children[split] = at[split, None]  # each half meets the same test again
        at = children.ravel()
    origin, cut, left = map(np.concatenate, zip(*levels, strict=True))
    return origin, cut, left


def _descend_while_settled(nodes: Nodes, tests: _Tests, at: Array, low: Array, high: Array) -> Array:
    """Move `at` past the tests that send all its pieces one way. Return the cut at any other test of a bin, or -1."""
    cut, waiting = np.full(len(at), -1), np.arange(len(at))
    while len(waiting := waiting[tests.row[at[waiting]] >= 0]):
        row = tests.row[at[waiting]]
        first, last = low[waiting, tests.column[row]], high[waiting, tests.column[row]]
        is_settled = tests.run_end[row, first] >= last
        cut[waiting[~is_settled]] = tests.run_end[row, first][~is_settled]
        waiting, goes_left = waiting[is_settled], tests.left[row, first][is_settled]
        at[waiting] = np.where(goes_left, nodes.left[at[waiting]], nodes.right[at[waiting]])
    return cut
