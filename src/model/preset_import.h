/* Reads preset files: sdbench's JSON, and the text files of MBW, SuperMerger and LoRA Block Weight. */
#pragma once

#include "model/presets.h"

/* A line that is no preset fails the whole file, unless `skipped` is given to collect the reasons. */
bool preset_import_read(const char *path, Presets *presets, Lines *skipped, Error *error);
