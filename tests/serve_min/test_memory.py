import gc
import json
import platform
import re
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from awkward_photos import png_of
from helpers import SPEC, encoded, picture
from lastlayer.serve_min import pixels
from lastlayer.serve_min.memory import MemoryBudget
from lastlayer.serve_min.server import Limits

SIDE = 2100
FAST = {"enc_params": {"preset": "ultrafast"}}
KINDS = [
    ("JPEG", "RGB", {}),
    ("JPEG", "CMYK", {"progressive": True}),
    ("PNG", "RGBA", {}),
    ("PNG", "I;16", {}),
    (
        "PNG",
        "RGBA",
        {"save_all": True, "disposal": 1, "append_images": [Image.new("RGBA", (9, 9))]},
    ),
    ("GIF", "P", {"transparency": 0}),
    ("TIFF", "RGBA", {"compression": "tiff_lzw", "strip_size": 2**30}),
    ("TIFF", "F", {"compression": "tiff_lzw"}),
    ("BMP", "L", {}),
    ("PPM", "RGB", {}),
    ("WEBP", "RGBA", {"lossless": True, "method": 0}),
    ("AVIF", "RGB", {"speed": 10}),
    ("AVIF", "RGBA", {"speed": 10, "subsampling": "4:4:4"}),
    ("HEIF", "RGB", FAST),
    ("HEIF", "RGBA", {"chroma": 444, **FAST}),
]
MEASURE = """
import json, re, sys
from pathlib import Path
from lastlayer.serve_min import memory, pixels

def resident(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

memory.limit_freed_memory()
spec, peaks = pixels.Preprocessing.from_json(json.loads(sys.argv[1])), []
for path in sys.argv[2:]:
    data = Path(path).read_bytes()
    pixels.preprocess(data, spec)  # loads the decoder's code
    memory._GLIBC.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    pixels.preprocess(data, spec)
    peaks.append(resident("VmHWM") - before)
print(json.dumps(peaks))
"""


def needs(data, at_least):
    return pixels._read_header(data, at_least)[0]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="reads /proc")
def test_no_kind_of_photo_takes_more_than_is_reserved(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    photos = {
        f"{number} {kind} {mode}": encoded(
            Image.new(mode, (SIDE, SIDE), 90), kind, exif=turned.tobytes(), **options
        )
        for number, (kind, mode, options) in enumerate(KINDS)
    }
    photos["deep colour"] = png_of(np.full((SIDE, SIDE, 4), 900, np.uint16))
    photos["strip"] = encoded(Image.new("RGB", (1, 500_000)), "PNG", exif=turned.tobytes())
    for name, data in photos.items():
        (tmp_path / name).write_bytes(data)
    files = [tmp_path / name for name in photos]
    call = [sys.executable, "-c", MEASURE, json.dumps(SPEC.to_json()), *files]
    for name, peak in zip(photos, json.loads(subprocess.check_output(call)), strict=True):
        reserved = needs(photos[name], max(SPEC.resize_to))
        assert 0 < peak < reserved + 3e6, name


def test_a_48_megapixel_photo_fits_the_server_unless_its_kind_is_costly():
    def fits(data):
        a_pixel = (needs(data, 32) - len(data)) / 640**2
        return a_pixel * 8064 * 6048 < Limits.memory

    image = picture(size=(640, 640))
    avif = encoded(image, "AVIF", speed=10)
    assert all(map(fits, [avif, encoded(image, "HEIF"), encoded(image, "PNG")]))
    ten_bits = re.sub(rb"(av1C\x81.)\x0c", rb"\1L", avif, flags=re.DOTALL)
    ten_bits = ten_bits.replace(b"\x03\x08\x08\x08", b"\x03\x0a\x0a\x0a")
    assert not fits(ten_bits) and not fits(encoded(image, "WEBP"))


def test_a_baseline_jpeg_of_several_scans_counts_as_a_progressive_one():
    image = Image.new("RGB", (4000, 3000))
    baseline, progressive = encoded(image), encoded(image, progressive=True)
    one_channel_first = baseline.replace(b"\xff\xda\0\x0c\x03", b"\xff\xda\0\x08\x01")
    bytes_needed = [needs(data, 235) for data in (baseline, one_channel_first, progressive)]
    assert bytes_needed[0] < 5e6 and bytes_needed[1] == bytes_needed[2] > 36e6


@pytest.mark.parametrize(("room_for", "at_once"), [(0.5, 1), (1.5, 1), (2.5, 2)])
def test_decodings_take_turns(room_for, at_once):
    data = encoded(picture())
    budget = MemoryBudget(int(room_for * needs(data, 32)))
    entered, leave = threading.Semaphore(0), threading.Event()

    def hold():
        with pixels.decoding(data, 32, SPEC, budget):
            entered.release()
            leave.wait(20)

    with ThreadPoolExecutor(4) as pool:
        held = [pool.submit(hold) for _ in range(4)]
        assert all(entered.acquire(timeout=20) for _ in range(at_once))
        one_too_many = entered.acquire(timeout=0.3)
        leave.set()
    assert not one_too_many and not any(future.exception() for future in held)


def test_an_error_does_not_hold_the_half_decoded_picture(monkeypatch):
    opened, open_photo = [], pixels.open_photo

    def watched(data):
        opened.append(weakref.ref(image := open_photo(data)))
        return image

    monkeypatch.setattr(pixels, "open_photo", watched)
    with pytest.raises(pixels.PhotoError) as caught:
        pixels.decode(encoded(picture(size=(300, 300)), "PNG")[:9000], 32)
    gc.collect()
    assert caught.value and opened and all(image() is None for image in opened)
