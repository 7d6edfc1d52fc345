/* Computes AutoV1, AutoV2, AutoV3 and kohya's legacy hash. */
#include "format/hashes.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "base/text.h"
#include "format/safetensors/safetensors.h"

#include <stdlib.h>
#include <string.h>

enum {
    BUFFER_BYTES = 128 << 10,
    SAMPLE_START = 0x100000,
    SAMPLE_END = 0x110000
};

void hasher_open(Hasher *hasher, int fd, const char *path, uint64_t from)
{
    *hasher = (Hasher){fd, path, from, .buffer = must_have(malloc(BUFFER_BYTES))};
    SHA256_Init(&hasher->context);
}

bool hasher_advance(Hasher *hasher, uint64_t to, Error *error)
{
    for (size_t size; hasher->position < to; hasher->position += size) {
        size = MIN(to - hasher->position, (uint64_t)BUFFER_BYTES);
        if (!file_read_at(hasher->fd, hasher->path, hasher->position, hasher->buffer, size, error))
            return false;
        SHA256_Update(&hasher->context, hasher->buffer, size);
    }
    return true;
}

void hasher_finish(Hasher *hasher, Hash *hash)
{
    sha256_finish(&hasher->context, hash->text, sizeof hash->text);
}

void hasher_close(Hasher *hasher)
{
    free(hasher->buffer);
    *hasher = (Hasher){0};
}

static cJSON *training_metadata(const cJSON *metadata)
{
    cJSON *kept = cJSON_CreateObject();
    for (const cJSON *item = metadata->child; item; item = item->next)
        if (starts_with(item->string, "ss_"))
            cJSON_AddItemToObject(kept, item->string, cJSON_CreateStringReference(item->valuestring));
    return kept;
}

/* `moved` are the tensors at their offsets in the imagined file. */
static bool hash_imagined_sample(Hasher *hasher, const Tensor *tensors, const Tensor *moved, size_t count,
                                 const Layout *layout, Error *error)
{
    uint64_t position = CLAMP(layout->header_size, SAMPLE_START, SAMPLE_END);
    if (position > SAMPLE_START)
        SHA256_Update(&hasher->context, layout->header + SAMPLE_START, position - SAMPLE_START);
    for (size_t i = 0; position < MIN(layout->file_size, SAMPLE_END); i = (i + 1) % count) {
        if (position < moved[i].offset || position >= moved[i].offset + moved[i].bytes)
            continue;
        uint64_t size = MIN(moved[i].offset + moved[i].bytes, SAMPLE_END) - position;
        hasher->position = tensors[i].offset + (position - moved[i].offset);
        if (!hasher_advance(hasher, hasher->position + size, error))
            return false;
        position += size;
    }
    return true;
}

bool hash_legacy(int fd, const char *path, const Tensor *tensors, size_t count, const cJSON *metadata,
                 Hash *hash, Error *error)
{
    Arena arena = {0};
    Hasher hasher;
    hasher_open(&hasher, fd, path, 0);
    Layout layout;
    Tensor *moved = arena_copy(&arena, tensors, count * sizeof *tensors);
    cJSON *training = training_metadata(metadata);
    bool ok = safetensors_lay_out_as_reference(moved, count, training, &arena, &layout, error) &&
              hash_imagined_sample(&hasher, tensors, moved, count, &layout, error);
    if (ok)
        hasher_finish(&hasher, hash);
    hash->text[AUTO_V1_DIGITS] = '\0';
    hasher_close(&hasher);
    cJSON_Delete(training);
    arena_free(&arena);
    return ok;
}

typedef struct {
    const TensorFile *file;
    uint64_t from, to;
    Hash *hash;
    bool failed;
    Error error;
} HashRange;

static bool hash_range(void *context, size_t index)
{
    HashRange *range = (HashRange *)context + index;
    Hasher hasher;
    hasher_open(&hasher, range->file->fd, range->file->path, range->from);
    range->failed = !hasher_advance(&hasher, range->to, &range->error);
    hasher_finish(&hasher, range->hash);
    hasher_close(&hasher);
    return !range->failed;
}

static void find_stale(const TensorFile *file, FileHashes *hashes)
{
    const char *const keys[] = {DATA_HASH_KEY, LEGACY_HASH_KEY, MODELSPEC_HASH_KEY};
    const Hash *const actual[] = {&hashes->data, &hashes->legacy, &hashes->data};
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const char *stored = cJSON_GetStringValue(json_get(file->metadata, keys[i]));
        if (stored && strcasecmp(stored + (starts_with(stored, "0x") ? 2 : 0), actual[i]->text) != 0)
            hashes->stale[count++] = keys[i];
    }
}

bool hash_file(const TensorFile *file, FileHashes *hashes, Error *error)
{
    *hashes = (FileHashes){0};
    if (file->format == FORMAT_SHARDS)
        return fail(error, "%s: an index has no hash that other programs know; hash its shards", file->path);
    if (file->format == FORMAT_FOLDER)
        return fail(error, "%s: a folder has no hash that other programs know; hash its files", file->path);
    /* Web UIs hash all of a PyTorch file, whatever for. */
    bool plain = file->format == FORMAT_SAFETENSORS;
    /* The two long ones run side by side, so a cold file is read from the disk once. */
    HashRange ranges[] = {
        {.file = file, .to = file->size, .hash = &hashes->whole},
        {.file = file, .from = plain ? file->header_size : 0, .to = file->size, .hash = &hashes->data},
        {.file = file, .from = SAMPLE_START, .to = MIN(file->size, SAMPLE_END), .hash = &hashes->sample}};
    parallel_for(COUNT_OF(ranges), 2, hash_range, ranges);
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        if (ranges[i].failed) {
            *error = ranges[i].error;
            return false;
        }
    }
    hashes->sample.text[AUTO_V1_DIGITS] = '\0';
    hashes->legacy = hashes->sample;
    TensorFile stored = tensor_file_as_stored(file);
    if (plain && !hash_legacy(file->fd, file->path, stored.tensors, stored.count, file->metadata,
                              &hashes->legacy, error))
        return false;
    find_stale(file, hashes);
    return true;
}
