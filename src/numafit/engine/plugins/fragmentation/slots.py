"""What free room is worth: the weighted number of pods of each kind that it could still take.

Rooms and needs are arrays with a row for each resource: CPU, memory, then any others.
"""

import numpy as np

from numafit.engine.search.index.arrays import Floats

HEAVIEST = 2.0**34  # times the most slots of every kind, it is still a whole number that a float holds exactly
_MOST_SLOTS = 4096  # where a request is tiny, or memory is unknown
_LATER_SHARE = 0.35
_TABLE_SIZE = 1 << 18
_OTHER_LEVELS = 8


def slots(needs: Floats, rooms: Floats) -> Floats:
    """How many more pods fit, by kind and room."""
    return _slots(_per_unit(needs), rooms)


class SlotValue:
    """Its weights are whole numbers, so a sum is the same in any order, for one room as among thousands."""

    def __init__(self, needs: Floats, weights: Floats, beside: Floats) -> None:
        """`beside[r, d]` is how much of resource r goes with each unit of device d."""
        # Part of a plain kind's weight is for the slots that remain once the room's free devices have found pods.
        # So a pod that is greedy for its device spoils a slot when it comes, and not only when the cell fills up.
        plain = ~needs[beside.any(axis=0)].any(axis=0) & beside.any()
        later = np.floor(weights * _LATER_SHARE) * plain
        self._per_unit, self._weights = _per_unit(needs), weights - later
        self._later_per_unit, self._later_weights = self._per_unit[:, plain], later[plain]
        self._beside = beside[:, :, None]

    def worth(self, rooms: Floats) -> Floats:
        worth: Floats = self._weights @ _slots(self._per_unit, rooms)
        if len(self._later_weights):
            left = np.maximum(rooms - (self._beside * rooms).max(axis=1), 0)
            worth += self._later_weights @ _slots(self._later_per_unit, left)
        return worth

    def loss(self, rooms: Floats, taken: Floats) -> Floats:
        count = rooms.shape[1]
        worth = self.worth(np.concatenate([rooms, np.maximum(rooms - taken, 0)], axis=1))
        return worth[:count] - worth[count:]


class TabulatedSlotValue(SlotValue):
    """Keeps the worth of rooms on a grid, each worked out when first met. It trades a little accuracy for speed."""

    def __init__(self, needs: Floats, weights: Floats, beside: Floats, largest: Floats) -> None:
        super().__init__(needs, weights, beside)
        # Steps are powers of two, of cores and of bytes, so that round requests fall on the grid.
        steps = np.maximum(1, _power_of_two(largest / _OTHER_LEVELS))
        levels = np.sqrt(_TABLE_SIZE / np.prod(largest[2:] // steps[2:] + 1))
        steps[:2] = 1000 * _power_of_two(largest[0] / 1000 / levels), _power_of_two(largest[1] / levels)
        self._steps, self._top = steps[:, None], (largest // steps)[:, None]
        self._per_step = 1 / self._steps
        sizes = np.cumprod([1.0, *(self._top[:, 0] + 1)])
        self._strides, self._table = sizes[:-1], np.full(int(sizes[-1]), -1.0)

    def loss(self, rooms: Floats, taken: Floats) -> Floats:
        levels = rooms + 0.5  # as in _slots
        levels *= self._per_step
        np.minimum(np.floor(levels, out=levels), self._top, out=levels)
        # In whole steps, so that a small pod does not merely seek the rooms where it crosses no line of the grid.
        after = np.maximum(levels - np.rint(taken * self._per_step), 0)
        worth, count = self._look_up(np.concatenate([levels, after], axis=1)), rooms.shape[1]
        return worth[:count] - worth[count:]

    def _look_up(self, levels: Floats) -> Floats:
        index = (self._strides @ levels).astype(np.intp)
        worth: Floats = self._table.take(index)
        (missing,) = (worth < 0).nonzero()
        if len(missing):
            # Of the rooms that share an entry, only the last to mark it is worked out.
            entries, marks = index.take(missing), -1.0 - missing
            self._table[entries] = marks
            new = missing.compress(self._table.take(entries) == marks)
            self._table[index.take(new)] = self.worth(levels.take(new, axis=1) * self._steps)
            worth = self._table.take(index)
        return worth


def _per_unit(needs: Floats) -> Floats:
    per_unit: Floats = np.divide(1, needs, out=np.full(needs.shape, np.inf), where=needs > 0)
    return per_unit[:, :, None]


def _slots(per_unit: Floats, rooms: Floats) -> Floats:
    # Amounts are whole numbers, so the half absorbs the reciprocal's rounding.
    fitting: Floats = (per_unit * (rooms + 0.5)[:, None, :]).min(axis=0, initial=_MOST_SLOTS)
    return np.floor(fitting, out=fitting)


def _power_of_two(least: Floats) -> Floats:
    power: Floats = np.exp2(np.ceil(np.log2(least)))
    return power
