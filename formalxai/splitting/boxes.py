"""The boxes of a search that splits inputs: the one in hand, and those that wait.

A box keeps a range of each piece, which is empty once the piece is ruled out. Its *movers* are the features that have
pieces. Over whole ranges a prediction changes as soon as a few features are free, so movers are few, and halving their
ranges soon makes any bound tight (Wang, Pei, Whitehouse, Yang and Jana, arXiv:1804.10829).
"""

from typing import NamedTuple

import numpy as np

from formalxai.data.steps import float_beside, multiple_beside
from formalxai.runtime.arrays import Array, Flags, Floats, Ints, WordMatrix, Words
from formalxai.runtime.compiling import compiled, inline, inner
from formalxai.runtime.records import record
from formalxai.splitting.pieces import Pieces, SumTables

# What a kernel returns. CERTAIN and POSSIBLE are said of the `candidate`.
EMPTY, PAUSED, FULL, CERTAIN, POSSIBLE = range(5)
HOME = -1  # in place of a piece

_FIRST_SLOTS = 64
_BEST_FIRST_BYTES = 48 << 20  # with more than these waiting, the search goes depth first


@record
class Spot(NamedTuple):
    """A point, by the piece and the number of each mover."""

    piece: Ints
    number: Floats


@record
class Queue(NamedTuple):
    """A binary heap of boxes. The `slots` beyond `n_waiting` are free."""

    boxes: WordMatrix
    slots: Ints
    keys: Floats  # by slot; the highest comes first
    n_waiting: Ints
    best_first_up_to: int


@record
class Boxes(NamedTuple):
    """A field that is one number is an array of one, so that kernels can set it."""

    box: Words  # the one in hand. The next three are parts of it
    low: Floats  # by piece
    high: Floats
    notes: Floats  # what a family hands down from a box to its halves
    queue: Queue
    movers: Ints
    n_movers: Ints
    first: Ints  # by feature, its pieces
    stop: Ints
    base: Floats  # the sums without the terms of the movers
    scores: Floats  # by feature, what splitting it promises
    candidate: Spot
    work: Floats  # microseconds


def new_boxes(pieces: Pieces, n_sums: int, n_notes: int, *, depth_first: bool) -> Boxes:
    count, width = len(pieces.row), len(pieces.size)
    box = np.zeros(2 * count + n_notes)
    movers, first, stop = np.zeros((3, width), np.int64)
    queue = Queue(
        boxes=np.empty((_FIRST_SLOTS, len(box)), np.uint64),
        slots=np.arange(_FIRST_SLOTS),
        keys=np.empty(_FIRST_SLOTS),
        n_waiting=np.zeros(1, np.int64),
        best_first_up_to=0 if depth_first else _BEST_FIRST_BYTES // (box.nbytes + 16),
    )
    return Boxes(
        box=box.view(np.uint64),
        low=box[:count],
        high=box[count : 2 * count],
        notes=box[2 * count :],
        queue=queue,
        movers=movers,
        n_movers=np.zeros(1, np.int64),
        first=first,
        stop=stop,
        base=np.empty(n_sums),
        scores=np.zeros(width),
        candidate=new_spot(width),
        work=np.zeros(1),
    )


def new_spot(width: int) -> Spot:
    return Spot(np.full(width, HOME), np.zeros(width))


def with_more_room(boxes: Boxes) -> Boxes:
    queue, count = boxes.queue, len(boxes.queue.slots)
    stored = np.empty((2 * count, len(boxes.box)), np.uint64)
    stored[:count] = queue.boxes
    slots, keys = np.append(queue.slots, count + np.arange(count)), np.resize(queue.keys, 2 * count)
    return boxes._replace(queue=queue._replace(boxes=stored, slots=slots, keys=keys))


@compiled
def begin(sums: SumTables, pieces: Pieces, boxes: Boxes, is_second: Flags, notes: Floats) -> None:
    """Let one box wait, which has each feature's pieces from the first box of `pieces`, or else from the second."""
    count = 0
    copy(sums.at_home, boxes.base)
    for j in range(len(is_second)):
        start = pieces.start[np.int64(is_second[j])]
        boxes.first[j], boxes.stop[j], boxes.candidate.piece[j] = start[j], start[j + 1], HOME
        if start[j] < start[j + 1]:
            boxes.movers[count] = j
            count += 1
            add_term(sums, j, sums.home_row[j], sums.home_number[j], -1.0, boxes.base)
    boxes.n_movers[0], boxes.queue.n_waiting[0] = count, 0
    copy(pieces.low, boxes.low)
    copy(pieces.high, boxes.high)
    copy(notes, boxes.notes)
    put_back(boxes, 0.0)


@inline
def copy(source: Array, target: Array) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@inner
def add_term(sums: SumTables, feature: int, row: int, number: float, factor: float, totals: Floats) -> None:
    slope, constant, weight = sums.slope[feature], sums.constants[row], factor * number
    if row:
        for i in range(len(slope)):
            totals[i] += factor * constant[i]
    if number:
        for i in range(len(slope)):
            totals[i] += weight * slope[i]


@inner
def add_terms(sums: SumTables, pieces: Pieces, boxes: Boxes, spot: Spot, factor: float, totals: Floats) -> None:
    """Those of all movers."""
    for j in boxes.movers[: boxes.n_movers[0]]:
        add_term(sums, j, pieces.row[spot.piece[j]], spot.number[j], factor, totals)


