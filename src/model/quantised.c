/* Finds out how each of a file's weights is quantised: from its GGUF type, from ComfyUI's or bitsandbytes'
 * declaration, or from the scales beside it. */
#include "model/quantised.h"

#include "base/memory.h"
#include "family/names.h"
#include "format/metadata.h"
#include "graph/decode.h"
#include "graph/leaves.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_DECLARATION = 4096, /* bytes */
    MAX_HEADER_VALUES = 8 * MAX_TENSORS,
    USUAL_ROTATION = 256
};

/* The tensors that belong to a layer's weight. */
typedef enum {
    SCALE,
    OLD_SCALE,
    SECOND_SCALE,
    RELATIVE_SCALE,
    CHANNEL_SCALE,
    CODEBOOK,
    COLUMN_SCALE,
    ABSMAX,
    QUANT_MAP,
    NESTED_ABSMAX,
    NESTED_QUANT_MAP,
    NF4_STATE,
    FP4_STATE,
    DECLARATION,
    INPUT_SCALE, /* this and the rest say nothing of the weight's values */
    OLD_INPUT_SCALE,
    MARKER,
    COMPANION_COUNT
} Companion;

_Static_assert(COMPANION_COUNT + 1 == MAX_LAYER_TENSORS, "a layer may have one of each, and its codes");

static const char *const endings[COMPANION_COUNT] = {
    [SCALE] = "weight_scale",
    [OLD_SCALE] = "scale_weight",
    [SECOND_SCALE] = "weight_scale_2",
    [RELATIVE_SCALE] = "weight_s_rel",
    [CHANNEL_SCALE] = "weight_s_channel",
    [CODEBOOK] = "weight_codebook",
    [COLUMN_SCALE] = "pre_quant_scale",
    [ABSMAX] = "weight.absmax",
    [QUANT_MAP] = "weight.quant_map",
    [NESTED_ABSMAX] = "weight.nested_absmax",
    [NESTED_QUANT_MAP] = "weight.nested_quant_map",
    [NF4_STATE] = (NF4_STATE_ENDING "nf4"),
    [FP4_STATE] = (NF4_STATE_ENDING "fp4"),
    [DECLARATION] = DECLARATION_ENDING,
    [INPUT_SCALE] = "input_scale",
    [OLD_INPUT_SCALE] = "scale_input",
    [MARKER] = SCALED_FP8_MARKER,
};

/* ComfyUI's names for them. */
static const char *const declared_names[ENCODING_COUNT] = {
    [ENCODING_INT8] = "int8_tensorwise", [ENCODING_FP8_E4M3] = "float8_e4m3fn",
    [ENCODING_FP8_E5M2] = "float8_e5m2", [ENCODING_MXFP8] = "mxfp8",
    [ENCODING_NVFP4] = "nvfp4",          [ENCODING_W4A4] = "convrot_w4a4",
    [ENCODING_W4A8] = "asym_w4a8_int8",
};

/* These kinds of quantisation are only named, by the last part of a tensor's name. */
static const struct {
    const char *mark, *format;
} unread_formats[] = {
    {"SCB", "bitsandbytes INT8"},
    {"wscales", "SVDQuant (Nunchaku)"},
    {"qzeros", "GPTQ or AWQ"},
    {"weight_scale_inv", "FP8 scaled in tiles"},
    {"weight_correction", "W4A8 with a weight_correction"},
    {"_scale", "quanto"},
    {"W_q", "HQQ"},
    {"weight_packed", "compressed-tensors"},
    {"weight_zero_point", "compressed-tensors"},
    {"qweight", "GPTQ, AWQ or SVDQuant"},
};

/* What has been found of one weight. */
typedef struct {
    const Tensor *companions[COMPANION_COUNT];
    const cJSON *declared; /* in the header */
} LayerParts;

typedef struct {
    TensorFile *file;
    LayerParts **parts;  /* for each of its tensors; NULL for most */
    bool *attached;      /* likewise: whether it belongs to a weight, or is a marker */
    bool header_is_lost; /* it declares a layer that the file does not have under that name */
    Arena scratch;
} LayerFinder;

static bool has_ending(const char *name, size_t length, const char *ending)
{
    size_t own = strlen(ending);
    return length >= own && memcmp(name + length - own, ending, own) == 0 &&
           (length == own || name[length - own - 1] == '.');
}

static Companion companion_named(const char *name)
{
    Companion companion = 0;
    for (size_t length = strlen(name); companion < COMPANION_COUNT; companion++)
        if (has_ending(name, length, endings[companion]))
            break;
    return companion;
}

