import collections
import datetime
import io
import os
import pickle
import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from robofeed import DataError
from robofeed.support import pickles
from robofeed.support.pickles import BadPickle, load_file, loads
from robofeed.support.pickles.series import Series
from tests.support.step_lmdb import Storage, Tensor, dumps

PROTOCOLS = st.integers(2, 5)
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False)
    | st.complex_numbers(allow_nan=False)
    | st.text()
    | st.binary()
)
PLAIN = st.recursive(
    SCALARS | st.sets(SCALARS, max_size=3) | st.frozensets(SCALARS, max_size=3),
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(SCALARS | st.tuples(SCALARS, SCALARS), inner)
    ),
    max_leaves=8,
)
DTYPES = st.sampled_from(["?", "u1", "<i2", ">i4", "<u8", "<f2", "<f4", ">f8", "<c8", "S3", "<U2"])
SOUND = [
    pickle.dumps(value, protocol)
    for protocol in (2, 4, 5)
    for value in (
        {"a": [1, 2.5, None], ("b", 1): {b"x"}, "c": np.float32(2)},
        np.arange(12, dtype=np.float32).reshape(3, 4).T,
        np.array(["up", b"down", np.arange(2)], object),
        np.array(["up", "down"]),
    )
] + [dumps(Tensor(np.arange(6.0).reshape(2, 3)))]


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch", reason="needs the `torch` extra")


def load_or_refuse(data):
    """Any other exception fails the test, and so does an allocation out of all proportion."""
    tracemalloc.start()
    try:
        repr(loads(data))
    except BadPickle as error:
        assert "pickle" in str(error)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 8 << 20


@given(PLAIN, PROTOCOLS)
def test_plain_values_load_as_written(value, protocol):
    loaded = loads(pickle.dumps(value, protocol))
    assert loaded == value and type(loaded) is type(value)


@given(arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0)), PROTOCOLS, st.data())
def test_arrays_load_as_written_in_any_memory_order(array, protocol, data):
    array = array.transpose(data.draw(st.permutations(range(array.ndim))))
    first, again = loads(pickle.dumps([array, array], protocol))
    for loaded in (first, again):
        assert (loaded.dtype, loaded.shape) == (array.dtype, array.shape)
        assert loaded.tobytes() == array.tobytes() and loaded.flags.writeable


@pytest.mark.parametrize("value", [np.float32(1.5), np.bool_(True), np.int8(-3), np.str_("é")])
def test_numpy_scalars_keep_their_type(value):
    loaded = loads(pickle.dumps(value))
    assert loaded == value and type(loaded) is type(value)


def test_arrays_of_text_and_pickles_from_numpy_1_load():
    text = np.array([["a", b"b"], [None, 4]], object)
    assert loads(pickle.dumps(text.T)).tolist() == text.T.tolist()
    old = pickle.dumps(np.arange(3), 2).replace(b"numpy._core.", b"numpy.core.")
    assert loads(old).tolist() == [0, 1, 2]
    assert loads(pickle.dumps(collections.OrderedDict(a=bytearray(b"x")))) == {"a": b"x"}


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_tensors_load_as_numpy_arrays(torch, protocol):
    grid = torch.arange(24).reshape(2, 3, 4)
    names = "bool uint8 int8 int16 int32 int64 uint16 uint32 float16 float32 float64 complex64"
    tensors = [grid.to(getattr(torch, name)) for name in names.split()]
    tensors += [grid[1], grid[:, 1:, ::2], grid.permute(2, 0, 1), grid[1, 2, 3], grid[:0]]
    tensors += [grid[:1].expand(5, 3, 4), torch.nn.Parameter(torch.ones(2))]
    for tensor in tensors:
        loaded, wanted = loads(pickle.dumps(tensor, protocol)), tensor.detach().numpy()
        np.testing.assert_array_equal(loaded, wanted, strict=True)
    for brain in (torch.tensor([1.5, -3e10]).bfloat16(), torch.tensor(0.3).bfloat16()):
        loaded = loads(pickle.dumps(brain, protocol))
        np.testing.assert_array_equal(loaded, brain.float().numpy(), strict=True)
    with pytest.raises(BadPickle, match="conjugated"):
        loads(pickle.dumps(torch.tensor([1j]).conj(), protocol))


def test_the_tensors_that_tests_write_without_torch_are_tensors(torch):
    values = np.arange(6.0).reshape(2, 3)
    tensor = pickle.loads(dumps(Tensor(values)))  # noqa: S301
    assert torch.equal(tensor, torch.from_numpy(values))


def test_a_tensor_loads_where_torch_cannot_be_imported():
    program = (
        "import sys; sys.modules['torch'] = None; from robofeed.support.pickles import loads; "
        "print(loads(sys.stdin.buffer.read()).tolist())"
    )
    data = dumps(Tensor(np.array([1.0, 2.0])))
    done = subprocess.run([sys.executable, "-c", program], input=data, capture_output=True)
    assert done.stdout.strip() == b"[1.0, 2.0]", done.stderr


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_code_is_refused_and_not_run_also_inside_a_storage(tmp_path):
    code = MakesFolder(tmp_path / "made")
    for value in (code, np.array([code]), Storage(pickle.dumps(code, 2))):
        with pytest.raises(BadPickle, match=r"asks for '\w+\.mkdir'"):
            loads(dumps(value))
    assert not code.path.exists()


