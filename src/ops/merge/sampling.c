/* Markers such as v_pred, the noise schedule and a .yaml config say how a denoiser must be sampled. Where the
 * inputs disagree, the output takes all of them from the side that has the greater share of its denoiser. */
#include "base/path.h"
#include "base/text.h"
#include "compute/element.h"
#include "format/metadata.h"
#include "ops/merge/builder.h"

#include <assert.h>
#include <stdlib.h>

#define EQUAL_SHARES 1e-9

enum {
    MAX_MARKER_VALUES = 64
};

typedef struct {
    const Model *model;
    struct {
        char *data;
        size_t size;
    } config;
    bool predicts_v; /* by any of its marker, config and metadata */
    double share;
    bool outvoted;
} Sampled;

static bool predicts_v(const Model *model, const char *config)
{
    return model_find(model, "v_pred") || metadata_predicts_v(model->file.metadata, config);
}

/* Only the EDM markers' values count. They may be stored in different precisions. */
static bool values_differ(const Model *const models[2], const ModelTensor *const entries[2], bool *differ,
                          Error *error)
{
    double bytes[2][MAX_MARKER_VALUES];
    uint64_t count = entries[0]->tensor->elements;
    *differ = false;
    for (int i = 0; i < 2; i++) {
        const Tensor *tensor = entries[i]->tensor;
        if (!starts_with(entries[i]->key, "edm_") || !dtype_is_computable(tensor->dtype) ||
            tensor->elements != count || count > MAX_MARKER_VALUES)
            return true;
        if (!tensor_read(&models[i]->file, tensor, 0, bytes[i], tensor->bytes, error))
            return false;
    }
    for (size_t i = 0; i < count; i++) {
        double a = load_double((View){bytes[0], entries[0]->tensor->dtype}, i);
        double b = load_double((View){bytes[1], entries[1]->tensor->dtype}, i);
        *differ |= fabs(a - b) > 0.01 * fabs(a);
    }
    return true;
}

/* Sets `topic` to a marker of the first model that the second lacks, or has with another value. */
static bool compare_markers(const Model *first, const Model *second, const char **topic, Error *error)
{
    for (const ModelTensor *entry = first->entries; !*topic && entry < first->entries + first->count;
         entry++) {
        if (entry->part != PART_MARKER)
            continue;
        const ModelTensor *twin = model_find(second, entry->key);
        /* diffusers keeps a denoiser's markers in its config. */
        bool differ =
            !twin && !(starts_with(entry->key, DENOISER_PREFIX) && spelling_is_diffusers(&second->spelling));
        if (twin && !values_differ((const Model *const[]){first, second},
                                   (const ModelTensor *const[]){entry, twin}, &differ, error))
            return false;
        *topic = differ ? entry->key : NULL;
    }
    return true;
}

/* In order of weight: a smaller difference must not split the inputs that agree on a greater one. */
typedef enum {
    ON_PREDICTION,
    ON_MARKERS,
    ON_CONFIG,
    QUESTIONS
} SamplingTopic;

/* `topic` stays NULL if they agree. */
static bool compare(const Sampled *a, const Sampled *b, SamplingTopic question, const char **topic,
                    Error *error)
{
    if (question == ON_PREDICTION && a->predicts_v != b->predicts_v)
        *topic = "v-prediction (v_pred)";
    if (question == ON_CONFIG &&
        (a->config.size != b->config.size ||
         (a->config.size && memcmp(a->config.data, b->config.data, a->config.size) != 0)))
        *topic = "their .yaml config";
    return question != ON_MARKERS || (compare_markers(a->model, b->model, topic, error) &&
                                      compare_markers(b->model, a->model, topic, error));
}

/* Each value counts once, with the weight that the method gives to its input. */
static void add_shares(const MergeBuilder *builder, Sampled *inputs)
{
    const Model *a = builder->models[0];
    for (size_t i = 0; i < a->count; i++) {
        const ModelTensor *entry = &a->entries[i], *entries[MAX_MERGE_INPUTS];
        if (!model_is_in_denoiser(a, entry))
            continue;
        double shares[MAX_MERGE_INPUTS];
        builder_match(builder, entry->key, entries);
        bool blended = builder_shares(builder, entries, builder->block_of[0][i], shares);
        for (int k = 0; k < builder->count; k++)
            inputs[k].share += (blended ? shares[k] : k == 0) * (double)entry->tensor->elements;
    }
    if (a->kind != KIND_CHECKPOINT && !(a->families & ONLY_UNKNOWN))
        inputs[1].share = builder->models[1]->kind == KIND_CHECKPOINT;
}

