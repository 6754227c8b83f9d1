"""A TIFF with one page for each channel."""

import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from awkward_photos import READABLE
from helpers import SPEC, encoded, picture
from lastlayer.serve_min import pixels

MERGING = replace(SPEC, merge_pages=True, white_levels={"16-bit": 4095, "float": 1})
COLOUR = np.random.default_rng(0).integers(0, [256, 256, 30], (12, 20, 3), np.uint8)
CHANNELS = list(COLOUR.transpose(2, 0, 1))


def tiff(pages, **options):
    first, *rest = map(Image.fromarray, pages)
    return encoded(first, "TIFF", save_all=True, append_images=rest, **options)


def seen(given, spec=MERGING):
    with pixels.decoding(given, 32, spec) as photo:
        return np.asarray(photo.image)


@pytest.mark.parametrize("options", [{}, {"compression": "tiff_lzw"}])
@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 4095), ("f4", 1)])
def test_the_first_three_pages_are_red_green_and_blue(dtype, white, options):
    pages = [(page * float(white) / 255).astype(dtype) for page in [*CHANNELS, CHANNELS[0]]]
    assert np.array_equal(seen(tiff(pages, **options)), COLOUR)


def test_pages_are_turned_upright():
    data = tiff([np.rot90(page) for page in CHANNELS], tiffinfo={0x0112: 6})
    assert np.array_equal(seen(data), COLOUR)


def test_an_open_image_gives_the_same_and_stays_on_its_first_page():
    image = Image.open(io.BytesIO(tiff(CHANNELS)))
    assert np.array_equal(seen(image), COLOUR) and np.array_equal(image, CHANNELS[0])


def test_two_channels_leave_blue_empty_and_a_thumbnail_is_no_channel():
    assert np.array_equal(seen(tiff([*CHANNELS[:2], CHANNELS[2][:4]])), COLOUR * [1, 1, 0])
    assert np.array_equal(seen(tiff([CHANNELS[0], CHANNELS[1][:4]])), COLOUR[..., [0, 0, 0]])
    assert np.array_equal(seen(tiff([COLOUR, ~COLOUR])), COLOUR)


def test_a_record_without_the_rule_reads_the_first_page_as_before():
    assert "merge_pages" not in SPEC.to_json()
    assert pixels.Preprocessing.from_json(MERGING.to_json()) == MERGING
    assert np.array_equal(seen(tiff(CHANNELS), SPEC), COLOUR[..., [0, 0, 0]])


def test_other_photos_are_read_alike_under_the_rule():
    for given in [*(data for data, _ in READABLE.values()), picture(), COLOUR]:
        assert np.array_equal(seen(given), seen(given, replace(MERGING, merge_pages=False)))


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_a_cut_file_is_read_whole_or_refused_with_the_cause():
    data, refused = tiff(CHANNELS), 0
    for end in range(8, len(data), 7):
        try:
            assert np.array_equal(seen(data[:end]), COLOUR)
        except pixels.PhotoError:
            refused += 1
    assert refused
