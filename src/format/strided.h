/* Reading a tensor whose elements do not follow each other in the file, as if they did. */
#pragma once

#include "format/tensor_file.h"

bool strided_read(const TensorFile *file, const Tensor *tensor, uint64_t first, size_t count, void *out,
                  Error *error);

/* A file with such tensors has one. NULL when memory runs out. */
struct TileCache *tile_cache_new(void);
void tile_cache_free(struct TileCache *cache);
