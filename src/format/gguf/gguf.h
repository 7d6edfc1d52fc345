/* The GGUF format: typed keys, a list of tensors, and then their bytes. Everything is little-endian, and a
 * shape is stored with its last axis first. */
#pragma once

#include "format/layout.h"

#define GGUF_MAGIC "GGUF"
#define GGUF_ARCHITECTURE_KEY "general.architecture"
#define GGUF_ALIGNMENT_KEY "general.alignment"
#define GGUF_FILE_TYPE_KEY "general.file_type"
#define GGUF_QUANTISATION_KEY "general.quantization_version"
#define GGUF_SHAPE_PREFIX "comfy.gguf.orig_shape." /* and a tensor's name: its true shape */

enum {
    GGUF_VERSION = 3,
    GGUF_ALIGNMENT = 32,
    GGUF_MAX_HEADER = 32 << 20,
    GGUF_MAX_KEYS = 10000,
    GGUF_RESHAPED_ROW = 256,
    GGUF_TYPE_LIMIT = 64 /* above the number of any type that is known */
};

/* The types of a key's value that have a meaning here. */
enum {
    GGUF_U32 = 4,
    GGUF_I32 = 5,
    GGUF_STRING = 8,
    GGUF_ARRAY = 9
};

/* A key whose value is no string. The metadata shows it as `text`, and a GGUF output repeats its bytes. */
typedef struct TypedKey {
    const char *name, *text;
    const char *bytes; /* its type and its value */
    size_t size;
    const struct TypedKey *next;
} TypedKey;

/* The reader; see format/internal.h. */
bool gguf_recognise(const TensorFile *file, const char *start);
bool gguf_read_header(TensorFile *file, Error *error);

bool gguf_lay_out(OutputContents contents, Arena *arena, Layout *layout, Lines *warnings, Error *error);

/* For an output of another format: removes the keys that describe a GGUF file and not its model, and lists.
 */
void gguf_drop_own_keys(cJSON *metadata, const TypedKey *typed);

/* types.c: a tensor's type by its number, and back. The first fails for one that cannot be read. */
bool gguf_type_to_tensor(uint32_t type, Tensor *tensor, Error *error);
bool gguf_type_of_tensor(const Tensor *tensor, uint32_t *type);

/* The value of general.file_type for a file that is mostly of this type. */
uint32_t gguf_file_type(uint32_t type);
