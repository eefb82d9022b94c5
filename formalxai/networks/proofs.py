"""A network in a certificate: its plain form, and the search that writes down each box that it visits."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from formalxai import checker
from formalxai.data.schema import Schema
from formalxai.models.decisions import NO_MARGIN, Goal
from formalxai.models.rounding import UNDERFLOW, UNREACHABLE, slack_of_softmax
from formalxai.networks.bounds import UNTUNED, Aims, Wiring
from formalxai.networks.model import Layer, Network
from formalxai.networks.splitter import NetworkSplitter
from formalxai.oracles.knots import wanted_knots
from formalxai.oracles.plain_form import PlainForm, form_without_terms, plain_rule, with_terms
from formalxai.oracles.proof_log import Bound, Cut, ProofLog, Switch, ValueSet
from formalxai.runtime.arrays import Array
from formalxai.splitting.boxes import EMPTY, FULL, PAUSED
from formalxai.splitting.pieces import CutBox, SumTables

_VISITS_AT_ONCE, _WRITING = 20, 50  # and the microseconds that each takes


def network_form(model: Network, schema: Schema) -> PlainForm:
    *hidden, last = model.layers
    rule = plain_rule(model, len(last.bias))
    form = form_without_terms(model, schema, rule, np.zeros(len(last.bias)))
    of_the_rule, form = form["slack"], with_terms(form, model, _by_neuron)
    # The plain form's margins are the rule's. One to which nothing adds is a neuron without weights.
    pick = np.eye(len(last.bias), len(last.bias) + 1)[:, rule.margins]
    last = last._replace(**{name: part @ pick for name, part in last._asdict().items() if name != "roundings"})
    layers = [_written(layer, model.unit) for layer in (*hidden, last)]
    layers[-1]["slack"] = [own + slack_of_softmax(model.unit) for own in layers[-1]["slack"]]
    network = {"bias": model.intercept.tolist(), "slack": model.slack_constant + UNDERFLOW, "layers": layers}
    return form | {"slack": of_the_rule, "network": network}


def _by_neuron(numbers: list[float]) -> dict[str, float]:
    return {str(neuron): number for neuron, number in enumerate(numbers) if number}


def _written(layer: Layer, unit: float) -> dict[str, Any]:
    entry = {"weights": layer.weights.T.tolist(), "bias": layer.bias.tolist(), "share": layer.share(unit)}
    if not np.allclose(layer.size_weights, np.abs(layer.weights), rtol=0, atol=0):
        entry["sizes"] = layer.size_weights.T.tolist()
    return entry | {"slack": layer.slack(np.zeros(len(layer.weights)), unit).tolist()}


def checkers_aims(model: Network, log: ProofLog) -> Aims:
    """The log's gaps, over the model's own margins. No point is certain to meet them."""
    count = len(model.layers[-1].bias)
    margins = [*plain_rule(model, count).margins, NO_MARGIN]
    gaps = [
        np.broadcast_to(Goal(margins[gap.plus], margins[gap.minus], 0, 0).gap(np.eye(count)), count) for gap in log.gaps
    ]
    low = np.array([-log.constant(gap) / checker.ONE for gap in log.gaps])
    # A margin that is always 0 has the link's slack there too.
    low = np.nextafter(low - slack_of_softmax(model.unit), -np.inf)
    return Aims(np.array(gaps, float), low, np.full(len(low), 10 * UNREACHABLE))


class _Kept(NamedTuple):
    """What a box has of one feature: some pieces, each with its range."""

    feature: int
    pieces: Array
    low: Array
    high: Array


class LoggingSplitter(NetworkSplitter):
    """It goes depth first, and looks at the box before and after each visit. The log is filled once none is left."""

    def __init__(self, sums: SumTables, cut: CutBox, wiring: Wiring, aims: Aims, model: Network, log: ProofLog) -> None:
        super().__init__(sums, cut, wiring, aims, depth_first=True)
        self._model, self._log = model, log
        self._steps: list[tuple[Bound | Switch | None, list[_Kept]]] = []  # None is a cut

    def run(self, microseconds: float) -> int:
        for count in range(1, _VISITS_AT_ONCE + 1):
            n_waiting, before = int(self.boxes.queue.n_waiting[0]), self._next_box()
            if (status := super().run(0.0)) not in (EMPTY, FULL):
                self._steps += self._what_was_done(before, int(self.boxes.queue.n_waiting[0]) - n_waiting + 1)
            self.boxes.work[0] = count * (self.boxes.work[0] + _WRITING)
            if status != PAUSED:
                break
        if status == EMPTY:
            self._write()
        return status

    def _next_box(self) -> Array:
        return np.array(self.boxes.queue.boxes[self.boxes.queue.slots[0]].view(float))

    def _what_was_done(self, before: Array, n_parts: int) -> Iterator[tuple[Bound | Switch | None, list[_Kept]]]:
        in_hand, neurons = self.boxes.box.view(float), self.neurons
        if (kept := self._narrowed(before, in_hand)) or not n_parts:
            yield self._bound(before[2 * len(self.boxes.low) :]), kept if n_parts else []
        if n_parts == 2 and (halved := self._narrowed(in_hand, self._next_box())):
            yield None, halved
        elif n_parts == 2:
            yield Switch(int(np.flatnonzero(neurons.switch != self._switches(before))[0])), []

    def _switches(self, box: Array) -> Array:
        first = 2 * len(self.boxes.low) + len(self.neurons.tuning)
        return box[first : first + len(self.neurons.switch)]

    def _bound(self, notes_before: Array) -> Bound:
        neurons, prices, count = self.neurons, self.relaxed.prices.tolist(), len(self.neurons.tuning)
        if not neurons.is_bounded[0]:  # the budget alone has ruled it out
            return Bound(weights=[0.0] * len(self.aims.low), prices=prices)
        switch, tuning = notes_before[count : 2 * count], neurons.tuning
        is_open = (neurons.lower[:count] < 0) & (neurons.upper[:count] > 0)
        is_tuned = np.where(switch == 0, is_open & (neurons.worth[:count] < 0) & (tuning != UNTUNED), tuning != 0)
        slopes = [(neuron, float(tuning[neuron])) for neuron in np.flatnonzero(is_tuned).tolist()]
        return Bound(weights=neurons.weight.tolist(), prices=prices, slopes=slopes)

    def _narrowed(self, box: Array, part: Array) -> list[_Kept]:
        """The features of which a part has less than its box."""
        count, feature = len(self.boxes.low), self.cut.feature
        low, high = part[: 2 * count].reshape(2, -1)
        differs = (box[: 2 * count] != part[: 2 * count]).reshape(2, -1).any(axis=0)
        kept = {j: np.flatnonzero((feature == j) & (low <= high)) for j in set(feature[differs].tolist())}
        return [_Kept(j, pieces, low[pieces], high[pieces]) for j, pieces in sorted(kept.items())]

    def _write(self) -> None:
        in_numbers = self._unbending([kept for _, sets in self._steps for kept in sets])
        for step, sets in self._steps:
            values = [self._values(kept, in_numbers.get(kept.feature)) for kept in sets]
            self._log.steps.append(Cut(*values) if step is None else step._replace(keep=values) if values else step)  # type: ignore[call-arg]

    def _values(self, kept: _Kept, in_numbers: dict[float, float] | None) -> ValueSet:
        cut, j, (low, high) = self.cut, kept.feature, kept[2:]
        first, last = cut.first[kept.pieces], cut.last[kept.pieces]
        if in_numbers is not None:
            low, beyond = (np.array([in_numbers[x] for x in own.tolist()]) for own in (low, np.nextafter(high, np.inf)))
            high = np.nextafter(beyond, -np.inf)
        low = np.where(kept.low > cut.pieces.low[kept.pieces], np.maximum(low, first), first)
        high = np.where(kept.high < cut.pieces.high[kept.pieces], np.minimum(high, last), last)
        if in_numbers is not None:
            steps, outside = cut.steps.of(j), np.append(np.nextafter(low, -np.inf), np.nextafter(high, np.inf))
            ends = np.concatenate([*steps.inward(low, high), *steps.inward(outside, outside)])
            wanted_knots(self._log.memo)[j].update(ends[(self._least(j) <= ends) & (ends <= self._most(j))].tolist())
        ranges = zip(low[low <= high].tolist(), high[low <= high].tolist(), strict=True)
        return ValueSet(j, tuple(ranges), missing=bool(np.isnan(first).any()))

    def _least(self, feature: int) -> float:
        return float(np.nanmin(self.cut.first[self.cut.feature == feature]))

    def _most(self, feature: int) -> float:
        return float(np.nanmax(self.cut.last[self.cut.feature == feature]))

    def _unbending(self, sets: list[_Kept]) -> dict[int, dict[float, float]]:
        """By bent feature and by end of a range, the least number that is bent to at least that. Cells get knots."""
        cut, levels = self.cut, defaultdict[int, set[float]](set)
        for kept in sets:
            levels[kept.feature].update(kept.low.tolist(), np.nextafter(kept.high, np.inf).tolist())
        found = {}
        for j, bend in self._model.bends.items():
            ends = np.append(cut.first[cut.feature == j], cut.last[cut.feature == j])
            if len(ends := ends[~np.isnan(ends)]):
                wanted_knots(self._log.memo)[j].update(ends.tolist())
                numbers = bend.first_reaching(np.array(sorted(levels[j])), ends.min(), ends.max())
                found[j] = dict(zip(sorted(levels[j]), numbers.tolist(), strict=True))
        return found
