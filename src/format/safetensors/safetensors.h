/* The safetensors format: a 64-bit length, that many bytes of JSON, then the tensors' bytes. */
#pragma once

#include "format/layout.h"

#define SAFETENSORS_METADATA_KEY "__metadata__"
#define SHARD_INDEX_ENDING ".index.json"

enum {
    SAFETENSORS_LENGTH_BYTES = 8,
    SAFETENSORS_MAX_HEADER = 32 << 20
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are read in the processor's byte order");

/* The readers of one file and of an index of shards; see format/internal.h. */
bool safetensors_read_header(TensorFile *file, Error *error);
bool shards_recognise(const TensorFile *file, const char *start);
bool shards_read_index(TensorFile *file, Error *error);

/* For a file that is named as one shard of several, where their index belongs; else NULL. */
const char *shards_index_path(const char *path, Arena *arena);

/* Gives each tensor its offset, in the reference writer's order, which keeps every element aligned. The
 * array's own order stays. */
bool safetensors_lay_out(Tensor *tensors, size_t count, const cJSON *metadata, Arena *arena, Layout *layout,
                         Error *error);

/* The same to the byte as the reference writer's, which leaves unescaped what a terminal would act on. */
bool safetensors_lay_out_as_reference(Tensor *tensors, size_t count, const cJSON *metadata, Arena *arena,
                                      Layout *layout, Error *error);
