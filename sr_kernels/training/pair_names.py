"""The words in a path that mark an image as high resolution (HR) or low resolution (LR)."""

import re
from collections.abc import Iterable
from typing import Literal

Role = Literal["HR", "LR"]

_RESOLUTION = r"(?:[-_ ]?res(?:olution)?)"
_SPLIT = r"(?:train|valid|val|test)"


def _compile_word(alternatives: str) -> re.Pattern[str]:
    """Match a whole word in any case. A word starts after a non-letter, or at a capital after a lowercase letter."""
    return re.compile(rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{alternatives})(?![a-z])(?!(?<=[A-Z])[A-Z])")


_ROLE_PATTERN = _compile_word(
    rf"(?P<split>{_SPLIT}[-_]?)?"
    rf"(?:(?P<HR>hr|hq|gt(?:mod\d+)?|ground[-_ ]?truth|high{_RESOLUTION}?|hi{_RESOLUTION}|targets?|labels?|originals?"
    rf"|large|(?(split)h|(?!)))"
    rf"|(?P<LR>l[rq](?:bi|bic|bicubic)?(?:x?[2-8](?!\d))?|low{_RESOLUTION}?|lo{_RESOLUTION}|inputs?|small|bicubic"
    rf"|(?(split)l|(?!))))"
)
_SCALE_PATTERN = re.compile(r"(?i:x[2-8](?![a-z\d])|(?<![a-z\d])[2-8]x(?![a-z\d]))")


def get_role(names: Iterable[str]) -> Role | None:
    """Return the role that the last HR or LR word in `names` gives, or None if there is no such word."""
    matches = list(_ROLE_PATTERN.finditer("/".join(names)))
    return None if not matches else "HR" if matches[-1]["HR"] else "LR"


def has_scale(names: Iterable[str]) -> bool:
    return bool(_SCALE_PATTERN.search("/".join(names)))


def get_image_key(names: Iterable[str]) -> tuple[str, ...]:
    """Return the words of `names` that both images of a pair have: ("bird",) for `bird_HR` and for `Bird_LR_x4`."""
    text = _ROLE_PATTERN.sub(lambda match: f"/{match['split'] or ''}/", "/".join(names))
    return tuple(re.findall(r"[^-_./ ]+", _SCALE_PATTERN.sub("/", text).casefold()))