@pytest.mark.parametrize(
    "value",
    [
        datetime.date(2024, 1, 1),
        np.zeros(2, [("x", "f4")]),
        np.zeros(2, "M8[s]"),
        np.ma.masked_array([1]),
        np.array([{"a": 1}]),
        np.ndarray,
        [np.dtype("f4")],
        {((1,),): 2},
        io.BytesIO(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_everything_else_is_refused(value):
    with pytest.raises(BadPickle):
        loads(pickle.dumps(value))


def test_nesting_is_limited():
    def nested(depth):
        return b"\x80\x04N" + b"\x85" * depth + b"."

    assert loads(nested(2)) == ((None,),)
    loads(nested(pickles.MAX_DEPTH))
    cycle = []
    cycle.append(cycle)
    for data in (nested(pickles.MAX_DEPTH + 1), nested(100_000), pickle.dumps(cycle)):
        with pytest.raises(BadPickle, match="nested over 32"):
            loads(data)


def test_expansion_is_limited():
    doubled = [0]
    for _ in range(30):
        doubled = [doubled, doubled]
    stretched = Tensor(np.zeros(1), shape=(1 << 20, 1 << 15), strides=(0, 0))
    for data in (pickle.dumps(doubled), dumps(stretched)):
        with pytest.raises(BadPickle, match="expands"):
            loads(data)


def test_size_and_instructions_are_limited(monkeypatch):
    monkeypatch.setattr(pickles, "MAX_BYTES", 1000)
    monkeypatch.setattr(pickles.limits, "MAX_INSTRUCTIONS", 100)
    with pytest.raises(BadPickle, match="limit is 1,000"):
        loads(pickle.dumps(bytes(1000)))
    with pytest.raises(BadPickle, match="over 100 instructions"):
        loads(pickle.dumps([None] * 100))


def test_a_tensor_cannot_reach_outside_its_storage():
    with pytest.raises(BadPickle, match="larger than its storage"):
        loads(dumps(Tensor(np.zeros(4), shape=(3,), strides=(2,))))


def test_huge_lengths_and_memo_indices_allocate_nothing():
    for opcode in (b"\x8e", b"\x8d", b"\x96", b"\x95"):
        for length in (1 << 33, (1 << 64) - 1):
            load_or_refuse(b"\x80\x05" + opcode + struct.pack("<Q", length) + b"N.")
    load_or_refuse(b"\x80\x04Nr\xff\xff\xff\x7f.")


def test_every_cut_is_refused():
    for data in SOUND:
        for length in range(len(data)):
            with pytest.raises(BadPickle):
                loads(data[:length])
        with pytest.raises(BadPickle, match="follow its end"):
            loads(data + b".")


@settings(max_examples=400)
@given(st.sampled_from(SOUND), st.data())
def test_altered_bytes_load_or_are_refused(sound, data):
    altered = bytearray(sound)
    for _ in range(data.draw(st.integers(1, 4))):
        start = data.draw(st.integers(0, len(altered)))
        altered[start : start + data.draw(st.integers(0, 3))] = data.draw(st.binary(max_size=3))
    load_or_refuse(bytes(altered))


def test_a_file_that_does_not_load_is_named(tmp_path):
    file = tmp_path / "key_info.pkl"
    with pytest.raises(DataError, match=r"key_info\.pkl: No such file"):
        load_file(file)
    file.write_bytes(pickle.dumps({"a": 1}))
    assert load_file(file) == {"a": 1}
    file.write_bytes(pickle.dumps(datetime.date(2024, 1, 1)))
    with pytest.raises(DataError, match=r"key_info\.pkl: .*datetime\.date"):
        load_file(file)


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("dtype", ["u1", "?", "<f4", ">f8", "i8"])
@pytest.mark.parametrize("form", [np.array, np.asfortranarray, lambda rows: rows[0, 0], Tensor])
def test_a_series_gives_what_each_pickle_holds(protocol, dtype, form):
    if form is Tensor and dtype in ("?", ">f8"):
        dtype = "f8"
    rows = np.random.default_rng(0).integers(200, size=(9, 2, 2)).astype(dtype)
    rows[0], rows[1] = 0, 1  # Bytes that also occur among the instructions, in any order.
    series = Series()
    for row in [*rows, rows[2].reshape(1, 4), rows[2].astype("i4")]:
        data = dumps(form(row), protocol)
        found, wanted = series.loads(data), loads(data)
        assert type(found) is type(wanted)
        np.testing.assert_array_equal(found, wanted, strict=True)
    with pytest.raises(BadPickle):
        series.loads(dumps(form(rows[3]), protocol)[:-1] + b"\0")


@pytest.mark.parametrize("step", [lambda n: np.full(7, n / 3), np.float32, lambda n: "wave"])
def test_a_series_interprets_only_its_first_pickles(monkeypatch, step):
    interpreted = []
    monkeypatch.setattr(pickles.series, "loads", lambda d: interpreted.append(d) or loads(d))
    series = Series()
    for number in range(100):
        np.testing.assert_array_equal(series.loads(pickle.dumps(step(number), 4)), step(number))
    assert len(interpreted) < 10
