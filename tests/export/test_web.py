"""The static site. Its pixels are held against serve_min's in Chromium, with no network."""

import base64
import hashlib
import io
import itertools
import json
import os
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("onnx")

from awkward_photos import BROKEN, READABLE
from helpers import ROOT, SPEC, encoded, make_cache, picture, run, write_photos
from lastlayer.export import export_model, web
from lastlayer.serve_min.model import Model
from lastlayer.serve_min.pixels import preprocess
from lastlayer.study import open_study
from web_runtime import stand_in

IN_BROWSER = """async ([content, rules]) => {
    const { decode } = await import("./decoding.js");
    const { crop, normalise } = await import("./pixels.js");
    const file = await (await fetch(`data:;base64,${content}`)).blob();
    return decode(file, rules).then(
        (photo) => JSON.stringify([...normalise(crop(photo, rules), rules)]),
        (error) => JSON.stringify(error.message));
}"""
UNREADABLE = ("HEIF", "TIFF", "PPM", "PGM", "16-bit")


@pytest.fixture
def differences(page, static_host):
    """A photo's differences from `preprocess` in grey levels, or the page's refusal."""
    page.goto(static_host(ROOT / "export" / "browser")[0])

    def compare(data, spec=SPEC):
        given = [base64.b64encode(data).decode(), web.pixel_rules(spec)]
        if isinstance(result := json.loads(page.evaluate(IN_BROWSER, given)), str):
            return result
        error = np.reshape(result, (3, spec.height, spec.width)) - preprocess(data, spec)[0]
        return np.abs(error) * 255 * np.reshape(spec.std, (3, 1, 1))

    return compare


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def test_every_resize_and_crop_is_pillows_to_the_bit(differences):
    filters = ("bilinear", "lanczos", "box", "hamming", "nearest")
    specs = [
        *(replace(SPEC, interpolation=name) for name in filters),
        *(replace(SPEC, fit=fit) for fit in ("crop", "pad", "squash")),
        *(replace(SPEC, crop_fraction=1.15, rules=rules) for rules in (1, 2)),
        replace(SPEC, crop_mode="border", rules=1),
        replace(SPEC, width=24),
    ]
    sizes = [(301, 200), (90, 601), (36, 37), (20, 11), (1, 1), (900, 3), (40, 5000)]
    for size, spec in itertools.product(sizes, specs):
        assert differences(encoded(noise(*size), "PNG"), spec).max() == 0, (size, spec)


def test_awkward_photos_are_read_alike_or_refused_plainly(differences):
    for name, (data, _) in READABLE.items():
        if any(kind in name for kind in UNREADABLE):
            assert "cannot read" in differences(data), name
        else:
            assert differences(data).max() <= (3.01 if "AVIF" in name or name == "CMYK" else 0), (
                name
            )
    for name, (data, cause) in BROKEN.items():
        assert cause in differences(data), name


def test_metadata_is_obeyed_or_ignored_as_in_pillow(differences):
    from PIL import ImageCms

    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, green = profile.index(b"rXYZ"), profile.index(b"gXYZ")
    profile[red], profile[green] = profile[green], profile[red]
    for options in ({"icc_profile": bytes(profile)}, {"xmp": b'<a tiff:Orientation="8"/>'}):
        for kind in ("JPEG", "WEBP"):
            assert differences(encoded(picture(), kind, **options)).max() == 0, (kind, *options)


def test_a_white_drawing_is_laid_on_black_unless_the_first_rules_apply(differences):
    drawing = Image.new("RGBA", (64, 48), "white")
    drawing.putalpha(noise(64, 48).convert("L"))
    for rules in (1, 2):
        assert differences(encoded(drawing, "PNG"), replace(SPEC, rules=rules)).max() < 1.01


