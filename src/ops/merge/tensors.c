/* Which tensors are blended, copied or dropped. */
#include "base/path.h"
#include "base/text.h"
#include "ops/merge/builder.h"

#include <string.h>

/* Weights that could not be blended, for one refusal at the end. */
typedef struct {
    size_t count;
    const Tensor *first;
} Unblended;

static void record(MergeBuilder *builder, TensorAction action, const ModelTensor *entry)
{
    builder->step->actions[action][entry->part]++;
}

static bool copy(MergeBuilder *builder, int input, const ModelTensor *entry, TensorAction action,
                 Error *error)
{
    record(builder, action, entry);
    return copy_tensor(builder->step, builder->models[input], entry, error);
}

static bool is_weight(const ModelTensor *entry)
{
    return entry->part != PART_SCHEDULE && entry->part != PART_MARKER && !name_is_position_ids(entry->key) &&
           !name_is_attention_mask(entry->key);
}

static bool can_blend(const MergeBuilder *builder, const ModelTensor *const *entries, const Tensor *own,
                      Unblended *unblended)
{
    for (int i = 0; i < builder->count; i++) {
        if (!entries[i] || dtype_is_computable(entries[i]->tensor->dtype))
            continue;
        bool weights = !dtype_is_integer(own->dtype) || (own->rank > 1 && ends_with(own->name, "weight"));
        if (weights && !name_is_optional(own->name) && unblended->count++ == 0)
            unblended->first = entries[i]->tensor;
        return false;
    }
    return true;
}

/* A tensor of an input, which no earlier input has. */
static bool add_tensor(MergeBuilder *builder, int input, const ModelTensor *entry, Unblended *unblended,
                       Error *error)
{
    const ModelTensor *entries[MAX_MERGE_INPUTS];
    bool everywhere = builder_match(builder, entry->key, entries);
    if (is_weight(entry) && !merge_check_shapes(builder->models, entries, builder->count, error))
        return false;
    builder->leads[input] = true;
    if (input && (entry->part == PART_TEXT_ENCODER || entry->part == PART_VAE))
        spelling_add_network(&builder->step->results[0]->model.spelling, &builder->models[input]->spelling,
                             entry->key);
    int block = builder_block(builder, input, entry);
    bool in_network =
        entry->part == PART_DENOISER || entry->part == PART_TEXT_ENCODER || entry->part == PART_VAE;
    if (!is_weight(entry) || (builder->networks_only && !in_network) ||
        !builder_shares(builder, entries, block, (double[MAX_MERGE_INPUTS]){0}) ||
        !can_blend(builder, entries, entry->tensor, unblended))
        return copy(builder, input, entry,
                    everywhere ? ACTION_KEPT
                    : input    ? ACTION_ONLY_B
                               : ACTION_ONLY_A,
                    error);
    record(builder, ACTION_MERGED, entry);
    return builder_add_blend(builder, entries, input, block, error);
}

static bool check_overlap(const MergeBuilder *builder, Error *error)
{
    const Model *a = builder->models[0];
    const ModelTensor *entries[MAX_MERGE_INPUTS];
    for (size_t i = 0; i < a->count; i++)
        if (builder_match(builder, a->entries[i].key, entries))
            return true;
    return fail(error, "%s has no tensor name in common with %s, so there is nothing to merge",
                path_name(a->file.path),
                builder->count == 2   ? path_name(builder->models[1]->file.path)
                : builder->count == 3 ? "both other models"
                                      : "all the other models");
}

/* Whether a tensor comes with its whole kind from one input, whatever the others have. */
static bool is_chosen_whole(const MergeBuilder *builder, const ModelTensor *entry)
{
    return entry->part == PART_VAE
               ? builder->vae != NULL
               : builder->sampled_like >= 0 && (entry->part == PART_MARKER || entry->part == PART_SCHEDULE);
}

static bool add_sampling(MergeBuilder *builder, Error *error)
{
    for (int input = 0; input < builder->count; input++) {
        const Model *model = builder->models[input];
        for (const ModelTensor *entry = model->entries; entry < model->entries + model->count; entry++) {
            if (entry->part == PART_VAE || !is_chosen_whole(builder, entry))
                continue;
            if (input == builder->sampled_like &&
                !copy(builder, input, entry, input ? ACTION_ONLY_B : ACTION_KEPT, error))
                return false;
            if (!model_find(builder->models[builder->sampled_like], entry->key))
                record(builder, ACTION_LEFT_OUT, entry);
        }
    }
    return true;
}

static bool is_in_earlier_input(const MergeBuilder *builder, int input, const ModelTensor *entry)
{
    while (input-- > 0)
        if (model_find_twin(builder->models[input], entry->key))
            return true;
    return false;
}

static bool add_tensors_of(MergeBuilder *builder, int input, Unblended *unblended, Error *error)
{
    const Model *model = builder->models[input];
    bool gives_own = input < (builder->mix ? builder->mix->count : 2); /* C and a base do not */
    for (const ModelTensor *entry = model->entries; entry < model->entries + model->count; entry++) {
        if ((is_chosen_whole(builder, entry) && (gives_own || entry->part != PART_VAE)) ||
            is_in_earlier_input(builder, input, entry))
            continue;
        bool has_no_place = starts_with(entry->key, PIPELINE_PREFIX);
        if (!gives_own || (input && (entry->part == PART_EMA || has_no_place)))
            record(builder, ACTION_LEFT_OUT, entry);
        else if (!copy_drops(builder->step, entry) && !add_tensor(builder, input, entry, unblended, error))
            return false;
    }
    return true;
}

bool builder_add_tensors(MergeBuilder *builder, Error *error)
{
    if (!check_overlap(builder, error))
        return false;
    Unblended unblended = {0};
    for (int input = 0; input < builder->count; input++)
        if (!add_tensors_of(builder, input, &unblended, error))
            return false;
    return add_sampling(builder, error) &&
           (!unblended.count || step_refuse(builder->step, ALLOW_PARTIAL, error,
                                            "%zu tensor%s would stay A's, as %s cannot be computed on "
                                            "(first: %.200s); use F16, BF16 or FP8 models",
                                            unblended.count, PLURAL(unblended.count),
                                            dtype_name(unblended.first->dtype), unblended.first->name));
}