bool name_is_of_quantisation(const char *name)
{
    return companion_named(name) != COMPANION_COUNT;
}

const char *quantised_ending(const QuantisedLayer *layer, const Tensor *stored)
{
    return stored == *layer->stored ? "weight" : endings[companion_named(stored->name)];
}

static Companion companion_of_part(const Encoding *encoding, PackedPart part)
{
    bool nf4 = encoding->kind == ENCODING_NF4, w4a8 = encoding->kind == ENCODING_W4A8;
    switch (part) {
    case PACKED_SCALES:
        return nf4 ? ABSMAX : w4a8 ? RELATIVE_SCALE : SCALE;
    case PACKED_OUTER_SCALES:
        return nf4 ? NESTED_ABSMAX : w4a8 ? CHANNEL_SCALE : SECOND_SCALE;
    case PACKED_CODEBOOK:
        return nf4 ? QUANT_MAP : CODEBOOK;
    case PACKED_SCALE_CODEBOOK:
        return NESTED_QUANT_MAP;
    default:
        return COLUMN_SCALE;
    }
}

const char *quantised_part_ending(const Encoding *encoding, PackedPart part)
{
    return part == PACKED_CODES ? "weight" : endings[companion_of_part(encoding, part)];
}

/* Declarations */

cJSON *quantised_declaration(const Packing *packing)
{
    assert(declared_names[packing->encoding->kind]);
    cJSON *json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "format", declared_names[packing->encoding->kind]);
    if (packing->rotation && packing->encoding->kind == ENCODING_INT8)
        cJSON_AddTrueToObject(json, "convrot");
    if (packing->rotation)
        json_add_number(json, "convrot_groupsize", packing->rotation);
    return json;
}

bool quantised_can_declare(const Encoding *encoding)
{
    return declared_names[encoding->kind] != NULL;
}

cJSON *quantised_header(const cJSON *metadata, Error *error)
{
    const char *text = cJSON_GetStringValue(json_get(metadata, QUANTISATION_KEY));
    return text ? json_parse_copy(text, MAX_HEADER_VALUES, error) : NULL;
}

const Tensor *quantised_find_declared(const TensorFile *file, const char *layer, Arena *arena)
{
    const char *const *prefixes = ANY_DENOISER_PREFIX, *bare = NULL;
    for (const char *const *prefix = prefixes; !bare; prefix++)
        bare = after_prefix(layer, *prefix);
    const Tensor *weight = tensor_file_find(file, arena_printf(arena, "%s.weight", layer));
    for (; !weight && *prefixes; prefixes++)
        weight = tensor_file_find(file, arena_printf(arena, "%s%s.weight", *prefixes, bare));
    return weight;
}

static cJSON *read_declaration(const TensorFile *file, const Tensor *tensor, Error *error)
{
    char text[MAX_DECLARATION + 1] = "";
    if (tensor->bytes > MAX_DECLARATION) {
        error_set(error, ERROR_FAILED, "its declaration is over the limit of %d bytes", MAX_DECLARATION);
        return NULL;
    }
    if (tensor->bytes && !tensor_read(file, tensor, 0, text, tensor->bytes, error))
        return NULL;
    bool blank = !*text;
    cJSON *json = json_parse(text, MAX_DECLARATION, error);
    if (cJSON_IsObject(json))
        return json;
    cJSON_Delete(json);
    error_set(error, ERROR_FAILED, "its declaration is %s",
              blank ? "blank, as in an unfinished download" : "no JSON object");
    return NULL;
}

static const cJSON *option_of(const cJSON *declaration, const char *key)
{
    const cJSON *item = json_get(declaration, key);
    return item ? item : json_get(json_get(declaration, "params"), key);
}

static bool read_count(const cJSON *json, const char *what, uint32_t *count, Error *error)
{
    double value = cJSON_IsNumber(json) ? json->valuedouble : 0;
    if (!(value >= 1 && value <= UINT32_MAX && value == floor(value)))
        return fail(error, "its %s is not a count", what);
    *count = (uint32_t)value;
    return true;
}

/* Layers. Each function that describes one sets the packing's encoding, or leaves it NULL for a plain weight.
 * A failure's message is what follows "is quantised as". */

