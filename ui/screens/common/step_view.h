/* Steps in words: what each does, and what it takes. */
#pragma once

#include "ui/core/step_editor.h"
#include "ui/widgets/strip.h"

/* Appends a file's name without its folder and extension, or "step N", or "none". */
void step_view_name(const char *input, char *text, size_t size);

/* Such as "2 + (tune - base), clip". */
void step_view_describe(const StepList *list, size_t index, StripItem *item);

/* One row with the selected step's inputs. For a mix or LoRAs `cells`, which is optional, gets the place of
 * each. With `every_slot` a merge shows C whatever its method. */
void step_view_draw_inputs(const StepEditor *editor, Rect row, bool every_slot, Rect *cells);
