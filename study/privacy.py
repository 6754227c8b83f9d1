"""What a page that others will see may say of the user's files."""

import re
from dataclasses import replace

import pandas as pd

from lastlayer.cache import Cache, Recipe

from .rows.photo_names import public_paths

_HOME = r"(?i)(?:[^\s:'\"]*[/\\])?(?:[A-Z]:[/\\])?\b(?:home|Users)[/\\][^/\\]+[/\\]"


def without_home(text: str) -> str:
    return re.sub(_HOME, "~/", text)


def public_skipped(cache: Cache) -> pd.DataFrame:
    skipped = cache.skipped.reset_index(drop=True)
    reasons = [without_home(reason) for reason in skipped["reason"]]
    return skipped.assign(path=public_paths(skipped), reason=reasons)


def public_recipe(recipe: Recipe) -> Recipe:
    """A model that is named by its folder keeps only the last part."""
    found = re.fullmatch(
        r"(local-dir:|(?=[/~]|[A-Za-z]:[/\\])).*[/\\]([^/\\]+)[/\\]?", recipe.model
    )
    return replace(recipe, model=found[1] + found[2]) if found else recipe