static bool describe_nf4(const TensorFile *file, const Tensor *state, Tensor *values, Packing *packing,
                         Error *error)
{
    packing->encoding = &ENCODINGS[ENCODING_NF4];
    cJSON *json = read_declaration(file, state, error);
    const cJSON *shape = json_get(json, "shape"), *nested = json_get(json, "nested_blocksize");
    const cJSON *offset = json_get(json, "nested_offset");
    uint32_t count = 0;
    bool ok = json && read_count(json_get(json, "blocksize"), "blocksize", &count, error) &&
              (!nested || read_count(nested, "nested_blocksize", &packing->nested_run, error)) &&
              (!nested || cJSON_IsNumber(offset) || fail(error, "it has no nested_offset")) &&
              ((cJSON_IsArray(shape) && shape->child && cJSON_GetArraySize(shape) <= MAX_RANK) ||
               fail(error, "it has no shape of 1 to %d dimensions", MAX_RANK));
    packing->scale_run = count;
    packing->nested_offset = ok && nested ? (float)offset->valuedouble : 0;
    values->rank = 0;
    for (const cJSON *size = ok ? shape->child : NULL; ok && size; size = size->next)
        if ((ok = read_count(size, "shape", &count, error)))
            values->shape[values->rank++] = count;
    cJSON_Delete(json);
    return ok;
}

/* A tensor's one scale, or one for each equal run of a row. */
static bool scale_fits(const Tensor *scale, const Tensor *weight)
{
    if (!dtype_is_computable(scale->dtype) || DTYPE_IS_FP8(scale->dtype) || scale->elements == 0)
        return false;
    return scale->elements == 1 ||
           (weight->rank && scale->shape[0] == weight->shape[0] && weight->elements % scale->elements == 0);
}

static const Tensor *scale_of(const LayerParts *parts)
{
    return parts->companions[parts->companions[SCALE] ? SCALE : OLD_SCALE];
}

static bool refuse_scales(const Tensor *weight, const Tensor *scale, Error *error)
{
    return fail(error, "%s with %s scales of shape %s", dtype_name(weight->dtype), dtype_name(scale->dtype),
                tensor_shape_label(scale).text);
}

/* ComfyUI needs a declaration, so NVFP4 without one is in ModelOpt's order. */
static bool describe_undeclared(const LayerFinder *finder, const LayerParts *parts, const Tensor *weight,
                                Packing *packing, Error *error)
{
    const Tensor *scale = scale_of(parts), *const *companions = parts->companions;
    if (companions[ABSMAX] || companions[QUANT_MAP])
        return fail(error, "bitsandbytes NF4 or FP4 without a quant_state");
    if (companions[RELATIVE_SCALE] || companions[CHANNEL_SCALE] || companions[CODEBOOK])
        return fail(error, "W4A8 without a declaration");
    if (companions[SECOND_SCALE] && finder->header_is_lost)
        return fail(error, "NVFP4 whose declarations name other layers than it has");
    if (companions[SECOND_SCALE])
        packing->encoding = &ENCODINGS[ENCODING_NVFP4_MODELOPT];
    else if (scale && dtype_is_computable(weight->dtype) && scale_fits(scale, weight))
        packing->encoding = encoding_of_scaled(weight->dtype);
    else if (scale)
        return refuse_scales(weight, scale, error);
    else if (companions[COLUMN_SCALE])
        return fail(error, "%s with a pre_quant_scale alone", dtype_name(weight->dtype));
    return true;
}

static bool describe_declared(const LayerFinder *finder, const LayerParts *parts, const cJSON *declaration,
                              const Tensor *weight, Packing *packing, Error *error)
{
    const char *format = cJSON_GetStringValue(json_get(declaration, "format"));
    EncodingKind kind = 0;
    while (format && kind < ENCODING_COUNT &&
           !(declared_names[kind] && strcmp(format, declared_names[kind]) == 0))
        kind++;
    if (kind == ENCODING_COUNT)
        return fail(error, "%s", text_excerpt(format, 80).text);
    /* Tools that multiply the scales out often leave the declarations behind. */
    bool is_float = dtype_is_computable(weight->dtype),
         is_fp8 = kind == ENCODING_FP8_E4M3 || kind == ENCODING_FP8_E5M2;
    if (!format || (is_float && (is_fp8 || (!scale_of(parts) && !DTYPE_IS_FP8(weight->dtype)))))
        return describe_undeclared(finder, parts, weight, packing, error);
    packing->encoding = &ENCODINGS[kind];
    if (kind == ENCODING_INT8 && scale_of(parts) && !scale_fits(scale_of(parts), weight))
        return fail(error, "its scales are of shape %s", tensor_shape_label(scale_of(parts)).text);
    const cJSON *group = option_of(declaration, "convrot_groupsize"),
                *rotated = option_of(declaration, "convrot");
    if (rotated && !cJSON_IsBool(rotated) && !cJSON_IsNull(rotated))
        return fail(error, "its convrot is neither true nor false");
    if (kind != ENCODING_W4A4 && kind != ENCODING_W4A8 && !cJSON_IsTrue(rotated))
        return true;
    packing->rotation = USUAL_ROTATION;
    if (kind != ENCODING_INT8 && kind != ENCODING_W4A4 && kind != ENCODING_W4A8)
        return fail(error, "it is rotated");
    return !group || read_count(group, "convrot_groupsize", &packing->rotation, error);
}

