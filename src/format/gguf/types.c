/* GGUF's numbers for the types of tensors. Those in blocks have theirs in the table of encodings. */
#include "format/gguf/gguf.h"

#include "tensor/encoding.h"

#include <inttypes.h>

static const struct {
    uint32_t type;
    Dtype dtype;
} plain_types[] = {{0, DTYPE_F32},  {1, DTYPE_F16},  {24, DTYPE_I8},  {25, DTYPE_I16},
                   {26, DTYPE_I32}, {27, DTYPE_I64}, {28, DTYPE_F64}, {30, DTYPE_BF16}};

/* These are made for language models, and are only named. */
static const char *const unread_types[GGUF_TYPE_LIMIT] = {
    [9] = "Q8_1",   [15] = "Q8_K",  [16] = "IQ2_XXS", [17] = "IQ2_XS", [18] = "IQ3_XXS",
    [19] = "IQ1_S", [21] = "IQ3_S", [22] = "IQ2_S",   [29] = "IQ1_M",  [34] = "TQ1_0",
    [35] = "TQ2_0", [39] = "MXFP4", [40] = "NVFP4",   [41] = "Q1_0"};

bool gguf_type_to_tensor(uint32_t type, Tensor *tensor, Error *error)
{
    tensor->dtype = DTYPE_U8;
    if ((tensor->blocks = encoding_of_gguf_type(type)))
        return true;
    for (size_t i = 0; i < COUNT_OF(plain_types); i++) {
        if (plain_types[i].type == type) {
            tensor->dtype = plain_types[i].dtype;
            return true;
        }
    }
    if (type < GGUF_TYPE_LIMIT && unread_types[type])
        return fail(error, "%.200s is quantised as %s, which cannot be read; use a Q8_0 or K version",
                    tensor->name, unread_types[type]);
    return fail(error, "%.200s has the unknown type %" PRIu32 "; the file is damaged, or newer than sdbench",
                tensor->name, type);
}

bool gguf_type_of_tensor(const Tensor *tensor, uint32_t *type)
{
    if (tensor->blocks) {
        *type = tensor->blocks->gguf_type;
        return true;
    }
    for (size_t i = 0; i < COUNT_OF(plain_types); i++) {
        if (plain_types[i].dtype == tensor->dtype) {
            *type = plain_types[i].type;
            return true;
        }
    }
    return false;
}

/* A K type alone is the small form of its mixtures, such as Q4_K_S. */
uint32_t gguf_file_type(uint32_t type)
{
    static const uint8_t file_types[GGUF_TYPE_LIMIT] = {
        [1] = 1,   [2] = 2,   [3] = 3,   [6] = 8,   [7] = 9,   [8] = 7,   [10] = 10,
        [11] = 11, [12] = 14, [13] = 16, [14] = 18, [20] = 25, [23] = 30, [30] = 32};
    return file_types[type];
}
