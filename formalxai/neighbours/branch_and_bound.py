"""Branch and bound on nearest neighbours.

One row *beats* another if it is nearer throughout a box, by more than the rounding of both. A difference of nearness is
linear, so that is one bound (`add_rises`). A row has no say if k rows beat it, or so many of one class that this class
has won by then. Such rows are dropped, for the box and for all its parts. If the rest cannot elect a wanted class, the
box is closed. Otherwise two of its points are tried, and it is split in the feature that most reorders the rest.

The boxes whose points come nearest to a wanted class go first. Depth first, a search would run into the decision
boundary and stay there.
"""

from typing import NamedTuple

import numpy as np

from formalxai.runtime.arrays import Array, Flags, FloatMatrix, Floats, IntMatrix, Ints, Words
from formalxai.runtime.compiling import compiled, inline, inner
from formalxai.runtime.instructions import ONE, ZERO, bit, trailing_zeros
from formalxai.runtime.records import record
from formalxai.splitting.boxes import (
    CERTAIN,
    EMPTY,
    FULL,
    HOME,
    PAUSED,
    POSSIBLE,
    Boxes,
    Spot,
    add_terms,
    add_way_home,
    beside,
    best_to_split,
    copy,
    has_room,
    put_back,
    slack_of_sums,
    split,
    take_next,
)
from formalxai.splitting.linear_bounds import (
    Relaxation,
    add_rises,
    clip_to_budget,
    find_corners,
    has_budget,
    is_affordable,
    lagrangian_bound,
    round_off,
)
from formalxai.splitting.pieces import Pieces, SumTables

# No proof rests on these.
_OPTIMISM = 0.1  # a box's rank is its candidates' lead, and this share of how far the rows move in it
_FEW_DROPPED, _MANY_DROPPED = 0.03, 0.15  # shares of the rows: too few to go on sieving, and enough to close ranks


@record
class Election(NamedTuple):
    row_class: Ints
    row_reach: Floats  # a row's nearness errs by this times the slack of the sums, plus `slack_of_squares`
    slack_of_squares: float
    k: int
    is_wanted: Flags  # by class
    only_clear: bool  # whether to pass over boxes in which a wanted class can at best tie


@record
class Contest(NamedTuple):
    """The rows that have a say in the box in hand. Each array has an entry for each, in the order of `rows`."""

    members: Words  # the box's notes: the same rows, as a bit set
    rows: Ints
    classes: Ints
    error: Floats
    reference: Floats  # nearness at the cheapest point
    columns: FloatMatrix  # what each corner adds to that
    nearness: Floats  # at some point
    lead: Floats
    beaten: IntMatrix  # by class, how many rows beat it. The last line has the total
    kept: Ints
    shifts: Floats  # by corner
    top: Ints  # the nearest few, in order
    votes: IntMatrix  # by class, the fewest that it can get, and the most
    tally: Ints


@compiled
def search_rows(
    sums: SumTables,
    pieces: Pieces,
    boxes: Boxes,
    relaxed: Relaxation,
    election: Election,
    contest: Contest,
    microseconds: float,
) -> int:
    boxes.work[0], status = 0.0, PAUSED
    while status == PAUSED and boxes.work[0] <= microseconds:
        if not boxes.queue.n_waiting[0]:
            return EMPTY
        if not has_room(boxes):
            return FULL
        key = take_next(boxes)
        boxes.work[0] += 0.5
        clipped = clip_to_budget(sums, pieces, boxes, relaxed) if has_budget(pieces) else 0
        if clipped:
            if clipped > 0:
                put_back(boxes, key)
            continue
        n_corners = find_corners(sums, pieces, boxes, relaxed)
        count = _gather(sums, pieces, boxes, relaxed, election, contest)
        _go_to_middle(sums, pieces, boxes, relaxed)
        _nearness_at(sums, pieces, boxes, boxes.candidate, contest.rows[:count], contest.nearness)
        count = _sieve(pieces, boxes, relaxed, election, contest, count, n_corners)
        if not count:
            continue
        status, key = _outcome(election, contest.classes, contest.error, contest.nearness[:count], contest)
        _aim_at_wanted_rows(sums, pieces, boxes, relaxed, election, contest, count)
        if status == PAUSED:
            lagrangian_bound(sums, pieces, boxes, relaxed)
            round_off(sums, pieces, boxes, relaxed)
            _nearness_at(sums, pieces, boxes, boxes.candidate, contest.rows[:count], contest.lead)
            status, lead = _outcome(election, contest.classes, contest.error, contest.lead[:count], contest)
            key = max(key, lead)
        key += _OPTIMISM * _score(boxes, relaxed, election, contest, count)
        feature = best_to_split(boxes)
        if feature < 0:
            status = POSSIBLE if status == PAUSED else status
        else:
            split(pieces, boxes, feature, key)
    return status


