"""What the names of files say: that a picture is a mask, or an augmented copy of another."""

import re

import pandas as pd

PHOTO_NAME = r"(?i:.+?\.(?:jpe?g|png|webp|gif|tiff?|bmp|hei[cf]|avif|p[bgp]m))"
FILLER_WORDS = {
    *("image", "images", "img", "imgs", "photos", "pictures", "files", "jpg", "jpeg", "png"),
    *("data", "dataset", "set", "split", "seg"),
}
_MASK = (
    r"(?:masks?|segm?|segmentations?|gt|ground[\W_]?truth|annotations?|anno|superpixels|trimaps?)"
)
_MASK_MARK = re.compile(rf"(?<![^/]){_MASK}[\W_]|[-_. ]{_MASK}(?:[-_ ]?\d+)?$")
FILLER_FOLDER = re.compile(rf"(?<![^/])(?:{'|'.join(FILLER_WORDS)})/")
_CHANGE = (
    r"(?:aug(?:ment(?:ed|ation)?)?|copy|orig(?:inal)?|[hv]?flip(?:ped|lr|tb|ud|h|v)?|mirror(?:ed)?"
    r"|rot(?:ated?|ation)?|crop(?:ped)?|zoom(?:ed)?|blur(?:red)?|nois[ey]|bright(?:ness)?|\d+deg)"
)
_COPY_MARK = re.compile(
    rf"\.rf\.[0-9a-z]+$"  # Roboflow
    rf"|\.[a-z]+_[0-9a-f]{{8}}-[0-9a-f-]{{27}}$"  # Augmentor
    rf"|(?:[\W_]+{_CHANGE}(?:[\W_]*\d+\)?)?)+$"
    rf"|^(?:{_CHANGE}\d*[\W_]+(?:\d+_(?=.*\d))?)+"
)


def _without_suffix(paths: pd.Series) -> pd.Series:
    return paths.str.casefold().str.replace(r"\.[a-z]+$", "", regex=True)


def are_masks(paths: pd.Series, labels: pd.Series | str = "") -> pd.Series:
    """`3_mask.png` beside `3.png`, or `masks/3.png` beside `images/3.png`.

    The photo must be there, under the same label: in a study of face masks, none is.
    """
    names = _without_suffix(paths)
    marked = names.str.contains(_MASK_MARK)
    if not marked.any():
        return marked
    photos = names.str.replace(_MASK_MARK, "", regex=True)
    photos = photos.str.replace(FILLER_FOLDER, "", regex=True) + "\n" + labels
    return marked & photos.isin(photos[~marked])


def copy_groups(rows: pd.DataFrame) -> pd.Series:
    """A name that the copies of one photo share, such as `12.jpg` and `12_flip.jpg`, or else "".

    rows: source, path and label.
    """
    names = _without_suffix(rows["path"]).str.replace(r".*/", "", regex=True)
    originals = names.str.replace(_COPY_MARK, "", regex=True)
    classes = rows["source"] + "/" + rows["label"]
    groups = classes + "/" + originals
    sizes = groups.map(groups.value_counts())
    has_copy = groups.isin(groups[originals != names]) & (sizes > 1)
    # `black_rot_1` to `black_rot_500` are a whole class, not rotations of one photo.
    return groups.where(has_copy & (2 * sizes <= classes.map(classes.value_counts())), "")