/* Inputs that agree pool their shares, so in A + (B - C) it is B that decides if only B differs. Those
 * outside the side with the most are then `outvoted`. */
static bool vote(Sampled *inputs, int count, SamplingTopic question, int *leader, const char **topic,
                 Error *error)
{
    double pooled[MAX_MERGE_INPUTS] = {0};
    bool differs[MAX_MERGE_INPUTS][MAX_MERGE_INPUTS] = {0};
    for (int i = *leader; i < count; i++) {
        for (int k = 0; k < count && !inputs[i].outvoted; k++) {
            const char *difference = NULL;
            if (k != i && !inputs[k].outvoted &&
                !compare(&inputs[i], &inputs[k], question, &difference, error))
                return false;
            differs[i][k] = difference != NULL;
            pooled[i] += difference || inputs[k].outvoted ? 0 : inputs[k].share;
            *topic = *topic ? *topic : difference;
        }
        if (!inputs[i].outvoted && pooled[i] - pooled[*leader] > EQUAL_SHARES * fabs(pooled[i]))
            *leader = i;
    }
    for (int k = 0; k < count; k++)
        inputs[k].outvoted |= differs[*leader][k];
    return true;
}

static void take_metadata(cJSON *metadata, const Model *from)
{
    for (const char *const *key = LIST(PREDICTION_KEYS, "modelspec.architecture"); *key; key++) {
        const char *value = cJSON_GetStringValue(json_get(from->file.metadata, *key));
        metadata_drop(metadata, *key);
        if (value)
            metadata_set(metadata, *key, value);
    }
}

static uint64_t first_layer_size(const Model *model)
{
    const ModelTensor *entry = model_find(model, DENOISER_PREFIX "input_blocks.0.0.weight");
    return entry ? entry->tensor->elements : 0;
}

/* A config also states the input channels, of which the output has as many as the widest input. */
static bool copy_config(MergeBuilder *builder, const Sampled *inputs, const Sampled *leader, Error *error)
{
    const Sampled *wide = leader;
    for (const Sampled *input = inputs; input < inputs + builder->count; input++)
        if (first_layer_size(leader->model) && first_layer_size(input->model) > first_layer_size(wide->model))
            wide = input;
    bool fits = wide->predicts_v == leader->predicts_v;
    builder->step->results[0]->model.config_path = (fits ? wide : leader)->model->config_path;
    return fits || !leader->config.data ||
           step_refuse(
               builder->step, ALLOW_MISMATCH, error,
               "no config fits the output: it has the input channels of %s but is sampled like %s, whose "
               "config then needs its in_channels corrected",
               path_name(wide->model->file.path), path_name(leader->model->file.path));
}

static bool follow_leader(MergeBuilder *builder, Sampled *inputs, Error *error)
{
    Step *step = builder->step;
    int leader = 0;
    const char *topic = NULL;
    /* The shares take a look at every tensor, and matter only if the inputs disagree. */
    const char *difference = NULL;
    for (int k = 1; k < builder->count; k++)
        for (SamplingTopic question = 0; question < QUESTIONS && !difference; question++)
            if (!compare(inputs, &inputs[k], question, &difference, error))
                return false;
    if (difference)
        add_shares(builder, inputs);
    for (SamplingTopic question = 0; question < QUESTIONS; question++)
        if (!vote(inputs, builder->count, question, &leader, &topic, error))
            return false;
    if (topic) {
        builder->sampled_like = leader;
        lines_add(&step->warnings, "the inputs disagree on %.80s; the output follows %s, which has %s", topic,
                  path_name(inputs[leader].model->file.path),
                  leader ? "the greater share of its denoiser" : "no smaller a share of its denoiser");
    }
    if (leader != 0)
        take_metadata(step->results[0]->model.file.metadata, inputs[leader].model);
    return copy_config(builder, inputs, &inputs[leader], error);
}

bool builder_choose_sampling(MergeBuilder *builder, Error *error)
{
    Sampled inputs[MAX_MERGE_INPUTS] = {0};
    bool ok = true;
    assert(builder->count >= 2);
    builder->sampled_like = -1;
    for (int i = 0; ok && i < builder->count; i++) {
        inputs[i].model = builder->models[i];
        ok = model_read_config(inputs[i].model, &inputs[i].config.data, &inputs[i].config.size, error);
        inputs[i].predicts_v = predicts_v(inputs[i].model, inputs[i].config.data);
    }
    ok = ok && follow_leader(builder, inputs, error);
    for (int i = 0; i < builder->count; i++)
        free(inputs[i].config.data);
    return ok;
}
