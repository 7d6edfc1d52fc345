/* A model in several files, which an index names: {"weight_map": {TENSOR: FILE, ...}}. */
#pragma once

#include "format/tensor_file.h"

#define SHARD_INDEX_ENDING ".index.json"

/* `start` is the file's first SNIFF_BYTES. */
bool shards_recognise(const TensorFile *file, const char *start);

/* Opens the shards of an index that is open, and gives it their tensors and warnings, and the first one's
 * metadata. */
bool shards_read_index(TensorFile *file, Error *error);

/* Warns if the file is named as one shard of several. */
void shards_warn_of_part(TensorFile *file);
