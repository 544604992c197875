"""`tw.save_weights` and `tw.load_weights`."""

import json
import mmap
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
import torch.nn.functional as F
from weights.samples import wave, weights

import tilewright as tw
from tilewright import ops
from tilewright.backends.geometry import numpy_dtype
from tilewright.dsl.types import DType

VERSION_1 = Path(__file__).with_name("version_1.safetensors")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def check_conv(packed, x, weight, padding, **options):
    theirs = F.conv2d(F.pad(torch.from_numpy(x), padding), torch.from_numpy(weight), **options)
    ours = ops.conv2d(x, packed, **packed.options._asdict())
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def check(loaded):
    np.testing.assert_array_equal(loaded["bias"], wave(5), strict=True)
    assert loaded["é 🧮/half"].dtype.name == "bfloat16" and np.array_equal(loaded["é 🧮/half"], wave(2, 3))
    image = loaded["image"]
    assert image.layout is tw.nChw8c and image.axes == tuple("nhwc") and np.array_equal(image, wave(1, 2, 2, 11))
    np.testing.assert_allclose(ops.linear(wave(3, 7), loaded["linear"]), wave(3, 7) @ wave(21, 7).T, atol=1e-5)
    np.testing.assert_array_equal(loaded["stack"].tensor, wave(2, 3, 4))
    with tw.backend("numpy"):
        np.testing.assert_allclose(ops.linear(np.eye(7, dtype="f"), loaded["pairs"]), wave(5, 7).T, atol=1e-6)
        for name, step in ("8 bits", 1 / 254), ("4 bits", 1 / 8):
            np.testing.assert_allclose(ops.linear(np.eye(20, dtype="f"), loaded[name]), wave(18, 20).T, atol=step)
        check_conv(loaded["conv"], wave(1, 3, 5, 5), wave(5, 3, 2, 2), (1, 1, 0, 1), stride=(2, 1))
        check_conv(loaded["depthwise"], wave(1, 4, 5, 5), wave(4, 1, 3, 3), (1, 1, 1, 1), groups=4)
        check_conv(loaded["winograd"], wave(1, 16, 8, 8), wave(16, 16, 3, 3), (1, 1, 1, 1))


def edit(path, change):
    """Changes the description and mends its checksum, through the format's own package."""
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = {key: one.clone() for key, one in safetensors.torch.load_file(path).items()}
    described = json.loads(metadata["tilewright_weights"])
    change(described, metadata)
    text = json.dumps(described)
    metadata |= {"tilewright_weights": text, "tilewright_crc32": f"{zlib.crc32(text.encode()):08x}"}
    safetensors.torch.save_file(tensors, path, metadata)


def test_each_kind_maps_back_aligned_and_read_only(backend, path):
    saved = weights()
    tw.save_weights(path, saved)
    loaded = tw.load_weights(path)
    check(loaded)
    assert list(loaded) == list(saved)
    for tensor in loaded["linear"].tensor, loaded["winograd"].transformed[0], loaded["image"]:
        assert is_mapped(tensor.storage) and not tensor.storage.flags.writeable
        assert tensor.storage.ctypes.data % 32 == 0
    tw.save_weights(path, loaded)  # over the file that they are mapped from
    check(loaded)


@pytest.mark.parametrize("target", ["portable16", "portable32", "portable64", "generic"])
def test_version_1_opens_on_any_cpu_in_the_layout_for_that_cpu(monkeypatch, target):
    monkeypatch.setenv("TILEWRIGHT_TARGET", target)
    loaded, fresh = tw.load_weights(VERSION_1), weights()
    with tw.backend("numpy"):
        check(loaded)
    for name in "linear", "stack", "pairs", "4 bits", "conv", "depthwise", "winograd":
        assert loaded[name].tensor.layout == fresh[name].tensor.layout
    assert loaded["winograd"].transformed[0].layout == fresh["winograd"].transformed[0].layout


