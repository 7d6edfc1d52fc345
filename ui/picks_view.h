#pragma once

#include "ui/draw.h"
#include "ui/picks.h"

/* One row with the picks side by side. Those from `used` on are dimmed, or left out if empty. */
void picks_draw(const Picks *picks, Rect row, int used);