static bool describe_layer(const LayerFinder *finder, const LayerParts *parts, Tensor *values,
                           Packing *packing, Error *error)
{
    const Tensor *state = parts->companions[parts->companions[NF4_STATE] ? NF4_STATE : FP4_STATE];
    if (state)
        return describe_nf4(finder->file, state, values, packing, error);
    const Tensor *mark = parts->declared ? NULL : parts->companions[DECLARATION];
    cJSON *own = mark ? read_declaration(finder->file, mark, error) : NULL;
    if (mark && !own)
        return fail_within(error, "a form that is not known, in %.200s", values->name);
    bool ok = describe_declared(finder, parts, own ? own : parts->declared, values, packing, error);
    cJSON_Delete(own);
    if (!ok || !packing->encoding)
        return ok;
    const Encoding *encoding = packing->encoding;
    bool is_bytes = values->dtype == DTYPE_U8 || values->dtype == DTYPE_I8;
    if (encoding->block_values == 1)
        return values->dtype == encoding->codes || fail(error, "it is %s", dtype_name(values->dtype));
    if (!is_bytes || values->rank != 2)
        return fail(error, "it is %s of shape %s", dtype_name(values->dtype),
                    tensor_shape_label(values).text);
    values->shape[1] *= encoding->block_values;
    return true;
}

static bool compute_bytes(const Tensor *tensor, uint64_t offset, void *data, size_t size, Error *error)
{
    size_t each = dtype_size(tensor->dtype);
    return node_read_as(tensor->value, offset / each, size / each, (View){data, tensor->dtype}, error);
}

/* `values` has their shape, and becomes the tensor that stands for the layer. */
static bool add_layer(TensorFile *file, const Tensor *codes, const LayerParts *parts, Packing packing,
                      Dtype dtype, Tensor *values, Error *error)
{
    values->dtype = packing.encoding->kind >= ENCODING_SCALED_F16 ? codes->dtype : dtype;
    values->blocks = NULL;
    values->strides = NULL;
    if (!tensor_measure(values))
        return fail(error, "its shape is impossible");
    /* Blocks run on across the rows of a tensor that was reshaped for them. */
    uint64_t row = values->rank && values->elements ? values->shape[values->rank - 1] : 0;
    packing.columns =
        !codes->blocks || row % codes->blocks->block_values == 0 ? row : codes->blocks->block_values;
    packing.columns = MAX(packing.columns, !values->rank);
    packing.rows = packing.columns ? values->elements / packing.columns : 0;
    packing.parts[PACKED_CODES] = codes;
    for (PackedPart part = PACKED_SCALES; part < PACKED_PART_COUNT; part++) {
        Companion companion = companion_of_part(packing.encoding, part);
        packing.parts[part] = companion == SCALE ? scale_of(parts) : parts->companions[companion];
    }
    if (!packing_check(&packing, error))
        return false;
    QuantisedLayer *layer = arena_copy(&file->arena, &(QuantisedLayer){packing, .count = 0}, sizeof *layer);
    layer->stored = arena_alloc(&file->arena, codes->blocks ? 1 : MAX_LAYER_TENSORS, sizeof(Tensor *));
    layer->stored[layer->count++] = codes;
    for (Companion companion = 0; companion < COMPANION_COUNT; companion++)
        if (parts->companions[companion])
            layer->stored[layer->count++] = parts->companions[companion];
    values->packing = &layer->packing;
    values->value = node_decoded(&file->arena, file, &packing);
    return true;
}

static bool open_weight(const LayerFinder *finder, size_t index, Dtype dtype, Tensor *values, Error *error)
{
    static const LayerParts none;
    const Tensor *weight = &finder->file->tensors[index];
    const LayerParts *parts = finder->parts[index] && !weight->blocks ? finder->parts[index] : &none;
    Packing packing = {.encoding = weight->blocks};
    *values = *weight;
    if ((parts == &none || describe_layer(finder, parts, values, &packing, error)) &&
        (!packing.encoding || add_layer(finder->file, weight, parts, packing, dtype, values, error)))
        return true;
    if (packing.encoding)
        error_prefix(error, "%s in a form that is not known, in %.200s",
                     encoding_label(packing.encoding).text, weight->name);
    return false;
}

