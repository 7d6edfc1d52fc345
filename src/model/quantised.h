/* The quantised weights of a file. Once they are found, each is an ordinary tensor to all that reads it: it
 * has the shape of its values and a 16-bit dtype, and its node decodes them. */
#pragma once

#include "format/tensor_file.h"
#include "tensor/encoding.h"

#define DECLARATION_ENDING "comfy_quant"
#define SCALED_FP8_MARKER "scaled_fp8"
#define NF4_STATE_ENDING "weight.quant_state.bitsandbytes__"

enum {
    MAX_LAYER_TENSORS = 18
};

/* What a tensor's `packing` is the start of. */
typedef struct {
    Packing packing;
    /* All that the file holds of it, each with a node for its bits: the codes, and then their scales, their
     * declaration, and whatever else belongs to them. */
    const Tensor **stored;
    size_t count;
} QuantisedLayer;

static inline const QuantisedLayer *quantised_layer(const Tensor *tensor)
{
    return (const QuantisedLayer *)tensor->packing;
}

/* Moves the file's tensors to its `stored`, and lists them anew without scales and markers. Returns NULL, or
 * for weights that cannot be decoded what follows "is quantised as"; the file then stays as it is. */
const char *quantised_open(TensorFile *file);

/* What quantised weights become among these tensors: the 16-bit type of the denoiser's others. */
Dtype quantised_dtype(const Tensor *stored, size_t count);

/* Whether a name is that of a scale or a marker, rather than of a weight. */
bool name_is_of_quantisation(const char *name);

/* What a name has after its layer's: "weight_scale" or "weight.absmax", if that of the weight ends in
 * "weight". */
const char *quantised_ending(const QuantisedLayer *layer, const Tensor *stored);

/* A part's ending in a new layer of this encoding. */
const char *quantised_part_ending(const Encoding *encoding, PackedPart part);

/* ComfyUI's declaration of a packing, which is one that it has a name for. */
cJSON *quantised_declaration(const Packing *packing);
bool quantised_can_declare(const Encoding *encoding);

/* The weight that the header's declarations know by this name, or NULL. */
const Tensor *quantised_find_declared(const TensorFile *file, const char *layer, Arena *arena);

/* The header's declarations, which are an object under "layers". NULL if there are none, or on failure. */
cJSON *quantised_header(const cJSON *metadata, Error *error);

/* Each type in which some tensors are stored, with the most bytes first. */
typedef struct {
    struct StoredType {
        Label name; /* "Q4_K", "INT8", "BF16" */
        size_t tensors;
        uint64_t values, bytes;
        bool is_quantised;
    } items[DTYPE_COUNT + ENCODING_COUNT];
    size_t count;
} TypeMix;

void type_mix_of(TypeMix *mix, const Tensor *tensors, size_t count);

/* An object with the tensors, values and bytes of each type. */
cJSON *type_mix_json(const Tensor *tensors, size_t count);

/* The quantised type that holds most bytes, or without any the plain one. */
Label type_mix_main(const Tensor *tensors, size_t count);