@inner
def _gather(
    sums: SumTables, pieces: Pieces, boxes: Boxes, relaxed: Relaxation, election: Election, contest: Contest
) -> int:
    """List the members, with their errors and their nearness at the corners. Return their number."""
    count, cheapest, slack = 0, relaxed.cheapest, slack_of_sums(sums, boxes)
    for word in range(len(contest.members)):
        left = contest.members[word]
        while left:
            contest.rows[count] = row = 64 * word + trailing_zeros(left)
            contest.classes[count] = election.row_class[row]
            contest.error[count] = slack * election.row_reach[row] + election.slack_of_squares
            count, left = count + 1, left & (left - ONE)
    rows = contest.rows[:count]
    _nearness_at(sums, pieces, boxes, cheapest, rows, contest.reference)
    for m, j in enumerate(boxes.movers[: boxes.n_movers[0]]):
        slope, before = sums.slope[j], sums.constants[pieces.row[cheapest.piece[j]]]
        for corner in range(relaxed.first_corner[m], relaxed.first_corner[m + 1]):
            column, move = contest.columns[corner], relaxed.corner_number[corner] - cheapest.number[j]
            for i in range(count):
                column[i] = move * slope[np.uint64(rows[i])]
            own = pieces.row[relaxed.corner_piece[corner]]
            if own != pieces.row[cheapest.piece[j]]:
                for i in range(count):
                    column[i] += sums.constants[own, rows[i]] - before[rows[i]]
            boxes.work[0] += count / 500
    return count


@inner
def _nearness_at(sums: SumTables, pieces: Pieces, boxes: Boxes, spot: Spot, rows: Ints, nearness: Floats) -> None:
    for i in range(len(rows)):
        nearness[i] = boxes.base[np.uint64(rows[i])]
    for j in boxes.movers[: boxes.n_movers[0]]:
        slope, number, constant = sums.slope[j], spot.number[j], sums.constants[pieces.row[spot.piece[j]]]
        if pieces.row[spot.piece[j]]:
            for i in range(len(rows)):
                nearness[i] += constant[np.uint64(rows[i])]
        for i in range(len(rows)):
            nearness[i] += number * slope[np.uint64(rows[i])]


@inner
def _go_to_middle(sums: SumTables, pieces: Pieces, boxes: Boxes, relaxed: Relaxation) -> None:
    """Make the candidate the middle of the box or, if that is too dear, its cheapest point."""
    spot = boxes.candidate
    for j in boxes.movers[: boxes.n_movers[0]]:
        n_open, place = 0, 0
        for k in range(boxes.first[j], boxes.stop[j]):
            n_open += boxes.low[k] <= boxes.high[k]
        for k in range(boxes.first[j], boxes.stop[j]):
            place += boxes.low[k] <= boxes.high[k]
            if place > n_open // 2:
                middle = max(beside(pieces, j, boxes.low[k] / 2 + boxes.high[k] / 2, -1), boxes.low[k])
                spot.piece[j], spot.number[j] = k, middle if boxes.low[k] < boxes.high[k] else boxes.low[k]
                break
    if has_budget(pieces) and not is_affordable(sums, pieces, boxes, spot):
        for j in boxes.movers[: boxes.n_movers[0]]:
            spot.piece[j], spot.number[j] = relaxed.cheapest.piece[j], relaxed.cheapest.number[j]


@inline
def _decisive(election: Election, label: int) -> int:
    """With so many votes a class wins, whatever the others are."""
    return election.k // 2 + (1 if label > 0 or election.k % 2 == 1 else 0)