@inner
def add_way_home(sums: SumTables, pieces: Pieces, spot: Spot, feature: int, totals: Floats) -> None:
    """What the sums gain if one feature of a point goes home."""
    add_term(sums, feature, pieces.row[spot.piece[feature]], spot.number[feature], -1.0, totals)
    add_term(sums, feature, sums.home_row[feature], sums.home_number[feature], 1.0, totals)


@inner
def slack_of_sums(sums: SumTables, boxes: Boxes) -> float:
    """The model's, over the box in hand."""
    slack = sums.slack_at_home
    for j in boxes.movers[: boxes.n_movers[0]]:
        largest = 0.0
        for k in range(boxes.first[j], boxes.stop[j]):
            if boxes.low[k] <= boxes.high[k]:
                largest = max(largest, -boxes.low[k], boxes.high[k])
        slack += sums.slack_slope[j] * (largest - abs(sums.home_number[j]))
    return slack


@inner
def beside(pieces: Pieces, feature: int, number: float, side: int) -> float:
    """The nearest number on one side that a feature can take."""
    bits = pieces.bits[feature]
    size, scale, start = pieces.size[feature], pieces.scale[feature], pieces.first_step[feature]
    return float_beside(multiple_beside(number, side, size, scale, bits, start), side, bits)


# The queue


@inline
def has_room(boxes: Boxes) -> bool:
    return bool(boxes.queue.n_waiting[0] < len(boxes.queue.slots))


@inner
def put_back(boxes: Boxes, key: float) -> None:
    """Let the box in hand wait. Going depth first, it comes before all others."""
    queue = boxes.queue
    place, slots, keys = queue.n_waiting[0], queue.slots, queue.keys
    if place > queue.best_first_up_to or (place and not queue.best_first_up_to):
        key = np.nextafter(keys[slots[0]], np.inf)
    slot = slots[place]
    copy(boxes.box, queue.boxes[slot])
    keys[slot] = key
    while place and keys[slots[(place - 1) // 2]] <= key:
        slots[place], place = slots[(place - 1) // 2], (place - 1) // 2
    slots[place] = slot
    queue.n_waiting[0] += 1


@inner
def take_next(boxes: Boxes) -> float:
    """Take the first box in hand, and return its key."""
    queue = boxes.queue
    count, slots, keys = queue.n_waiting[0] - 1, queue.slots, queue.keys
    taken, last, place = slots[0], slots[count], 0
    copy(queue.boxes[taken], boxes.box)
    while 2 * place + 1 < count:
        child = 2 * place + 1
        if child + 1 < count and keys[slots[child + 1]] > keys[slots[child]]:
            child += 1
        if keys[slots[child]] <= keys[last]:
            break
        slots[place], place = slots[child], child
    slots[place], slots[count], queue.n_waiting[0] = last, taken, count
    return float(keys[taken])


# Splitting


@inner
def best_to_split(boxes: Boxes) -> int:
    """Of the movers that have more than one value, that with the highest score, or -1."""
    best = -1
    for j in boxes.movers[: boxes.n_movers[0]]:
        n_ends = 0
        for k in range(boxes.first[j], boxes.stop[j]):
            n_ends += 2 if boxes.low[k] < boxes.high[k] else 1 if boxes.low[k] == boxes.high[k] else 0
        if n_ends > 1 and (best < 0 or boxes.scores[j] > boxes.scores[best]):
            best = j
    return best


@inner
def split(pieces: Pieces, boxes: Boxes, feature: int, key: float) -> None:
    """Let two halves of the box in hand wait.

    Where a change has a price of its own, staying is one half. Otherwise a number is cut at its middle, and anything
    else between its pieces.
    """
    first, stop, low, high = boxes.first[feature], boxes.stop[feature], boxes.low, boxes.high
    n_open, home, row, is_line, has_jump, least, greatest = 0, -1, -1, True, False, np.inf, -np.inf
    for k in range(first, stop):
        if low[k] <= high[k]:
            is_line &= n_open == 0 or pieces.row[k] == row
            has_jump |= pieces.is_change[k] and (pieces.most_changes < len(pieces.size) or low[k] == high[k] == 0)
            has_jump |= pieces.flat[k] > 0 and stop - first <= 3
            home = home if pieces.is_change[k] else k
            n_open, row, least, greatest = n_open + 1, pieces.row[k], min(least, low[k]), max(greatest, high[k])
    middle = min(least / 2 + greatest / 2, np.nextafter(greatest, -np.inf))
    last_below = beside(pieces, feature, middle, -1)
    first_above = beside(pieces, feature, np.nextafter(middle, np.inf), 1)

    for is_first in (False, True):
        stored, count = boxes.queue.boxes[boxes.queue.slots[boxes.queue.n_waiting[0]]].view(np.float64), 0
        put_back(boxes, key)
        lows, highs = stored[: len(low)], stored[len(low) :]
        for k in range(first, stop):
            if low[k] > high[k]:
                continue
            if has_jump and home >= 0:
                in_first = k == home
            elif not is_line or least == greatest:
                in_first = 2 * count < n_open
            elif low[k] <= middle < high[k]:
                in_first = is_first
                lows[k], highs[k] = (low[k], last_below) if is_first else (first_above, high[k])
            else:
                in_first = high[k] <= middle
            if in_first != is_first:
                lows[k], highs[k] = 1.0, 0.0
            count += 1
