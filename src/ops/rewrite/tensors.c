/* The tensors that drafts become. */
#include "base/file.h"
#include "base/json.h"
#include "format/metadata.h"
#include "ops/lora/header.h"
#include "ops/rewrite/writer.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const Output *spool;
    Stream *stream;
    size_t sink;
    const Draft *draft;
} Adder;

static bool read_spool(const Source *source, uint64_t first, size_t count, void *out, Error *error)
{
    const Output *spool = source->origin;
    size_t size = dtype_size(source->dtype);
    return file_read_at(spool->fd, spool->path, source->key + first * size, out, count * size, error);
}

static bool add(const Adder *adder, const char *name, const char *suffix, const Tensor *shape, Dtype dtype,
                Source source, Error *error)
{
    Route route;
    return stream_add_tensor(adder->stream, adder->sink,
                             arena_printf(&adder->stream->arena, "%s%s", name, suffix), shape, dtype, &route,
                             error) &&
           (!adder->spool ||
            stream_add_copy(adder->stream, source, stream_length(stream_target(adder->stream, &route)), route,
                            error));
}

static bool add_computed(const Adder *adder, const char *suffix, const Tensor *shape, int place, Error *error)
{
    const Draft *draft = adder->draft;
    Source source = {
        .read = read_spool, .dtype = draft->dtype, .origin = adder->spool, .key = draft->places[place]};
    return add(adder, draft->name, suffix, shape, draft->dtype, source, error);
}

static bool add_alpha(const Adder *adder, double alpha, Error *error)
{
    const double *value = arena_copy(&adder->stream->arena, &alpha, sizeof alpha);
    return (value || fail_memory(error)) &&
           add(adder, adder->draft->name, ".alpha", &(Tensor){0}, draft_alpha_dtype(adder->draft, alpha),
               source_from_memory(value, DTYPE_F64), error);
}

/* A magnitude's rounding is as large as the weight's, not as the change's, so it is never narrowed. */
static Dtype magnitude_dtype(const Draft *draft, const Tensor *magnitude)
{
    return dtype_size(draft->dtype) > dtype_size(magnitude->dtype) ? draft->dtype : magnitude->dtype;
}

/* Its alpha is written afresh, since it may have been 0, or in PEFT's settings. */
static bool add_verbatim(const Adder *adder, WrittenModule *written, Error *error)
{
    const Draft *draft = adder->draft;
    const Patch *patch = draft->weight.first;
    const LoraModule *module = patch->module;
    bool new_alpha = module->rank && !module->tensors[ROLE_SCALE];
    *written = (WrittenModule){module->rank, module->scale * (double)module->rank, module->kernel};
    for (size_t i = tensor_file_first_from(patch->file, module->name);
         i < patch->file->count && starts_with(patch->file->tensors[i].name, module->name); i++) {
        const Tensor *tensor = &patch->file->tensors[i];
        if (draft->members[i].module != module ||
            (draft->members[i].role == ROLE_ALPHA && (new_alpha || module->alpha == 0)))
            continue;
        Dtype dtype = dtype_is_computed(tensor->dtype) && tensor->elements > 1 ? draft->dtype : tensor->dtype;
        dtype = draft->members[i].role == ROLE_MAGNITUDE ? magnitude_dtype(draft, tensor) : dtype;
        if (!add(adder, draft->name, tensor->name + strlen(module->name), tensor, dtype,
                 source_from_file(patch->file, tensor, (Window){0}), error))
            return false;
    }
    return !new_alpha || add_alpha(adder, written->alpha, error);
}

static bool add_factors(const Adder *adder, WrittenModule *written, Error *error)
{
    const Draft *draft = adder->draft;
    Tensor up = {.rank = draft->shape.rank, .shape = {draft->weight.rows, draft->rank, 1, 1, 1, 1, 1, 1}},
           down = draft->shape;
    down.shape[0] = draft->rank;
    *written = (WrittenModule){draft->rank, draft->has_alpha ? draft->alpha : (double)draft->rank,
                               draft_has_kernel(draft)};
    const Patch *patch = draft->weight.first;
    return add_computed(adder, draft->up, &up, 0, error) &&
           add_computed(adder, draft->down, &down, 1, error) &&
           (!draft->has_alpha || add_alpha(adder, written->alpha, error)) &&
           (!draft->magnitude || !patch ||
            add(adder, draft->name, draft->magnitude, &draft->magnitude_shape,
                magnitude_dtype(draft, patch_vector(patch)),
                source_from_file(patch->file, patch_vector(patch), (Window){0}), error));
}

static bool add_draft(const Adder *adder, WrittenModule *written, Error *error)
{
    const Draft *draft = adder->draft;
    if (draft->form == FORM_VERBATIM)
        return add_verbatim(adder, written, error);
    const Patch *any = draft->weight.first ? draft->weight.first : draft->bias.first;
    bool vector = draft->form == FORM_VECTOR, norm = vector && any->module->type == LORA_NORM;
    const char *bias = norm                                                                ? ".b_norm"
                       : !vector && !draft->has_alpha && starts_with(draft->up, ".lora_B") ? ".lora_B.bias"
                                                                                           : ".diff_b";
    return (vector ? !draft->weight.first ||
                         add_computed(adder, norm ? ".w_norm" : ".diff", &draft->shape, 0, error)
                   : !draft->rank || add_factors(adder, written, error)) &&
           (!draft->bias.first ||
            add_computed(adder, bias, &(Tensor){.rank = 1, .shape = {draft->bias.rows}}, 2, error));
}

bool writer_add_tensors(const Manuscript *manuscript, const Output *spool, Stream *stream, size_t index,
                        Error *error)
{
    Sink *sink = &stream->sinks[index];
    WrittenModule *written = arena_alloc(&stream->arena, manuscript->count, sizeof *written);
    Adder adder = {spool, stream, index, NULL};
    bool ok = written || fail_memory(error), kernels = false;
    free(sink->tensors);
    sink->tensors = NULL;
    sink->count = 0;
    for (size_t i = 0; ok && i < manuscript->count; i++) {
        adder.draft = &manuscript->drafts[i];
        size_t before = sink->count;
        ok = add_draft(&adder, &written[i], error);
        manuscript->drafts[i].tensor_count = sink->count - before;
        kernels |= written[i].kernel;
    }
    for (const Loose *loose = manuscript->loose; ok && loose < manuscript->loose + manuscript->loose_count;
         loose++)
        ok = add(&adder, loose->tensor->name, "", loose->tensor, loose->dtype,
                 source_from_file(loose->file, loose->tensor, (Window){0}), error);
    /* kohya's loader makes modules for 3x3 layers only if these arguments are there. */
    return ok &&
           (((!kernels || json_get(sink->metadata, "ss_network_args") ||
              metadata_set(sink->metadata, "ss_network_args", "{\"conv_dim\":\"0\",\"conv_alpha\":\"0\"}")) &&
             lora_describe_output(sink, written, manuscript->count, manuscript->modelspec_hash)) ||
            fail_memory(error));
}
