/* Lays out a safetensors file, and makes its header. */
#include "format/safetensors/safetensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int compare_storage_order(const void *a, const void *b)
{
    const Tensor *first = *(const Tensor *const *)a, *second = *(const Tensor *const *)b;
    if (first->dtype != second->dtype)
        return first->dtype > second->dtype ? -1 : 1;
    return strcmp(first->name, second->name);
}

/* Raw text, because cJSON would print large integers with an exponent. */
static cJSON *integer_list(const uint64_t *values, unsigned count)
{
    char text[MAX_RANK * 21 + 3] = "[";
    int used = 1;
    for (unsigned i = 0; i < count; i++)
        used += snprintf(text + used, sizeof text - (size_t)used, "%s%" PRIu64, i ? "," : "", values[i]);
    text[used] = ']';
    return cJSON_CreateRaw(text);
}

static cJSON *describe(const Tensor *tensor)
{
    cJSON *entry = cJSON_CreateObject();
    uint64_t offsets[] = {tensor->offset, tensor->offset + tensor->bytes};
    cJSON_AddStringToObject(entry, "dtype", dtype_name(tensor->dtype));
    cJSON_AddItemToObject(entry, "shape", integer_list(tensor->shape, tensor->rank));
    cJSON_AddItemToObject(entry, "data_offsets", integer_list(offsets, 2));
    return entry;
}

static char *print_header(Tensor *const *order, size_t count, const cJSON *metadata, bool plain)
{
    cJSON *header = cJSON_CreateObject();
    cJSON_AddItemToObject(header, SAFETENSORS_METADATA_KEY, cJSON_Duplicate(metadata, true));
    for (size_t i = 0; i < count; i++)
        cJSON_AddItemToObject(header, order[i]->name, describe(order[i]));
    char *text = plain ? json_print_plain(header) : json_print(header, false);
    cJSON_Delete(header);
    return text;
}

/* Puts the length before the JSON, and pads it with spaces so that the tensors start aligned. */
static bool frame_header(const char *text, Arena *arena, Layout *layout, Error *error)
{
    size_t length = strlen(text);
    uint64_t padded = length + -length % 8;
    if (padded > SAFETENSORS_MAX_HEADER)
        return fail(error, "the output's header would be over the limit of 32 MiB; see --drop-meta");
    layout->header_size = SAFETENSORS_LENGTH_BYTES + padded;
    char *header = arena_try_alloc(arena, layout->header_size, 1);
    if (!header)
        return fail_memory(error);
    layout->header = header;
    header = mempcpy(header, &padded, sizeof padded);
    memset(mempcpy(header, text, length), ' ', padded - length);
    return true;
}

static bool lay_out(Tensor *tensors, size_t count, const cJSON *metadata, bool plain, Arena *arena,
                    Layout *layout, Error *error)
{
    if (count > MAX_TENSORS)
        return fail(error, "the output would have %zu tensors, over the limit of 200,000", count);
    Tensor **order = arena_alloc(arena, count, sizeof(Tensor *));
    for (size_t i = 0; i < count; i++)
        order[i] = &tensors[i];
    qsort(order, count, sizeof(Tensor *), compare_storage_order);

    uint64_t data_size = 0;
    for (size_t i = 0; i < count; i++) {
        order[i]->offset = data_size;
        data_size += order[i]->bytes;
    }
    char *text = print_header(order, count, metadata, plain);
    bool ok = frame_header(text, arena, layout, error);
    free(text);
    if (!ok)
        return false;
    for (size_t i = 0; i < count; i++)
        tensors[i].offset += layout->header_size;
    layout->file_size = layout->header_size + data_size;
    return true;
}

bool safetensors_lay_out(Tensor *tensors, size_t count, const cJSON *metadata, Arena *arena, Layout *layout,
                         Error *error)
{
    return lay_out(tensors, count, metadata, false, arena, layout, error);
}

bool safetensors_lay_out_as_reference(Tensor *tensors, size_t count, const cJSON *metadata, Arena *arena,
                                      Layout *layout, Error *error)
{
    return lay_out(tensors, count, metadata, true, arena, layout, error);
}