def test_a_transform_from_another_release_is_made_again(path):
    packed = weights()["winograd"]
    packed.transformed[0].storage[...] = np.nan
    tw.save_weights(path, {"w": packed})
    edit(path, lambda described, _: described["w"]["options"].update(transform="another"))
    with tw.backend("numpy"):
        check_conv(tw.load_weights(path)["w"], wave(1, 16, 8, 8), wave(16, 16, 3, 3), (1, 1, 1, 1))


def test_every_type_and_any_strides_are_as_the_safetensors_package_reads_them(path):
    saved = {dtype.name: (wave(3, 5) * 9 + 9).astype(numpy_dtype(dtype)).T[::-1] for dtype in DType}
    saved |= {"swapped": wave(3).astype(">f4"), "none": wave(0, 3), "one": np.float64(2), "torch": torch.ones(2)}
    saved["broadcast"] = tw.tensor(wave(1, 3), "ab").broadcast_to((2, 3))
    tw.save_weights(path, saved)
    ours, theirs = tw.load_weights(path), safetensors.torch.load_file(path)
    for name, value in saved.items():
        assert np.asarray(ours[name]).dtype.name == np.asarray(value).dtype.name
        np.testing.assert_array_equal(ours[name], value)
        np.testing.assert_array_equal(theirs[name].double(), np.asarray(value, np.float64), strict=True)
    tw.save_weights(path, {})
    assert tw.load_weights(path) == {}


def test_padding_does_not_reach_the_file(path):
    memory = np.full((1, 1, 1, 2, 8), 7, np.float32)
    tw.save_weights(path, {"x": tw.from_storage(memory, tw.nChw8c, (1, 3, 1, 2))})
    assert safetensors.numpy.load_file(path)["x"].ravel().tolist() == [7, 7, 7, 0, 0, 0, 0, 0] * 2
    assert (memory == 7).all()


def test_every_truncation_and_every_changed_byte_is_an_error(path):
    tw.save_weights(path, {"x": tw.tensor(wave(1, 3, 1, 1), "nchw").to(tw.nChw8c, backend="numpy"), "y": wave(2, 3)})
    whole = path.read_bytes()
    changed = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    for damaged in [*(whole[:at] for at in range(len(whole))), *changed, whole + b"\0"]:
        path.write_bytes(damaged)
        with pytest.raises(tw.TileError, match=r"weights\.safetensors(?s:.*)damaged"):
            tw.load_weights(path)
    path.write_bytes(changed[-1])
    assert not np.array_equal(tw.load_weights(path, verify=False)["y"], wave(2, 3))


def layout_of(described):
    return described["image"]["parts"]["values"]["layout"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda _, metadata: metadata.update(tilewright_format="2"), "format 2, and this Tilewright reads up to"),
        (lambda _, metadata: metadata.pop("tilewright_format"), "did not write it"),
        (lambda described, _: described["bias"].update(kind="sparse"), "unknown kind 'sparse'"),
        (lambda described, _: described["conv"]["options"].update(stride=0), "stride must be at least 1"),
        (lambda described, _: described["image"]["parts"]["values"].update(shape=[1, 2, 2, 17]), "an array of shape"),
        (lambda described, _: layout_of(described)["order"].pop(), "loses elements"),
        (lambda described, _: layout_of(described)["order"].append(["c", 0, 0]), "no layout has the order"),
    ],
)
def test_a_description_that_cannot_be_followed(path, change, words):
    path.write_bytes(VERSION_1.read_bytes())
    edit(path, change)
    with pytest.raises(tw.TileError, match=words):
        tw.load_weights(path)


def test_what_cannot_be_saved_leaves_the_old_file(path):
    tw.save_weights(path, {"x": wave(2)})
    clash = {"w": weights()["winograd"], "w:gains": wave(1)}
    for given in {"x": [1.0]}, {"x": np.ones(1, complex)}, {3: wave(1)}, {"__metadata__": wave(1)}, clash, [wave(1)]:
        with pytest.raises(tw.TileTypeError):
            tw.save_weights(path, given)
    for place in path.parent, path.parent / "missing" / "file":
        with pytest.raises(OSError, match=place.name):
            tw.save_weights(place, {})
    assert list(path.parent.iterdir()) == [path] and list(tw.load_weights(path)) == ["x"]
