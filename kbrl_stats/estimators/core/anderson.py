"""Anderson mixing: the next iterate is the mix of recent ones with the least residual."""

import numpy as np

from kbrl_stats.arrays import Floats
from kbrl_stats.smoothing.compiled import compiled_helper

DEPTH = 12
_LARGE = 500_000  # states, from which a long history no longer fits in any cache
_CHUNK = 2048  # entries worked on while in the nearest cache


class Mixer:
    """The history of one iteration x ↦ g(x).

    Differences are kept in single precision, each scaled to its residual: they only propose
    iterates, so their rounding never reaches the answer.
    """

    def __init__(self, size: int) -> None:
        depth = DEPTH if size < _LARGE else DEPTH // 2
        history = np.empty((2, depth, size), dtype=np.float32)
        self.state = (history, np.empty((2, size)), np.empty((2, depth + 1, depth)))
        self._steps = 0

    def restart(self) -> None:
        self._steps = 0

    def advance(self, values: Floats, image: Floats, shift: float, spread: float) -> Floats:
        """The iterate after `values`, given g = image − shift and a residual of about `spread`."""
        self._steps += 1
        result = np.empty(len(values))
        mix_into(*self.state, self._steps - 1, values, image, shift, 1 / spread, result)
        return result


@compiled_helper
def mix_into(
    history: Floats,
    previous: Floats,
    normal: Floats,
    steps: int,
    values: Floats,
    image: Floats,
    shift: float,
    unit: float,
    result: Floats,
) -> None:
    """One step, after `steps` others, on a Mixer's state. `result` may be `values`.

    `normal[0]` is the Gram matrix above the right-hand side, and `normal[1]` is room to solve them.
    """
    depth, size, gram = history.shape[1], len(values), normal[0]
    used, slot = min(steps, depth), (steps - 1) % depth
    last_residual, last_image, newest, right = previous[0], previous[1], gram[slot], gram[depth]
    residual_change, image_change = history[0, slot], history[1, slot]
    for k in range(used):
        newest[k] = right[k] = 0.0
    for start in range(0, size, _CHUNK):
        first, stop = np.uint64(start), np.uint64(min(start + _CHUNK, size))
        for i in range(first, stop):
            residual = image[i] - values[i] - shift
            residual_change[i] = (residual - last_residual[i]) * unit
            image_change[i] = (image[i] - shift - last_image[i]) * unit
            last_residual[i], last_image[i] = residual, image[i] - shift
        for k in range(used):
            older, with_change, with_residual = history[0, k], 0.0, 0.0
            for i in range(first, stop):
                with_change += np.float64(older[i]) * residual_change[i]
                with_residual += older[i] * last_residual[i]
            newest[k] += with_change
            right[k] += with_residual
    _least_squares(gram, slot, used, normal[1])
    for start in range(0, size, _CHUNK):
        first, stop = np.uint64(start), np.uint64(min(start + _CHUNK, size))
        for i in range(first, stop):
            result[i] = last_image[i]
        for k in range(used):
            change, weight = history[1, k], normal[1, depth, k]
            for i in range(first, stop):
                result[i] -= weight * change[i]


@compiled_helper
def _least_squares(gram: Floats, slot: int, used: int, matrix: Floats) -> None:
    """Solve by elimination into the last row of `matrix`, leaving out columns that add nothing.

    The Gram matrix's row `slot` is new, and is first copied to its column.
    """
    mix = matrix[-1]
    for k in range(used):
        gram[k, slot] = gram[slot, k]
        mix[k] = gram[-1, k]
        for column in range(used):
            matrix[k, column] = gram[k, column]
    for k in range(used):
        if not matrix[k, k] > 1e-11 * gram[k, k]:
            matrix[k, k] = np.inf
        for row in range(k + 1, used):
            factor = matrix[row, k] / matrix[k, k]
            mix[row] -= factor * mix[k]
            for column in range(k + 1, used):
                matrix[row, column] -= factor * matrix[k, column]
    for k in range(used - 1, -1, -1):
        for column in range(k + 1, used):
            mix[k] -= matrix[k, column] * mix[column]
        mix[k] /= matrix[k, k]
