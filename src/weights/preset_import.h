/* Reads preset files: sdbench's JSON, and the text files of MBW, SuperMerger, LoRA Block Weight and the
 * Inspire Pack. */
#pragma once

#include "weights/presets.h"

/* A line that is no preset fails the whole file, or with `skip_bad` becomes a warning. */
bool preset_import_read(const char *path, Presets *presets, bool skip_bad, Lines *warnings, Error *error);
