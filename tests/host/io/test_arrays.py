import gzip
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

from cimcs import InputError
from cimcs.io.arrays import inspect_matrix, read_array, write_array
from cimcs.io.atomic import write_atomically

DENSE = np.array([[1.0, 0, 2], [0, 3 + 1j, 0]])
SPARSE = scipy.sparse.csc_array(DENSE)


def save_mat_73(path, **variables):
    """The layout of MATLAB's `save -v7.3`: HDF5 behind a 512-byte header."""

    def to_complex_pairs(values):
        return np.rec.fromarrays([values.real, values.imag], names="real,imag")

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            if scipy.sparse.issparse(value):
                group = file.create_group(name)
                group.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
                group["data"] = to_complex_pairs(value.data)
                group["ir"], group["jc"] = np.uint64(value.indices), np.uint64(value.indptr)
            elif isinstance(value, str):
                file[name] = np.uint16([list(map(ord, value))]).T
            else:
                file[name] = to_complex_pairs(value.T)
            file[name].attrs["MATLAB_class"] = np.bytes_("char" if type(value) is str else "double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


WRITERS = {
    "a.npy": lambda path: np.save(path, np.asfortranarray(DENSE)),
    "a.npz": lambda path: np.savez(path, anything=DENSE),
    "sparse.npz": lambda path: scipy.sparse.save_npz(path, SPARSE),
    "a.MAT": lambda path: scipy.io.savemat(path, {"A": DENSE}),
    "sparse.mat": lambda path: scipy.io.savemat(path, {"A": SPARSE}),
    "a73.mat": lambda path: save_mat_73(path, A=DENSE),
    "sparse73.mat": lambda path: save_mat_73(path, A=SPARSE),
    "a.mtx": lambda path: scipy.io.mmwrite(path, DENSE),
    "sparse.mtx": lambda path: scipy.io.mmwrite(path, SPARSE),
    "a.txt": lambda path: np.savetxt(path, DENSE),
}


@pytest.mark.parametrize("name", WRITERS)
def test_read_array_each_format_returns_same_matrix(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    assert_array_equal(read_array(path), DENSE)
    assert scipy.sparse.issparse(inspect_matrix(path).load()) == name.startswith("sparse")


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "a.txt"])
def test_read_array_truncated_file_error_names_path(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[: -max(12, path.stat().st_size // 5)])
    with pytest.raises(InputError, match=name):
        read_array(path)


def test_read_array_several_variables_matches_any_case_or_lists_names(tmp_path):
    path = tmp_path / "both.mat"
    save_mat_73(path, phi=DENSE, note="hello")
    assert_array_equal(read_array(path, default_names=["A", "Phi"]), DENSE)
    with pytest.raises(InputError, match="must be named; there are: 'note', 'phi'"):
        read_array(path)
    with pytest.raises(InputError, match="MATLAB char"):
        read_array(path, "note")


def test_read_array_pickled_objects_are_rejected(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    with pytest.raises(InputError, match="Object arrays"):
        read_array(tmp_path / "objects.npy")


@pytest.mark.parametrize("suffix", [".npy", ".csv", ".mat"])
def test_write_array_each_format_round_trips(tmp_path, suffix):
    write_array(tmp_path / f"x{suffix}", DENSE)
    assert_array_equal(read_array(tmp_path / f"x{suffix}"), DENSE)


def test_write_atomically_interrupted_leaves_only_old_file(tmp_path):
    path = tmp_path / "x.npy"
    path.write_text("old")

    def write_and_interrupt():
        with write_atomically(path) as temporary_path:
            temporary_path.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_interrupt()
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


@pytest.mark.parametrize(
    ("name", "value", "matlab_class"),
    [("cell", np.array([[1.0, 2.0]], object), "cell"), ("s", {"A": 1.0}, "struct")],
)
def test_read_array_non_numeric_variable_error_names_matlab_class(
    tmp_path, name, value, matlab_class
):
    scipy.io.savemat(tmp_path / "a.mat", {name: value})
    with pytest.raises(InputError, match=f"is a MATLAB {matlab_class}"):
        read_array(tmp_path / "a.mat")


@pytest.mark.parametrize("version", ["double_4.2c_SOL2", "double_6.1_SOL2", "hdf5_7.4_GLNX86"])
def test_read_array_file_written_by_matlab_returns_known_values(version):
    """SciPy ships them. The first two are big-endian, and the last is HDF5."""
    path = Path(scipy.io.matlab.__file__).parent / "tests" / "data" / f"test{version}.mat"
    if not path.exists():
        pytest.skip("SciPy is installed without its test data")
    np.testing.assert_allclose(read_array(path), [np.arange(9) * np.pi / 4])


MATRIX_MARKET_TEMPLATE = (
    "%%MatrixMarket matrix coordinate real symmetric\n% Dated, by D. E.\n2 2 2\n1 1 4\n2 1 {}\n"
)


@pytest.mark.parametrize("number_text", ["1.5D+02", "+150", "1500d-1", ".15E3", f"15{0:0101}-100"])
def test_matrix_market_with_fortran_numbers_is_parsed(tmp_path, number_text):
    text = MATRIX_MARKET_TEMPLATE.format(number_text).replace("\n", "\r\n").encode("utf-8-sig")
    (tmp_path / "A.MTX.GZ").write_bytes(gzip.compress(text))
    assert_array_equal(read_array(tmp_path / "A.MTX.GZ"), [[4, 150], [150, 0]])


@pytest.mark.parametrize("number_text", ["1-2", "1.5.3", "1e2.5", "1e2e3", "1.0-1000"])
def test_matrix_market_with_malformed_number_is_rejected(tmp_path, number_text):
    (tmp_path / "a.mtx").write_text(MATRIX_MARKET_TEMPLATE.format(number_text))
    with pytest.raises(InputError, match="line 5 holds a malformed number"):
        read_array(tmp_path / "a.mtx")


def test_mat_in_octave_text_format_error_names_save_command(tmp_path):
    (tmp_path / "a.mat").write_text("# Created by Octave\n# name: A\n# type: scalar\n1\n" * 4)
    with pytest.raises(InputError, match="save -v7"):
        read_array(tmp_path / "a.mat")


def test_matrix_market_with_decimal_comma_is_rejected(tmp_path):
    (tmp_path / "a.mtx").write_text(MATRIX_MARKET_TEMPLATE.format("1,5"))
    with pytest.raises(InputError, match="line 5 holds ','"):
        read_array(tmp_path / "a.mtx")
