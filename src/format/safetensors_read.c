#include "format/safetensors.h"

#include "base/array.h"
#include "format/safetensors_scan.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* An entry is an object, a dtype, two arrays, two offsets and the shape; the rest is room for metadata. */
enum {
    MAX_JSON_VALUES = MAX_TENSORS * (MAX_RANK + 8)
};

static bool read_size(const cJSON *json, uint64_t *size)
{
    /* cJSON holds numbers as doubles, which are exact below 2^53. */
    if (!cJSON_IsNumber(json) || json->valuedouble < 0 || json->valuedouble >= 0x1p53 ||
        json->valuedouble != floor(json->valuedouble))
        return false;
    *size = (uint64_t)json->valuedouble;
    return true;
}

static bool read_shape(const cJSON *shape, Tensor *tensor, Error *error)
{
    if (!cJSON_IsArray(shape))
        return fail(error, "has no shape");
    for (const cJSON *size = shape->child; size; size = size->next) {
        if (tensor->rank == MAX_RANK)
            return fail(error, "has %d dimensions, over the limit of %d", cJSON_GetArraySize(shape),
                        MAX_RANK);
        if (!read_size(size, &tensor->shape[tensor->rank++]))
            return fail(error, "has a shape that is not a list of sizes");
    }
    return tensor_measure(tensor) ||
           fail(error, "has an impossible shape, %s", tensor_shape_label(tensor).text);
}

static bool read_entry(const cJSON *entry, uint64_t data_start, Tensor *tensor, Error *error)
{
    const char *dtype = cJSON_GetStringValue(json_get(entry, "dtype"));
    if (!dtype)
        return fail(error, "has no dtype");
    if (!dtype_from_name(dtype, &tensor->dtype))
        return fail(error, "has the unknown dtype %.40s", dtype);
    if (!read_shape(json_get(entry, "shape"), tensor, error))
        return false;

    const cJSON *offsets = json_get(entry, "data_offsets");
    uint64_t begin, end;
    if (!cJSON_IsArray(offsets) || cJSON_GetArraySize(offsets) != 2 || !read_size(offsets->child, &begin) ||
        !read_size(offsets->child->next, &end) || end < begin)
        return fail(error, "has offsets that are missing or out of range");
    if (end - begin != tensor->bytes)
        return fail(error, "has offsets out of range: they span %" PRIu64 " bytes, but %s %s takes %" PRIu64,
                    end - begin, dtype, tensor_shape_label(tensor).text, tensor->bytes);
    tensor->offset = data_start + begin;
    return true;
}

static bool read_metadata(TensorFile *file, const cJSON *metadata, Error *error)
{
    if (!cJSON_IsObject(metadata)) {
        if (!cJSON_IsNull(metadata))
            lines_add(&file->warnings, "%s: its metadata is not a map and is ignored", file->path);
        return true;
    }
    const char *first_odd = NULL;
    size_t odd = 0;
    for (const cJSON *item = metadata->child; item; item = item->next) {
        char *printed = cJSON_IsString(item) ? NULL : json_print(item, false);
        if (printed && odd++ == 0)
            first_odd = item->string;
        const char *value = cJSON_IsString(item) ? item->valuestring : printed;
        bool ok = value && json_put(file->metadata, item->string, cJSON_CreateString(value));
        free(printed);
        if (!ok)
            return fail_memory(error);
    }
    if (odd)
        lines_add(&file->warnings, "%s: %zu metadata value%s not a string (first: %.80s); kept as JSON text",
                  file->path, odd, odd == 1 ? " is" : "s are", first_odd);
    return true;
}

static bool read_entries(TensorFile *file, const cJSON *header, Error *error)
{
    if (!cJSON_IsObject(header))
        return fail(error, "damaged header: not a JSON object");
    size_t count = (size_t)cJSON_GetArraySize(header) - (json_get(header, SAFETENSORS_METADATA_KEY) != NULL);
    if (count > MAX_TENSORS)
        return fail(error, "%zu tensors, over the limit of 200,000", count);
    file->tensors = arena_alloc(&file->arena, count, sizeof *file->tensors);
    if (!file->tensors)
        return fail_memory(error);

    for (const cJSON *entry = header->child; entry; entry = entry->next) {
        if (strcmp(entry->string, SAFETENSORS_METADATA_KEY) == 0) {
            if (!read_metadata(file, entry, error))
                return false;
            continue;
        }
        Tensor *tensor = &file->tensors[file->count++];
        tensor->name = arena_copy(&file->arena, entry->string, strlen(entry->string) + 1);
        if (!tensor->name)
            return fail_memory(error);
        if (!read_entry(entry, file->header_size, tensor, error))
            return fail_within(error, "tensor %.200s", tensor->name);
    }
    return true;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const Tensor *)a)->name, ((const Tensor *)b)->name);
}

