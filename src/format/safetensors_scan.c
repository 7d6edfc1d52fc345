#include "format/safetensors_scan.h"

#include "base/unicode.h"
#include "format/safetensors.h"

#include <string.h>

/* Each of these takes and returns a place in the text, or NULL once something did not match. */

static ALWAYS_INLINE const char *expect(const char *at, const char *token)
{
    while (at && *at == ' ')
        at++;
    for (; at && *token; token++)
        at = *at == *token ? at + 1 : NULL;
    return at;
}

/* A string with no escapes in it. */
static const char *scan_string(const char *at, const char **start, size_t *length)
{
    if (!(*start = at = expect(at, "\"")))
        return NULL;
    *length = strcspn(at, "\"\\");
    return at[*length] == '"' ? at + *length + 1 : NULL;
}

static const char *scan_sizes(const char *at, uint64_t *sizes, unsigned limit, unsigned *count)
{
    enum {
        MAX_DIGITS = 15
    };
    at = expect(at, "[");
    for (*count = 0; at && !expect(at, "]"); ++*count) {
        const char *first = at = expect(*count ? expect(at, ",") : at, "");
        if (!at || *count == limit)
            return NULL;
        for (sizes[*count] = 0; *at >= '0' && *at <= '9' && at - first < MAX_DIGITS; at++)
            sizes[*count] = 10 * sizes[*count] + (uint64_t)(*at - '0');
        at = at > first ? at : NULL;
    }
    return expect(at, "]");
}

/* Neighbours mostly have the same dtype, so `tensor` comes with the last one's. */
static const char *scan_dtype(const char *at, Tensor *tensor)
{
    const char *start;
    size_t length;
    char name[16] = "";
    if (!(at = scan_string(at, &start, &length)) || length >= sizeof name)
        return NULL;
    memcpy(name, start, length);
    return strcmp(name, dtype_name(tensor->dtype)) == 0 || dtype_from_name(name, &tensor->dtype) ? at : NULL;
}

static const char *scan_entry(const char *at, uint64_t data_start, Tensor *tensor)
{
    uint64_t offsets[2];
    unsigned count = 0;
    at = scan_dtype(expect(expect(at, "{"), "\"dtype\":"), tensor);
    at = scan_sizes(expect(expect(at, ","), "\"shape\":"), tensor->shape, MAX_RANK, &tensor->rank);
    at = scan_sizes(expect(expect(at, ","), "\"data_offsets\":"), offsets, 2, &count);
    if (!at || count != 2 || !tensor_measure(tensor) || offsets[1] < offsets[0] ||
        offsets[1] - offsets[0] != tensor->bytes)
        return NULL;
    tensor->offset = data_start + offsets[0];
    return expect(at, "}");
}

/* To the end of an object that holds no other. What is inside is checked when it is parsed. */
static const char *skip_flat_object(const char *at)
{
    bool in_string = false;
    for (at = expect(at, "{"); at && *(at += strcspn(at, in_string ? "\"\\" : "\"{}")); at++) {
        if (*at == '{' || *at == '}')
            return *at == '}' ? at + 1 : NULL;
        in_string ^= *at == '"';
        at += *at == '\\' && at[1];
    }
    return NULL;
}

static size_t count_objects(const char *text)
{
    size_t count = 0;
    for (; count <= MAX_TENSORS && (text = strchr(text, '}')); text++)
        count++;
    return LESSER(count, MAX_TENSORS);
}

bool safetensors_scan(TensorFile *file, const char *text, const char **metadata, size_t *metadata_length)
{
    size_t room = count_objects(text), count = 0;
    Tensor *tensors = arena_alloc(&file->arena, room, sizeof *tensors);
    const char *at = tensors && utf8_is_valid(text) ? text : NULL, *name;
    *metadata = NULL;
    for (const char *separator = "{"; at && !expect(at, "}"); separator = ",") {
        size_t length = 0;
        if (!(at = expect(scan_string(expect(at, separator), &name, &length), ":")))
            return false;
        if (length == strlen(SAFETENSORS_METADATA_KEY) &&
            memcmp(name, SAFETENSORS_METADATA_KEY, length) == 0) {
            const char *end = *metadata ? NULL : skip_flat_object(at);
            *metadata = at;
            *metadata_length = end ? (size_t)(end - at) : 0;
            at = end;
            continue;
        }
        char *copy = count < room ? arena_alloc(&file->arena, length + 1, 1) : NULL;
        if (!copy)
            return false;
        tensors[count] = (Tensor){.name = memcpy(copy, name, length),
                                  .dtype = count ? tensors[count - 1].dtype : DTYPE_F16};
        at = scan_entry(at, file->header_size, &tensors[count++]);
    }
    if (!count || !(at = expect(expect(at, "}"), "")) || *at)
        return false;
    file->tensors = tensors;
    file->count = count;
    return true;
}
