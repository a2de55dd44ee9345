"""Files of named arrays, read whole or mapped."""

from pathlib import Path

import numpy as np
import pytest
from catalogue import seeded
from hypothesis import given
from hypothesis import strategies as st

from recbole_mm import UserError
from recbole_mm.io.arrays import reading_arrays, write_arrays
from recbole_mm.io.domains import MAIN

FILE = Path("arrays.npz")
LARGE = np.arange(60_000, dtype=np.float32).reshape(-1, 3)

names = st.text("abé商/", min_size=1, max_size=40)
forms = st.tuples(st.sampled_from([(), (0, 3), (5,), (70_000,), (300, 250)]), st.sampled_from("?bhqfd"), st.booleans())


def read(mapped):
    with reading_arrays(FILE, mapped) as arrays:
        return dict(arrays)


@seeded
@given(st.dictionaries(names, forms, min_size=1, max_size=4))
def test_mapped_arrays_equal_the_read_and_the_written_ones(forms):
    rng, written = np.random.default_rng(0), {}
    for name, (shape, dtype, is_transposed) in forms.items():
        array = np.array(rng.integers(0, 100, shape), dtype)
        written[name] = array.T if is_transposed else array
    write_arrays(FILE, {MAIN: written})
    with np.load(FILE) as by_numpy:
        for found in (read(mapped=True), read(mapped=False), by_numpy):
            assert list(found) == list(written)
            for name, array in written.items():
                np.testing.assert_array_equal(found[name], array, strict=True)
    for array in read(mapped=True).values():
        is_mapped = isinstance(array.base, np.ndarray) and isinstance(array.base.base, np.memmap)
        assert array.flags.aligned and (is_mapped or array.size < 1000 or isinstance(array.base, np.memmap))


def test_changing_a_mapped_array_leaves_the_file_as_it_is():
    write_arrays(FILE, {MAIN: {"large": LARGE}})
    read(mapped=True)["large"][:] = 0
    assert np.array_equal(read(mapped=False)["large"], LARGE)


def test_a_mapped_array_outlasts_the_writing_of_a_new_file():
    write_arrays(FILE, {MAIN: {"large": LARGE}})
    before = read(mapped=True)["large"]
    write_arrays(FILE, {MAIN: {"large": -LARGE[:5]}})
    assert np.array_equal(before, LARGE)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_numpys_own_files_open_as_mapped_too(save):
    save(FILE, large=LARGE, transposed=LARGE.T)
    found = read(mapped=True)
    assert np.array_equal(found["large"], LARGE) and np.array_equal(found["transposed"], LARGE.T)


@pytest.mark.parametrize("mapped", [False, True])
def test_a_file_that_is_cut_short_is_reported(mapped):
    write_arrays(FILE, {MAIN: {"small": np.arange(3), "large": LARGE}})
    whole = FILE.read_bytes()
    for size in (0, 3, 100, len(whole) // 2, len(whole) - 1):
        FILE.write_bytes(whole[:size])
        with pytest.raises(UserError, match=r"arrays\.npz is damaged"):
            read(mapped)


@pytest.mark.parametrize("mapped", [False, True])
def test_a_changed_byte_is_reported_or_changes_no_value(mapped):
    write_arrays(FILE, {MAIN: {"large": LARGE}})
    whole, n_reported = FILE.read_bytes(), 0
    for position in (*range(200), len(whole) // 2, *range(-170, 0)):  # the headers, the data and the archive's index
        changed = bytearray(whole)
        changed[position] ^= 0x41
        FILE.write_bytes(changed)
        try:
            with reading_arrays(FILE, mapped) as arrays:
                found = arrays["large"]
        except UserError as error:
            n_reported += "is damaged" in str(error)
        else:
            assert np.array_equal(found, LARGE), position
    assert n_reported > 200
