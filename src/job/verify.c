/* Checks a job's inputs against the checksums and hashes that they hold, while the job reads them. */
#include "job/internal.h"

#include "base/thread.h"
#include "format/hashes.h"
#include "format/torch/checksums.h"

#include <string.h>

/* Some versions of ai-toolkit stored this, the hash of no bytes, in every file. */
#define EMPTY_HASH_START "e3b0c44298fc"

enum {
    HASH_STEP = 4 << 20
};

static const char *stored_hash(const Model *model)
{
    const char *hash = cJSON_GetStringValue(json_get(model->file.metadata, DATA_HASH_KEY));
    bool usable = hash && model->lora && model->file.format == FORMAT_SAFETENSORS &&
                  strlen(hash) == sizeof(Hash) - 1 && !starts_with(hash, EMPTY_HASH_START);
    return usable ? hash : NULL;
}

/* A read that fails here fails the job too, so it is not reported twice. Many tools edit a LoRA and keep its
 * old hash, so a stale one is no proof of damage. */
static void check_hash(Verifier *verifier, const TensorFile *file, const char *stored)
{
    Hasher hasher;
    Error ignored;
    hasher_open(&hasher, file->fd, file->path, file->header_size);
    bool ok = true;
    while (ok && hasher.position < file->size)
        ok = !verifier->stop && !verifier->progress->cancel &&
             hasher_advance(&hasher, MIN(file->size, hasher.position + HASH_STEP), &ignored);
    Hash actual;
    hasher_finish(&hasher, &actual);
    hasher_close(&hasher);
    if (ok && strcasecmp(stored, actual.text) != 0)
        lines_add(&verifier->stale,
                  "%s does not fit its stored hash (" DATA_HASH_KEY " %s, but the data's is %.*s): another "
                  "tool edited it after training, or it is damaged and should be downloaded again",
                  file->path, text_excerpt(stored, AUTO_V3_DIGITS).text, AUTO_V3_DIGITS, actual.text);
}

static void *check_hashes(void *context)
{
    Verifier *verifier = context;
    for (size_t i = 0; i < verifier->plan->file_count; i++) {
        const Model *model = &verifier->plan->files[i]->model;
        const char *stored = stored_hash(model);
        if (stored)
            check_hash(verifier, &model->file, stored);
    }
    return NULL;
}

void verifier_start(Verifier *verifier, const Plan *plan, const Progress *progress)
{
    *verifier = (Verifier){.plan = plan, .progress = progress};
    bool hashed = false;
    for (size_t k = 0; k < plan->file_count; k++) {
        const Model *model = &plan->files[k]->model;
        const TensorFile *part;
        for (size_t i = 0; (part = tensor_file_part(&model->file, i)); i++)
            if (part->checksums)
                checksums_restart(part->checksums);
        hashed |= stored_hash(model) != NULL;
    }
    Error ignored;
    verifier->hashing = hashed && thread_start(&verifier->hasher, check_hashes, verifier, &ignored);
}

static bool check_checksums(const TensorFile *file, Allowed allowed, Error *error)
{
    const TensorFile *part;
    for (size_t i = 0; (part = tensor_file_part(file, i)); i++) {
        const Tensor *damaged = NULL;
        TensorFile stored = tensor_file_as_stored(part);
        if (part->checksums && !checksums_find_damage(&stored, &damaged, error))
            return false;
        if (damaged && !refuse_unless_allowed(allowed, ALLOW_DAMAGED, error,
                                              "%s is damaged: %.200s fails its checksum; download it again",
                                              part->path, damaged->name))
            return false;
    }
    return true;
}

bool verifier_finish(Verifier *verifier, bool written, Lines *warnings, Error *error)
{
    const Plan *plan = verifier->plan;
    bool ok = written;
    /* A file that is still being written fails its checksums too, but that is not the cause. */
    for (size_t i = 0; ok && i < plan->file_count; i++)
        ok = tensor_file_check_unchanged(&plan->files[i]->model.file, error) &&
             check_checksums(&plan->files[i]->model.file, (Allowed){plan->allowed, warnings}, error);
    verifier->stop = !ok;
    if (verifier->hashing)
        pthread_join(verifier->hasher, NULL);
    else
        check_hashes(verifier);
    lines_extend_unique(warnings, &verifier->stale);
    lines_free(&verifier->stale);
    return ok;
}