@inner
def _sieve(
    pieces: Pieces,
    boxes: Boxes,
    relaxed: Relaxation,
    election: Election,
    contest: Contest,
    count: int,
    n_corners: int,
) -> int:
    """Drop the rows that have no say. Return how many are left, or 0 if they cannot elect a wanted class.

    A row that beats another is nearer at the candidate too. So the nearest there are tried as beaters, in turn.
    """
    k, beaten, lead, classes, nearness = election.k, contest.beaten, contest.lead, contest.classes, contest.nearness
    total, n_classes, sign = beaten[-1], len(election.is_wanted), -1.0 if election.only_clear else 1.0
    for line in range(len(beaten)):
        beaten[line, :count] = 0
    for first in range(2 * k + 4):
        if first >= count - 1:
            break
        best = first
        for i in range(first + 1, count):
            best = i if nearness[i] > nearness[best] else best
        _swap(contest, first, best, n_corners)
        label, others = classes[first], slice(first + 1, count)
        for corner in range(n_corners):
            contest.shifts[corner] = contest.columns[corner, first]
        leads, errors, references = lead[others], contest.error[others], contest.reference[others]
        own_error, own_reference = contest.error[first], contest.reference[first]
        for i in range(len(leads)):
            leads[i] = references[i] - own_reference + sign * (errors[i] + own_error)
        add_rises(pieces, boxes, relaxed, contest.columns, first + 1, 1.0, contest.shifts, leads)
        boxes.work[0] += 0.1 + (n_corners + 8) * len(leads) / 3_000

        by_class, by_all, decisive, n_dropped = beaten[label, others], total[others], _decisive(election, label), 0
        for i in range(len(leads)):
            by_class[i] += leads[i] < 0
            by_all[i] += leads[i] < 0
            n_dropped += (by_class[i] >= decisive) | (by_all[i] >= k)
        if first >= k - 1 and count > 10 * k and n_dropped < _FEW_DROPPED * count:
            break
        if n_dropped > _MANY_DROPPED * count:
            n_kept = n_wanted = 0
            for i in range(count):
                contest.kept[n_kept] = i
                n_kept += (beaten[label, i] < decisive) & (total[i] < k)
            count = n_kept
            _keep(contest, count, n_corners)
            for i in range(count):
                n_wanted += election.is_wanted[classes[i]]
            if n_wanted * n_classes < k:
                return 0

    n_kept = 0
    for i in range(count):
        contest.kept[n_kept], has_say = i, total[i] < k
        for label in range(n_classes):
            has_say &= beaten[label, i] < _decisive(election, label)
        n_kept += has_say
    count = n_kept
    _keep(contest, count, n_corners)
    for label in range(n_classes):
        contest.votes[1, label] = _most_votes(election, contest, count, label, True)
        contest.votes[0, label] = k - _most_votes(election, contest, count, label, False)
    contest.members[:] = ZERO
    for row in contest.rows[:count]:
        contest.members[row >> 6] |= bit(row)
    return count if _may_win(election, contest, True) else 0


@inner
def _swap(contest: Contest, one: int, other: int, n_corners: int) -> None:
    for numbers in (contest.error, contest.reference, contest.nearness):
        numbers[one], numbers[other] = numbers[other], numbers[one]
    for labels in (contest.rows, contest.classes):
        labels[one], labels[other] = labels[other], labels[one]
    for column in contest.columns[:n_corners]:
        column[one], column[other] = column[other], column[one]
    for line in contest.beaten:
        line[one], line[other] = line[other], line[one]


@inner
def _keep(contest: Contest, count: int, n_corners: int) -> None:
    kept = contest.kept[:count]
    for numbers in (contest.error, contest.reference, contest.nearness):
        _pick(numbers, kept)
    for labels in (contest.rows, contest.classes):
        _pick(labels, kept)
    for corner in range(n_corners):
        _pick(contest.columns[corner], kept)
    for line in range(len(contest.beaten)):
        _pick(contest.beaten[line], kept)


@inline
def _pick(entries: Array, kept: Ints) -> None:
    for i in range(len(kept)):
        entries[i] = entries[np.uint64(kept[i])]


@inner
def _most_votes(election: Election, contest: Contest, count: int, label: int, is_of_it: bool) -> int:
    """Of one class, or else of all the others. c of these rows can be in only if at most k − c others beat each."""
    k, tally = election.k, contest.tally
    tally[:] = 0
    for i in range(count):
        if (contest.classes[i] == label) == is_of_it:
            tally[contest.beaten[-1, i] - contest.beaten[label, i] if is_of_it else contest.beaten[label, i]] += 1
    most = n_rows = 0
    for n_beaters in range(k):
        n_rows += tally[n_beaters]
        most = max(most, min(n_rows, k - n_beaters))
    return most


@inner
def _may_win(election: Election, contest: Contest, is_wanted: bool) -> bool:
    """Whether a wanted class, or else an unwanted one, can win with `votes` in their bounds."""
    fewest, most = contest.votes[0], contest.votes[1]
    for label in range(len(most)):
        if election.is_wanted[label] == is_wanted:
            n_votes, is_ahead = 0, True
            for other in range(len(most)):
                cap = most[label] - np.int64(other < label)
                n_votes, is_ahead = n_votes + min(most[other], cap), is_ahead and fewest[other] <= cap
            if most[label] >= _decisive(election, label) or (is_ahead and n_votes >= election.k):
                return True
    return False


@inner
def _list_nearest(nearness: Floats, classes: Ints, is_wanted: Flags, side: int, top: Ints) -> int:
    """Fill `top` with the nearest rows: wanted ones if `side` is 1, others if 0, and else any. Return how many."""
    count, last = 0, -np.inf
    for i in range(len(nearness)):
        if nearness[i] > last and (side < 0 or is_wanted[classes[i]] == side):
            place = min(count, len(top) - 1)
            while place and nearness[top[place - 1]] < nearness[i]:
                top[place], place = top[place - 1], place - 1
            top[place], count = i, min(count + 1, len(top))
            last = nearness[top[-1]] if count == len(top) else last
    return count