def test_a_large_jpeg_is_scaled_by_libjpeg_or_else_nearly_so(differences, page):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = noise(150, 120).resize((2401, 1801), Image.Resampling.BICUBIC)
    for side, options in [(96, {}), (200, {"subsampling": 1}), (360, {"progressive": True})]:
        spec = replace(SPEC, width=side, height=side)  # an eighth, a quarter and a half
        assert differences(encoded(photo, exif=exif, **options), spec).max() == 0, side
    page.evaluate("delete self.ImageDecoder")
    error = differences(encoded(photo, exif=exif), replace(SPEC, width=96, height=96))
    assert 0 < error.max() < 4 and error.mean() < 0.6


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """A mirror on disk, whose package holds stand-ins for the runtime."""
    path = tmp_path / f"npm/onnxruntime-web/-/onnxruntime-web-{web.RUNTIME_VERSION}.tgz"
    path.parent.mkdir(parents=True)
    with tarfile.open(path, "w:gz") as archive:
        for name in web._RUNTIME_FILES.values():
            (member := tarfile.TarInfo(name)).size = 99
            archive.addfile(member, io.BytesIO(bytes(99)))
    monkeypatch.setenv("npm_config_registry", (tmp_path / "npm").as_uri())
    return path


def test_only_the_pinned_runtime_is_taken_and_another_export_renews_the_site(
    registry, tiny, tmp_path, monkeypatch, capsys
):
    assert run("extract", write_photos(tmp_path / "p"), "--out", tmp_path / "c.h5", *tiny) == 0
    export = "export", tmp_path / "c.h5", "--out", tmp_path / "m", "--web"
    assert run(*export) == 1
    assert "SHA-512 differs" in capsys.readouterr().err and not (tmp_path / "m").exists()
    digest = base64.b64encode(hashlib.sha512(registry.read_bytes()).digest())
    monkeypatch.setattr(web, "RUNTIME_SHA512", digest)
    assert run(*export) == 0
    for name in ("serve_min/page/index.html", "serve_min/page/page.js"):
        same = tmp_path / "m" / name
        assert (tmp_path / "m/web" / same.name).read_bytes() == same.read_bytes()
    assert "never leaves" in (tmp_path / "m/web/answerer.js").read_text()
    registry.unlink()
    first = json.loads((tmp_path / "m/web/about.json").read_text())["model"]
    assert run(*export[:-1], "--accept", 0.5) == 0  # with neither --web nor a registry
    newer = Model(tmp_path / "m").id
    assert json.loads((tmp_path / "m/web/about.json").read_text())["model"] == newer != first
    assert [part.name[: len(newer)] for part in tmp_path.glob("m/web/*.bin")] == [newer]
    shutil.rmtree(tmp_path / "m/web")
    assert run(*export) == 1
    assert "NPM_CONFIG_REGISTRY" in capsys.readouterr().err
    with pytest.raises(ValueError, match="no backbone"):
        export_model(open_study(make_cache()), tmp_path / "n", web=True)


GREEN = {"name": "a.jpg", "mimeType": "image/jpeg", "buffer": encoded(picture("green", 77))}


@pytest.fixture
def publish(colour_model, tmp_path, monkeypatch):
    """Writes tmp_path/web for the colour model with another first class, of five letters."""
    monkeypatch.setattr(web, "PART_BYTES", 500)

    def write(name, starts=True):
        graph = (colour_model / "model.onnx").read_bytes()
        graph = graph.replace(b'"<b>red</b>"', json.dumps(name).ljust(12).encode())
        (tmp_path / "model.onnx").write_bytes(graph)
        runtime = stand_in(len(graph) if starts else 0)
        shutil.rmtree(tmp_path / "web", ignore_errors=True)
        web.write_site(tmp_path, runtime)
        parts = sorted(tmp_path.glob("web/*.bin"), key=lambda part: (len(part.name), part))
        assert b"".join(map(Path.read_bytes, parts)) == graph
        assert len(parts) > 2 and all(part.stat().st_size <= 500 for part in parts)
        return parts

    return write


