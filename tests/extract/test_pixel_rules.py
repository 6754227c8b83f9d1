from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from awkward_photos import png_of, tiff_of
from helpers import SPEC, encoded, picture
from lastlayer.cache import Recipe
from lastlayer.extract import pixel_rules

ORDINARY, LONG = encoded(picture()), encoded(picture(size=(200, 50)))


def choose_pixel_rules(spec, files, fit=None, earlier=None):
    recipe, said = earlier and Recipe("model", preprocessing=earlier), []
    chosen = pixel_rules.choose_pixel_rules(spec, files, fit, recipe, said.append)
    return SimpleNamespace(spec=chosen, remarks=said)


def deep(brightest):
    return png_of(np.arange(64).reshape(8, 8) * brightest // 63)


@pytest.fixture
def sources(tmp_path):
    def write(**contents):
        files = {name: [] for name in contents}
        for name, photos in contents.items():
            for number, data in enumerate(photos):
                files[name].append(file := tmp_path / f"{name}{number}")
                if data is not None:
                    file.write_bytes(data)
        return files

    return write


def test_ordinary_photos_change_nothing(sources):
    rules = choose_pixel_rules(SPEC, sources(home=[ORDINARY] * 5 + [LONG, b"text", None], no=[]))
    assert (rules.spec, rules.remarks) == (SPEC, [])


def test_one_white_level_for_each_kind_of_sample(sources):
    floats = tiff_of(np.full((8, 8), 200, np.float32))
    declaring = png_of(np.full((8, 8), 60000), [(b"sBIT", b"\x0e")])
    photos = sources(home=[deep(300), deep(3900), deep(900), floats, declaring, ORDINARY])
    rules = choose_pixel_rules(SPEC, photos)
    assert rules.spec.white_levels == {"16-bit": 4095, "float": 255}
    assert "home: the white level of 16-bit photos is 4095" in rules.remarks


def test_later_sources_do_not_move_the_white_level(sources):
    rules = choose_pixel_rules(SPEC, sources(a=[deep(4000)], b=[deep(60000)], c=[deep(1000)]))
    assert rules.spec.white_levels == {"16-bit": 4095}
    assert [remark[0] for remark in rules.remarks] == ["a", "c"]


def test_a_source_of_long_photos_is_fitted_whole_unless_told_otherwise(sources):
    photos = sources(home=[ORDINARY] * 9, strips=[LONG, LONG, ORDINARY])
    rules = choose_pixel_rules(SPEC, photos)
    assert rules.spec.fit == "pad" and rules.remarks[0].startswith("strips: ")
    assert choose_pixel_rules(replace(SPEC, crop_mode="squash"), photos).spec.fit == "squash"
    for fit in ("crop", "squash"):
        told = choose_pixel_rules(SPEC, photos, fit)
        assert (told.spec.fit, told.remarks) == (fit, [])


@pytest.mark.parametrize(
    "earlier", [replace(SPEC, rules=1), replace(SPEC, fit="squash", white_levels={"16-bit": 1023})]
)
def test_an_earlier_cache_keeps_its_rules(sources, earlier):
    photos = sources(home=[LONG, deep(4000)])
    rules = choose_pixel_rules(SPEC, photos, earlier=earlier.to_json())
    assert rules.spec.to_json() == earlier.to_json()
    assert len(rules.remarks) == 2 and all("--overwrite" in remark for remark in rules.remarks)
    assert choose_pixel_rules(SPEC, photos, "pad", earlier.to_json()).spec.fit == "pad"


def stack(*whites):
    pages = [Image.fromarray(np.full((8, 8), white, np.uint16)) for white in whites]
    return encoded(pages[0], "TIFF", save_all=True, append_images=pages[1:])


def test_pages_are_merged_where_most_photos_have_them_and_dropped_ones_are_counted(sources):
    rules = choose_pixel_rules(SPEC, sources(a=[stack(9, 4000, 9), stack(9, 9, 9, 9), ORDINARY]))
    assert rules.spec.merge_pages and rules.spec.white_levels == {"16-bit": 4095}
    assert "a: 1 of 3 photos looked at have pages that are not read" in rules.remarks
    rules = choose_pixel_rules(SPEC, sources(b=[stack(9), stack(9, 9), stack(9, 9, 9)]))
    assert not rules.spec.merge_pages and rules.remarks[0].startswith("b: 2 of 3 photos")


def test_an_earlier_cache_keeps_reading_the_pages_that_it_did(sources):
    before = replace(SPEC, white_levels={"16-bit": 255})
    rules = choose_pixel_rules(SPEC, sources(a=[stack(9, 9)]), earlier=before.to_json())
    assert rules.spec == before and "--overwrite, a: a TIFF's" in rules.remarks[-1]
    merged = replace(SPEC, merge_pages=True)
    assert choose_pixel_rules(SPEC, sources(b=[ORDINARY]), earlier=merged.to_json()).spec == merged


def test_shards_survey_the_same_sample_and_absent_photos_take_no_place(sources, monkeypatch):
    monkeypatch.setattr(pixel_rules, "SURVEYED", 1)
    photos = sources(home=[None] * 50 + [deep(4**n) for n in range(4, 8)])
    levels = {choose_pixel_rules(SPEC, photos).spec.white_levels["16-bit"] for _ in range(9)}
    assert len(levels) == 1
