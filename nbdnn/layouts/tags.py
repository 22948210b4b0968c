"""Layout tags such as `aBcd16b`, and their aliases such as `nChw16c`.

A tag lists the logical axes from outermost to innermost. A capital marks an axis that also has
inner blocks, which follow as pairs of size and letter. `x` stands for all the spatial axes.
"""

from __future__ import annotations

import re
from functools import lru_cache
from string import ascii_lowercase
from typing import NamedTuple


class Block(NamedTuple):
    axis: int
    size: int


class Tag(NamedTuple):
    order: tuple[int, ...]
    blocks: tuple[Block, ...] = ()

    def __str__(self) -> str:
        blocked = {block.axis for block in self.blocks}
        letters = (chr((ord("A") if axis in blocked else ord("a")) + axis) for axis in self.order)
        blocks = (f"{size}{ascii_lowercase[axis]}" for axis, size in self.blocks)
        return "".join((*letters, *blocks))


def channels_last(rank: int) -> Tag:
    return Tag((0, *range(2, rank), 1))


def _axis_letters(used: str, rank: int) -> str:
    """The letter of each logical axis, in the family of names that `used` belongs to."""
    for leading in ("nc", "goi", "oi"):
        if set(leading) <= set(used) and "a" not in used:
            spatial = rank - len(leading)
            return leading + "dhw"[3 - spatial :] if 0 <= spatial <= 3 else leading
    return ascii_lowercase[:rank]


@lru_cache(maxsize=256)
def parse_tag(text: str, rank: int) -> Tag:
    def refuse(reason: str) -> ValueError:
        return ValueError(f"layout {text!r} {reason}")

    match = re.fullmatch(r"([a-zA-Z]*)((?:[1-9][0-9]{0,5}[a-z])*)", text)
    if not match:
        raise refuse("is not a tag; expected axis letters, then blocks, as in 'nhwc' or 'nChw16c'")
    outer, inner = match.groups()
    letters = _axis_letters(outer.lower(), rank)
    outer = outer.replace("x", letters[len(outer) - 1 :])
    if len(outer) != rank:
        raise refuse(f"has {len(outer)} axes, but the shape has {rank}")
    if sorted(outer.lower()) != sorted(letters):
        raise refuse(f"must name each of the axes {', '.join(letters)} once")
    blocks = re.findall(r"([0-9]+)([a-z])", inner)
    if {letter.upper() for _, letter in blocks} != set(filter(str.isupper, outer)):
        raise refuse("must write in capitals exactly the axes that have blocks, as in 'nChw16c'")
    return Tag(
        tuple(letters.index(letter) for letter in outer.lower()),
        tuple(Block(letters.index(letter), int(size)) for size, letter in blocks),
    )
