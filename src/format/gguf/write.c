/* Lays out a GGUF file, and makes its header. */
#include "format/gguf/gguf.h"

#include "base/memory_file.h"
#include "base/text.h"
#include "format/metadata.h"
#include "tensor/encoding.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_WRITTEN_NAME = 127, /* ComfyUI-GGUF's limit */
    QUANTISATION_VERSION = 2
};

#define TYPED_OWN_KEYS GGUF_ALIGNMENT_KEY, GGUF_FILE_TYPE_KEY, GGUF_QUANTISATION_KEY

void gguf_drop_own_keys(cJSON *metadata, const TypedKey *typed)
{
    for (; typed; typed = typed->next)
        if (*typed->bytes == GGUF_ARRAY)
            cJSON_DeleteItemFromObjectCaseSensitive(metadata, typed->name);
    for (const char *const *key = LIST(GGUF_ARCHITECTURE_KEY, TYPED_OWN_KEYS); *key; key++)
        metadata_drop(metadata, *key);
}

/* Writing to memory fails only for lack of it, which closing the stream reports. */
static void put_number(FILE *out, uint64_t value, size_t size)
{
    (void)fwrite(&value, size, 1, out);
}

/* C0 80 stands for a NUL. */
static void put_text(FILE *out, const char *text)
{
    size_t length = strlen(text);
    for (const char *zero = text; (zero = strstr(zero, "\xC0\x80")); zero++)
        length--;
    put_number(out, length, 8);
    for (; *text; text++)
        (void)fputc(starts_with(text, "\xC0\x80") ? (text++, 0) : *text, out);
}

static void put_key(FILE *out, const char *name, uint32_t type)
{
    put_text(out, name);
    put_number(out, type, 4);
}

/* A value that an input had as a number or a list stays one, unless it was set to something else. */
static void put_entry(FILE *out, const cJSON *item, const TypedKey *typed)
{
    while (typed && (strcmp(typed->name, item->string) != 0 || strcmp(typed->text, item->valuestring) != 0))
        typed = typed->next;
    if (typed) {
        put_text(out, item->string);
        (void)fwrite(typed->bytes, 1, typed->size, out);
    } else {
        put_key(out, item->string, GGUF_STRING);
        put_text(out, item->valuestring);
    }
}

/* Readers refuse a key that is empty or repeated. */
static size_t put_metadata(FILE *out, OutputContents contents)
{
    size_t count = 0;
    for (const cJSON *item = contents.metadata->child; item; item = item->next) {
        const char *key = item->string;
        if (*key && !equals_any(key, LIST(TYPED_OWN_KEYS)) && !starts_with(key, GGUF_SHAPE_PREFIX) &&
            json_get(contents.metadata, key) == item) {
            put_entry(out, item, contents.typed_keys);
            count++;
        }
    }
    return count;
}

/* The length of the rows in which a tensor is stored, or 0 if those are its own. */
static uint64_t reshaped_row(const Tensor *tensor)
{
    uint64_t row = tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
    if (!tensor->blocks || row % tensor->blocks->block_values == 0)
        return 0;
    return tensor->elements % GGUF_RESHAPED_ROW ? tensor->blocks->block_values : GGUF_RESHAPED_ROW;
}

static size_t put_true_shapes(FILE *out, OutputContents contents)
{
    size_t count = 0;
    for (const Tensor *tensor = contents.tensors; tensor < contents.tensors + contents.count; tensor++) {
        if (!reshaped_row(tensor))
            continue;
        char key[sizeof GGUF_SHAPE_PREFIX + MAX_WRITTEN_NAME] = GGUF_SHAPE_PREFIX;
        append(key, sizeof key, "%s", tensor->name);
        put_key(out, key, GGUF_ARRAY);
        put_number(out, GGUF_I32, 4);
        put_number(out, tensor->rank, 8);
        for (unsigned axis = 0; axis < tensor->rank; axis++)
            put_number(out, tensor->shape[axis], 4);
        count++;
    }
    return count;
}

