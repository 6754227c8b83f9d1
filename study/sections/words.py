from ..results.words import *  # noqa: F403
