"""Draws a tmux pane as a PNG: tmux capture-pane -e -N -p | python3 tools/screenshot.py OUT.png

Needs Pillow and the DejaVu fonts (Debian: python3-pil, fonts-dejavu-core).
"""

import re
import sys
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace

from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, ...]
WIDTH, HEIGHT, MARGIN = 9, 19, 10
BACKGROUND, FOREGROUND = (24, 26, 32), (212, 215, 222)
PALETTE: dict[int, Colour] = {
    31: (235, 105, 110),
    32: (140, 200, 120),
    33: (230, 195, 110),
    34: (100, 160, 240),
    35: (200, 130, 220),
    36: (85, 190, 205),
}


@dataclass(frozen=True)
class Look:
    colour: Colour = FOREGROUND
    bold: bool = False
    dim: bool = False
    reverse: bool = False

    def after(self, code: int) -> "Look":
        changed = {
            0: Look(),
            1: replace(self, bold=True),
            2: replace(self, dim=True),
            7: replace(self, reverse=True),
            22: replace(self, bold=False, dim=False),
            27: replace(self, reverse=False),
            39: replace(self, colour=FOREGROUND),
        }
        return changed.get(code) or replace(self, colour=PALETTE.get(code, self.colour))


def cells(capture: str) -> Iterator[tuple[int, int, str, Look]]:
    look = Look()
    for row, line in enumerate(capture.split("\n")):
        column = 0
        for codes, character in re.findall(r"\x1b\[([\d;]*)m|(.)", line):
            if character:
                yield column, row, character, look
                column += 2 if unicodedata.east_asian_width(character) in "WF" else 1
            else:
                for code in codes.split(";"):
                    look = look.after(int(code or 0))


def render(capture: str) -> Image.Image:
    fonts = [ImageFont.truetype(f"DejaVuSansMono{weight}.ttf", 15) for weight in ("", "-Bold")]
    grid = list(cells(capture))
    columns, rows = max(cell[0] for cell in grid) + 1, grid[-1][1] + 1
    image = Image.new("RGB", (columns * WIDTH + 2 * MARGIN, rows * HEIGHT + 2 * MARGIN), BACKGROUND)
    canvas = ImageDraw.Draw(image)
    for column, row, character, look in grid:
        x, y = MARGIN + column * WIDTH, MARGIN + row * HEIGHT
        ink = tuple((a + b) // 2 + 8 for a, b in zip(look.colour, BACKGROUND, strict=True)) if look.dim else look.colour
        if look.reverse:
            canvas.rectangle((x, y, x + WIDTH - 1, y + HEIGHT - 1), ink)
            ink = BACKGROUND
        if "▁" <= character <= "█":  # terminals stretch these to the cell, and fonts do not
            top = y + HEIGHT - HEIGHT * (ord(character) - ord("▁") + 1) // 8
            canvas.rectangle((x, top, x + WIDTH - 1, y + HEIGHT - 1), ink)
        else:
            canvas.text((x, y), character, ink, fonts[look.bold and character.isascii()])
    return image


if __name__ == "__main__":
    render(sys.stdin.read()).save(sys.argv[1], optimize=True)