/* The file */

static LayerParts *parts_of(LayerFinder *finder, const Tensor *weight)
{
    LayerParts **parts = &finder->parts[weight - finder->file->tensors];
    return *parts = *parts ? *parts : arena_alloc(&finder->scratch, 1, sizeof(LayerParts));
}

static bool find_parts(LayerFinder *finder, const cJSON *declared, Error *error)
{
    const TensorFile *file = finder->file;
    for (size_t kind = 0; kind < COUNT_OF(unread_formats); kind++)
        for (const Tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++)
            if (has_ending(tensor->name, strlen(tensor->name), unread_formats[kind].mark))
                return fail(error, "%s", unread_formats[kind].format);
    for (const Tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++) {
        Companion companion = companion_named(tensor->name);
        finder->attached[tensor - file->tensors] = companion == MARKER;
        if (companion >= MARKER)
            continue;
        int stem = (int)(strlen(tensor->name) - strlen(endings[companion]));
        const Tensor *weight =
            tensor_file_find(file, arena_printf(&finder->scratch, "%.*sweight", stem, tensor->name));
        if ((finder->attached[tensor - file->tensors] = weight && !weight->blocks))
            parts_of(finder, weight)->companions[companion] = tensor;
        else if (companion < INPUT_SCALE && companion != SCALE && companion != OLD_SCALE)
            return fail(error, "a form that is not known: %.200s belongs to no weight", tensor->name);
    }
    for (const cJSON *layer = cJSON_IsObject(declared) ? declared->child : NULL; layer; layer = layer->next) {
        const Tensor *weight = quantised_find_declared(file, layer->string, &finder->scratch);
        if (weight)
            parts_of(finder, weight)->declared = layer;
        finder->header_is_lost |= !weight;
    }
    return true;
}

static bool may_be_quantised(const TensorFile *file)
{
    for (const Tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++) {
        Dtype dtype = tensor->dtype;
        if ((dtype != DTYPE_BOOL && (dtype_bits(dtype) <= 8 || dtype == DTYPE_I32 || dtype == DTYPE_U32)) ||
            (tensor->elements <= 2 && has_ending(tensor->name, strlen(tensor->name), endings[MARKER])))
            return true;
    }
    return false;
}

Dtype quantised_dtype(const Tensor *stored, size_t count)
{
    uint64_t bytes[DTYPE_COUNT] = {0};
    for (const Tensor *tensor = stored; tensor < stored + count; tensor++) {
        Part part = name_part(tensor->name);
        bytes[tensor->dtype] += part == PART_DENOISER || part == PART_OTHER ? tensor->bytes : 0;
    }
    return bytes[DTYPE_F16] > bytes[DTYPE_BF16] ? DTYPE_F16 : DTYPE_BF16;
}

static bool list_anew(const LayerFinder *finder, Error *error)
{
    TensorFile *file = finder->file;
    Tensor *tensors = arena_alloc(&file->arena, file->count, sizeof *tensors);
    Dtype dtype = quantised_dtype(file->tensors, file->count);
    size_t count = 0;
    for (size_t i = 0; i < file->count; i++)
        if (!finder->attached[i] && !open_weight(finder, i, dtype, &tensors[count++], error))
            return false;
    file->stored = file->tensors;
    file->stored_count = file->count;
    file->tensors = tensors;
    file->count = count;
    file->decode = compute_bytes;
    return true;
}

const char *quantised_open(TensorFile *file)
{
    for (Tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++)
        tensor->value = node_of_file(&file->arena, file, tensor);
    if (!may_be_quantised(file))
        return NULL;
    Error error;
    LayerFinder finder = {file, .parts = xcalloc(file->count, sizeof(LayerParts *))};
    finder.attached = arena_alloc(&finder.scratch, file->count, sizeof(bool));
    cJSON *header = quantised_header(file->metadata, &error);
    bool ok = (header || !json_get(file->metadata, QUANTISATION_KEY) ||
               fail_within(&error, "a form that is not known, in " QUANTISATION_KEY)) &&
              find_parts(&finder, json_get(header, "layers"), &error) && list_anew(&finder, &error);
    cJSON_Delete(header);
    free(finder.parts);
    arena_free(&finder.scratch);
    return ok ? NULL : arena_printf(&file->arena, "%s", error.message);
}