def answers(page, heading):
    page.set_input_files("#file", GREEN)
    page.get_by_role("heading", name=heading).wait_for()


def test_no_file_is_too_large_for_cloudflare_pages():
    assert web.PART_BYTES < 25 * 2**20


def test_an_open_tab_follows_a_new_export_and_a_visitor_a_rollback(
    publish, page, static_host, tmp_path
):
    publish("older")
    page.goto(static_host(tmp_path / "web")[0])
    answers(page, "older")
    publish("newer")
    answers(page, "newer")
    assert "knows newer and green" in page.inner_text("#about")
    parts = publish("older")
    for file in (tmp_path / "web").iterdir():
        os.utime(file, (1e9, 1e9))  # a host then answers "not modified"
    page.reload()
    answers(page, "older")
    stored = page.evaluate(
        """() => new Promise((resolve) => { indexedDB.open("lastlayer").onsuccess = (opened) => {
            opened.target.result.transaction("files").objectStore("files").getAllKeys().onsuccess =
                (read) => resolve(read.target.result);
        }; })"""
    )
    assert set(stored) == {page.url + name for name in (web._ENGINE, *(p.name for p in parts))}
    page.context.set_offline(True)
    answers(page, "older")


def test_a_failed_start_keeps_what_was_downloaded_and_tells_it_plainly(
    publish, page, static_host, tmp_path
):
    *_, last = publish("first", starts=False)
    address, asked = static_host(tmp_path / "web")
    last.write_bytes(b"?" + last.read_bytes()[1:])
    page.goto(address)
    page.get_by_text(f"{last.name} is damaged").wait_for()
    publish("first", starts=False)
    asked.clear()
    answers(page, "No answer")
    assert "could not start" in page.inner_text("#detail") and "oops" not in page.content()
    publish("first")
    os.utime(tmp_path / "web" / web._SCRIPT, (4e9, 4e9))
    answers(page, "first")
    assert [path for path in asked if path.endswith((".bin", ".wasm"))] == [f"/{last.name}"]
    assert "try again" not in page.inner_text("main") and not page.is_visible("#loading")


@pytest.mark.real
def test_the_site_answers_as_the_server_and_keeps_its_model(
    colour_model, page, static_host, tmp_path, monkeypatch
):
    model = Model(colour_model)
    shutil.copy(colour_model / "model.onnx", tmp_path)
    monkeypatch.setattr(web, "PART_BYTES", 1000)
    web.write_site(tmp_path, web.fetch_runtime(tmp_path))
    assert max(file.stat().st_size for file in tmp_path.glob("web/*")) < 25 * 2**20
    page.goto((tmp_path / "web/index.html").as_uri())
    page.get_by_text("will not run this page from a file").wait_for()
    address, asked = static_host(tmp_path)
    page.requested.clear()
    page.goto(address + "web/")
    for visit in range(2):
        for colour in ("red", "green", "blue"):
            picture(colour, 5).save(tmp_path / "a.jpg")
            page.set_input_files("#file", tmp_path / "a.jpg")
            expected = model.answer(tmp_path / "a.jpg")
            page.get_by_role("heading", name=expected["label"] or "Refused").wait_for()
            assert page.evaluate("preview.decode().then(() => preview.naturalWidth)") == 64
            answer = page.evaluate(
                """async (bytes) => (await import("./answerer.js")).answer(
                    new Blob([new Uint8Array(bytes)]))""",
                list((tmp_path / "a.jpg").read_bytes()),
            )
            assert answer.keys() - {"preview"} == expected.keys()
            for field in expected.keys() - {"top"}:
                assert answer[field] == pytest.approx(expected[field], abs=1e-3)
        assert any(path.endswith(".bin") for path in asked) == (visit == 0)
        asked.clear()
        page.reload()
    assert all(url.removeprefix("blob:").startswith(address) for url in page.requested)