@inner
def _outcome(election: Election, classes: Ints, error: Floats, nearness: Floats, contest: Contest) -> tuple[int, float]:
    """Whether a wanted class wins at a point: CERTAIN, POSSIBLE by a tie, or else PAUSED. Also, its lead."""
    k, top, votes = election.k, contest.top, contest.votes
    count, largest = _list_nearest(nearness, classes, election.is_wanted, -1, top), 0.0
    for place in range(count):
        largest = max(largest, error[top[place]])
    last_in = nearness[top[min(count, k) - 1]] - largest
    first_out = -np.inf  # the most that a row beyond the first k can be
    votes[:] = 0
    for i in range(len(nearness)):
        if nearness[i] + error[i] >= last_in:
            votes[1, classes[i]] += 1
            is_in = False
            for place in range(min(count, k)):
                is_in |= top[place] == i
            first_out = first_out if is_in else max(first_out, nearness[i] + error[i])
    n_sure = 0
    for i in top[: min(count, k)]:
        votes[0, classes[i]] += nearness[i] - error[i] > first_out
        n_sure += nearness[i] - error[i] > first_out
    for label in range(votes.shape[1]):
        votes[1, label] = min(votes[1, label], k - n_sure + votes[0, label])
    if _may_win(election, contest, True):
        return POSSIBLE if _may_win(election, contest, False) else CERTAIN, 0.0
    lead, n_needed = 0.0, max(1, (k + 1) // 2 if votes.shape[1] == 2 else (k + 2) // 3)
    for side in range(2):
        some = top[: n_needed if side else k + 1 - n_needed if votes.shape[1] == 2 else n_needed]
        found = _list_nearest(nearness, classes, election.is_wanted, side, some)
        if found:
            lead += (2 * side - 1) * nearness[some[found - 1]]
    return PAUSED, lead


@inner
def _aim_at_wanted_rows(
    sums: SumTables, pieces: Pieces, boxes: Boxes, relaxed: Relaxation, election: Election, contest: Contest, count: int
) -> None:
    """Make the linear function the mean nearness of the nearest wanted rows, less that of the nearest others."""
    relaxed.slopes[:] = 0.0
    relaxed.levels[:] = 0.0
    top = contest.top[: election.k // 2 + 1]
    for side in range(2):
        found = _list_nearest(contest.nearness[:count], contest.classes, election.is_wanted, side, top)
        for place in range(found):
            row, weight = contest.rows[top[place]], (2 * side - 1) / found
            for j in boxes.movers[: boxes.n_movers[0]]:
                relaxed.slopes[j] += weight * sums.slope[j, row]
                for k in range(boxes.first[j], boxes.stop[j]):
                    relaxed.levels[k] += weight * sums.constants[pieces.row[k], row]


@inner
def _score(boxes: Boxes, relaxed: Relaxation, election: Election, contest: Contest, count: int) -> float:
    """Each mover scores how far it can move a wanted row against the nearest others, on average. Return their sum."""
    top, total = contest.top[: election.k // 2 + 1], 0.0
    found = _list_nearest(contest.nearness[:count], contest.classes, election.is_wanted, 0, top)
    for m, j in enumerate(boxes.movers[: boxes.n_movers[0]]):
        boxes.scores[j] = 0.0
        for corner in range(relaxed.first_corner[m], relaxed.first_corner[m + 1]):
            column, spread, n_pairs = contest.columns[corner], 0.0, 0
            for i in range(count):
                if election.is_wanted[contest.classes[i]]:
                    for place in range(found):
                        spread, n_pairs = spread + abs(column[i] - column[top[place]]), n_pairs + 1
            boxes.scores[j] = max(boxes.scores[j], spread / max(n_pairs, 1))
        total += boxes.scores[j]
    return total


@compiled
def bring_rows_home(
    sums: SumTables, pieces: Pieces, boxes: Boxes, election: Election, contest: Contest, slack: float, order: Ints
) -> None:
    """`slack` is that of the sums anywhere in the space."""
    spot, nearness, trial = boxes.candidate, contest.nearness, contest.lead
    copy(boxes.base, nearness)
    add_terms(sums, pieces, boxes, spot, 1.0, nearness)
    for row in range(len(nearness)):
        contest.error[row] = slack * election.row_reach[row] + election.slack_of_squares
    for j in order:
        if spot.piece[j] != HOME:
            copy(nearness, trial)
            add_way_home(sums, pieces, spot, j, trial)
            if _outcome(election, election.row_class, contest.error, trial, contest)[0] == CERTAIN:
                spot.piece[j] = HOME
                copy(trial, nearness)
