"""A small file that describes a huge array is rejected before the array is allocated."""

import gzip
import io
import resource
import struct
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
import scipy.io
import scipy.sparse
from click.testing import CliRunner
from numpy.testing import assert_array_equal

from cimcs import InputError
from cimcs.cli import main
from cimcs.io.arrays import read_array
from cimcs.io.problem_data import read_problem
from cimcs.io.tables.options import TableOptions

BANNER = b"%%MatrixMarket matrix coordinate real general\n"
HUGE_SHAPE = (25_000, 25_000)  # 5 GB of float64


@pytest.fixture(autouse=True)
def _limit_address_space(tmp_path, monkeypatch):
    """4 GB more than the test process already maps."""
    monkeypatch.chdir(tmp_path)
    previous_limits = resource.getrlimit(resource.RLIMIT_AS)
    limit_bytes = psutil.Process().memory_info().vms + 4 * 10**9
    resource.setrlimit(resource.RLIMIT_AS, (limit_bytes, previous_limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, previous_limits)


def write_gzip(path, header, repeated):
    """`header`, then 5 GB of `repeated`, as concatenated gzip members."""
    member = gzip.compress(repeated * (10**7 // len(repeated)))
    path.write_bytes(gzip.compress(header) + 500 * member)


def encode_npy_header(shape):
    buffer = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer, header)
    return buffer.getvalue()


def write_npz(path, shape):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("x.npy", encode_npy_header(shape))


def write_sparse_npz(path):
    np.savez(path, format="csr", shape=[3, 3], indices=[0], indptr=[0, 1, 1, 1])
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("data.npy", encode_npy_header((10**9,)))


def write_mat(path, shape, matlab_class=6, size_bytes=56):
    """Only the header of a compressed variable `x`. Class 6 is double, and 5 is sparse."""
    variable = struct.pack("<10I", 14, size_bytes, 6, 8, matlab_class, 0, 5, 8, *shape)
    compressed = zlib.compress(variable + struct.pack("<HH4s", 1, 1, b"x"))
    header = b"MATLAB 5.0 MAT-file".ljust(124) + b"\x00\x01IM"
    path.write_bytes(header + struct.pack("<II", 15, len(compressed)) + compressed)


def write_mat_73(path, shape):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("x", shape[::-1], "f8")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


SHAPE_WRITERS = {
    "x.npy": lambda path, shape: path.write_bytes(encode_npy_header(shape)),
    "x.npz": write_npz,
    "x.mat": write_mat,
    "x73.mat": write_mat_73,
    "sparse.npz": lambda path, shape: scipy.sparse.save_npz(path, scipy.sparse.coo_array(shape)),
    "sparse.mtx": lambda path, shape: path.write_bytes(BANNER + b"%d %d 1\n1 1 1\n" % shape),
    "dense.mtx": lambda path, shape: path.write_bytes(
        BANNER.replace(b"coordinate", b"array") + b"%d %d\n1\n" % shape
    ),
}


def assert_rejected(read, expected_message):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=expected_message):
            read()
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 50e6


@pytest.mark.parametrize(
    ("header", "repeated", "expected_message"),
    [
        (b"", b"\0", "exceed 1 MiB"),
        (BANNER, b"%\n", "exceed 1 MiB"),
        (BANNER + b"3 3 1\n", b" ", "a line of over 1024 bytes"),
        (BANNER + b"3 3 1\n", b"1 1 1\n", "more than the 1 entries"),
        (BANNER + b"3 3 9000000\n1 1 1\n", b"\n", "over 1024 bytes per entry"),
        (BANNER + b"3 3 10000000\n", b"1 1 1\n".rjust(500), "GB of memory"),
        (BANNER + b"3 3 833333000\n", b"1 1 1\n", "GB of memory"),
    ],
)
def test_matrix_market_that_unpacks_to_5_gb_is_rejected(header, repeated, expected_message):
    write_gzip(path := Path("A.mtx.gz"), header, repeated)
    assert_rejected(lambda: read_array(path), expected_message)


def test_matrix_market_with_10_mb_of_comments_is_rejected():
    Path("A.mtx").write_bytes(BANNER + b"%\n" * 5_000_000 + b"1 1 1\n1 1 1\n")
    assert_rejected(lambda: read_array(Path("A.mtx")), "comments exceed 1 MiB")


def test_matrix_market_of_several_chunks_is_read_exactly():
    expected = np.random.default_rng(0).standard_normal((400, 300))
    lines = [f"{value:+.17e}".replace("e", "D") for value in expected.T.flat]
    header = "%%MatrixMarket matrix array real general\n" + "% comment\n" * 50_000 + "400 300\n"
    Path("A.mtx").write_text(header + "\n".join(lines))
    assert_array_equal(read_array(Path("A.mtx")), expected)
    Path("A.mtx").write_text(header + "\n".join([*lines[:-1], "1,5"]))
    with pytest.raises(InputError, match="line 170002 holds ','"):
        read_array(Path("A.mtx"))


@pytest.mark.parametrize("name", SHAPE_WRITERS)
def test_array_over_address_space_limit_is_rejected(name):
    SHAPE_WRITERS[name](Path(name), HUGE_SHAPE)
    assert_rejected(lambda: read_array(Path(name)), r"\(25000, 25000\) needs about 5.0 GB")


@pytest.mark.parametrize(
    ("name", "write"),
    [("A.npz", write_sparse_npz), ("A.mat", lambda path: write_mat(path, (3, 3), 5, 2**32 - 8))],
)
def test_sparse_matrix_with_too_many_entries_is_rejected(name, write):
    write(Path(name))
    assert_rejected(lambda: read_array(Path(name)), "GB of memory")


@pytest.mark.parametrize("name", SHAPE_WRITERS)
@pytest.mark.parametrize(
    ("shape", "expected_message"),
    [((15_000, 15_000), "but A has 20 rows"), ((20, 10**7), "y of shape .* GB of memory")],
)
def test_huge_matrix_as_y_is_rejected_from_its_header(name, shape, expected_message):
    np.save("A.npy", np.ones((20, 50)))
    SHAPE_WRITERS[name](Path(name), shape)
    assert_rejected(
        lambda: read_problem(Path("A.npy"), Path(name), None, TableOptions()), expected_message
    )


@pytest.mark.parametrize("is_compressed", [False, True])
def test_mat_variable_after_other_variables_is_read(is_compressed):
    variables = {"note": "text", "A": scipy.sparse.eye_array(3, format="csc"), "y": np.ones(3)}
    scipy.io.savemat("both.mat", variables, do_compression=is_compressed)
    data = read_problem(Path("both.mat"), None, None, TableOptions())
    assert_array_equal(data.A.toarray(), np.eye(3))
    assert_array_equal(data.y, [[1, 1, 1]])


def test_mat_with_highly_compressed_variable_is_inspected_without_unpacking_it():
    scipy.io.savemat("y.mat", {"y": np.zeros((3000, 3000))}, do_compression=True)
    np.save("A.npy", np.ones((20, 50)))
    assert_rejected(
        lambda: read_problem(Path("A.npy"), Path("y.mat"), None, TableOptions()), "20 rows"
    )


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("solve A.npy A.npy --start-file x.npy", "but A has 3 columns"),
        ("ising A.npy --fields x.npy", "but the weights have shape (3, 3)"),
        ("ising x.npy", "spins"),
    ],
)
def test_huge_matrix_as_other_input_is_rejected_from_its_header(command_line, expected_message):
    np.save("A.npy", np.ones((3, 3)))
    Path("x.npy").write_bytes(encode_npy_header((10**7, 10)))
    result = CliRunner().invoke(main, command_line.split(), catch_exceptions=False)
    assert result.exit_code == 1
    assert expected_message in result.stderr
