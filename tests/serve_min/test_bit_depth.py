import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from awkward_photos import READABLE, png_of, tiff_of
from helpers import SPEC, encoded, picture
from lastlayer.serve_min import pixels
from lastlayer.serve_min.errors import ServingError
from lastlayer.serve_min.pixels import Preprocessing

COLOUR = np.asarray(picture("grey"))
GREY = COLOUR[..., 0]
DARK = GREY // 6  # its own values would pass for those of a shallower depth
FORMAT_1 = {
    "height": 32,
    "width": 32,
    "crop_fraction": 0.875,
    "crop_mode": "center",
    "interpolation": "bicubic",
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
}
FIRST = Preprocessing.from_json(FORMAT_1)


def at(white, tones=GREY, dtype=np.uint16):
    values = tones * (white / 255)
    return (values if dtype == np.float32 else values.round()).astype(dtype)


def shows(data, tones, spec=SPEC):
    seen = np.asarray(pixels.decode(data, 32, spec).image, int)
    return np.abs(seen - np.atleast_3d(tones)).max() <= 1


def netpbm(magic, values, white):
    text = " ".join(map(str, values.flat)).encode()
    samples = text if magic == b"P2" else values.astype(">u2").tobytes()
    return b"%s %d %d %d\n" % (magic, *values.shape[1::-1], white) + samples


def packed_in_12_bits(values):
    pairs = values.reshape(-1, 2).tolist()
    strip = b"".join((first << 12 | second).to_bytes(3) for first, second in pairs)
    return tiff_of(values, tags={258: 12}, strip=strip)


def deflated(values, order):
    strip = zlib.compress(values.astype(f"{order}u2").tobytes())
    return tiff_of(values, order, {259: 8}, strip)


@pytest.mark.parametrize("white", [255, 1023, 4095, 16383, 65535])
def test_any_depth_in_16_bits_gives_the_8_bit_tones(white):
    for tones in (GREY, COLOUR):
        values = at(white, tones)
        assert shows(png_of(values), tones)
        for order in "<>":
            assert shows(tiff_of(values, order), tones) and shows(deflated(values, order), tones)
    assert shows(netpbm(b"P5", at(white), 65535), GREY)


@pytest.mark.parametrize("tones", [GREY, COLOUR], ids=["grey", "colour"])
def test_deep_samples_keep_their_transparency(tones):
    alpha, expected = np.full(GREY.shape, 65535), tones.copy()
    alpha[:9], expected[:9] = 0, 255
    assert shows(png_of(np.dstack([at(4095, tones), alpha])), expected)


@pytest.mark.parametrize(
    ("dtype", "white"),
    [(np.int32, 255), (np.int32, 65535), (np.int16, 4095), (np.float32, 255), (np.float32, 1)],
)
def test_other_number_types_give_the_8_bit_tones(dtype, white):
    assert shows(tiff_of(at(white, dtype=dtype)), GREY)


def test_a_little_overshoot_is_clipped():
    values, expected = at(1, dtype=np.float32), GREY.copy()
    values[0, :2], expected[0, :2] = (-0.02, 1.03), (0, 255)
    assert shows(tiff_of(values), expected)


DECLARING = {
    "sBIT": png_of(at(4095, DARK), [(b"sBIT", b"\x0c")]),
    "sBIT, stretched": png_of(at(65535, DARK), [(b"sBIT", b"\x0c")]),
    "BitsPerSample": packed_in_12_bits(at(4095, DARK)),
    "MaxSampleValue": tiff_of(at(4095, DARK), tags={281: 4095}),
    "PGM": netpbm(b"P5", at(3000, DARK), 3000),
    "PGM as text": netpbm(b"P2", at(3000, DARK), 3000),
    "PPM": netpbm(b"P6", at(3000, np.dstack([DARK] * 3)), 3000),
}


