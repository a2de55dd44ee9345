"""A sparse matrix that needs no SciPy, and the products that are taken with it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from recbole_mm.events.compiled import compiled, in_blocks
from recbole_mm.events.ragged import Ragged, offsets_of
from recbole_mm.events.top_k import largest

_ROWS_PER_BLOCK = 4096


@dataclass(frozen=True, eq=False)
class Table(Ragged):
    """Row r has `values` in the columns `items`."""

    values: np.ndarray

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "values", np.asarray(self.values, np.float32))

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """From a CSR matrix of SciPy."""
        return cls(matrix.indptr, matrix.indices, matrix.data)

    @classmethod
    def weighing(cls, lists: Ragged, values: np.ndarray) -> Self:
        return cls(lists.offsets, lists.items, values)

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The form in which compiled functions take it."""
        return self.offsets, self.items, self.values

    def scaled(self, factors: np.ndarray | float) -> Self:
        return replace(self, values=self.values * factors)

    def transposed(self, n_columns: int) -> Self:
        return self.grouped(self.items, self.owners, n_columns, values=self.values)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """`self @ vectors`, for dense float32 vectors."""
        return _times(*self.arrays, vectors)

    def add_product(self, right: "Table", out: np.ndarray) -> None:
        """Add `self @ right` to the dense `out`."""
        _add_product(*self.arrays, *right.arrays, out)

    def product_at(self, right: "Table", columns: np.ndarray, n_columns: int) -> np.ndarray:
        """The entries of `self @ right` at `columns` [rows, C], which are distinct in each row, or -1 for a zero."""
        return _product_at(*self.arrays, *right.arrays, columns, n_columns)

    def strongest_of_product(self, right: "Table", k: int) -> "Table":
        """Each row's k largest positive entries of the square `self @ right`, off its diagonal."""

        def of_rows(rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            return _strongest_of_product(*self.arrays, *right.arrays, rows.start, rows.stop, k)

        lengths, columns, values = zip(*in_blocks(of_rows, self.n_lists, _ROWS_PER_BLOCK), strict=True)
        return Table(offsets_of(np.concatenate(lengths)), np.concatenate(columns), np.concatenate(values))


@compiled
def add_row_product(
    items: np.ndarray,
    weights: np.ndarray,
    right_offsets: np.ndarray,
    right_columns: np.ndarray,
    right_values: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add one sparse row times a table to the dense row `out`. An item that the table has no row for adds nothing."""
    for entry, item in enumerate(items):
        if item < len(right_offsets) - 1:
            columns = right_columns[right_offsets[item] : right_offsets[item + 1]]
            values = right_values[right_offsets[item] : right_offsets[item + 1]]
            for link in range(len(columns)):
                out[columns[link]] += weights[entry] * values[link]


@compiled
def _add_product(
    offsets: np.ndarray,
    items: np.ndarray,
    weights: np.ndarray,
    right_offsets: np.ndarray,
    right_columns: np.ndarray,
    right_values: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(offsets) - 1):
        span = slice(offsets[row], offsets[row + 1])
        add_row_product(items[span], weights[span], right_offsets, right_columns, right_values, out[row])


@compiled
def _times(offsets: np.ndarray, items: np.ndarray, weights: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    result = np.zeros((len(offsets) - 1, vectors.shape[1]), np.float32)
    for row in range(len(result)):
        for entry in range(offsets[row], offsets[row + 1]):
            total, weight, vector = result[row], weights[entry], vectors[items[entry]]
            for axis in range(len(vector)):
                total[axis] += weight * vector[axis]
    return result


@compiled
def _product_at(
    offsets: np.ndarray,
    items: np.ndarray,
    weights: np.ndarray,
    right_offsets: np.ndarray,
    right_columns: np.ndarray,
    right_values: np.ndarray,
    columns: np.ndarray,
    n_columns: int,
) -> np.ndarray:
    result = np.zeros(columns.shape, np.float32)
    sums = np.zeros(n_columns, np.float32)  # only the asked columns are ever cleared or read
    for row in range(len(columns)):
        for column in columns[row]:
            sums[column] = 0
        span = slice(offsets[row], offsets[row + 1])
        add_row_product(items[span], weights[span], right_offsets, right_columns, right_values, sums)
        for place, column in enumerate(columns[row]):
            if column >= 0:
                result[row, place] = sums[column]
    return result


@compiled
def _strongest_of_product(
    offsets: np.ndarray,
    items: np.ndarray,
    weights: np.ndarray,
    right_offsets: np.ndarray,
    right_columns: np.ndarray,
    right_values: np.ndarray,
    start: int,
    stop: int,
    k: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    size = len(offsets) - 1
    lengths = np.zeros(stop - start, np.int64)
    columns, values = np.empty(len(lengths) * min(k, size), np.int32), np.empty(len(lengths) * min(k, size), np.float32)
    sums, reached, n_kept = np.zeros(size, np.float32), np.empty(size, np.int32), 0
    for row in range(start, stop):
        n_reached = 0
        for entry in range(offsets[row], offsets[row + 1]):
            for link in range(right_offsets[items[entry]], right_offsets[items[entry] + 1]):
                column, value = right_columns[link], weights[entry] * right_values[link]
                if column != row and value > 0:
                    if sums[column] == 0:
                        reached[n_reached] = column
                        n_reached += 1
                    sums[column] += value
        if n_reached > 0:
            # Only the columns that may be kept are put in order, so that the first of equal entries wins.
            found = reached[:n_reached]
            least = sums[found[largest(sums[found], k)[-1]]]
            contenders = np.sort(found[sums[found] >= least])
            for column in contenders[largest(sums[contenders], k)]:
                columns[n_kept], values[n_kept] = column, sums[column]
                n_kept += 1
            lengths[row - start] = min(k, n_reached)
            sums[found] = 0
    return lengths, columns[:n_kept].copy(), values[:n_kept].copy()
