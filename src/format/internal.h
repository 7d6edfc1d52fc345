/* What the readers of the formats build on. Calls go one way: tensor_file.c picks a reader and calls it, and
 * the readers call header.c and read.c.
 *
 * A reader has two functions. `recognise` sees the file's first SNIFF_BYTES, padded with zeros. `read_header`
 * fills in the header's half of a TensorFile that is open, and starts its messages with "PATH: ". */
#pragma once

#include "format/tensor_file.h"

enum {
    SNIFF_BYTES = 512
};

/* header.c: copies in tensors in any order, and refuses two of one name. */
bool tensor_file_take_tensors(TensorFile *file, const Tensor *tensors, size_t count, Error *error);

/* read.c: each open file has one. */
struct TileCache *tile_cache_new(void);
void tile_cache_free(struct TileCache *cache);
