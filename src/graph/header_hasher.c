#include "graph/header_hasher.h"

#include "base/text.h"
#include "format/metadata.h"
#include "format/safetensors/safetensors.h"

#include <string.h>

#define PENDING_SHORT "????????"
#define PENDING                                                                                              \
    PENDING_SHORT PENDING_SHORT PENDING_SHORT PENDING_SHORT PENDING_SHORT PENDING_SHORT PENDING_SHORT        \
        PENDING_SHORT

enum {
    STEP_BYTES = 4 << 20
};

void header_hasher_request(Sink *sink, cJSON *essential, bool modelspec)
{
    if (sink->format->id != FORMAT_SAFETENSORS)
        return;
    sink->self_hashed = true;
    metadata_set(essential, DATA_HASH_KEY, PENDING);
    metadata_set(essential, LEGACY_HASH_KEY, PENDING_SHORT);
    if (modelspec)
        metadata_set(sink->metadata, MODELSPEC_HASH_KEY, "0x" PENDING);
}

void header_hasher_open(HeaderHasher *header, Sink *sink)
{
    *header = (HeaderHasher){.sink = sink->self_hashed ? sink : NULL, .busy = PTHREAD_MUTEX_INITIALIZER};
    if (header->sink)
        hasher_open(&header->hasher, sink->output.fd, sink->path, sink->layout.header_size);
}

bool header_hasher_follow(HeaderHasher *header, const _Atomic uint64_t *frontier, const _Atomic bool *cancel,
                          Error *error)
{
    if (!header->sink || pthread_mutex_trylock(&header->busy) != 0)
        return true;
    bool ok = true;
    for (uint64_t end; ok && !*cancel && (end = *frontier) > header->hasher.position;)
        ok = hasher_advance(&header->hasher, MIN(end, header->hasher.position + STEP_BYTES), error);
    pthread_mutex_unlock(&header->busy);
    return ok;
}

/* A key that the user dropped or set is left alone. */
static void fill_in(cJSON *metadata, const char *key, const char *pending, const Hash *hash)
{
    char *value = cJSON_GetStringValue(json_get(metadata, key));
    if (value && strcmp(value, pending) == 0)
        stpcpy(strchr(value, '?'), hash->text);
}

bool header_hasher_finish(HeaderHasher *header, Arena *arena, Error *error)
{
    Sink *sink = header->sink;
    if (!sink)
        return true;
    Hash data, legacy;
    hasher_finish(&header->hasher, &data);
    if (!hash_legacy(sink->output.fd, sink->path, sink->tensors, sink->count, sink->metadata, &legacy, error))
        return false;
    fill_in(sink->metadata, DATA_HASH_KEY, PENDING, &data);
    fill_in(sink->metadata, LEGACY_HASH_KEY, PENDING_SHORT, &legacy);
    fill_in(sink->metadata, MODELSPEC_HASH_KEY, "0x" PENDING, &data);
    return safetensors_lay_out(sink->tensors, sink->count, sink->metadata, arena, &sink->layout, error) &&
           output_write(&sink->output, 0, sink->layout.header, sink->layout.header_size, error);
}

void header_hasher_close(HeaderHasher *header)
{
    hasher_close(&header->hasher);
}
