"""A photo read, hashed and cropped in one pass, and the blocks in which its features travel."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lastlayer.serve_min import pixels
from lastlayer.serve_min.pixels import PhotoError, Preprocessing

from .views import View, alter

Crop = NDArray[np.uint8]


@dataclass(frozen=True)
class PhotoInfo:
    """What reading a photo showed, or in `failure` why it could not be read."""

    digest: str = ""
    width: int = 0
    height: int = 0
    blank: bool = False
    failure: str = ""


@dataclass(frozen=True)
class Block:
    """Photos in the order given. `features` has a row for each one that did not fail."""

    photos: list[PhotoInfo]
    features: NDArray[np.float32]
    engine: str


# A cluster's workers get what `read` returned, and not a path.
Photo = Path | pixels.Picture | PhotoInfo


def read(file: Path) -> bytes | PhotoInfo:
    try:
        return pixels.read_photo_bytes(file)
    except PhotoError as error:
        absent = isinstance(error.__cause__, FileNotFoundError | NotADirectoryError)
        return PhotoInfo(failure="absent" if absent else str(error))


def identify(photo: Path | bytes) -> PhotoInfo:
    data = read(photo) if isinstance(photo, Path) else photo
    return PhotoInfo(hashlib.sha256(data).hexdigest()) if isinstance(data, bytes) else data


@dataclass(frozen=True)
class Cropper:
    """Indexed by photo, so that torch's `DataLoader` can use it as a data set."""

    spec: Preprocessing
    view: View
    crop: Callable[[Image.Image, Preprocessing], Crop] = pixels.crop

    def __getitem__(self, photo: Photo) -> tuple[PhotoInfo, Crop | None]:
        data = read(photo) if isinstance(photo, Path) else photo
        if isinstance(data, PhotoInfo):
            return data, None
        try:
            with pixels.decoding(data, max(self.spec.resize_to), self.spec) as decoded:
                crop = self.crop(alter(decoded.image, self.view), self.spec)
                content = data if isinstance(data, bytes) else crop.tobytes()
                # Sixteen pixels are enough to show that most photos are not blank.
                sample = decoded.image.resize((4, 4), Image.Resampling.NEAREST)
                blank = replace(decoded, image=sample).blank and decoded.blank
                digest = hashlib.sha256(content).hexdigest()
                return PhotoInfo(digest, decoded.width, decoded.height, blank), crop
        except PhotoError as error:
            return PhotoInfo(failure=str(error)), None
