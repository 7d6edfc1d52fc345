/* What a merge and a mix do alike, from their models to their result. */
#include "ops/merge/builder.h"

#include "model/schemes.h"
#include "ops/bake/bake.h"
#include "ops/rule_option.h"
#include "ops/step_blocks.h"

#include <assert.h>

bool builder_take_models(MergeBuilder *builder, Error *error)
{
    Step *step = builder->step;
    assert(step->operand_count <= MAX_MIXED);
    for (size_t i = 0; i < step->operand_count; i++)
        builder->models[builder->count++] = step_input(step, NULL, i);
    if (step_input(step, "base", 0))
        builder->models[builder->count++] = step_input(step, "base", 0);
    for (int i = 0; i < builder->count; i++)
        if (!merge_check_input(builder->models[i], error))
            return false;
    Family family;
    if (!model_shared_family(builder->models, (size_t)builder->count, &family, error))
        return false;
    builder->family = family;
    int *assigned = arena_alloc(step->arena, builder->models[0]->count, sizeof *assigned);
    builder->block_of[0] = assigned;
    step_choose_blocks(step, builder->models[0], family, assigned);
    if (step->blocks.strays)
        lines_add(&step->warnings, "tensors of A that fit no block of %s models %s: %zu",
                  family_label(blocks_source(&step->blocks)),
                  blocks_have_base(blocks_source(&step->blocks))
                      ? "follow BASE"
                      : "follow IN, or the last block of their series",
                  step->blocks.strays);
    return true;
}

/* An unknown model numbers its layers in its own way, so what A lacks of it follows BASE. */
int builder_block(MergeBuilder *builder, int input, const ModelTensor *entry)
{
    const Model *model = builder->models[input];
    const Blocks *blocks = &builder->step->blocks;
    if (!builder->block_of[input]) {
        Blocks own;
        int *assigned = arena_alloc(builder->step->arena, model->count, sizeof *assigned);
        model_blocks_in(model, blocks->family, blocks->scheme, &own, assigned);
        for (size_t i = 0; i < model->count; i++)
            if (assigned[i] != NO_BLOCK)
                assigned[i] = blocks_find(
                    blocks, blocks_source(blocks) == FAMILY_UNKNOWN ? "BASE" : own.items[assigned[i]].name);
        builder->block_of[input] = assigned;
    }
    return builder->block_of[input][entry - model->entries];
}

bool builder_match(const MergeBuilder *builder, const char *key, const ModelTensor **entries)
{
    bool everywhere = true;
    for (int i = 0; i < builder->count; i++) {
        entries[i] = model_find_twin(builder->models[i], key);
        everywhere &= entries[i] != NULL;
    }
    return everywhere;
}

/* A merge needs all its inputs. A mix makes do with two, so that one bare denoiser does not cost all the
 * other models their part in the text encoder. */
bool builder_shares(const MergeBuilder *builder, const ModelTensor *const *entries, int block, double *shares)
{
    bool has[MAX_MERGE_INPUTS];
    int holders = 0;
    for (int i = 0; i < builder->count; i++)
        holders += has[i] = entries[i] != NULL;
    if (block == NO_BLOCK || holders < (builder->mix ? 2 : builder->count))
        return false;
    if (builder->mix)
        return mix_shares(builder->mix, block, has, shares);
    Blend blend;
    merge_shares(&builder->merge, entries[0], block, &blend);
    for (int i = 0; i < builder->count; i++)
        shares[i] = blend.weight[i];
    return true;
}

bool builder_build(MergeBuilder *builder, Error *error)
{
    Step *step = builder->step;
    copy_start(step, builder->models[0]);
    /* LoRAs come last, since --clip would take back what they add. */
    return vae_choose(step, &builder->vae, error) && builder_choose_sampling(builder, error) &&
           builder_add_tensors(builder, error) && vae_add(step, builder->vae, error) &&
           builder_check_variants(builder, error) && builder_check_coverage(builder, error) &&
           bake_stack(step, 0, &(const bool *){0}, error) &&
           rules_report(&builder->merge.rules, &builder->rule_uses, "tensor", step, error) &&
           (step_count(step, ACTION_MERGED) ||
            step_refuse(step, ALLOW_PARTIAL, error,
                        "no tensor is merged: the inputs share no weights that can be blended"));
}
