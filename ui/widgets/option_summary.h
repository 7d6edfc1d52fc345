/* Options in a line of text, so that all that shapes an output is on the screen. */
#pragma once

#include "ops/settings.h"
#include "ui/term/draw.h"

enum {
    SUMMARY_BYTES = 4096
};

/* Appends "NAME VALUE" for each that is given and not hidden, LoRAs first. `hidden` ends with NULL. */
void option_summary(const Settings *settings, const char *const *hidden, char text[SUMMARY_BYTES]);

/* Takes the rows that the text needs from the top of `area`, and leaves at least `kept`. */
void option_summary_draw(Rect *area, int kept, const char *label, const char *text);