static void put_tensor(FILE *out, const Tensor *tensor, uint64_t row)
{
    uint32_t type = 0;
    gguf_type_of_tensor(tensor, &type);
    put_text(out, tensor->name);
    put_number(out, row ? 2 : tensor->rank, 4);
    if (row) {
        put_number(out, row, 8);
        put_number(out, tensor->elements / row, 8);
    }
    for (unsigned axis = tensor->rank; !row && axis-- > 0;)
        put_number(out, tensor->shape[axis], 8);
    put_number(out, type, 4);
    put_number(out, tensor->offset, 8);
}

/* Also finds the type that holds most of the values. */
static bool check_tensors(OutputContents contents, uint32_t *main_type, Error *error)
{
    uint64_t values[GGUF_TYPE_LIMIT] = {0};
    *main_type = 0;
    if (contents.count > MAX_TENSORS)
        return fail(error, "the output would have %zu tensors, over the limit of 200,000", contents.count);
    for (const Tensor *tensor = contents.tensors; tensor < contents.tensors + contents.count; tensor++) {
        uint32_t type;
        if (!*tensor->name || strlen(tensor->name) > MAX_WRITTEN_NAME)
            return fail(error, "GGUF takes names of 1 to %d bytes, and so not \"%.200s\"; write safetensors",
                        MAX_WRITTEN_NAME, tensor->name);
        if (!gguf_type_of_tensor(tensor, &type))
            return fail(error, "GGUF has no type for %.200s, which is %s; write safetensors", tensor->name,
                        tensor_type_label(tensor).text);
        values[type] += tensor->elements;
        *main_type = values[type] > values[*main_type] ? type : *main_type;
    }
    return true;
}

static uint64_t aligned(uint64_t size)
{
    return size + -size % GGUF_ALIGNMENT;
}

/* Returns the number of keys, whose place in the header is left to be filled in. */
static uint64_t put_header(FILE *out, OutputContents contents, uint32_t main_type)
{
    (void)fputs(GGUF_MAGIC, out);
    put_number(out, GGUF_VERSION, 4);
    put_number(out, contents.count, 8);
    put_number(out, 0, 8);
    uint64_t keys = put_metadata(out, contents) + 2;
    put_key(out, GGUF_QUANTISATION_KEY, GGUF_U32);
    put_number(out, QUANTISATION_VERSION, 4);
    put_key(out, GGUF_FILE_TYPE_KEY, GGUF_U32);
    put_number(out, gguf_file_type(main_type), 4);
    keys += put_true_shapes(out, contents);
    for (const Tensor *tensor = contents.tensors; tensor < contents.tensors + contents.count; tensor++)
        put_tensor(out, tensor, reshaped_row(tensor));
    return keys;
}

bool gguf_lay_out(OutputContents contents, Arena *arena, Layout *layout, Lines *warnings, Error *error)
{
    enum {
        KEY_COUNT_OFFSET = 16
    };
    (void)warnings;
    uint32_t main_type;
    if (!check_tensors(contents, &main_type, error))
        return false;
    uint64_t data_size = 0, keys = (uint64_t)cJSON_GetArraySize(contents.metadata);
    for (size_t i = 0; i < contents.count; i++) {
        contents.tensors[i].offset = data_size;
        data_size += aligned(contents.tensors[i].bytes);
    }
    MemoryFile memory;
    memory_file_open(&memory);
    keys = keys > GGUF_MAX_KEYS ? keys : put_header(memory.out, contents, main_type);
    char *bytes = memory_file_close(&memory);
    size_t size = memory.size;
    bool ok = (keys <= GGUF_MAX_KEYS && size <= GGUF_MAX_HEADER) ||
              fail(error, "the output's header would be over GGUF's limit of 32 MiB or 10,000 keys; see "
                          "--drop-meta");
    if (ok) {
        char *header = memcpy(arena_alloc(arena, aligned(size), 1), bytes, size);
        memcpy(header + KEY_COUNT_OFFSET, &keys, sizeof keys);
        *layout = (Layout){header, aligned(size), .file_size = aligned(size) + data_size};
        for (size_t i = 0; i < contents.count; i++)
            contents.tensors[i].offset += layout->header_size;
    }
    free(bytes);
    return ok;
}
