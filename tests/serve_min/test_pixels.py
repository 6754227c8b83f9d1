import struct
import tracemalloc
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from awkward_photos import BROKEN, READABLE, tiff_of
from helpers import SPEC, encoded, picture
from lastlayer.serve_min import pixels
from lastlayer.serve_min.formats import MAX_BYTES
from lastlayer.serve_min.threads import usable_cpus


@pytest.mark.parametrize("name", READABLE)
def test_photo_reads_as_a_person_sees_it(name):
    data, expected = READABLE[name]
    photo = pixels.decode(data, 32)
    assert (photo.width, photo.height) == expected.size
    assert np.abs(np.asarray(photo.image, float) - np.asarray(expected.convert("RGB"))).mean() < 3


@pytest.mark.parametrize("name", BROKEN)
def test_broken_photo_names_its_cause(name):
    data, cause = BROKEN[name]
    with pytest.raises(pixels.PhotoError, match=cause):
        pixels.decode(data, 32)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (tiff_of(np.ones((8, 8, 7), np.uint16)), "TIFF .*unsupported kind"),
        (tiff_of(np.ones((8, 8))), "TIFF .*unsupported kind"),
        (tiff_of(np.ones((8, 8), np.uint8), tags={259: 34712}), "TIFF .*unsupported kind"),
        (tiff_of(np.full((8, 8), -1000, np.int16)), "unsupported.*-1000"),
        (tiff_of(np.full((8, 8), np.nan, np.float32)), "unsupported.*NaN"),
        (tiff_of(np.ones((8, 8), np.uint8))[:40], "damaged"),
        (
            encoded(picture()).replace(b"\xc0\0\x11\x08", b"\xc1\0\x11\x0c"),
            "JPEG .*unsupported kind",
        ),
        (encoded(picture(), "PNG", icc_profile=bytes(10**7)), "unsupported kind.*too large"),
        (encoded(picture(), "PNG")[:20], "damaged"),
        (encoded(picture(), "ICO"), "unsupported file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unsupported_photo_is_called_so(data, cause):
    with pytest.raises(pixels.PhotoError, match=cause):
        pixels.decode(data, 32)


def test_our_own_bug_is_not_blamed_on_the_photo(monkeypatch):
    monkeypatch.setattr(pixels, "flatten", lambda *_, **__: int("bug"))
    with pytest.raises(ValueError, match="bug") as caught:
        pixels.decode(READABLE["transparent"][0], 32)
    assert not isinstance(caught.value, pixels.PhotoError)


@pytest.mark.parametrize("fit", ["crop", "pad", "squash"])
@pytest.mark.parametrize("size", [(400, 100), (100, 400)])
def test_a_long_photo_keeps_its_end_unless_it_is_cropped(size, fit):
    image = Image.new("RGB", size, "blue")
    image.paste("red", (0, 0, *(100 if side == 100 else 20 for side in size)))
    crop = pixels.crop(image, replace(SPEC, fit=fit, height=100, width=100))
    share = {"crop": 0, "pad": 0.05 / 4, "squash": 0.05}[fit]
    assert (crop[..., 0] > 170).mean() == pytest.approx(share)


def test_a_strip_is_padded_like_any_photo():
    spec = replace(SPEC, height=224, width=224, crop_fraction=1.15)
    strip, square = (Image.new("RGB", size, "white") for size in [(20000, 3), (400, 200)])
    assert np.array_equal(pixels.crop(strip, spec), pixels.crop(square, spec))


@pytest.mark.parametrize("size", [(8000, 6000), (20000, 3), (3, 20000), (1, 1)])
def test_extreme_shapes_stay_small(size):
    data = encoded(Image.new("RGB", size, "white"))
    spec = replace(SPEC, height=224, width=224, mean=(0, 0, 0), std=(1, 1, 1))
    assert np.array_equal(pixels.preprocess(data, spec), np.ones((1, 3, 224, 224)))
    image = pixels.decode(data, 256).image
    assert image.width * image.height < 1e6


def test_scaled_decoding_starts_above_four_megapixels():
    assert pixels.decode(encoded(Image.new("L", (2000, 2000))), 235).image.size == (2000, 2000)
    assert pixels.decode(encoded(Image.new("L", (4032, 3024))), 235).image.size == (504, 378)


@pytest.mark.parametrize("side", [9000, 60000])
def test_limits_are_checked_before_decoding(side):
    data = bytearray(encoded(picture(), "PNG"))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(pixels.PhotoTooLargeError, match="above the limit"):
        pixels.open_photo(bytes(data))


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    tracemalloc.start()
    with pytest.raises(pixels.PhotoTooLargeError):
        pixels.read_photo_bytes(tmp_path / "huge.jpg")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear"])
@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize(
    ("height", "width", "fraction"),
    [(224, 224, 0.95), (64, 96, 0.875), (50, 50, 1.0), (64, 64, 1.15), (64, 64, 1.01)],
)
def test_equal_to_timms_transform(height, width, fraction, mode, interpolation):
    timm = pytest.importorskip("timm")
    spec = replace(
        SPEC,
        height=height,
        width=width,
        crop_fraction=fraction,
        crop_mode=mode,
        interpolation=interpolation,
    )
    transform = timm.data.create_transform(
        (3, height, width), crop_pct=fraction, crop_mode=mode, interpolation=interpolation
    )
    random = np.random.default_rng(0)
    for shape in random.integers(30, 500, (8, 2)):
        image = Image.fromarray(random.integers(0, 256, (*shape, 3), np.uint8))
        ours = pixels.preprocess(encoded(image, "BMP"), spec)[0]
        assert np.abs(ours - transform(image).numpy()).max() <= 1e-6


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "100000 100000"},
        {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
    ],
)
def test_a_containers_quota_limits_the_threads(tmp_path, monkeypatch, files):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    (tmp_path / "cpu").mkdir()
    (tmp_path / "cpu.max").write_text("max 100000")
    assert usable_cpus(tmp_path) == 8
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cpus(tmp_path) == 1