@pytest.mark.parametrize("name", DECLARING)
def test_what_the_file_declares_comes_before_the_recorded_level(name):
    assert shows(DECLARING[name], DARK, replace(SPEC, white_levels={"16-bit": 1023}))


def test_the_recorded_level_keeps_a_dark_photo_dark_and_clips_no_deeper_one():
    spec = replace(SPEC, white_levels={"16-bit": 4095})
    assert shows(png_of(at(4095, DARK)), DARK, spec)
    assert shows(tiff_of(at(4095, DARK), tags={281: int(at(4095, DARK).max())}), DARK, spec)
    assert shows(png_of(at(65535)), GREY, spec)
    assert shows(tiff_of(at(1, dtype=np.float32)), GREY, spec)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("dtype", "white"), [(np.uint8, 255), (np.uint16, 65535), (np.uint16, 4095), (np.float32, 1)]
)
def test_white_is_zero_gives_the_positive(order, dtype, white):
    assert shows(tiff_of(at(white, 255 - GREY, dtype), order, {262: 0}), GREY)


def drawing(ink):
    image = Image.new("RGBA", (64, 48))
    ImageDraw.Draw(image).ellipse((8, 8, 40, 40), outline=ink, width=3)
    return image


@pytest.mark.parametrize(
    ("ink", "ground"),
    [("white", 0), ("#f5f5f0", 0), ("#ffffff60", 0), ("black", 255), ("yellow", 255)],
)
def test_a_drawing_on_transparency_is_visible(ink, ground):
    for data in (encoded(drawing(ink), "PNG"), encoded(drawing(ink).quantize(), "PNG")):
        photo = pixels.decode(data, 32, SPEC)
        assert not photo.blank and photo.image.getpixel((0, 0)) == (ground,) * 3


def test_a_flat_picture_is_blank():
    for image in (drawing("#00000000"), Image.new("RGB", (9, 9), "red")):
        assert pixels.decode(encoded(image, "PNG"), 32).blank


def test_a_record_without_rules_is_written_back_unchanged():
    assert FIRST.to_json() == FORMAT_1 != SPEC.to_json()
    chosen = replace(SPEC, fit="pad", white_levels={"float": 255})
    assert Preprocessing.from_json(chosen.to_json()) == chosen
    with pytest.raises(ServingError, match="upgrade"):
        Preprocessing.from_json(FORMAT_1 | {"rules": 3, "unheard_of": 1})


def test_the_first_rules_keep_their_tones():
    assert shows(png_of(at(4095)), GREY / 16, FIRST)
    assert shows(DECLARING["sBIT"], DARK / 16, FIRST)
    assert shows(png_of(at(4095, COLOUR)), at(4095, COLOUR) >> 8, FIRST)
    assert shows(tiff_of(at(65535), tags={262: 0}), GREY, FIRST)
    assert shows(encoded(drawing("white"), "PNG"), 255, FIRST)
    with pytest.raises(pixels.PhotoError, match="0 to 1,"):
        pixels.decode(tiff_of(at(255, dtype=np.float32)), 32, FIRST)


def test_the_first_rules_misread_nothing_that_they_never_opened():
    assert shows(DECLARING["PGM"], DARK, FIRST)
    assert shows(tiff_of(at(65535, 255 - GREY), ">", {262: 0}), GREY, FIRST)


@pytest.mark.parametrize(("fraction", "fill"), [(1.15, [124, 116, 104]), (1.01, [0, 0, 0])])
def test_the_first_rules_keep_their_padding(fraction, fill):
    crop = pixels.crop(Image.new("RGB", (50, 50), "white"), replace(FIRST, crop_fraction=fraction))
    assert crop[-1, -1].tolist() == fill


@pytest.mark.parametrize("name", READABLE)
def test_ordinary_photos_are_the_same_under_both_rules(name):
    data, _ = READABLE[name]
    assert np.array_equal(pixels.preprocess(data, FIRST), pixels.preprocess(data, SPEC))