/* Sorts by name. The reference reader accepts an entry that is repeated exactly, so this does too. */
static bool index_names(TensorFile *file, Error *error)
{
    sort_unless_sorted(file->tensors, file->count, sizeof *file->tensors, compare_names);
    size_t kept = LESSER(file->count, 1);
    for (size_t i = 1; i < file->count; i++) {
        const Tensor *tensor = &file->tensors[i], *last = &file->tensors[kept - 1];
        if (strcmp(last->name, tensor->name) != 0)
            file->tensors[kept++] = *tensor;
        else if (last->offset != tensor->offset || last->dtype != tensor->dtype ||
                 !tensor_same_shape(last, tensor))
            return fail(error, "duplicate tensor name %.200s", tensor->name);
    }
    file->count = kept;
    return true;
}

static int compare_offsets(const void *a, const void *b)
{
    const Tensor *first = *(const Tensor *const *)a, *second = *(const Tensor *const *)b;
    return (first->offset > second->offset) - (first->offset < second->offset);
}

static bool check_offsets(TensorFile *file, Error *error)
{
    const Tensor **order = arena_alloc(&file->arena, file->count, sizeof(Tensor *));
    if (!order)
        return fail_memory(error);
    for (size_t i = 0; i < file->count; i++)
        order[i] = &file->tensors[i];
    sort_unless_sorted(order, file->count, sizeof(Tensor *), compare_offsets);

    uint64_t end = file->header_size, gaps = 0;
    const char *previous = "the header";
    for (size_t i = 0; i < file->count; i++) {
        const Tensor *tensor = order[i];
        if (tensor->offset < end && tensor->bytes == 0)
            continue;
        if (tensor->offset < end)
            return fail(error, "damaged: the offsets of %.200s and %.200s overlap", previous, tensor->name);
        /* A cut-off download has a sound header: only its end is missing. */
        if (tensor->offset > end && tensor->offset + tensor->bytes > file->size)
            return fail(error, "damaged: the offsets of %.200s are out of range, beyond the end of the file",
                        tensor->name);
        gaps += tensor->offset - end;
        end = tensor->offset + tensor->bytes;
        previous = tensor->name;
    }
    if (end > file->size)
        return fail(error, "cut off: %" PRIu64 " bytes expected, %" PRIu64 " present; download it again", end,
                    file->size);
    if (end < file->size)
        lines_add(&file->warnings, "%s: %" PRIu64 " trailing bytes after the last tensor are ignored",
                  file->path, file->size - end);
    if (gaps)
        lines_add(&file->warnings, "%s: %" PRIu64 " unused bytes between tensors are ignored", file->path,
                  gaps);
    return true;
}

static bool parse_part(TensorFile *file, char *text, bool (*read)(TensorFile *, const cJSON *, Error *),
                       Error *error)
{
    cJSON *json = json_parse(text, MAX_JSON_VALUES, error);
    if (!json)
        return fail_within(error, "unreadable header");
    bool ok = read(file, json, error);
    cJSON_Delete(json);
    return ok;
}

static bool parse_header(TensorFile *file, char *text, Error *error)
{
    const char *metadata;
    size_t length;
    bool ok = true;
    if (!safetensors_scan(file, text, &metadata, &length)) {
        ok = parse_part(file, text, read_entries, error);
    } else if (metadata) {
        text += metadata - text;
        text[length] = '\0';
        ok = parse_part(file, text, read_metadata, error);
    }
    return ok && index_names(file, error) && check_offsets(file, error);
}

bool safetensors_read_header(TensorFile *file, Error *error)
{
    uint64_t length = 0;
    if (file->size >= sizeof length && !tensor_file_read(file, 0, &length, sizeof length, error))
        return false;
    if (length > SAFETENSORS_MAX_HEADER)
        return fail(error, "%s: a header of %" PRIu64 " bytes is over the limit of 32 MiB", file->path,
                    length);
    file->header_size = SAFETENSORS_LENGTH_BYTES + length;
    if (file->header_size > file->size)
        return fail(error,
                    "%s: cut off inside its header: at least %" PRIu64 " bytes expected, %" PRIu64
                    " present; download it again",
                    file->path, file->header_size, file->size);

    char *text = calloc(length + 1, 1);
    if (!text)
        return fail_memory(error);
    bool ok = tensor_file_read(file, SAFETENSORS_LENGTH_BYTES, text, length, error) &&
              (parse_header(file, text, error) || fail_within(error, "%s", file->path));
    free(text);
    return ok;
}
