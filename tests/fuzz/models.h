/* Model files for the fuzz targets. */
#pragma once

#include "fuzz.h"

/* Writes a sound safetensors file from lines of "NAME DTYPE 2x3" and "=KEY VALUE". Whatever its shapes, the
 * offsets fit them, which mutating a header hardly ever achieves. False if the writer refuses. */
bool write_listed_model(const char *name, char *listing, Path *path);

/* Inspects a file, and if it opens, checks its tensors, its blocks and every report of it. */
bool check_model(const char *path);
