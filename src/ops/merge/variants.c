/* Refuses models of one family whose tensors have the same names and shapes, but not the same meaning. */
#include "base/path.h"
#include "base/text.h"
#include "ops/merge/builder.h"

#include <math.h>
#include <string.h>

#define TABLE_TOLERANCE 0x1p-7 /* of its norm: a few times what storing it as BF16 costs */

enum {
    COMPARED_AT_ONCE = 2048
};

static const char *name_of(const Model *model)
{
    return path_name(model->file.path);
}

static bool tables_differ(const Tensor *a, const Tensor *b, bool *differ, Error *error)
{
    double norm = 0, distance = 0;
    float values[2][COMPARED_AT_ONCE];
    for (uint64_t first = 0, count; first < a->elements; first += count) {
        count = MIN(a->elements - first, (uint64_t)COMPARED_AT_ONCE);
        if (!node_read_as(a->value, first, count, (View){values[0], DTYPE_F32}, error) ||
            !node_read_as(b->value, first, count, (View){values[1], DTYPE_F32}, error))
            return false;
        for (size_t i = 0; i < count; i++) {
            norm += (double)values[0][i] * values[0][i];
            distance += pow((double)values[0][i] - values[1][i], 2);
        }
    }
    *differ = sqrt(distance) > TABLE_TOLERANCE * sqrt(norm);
    return true;
}

/* Whether the result has the table, and all the layers that depend on it, just as that input has them. */
static bool takes_coordinates_from(const MergeBuilder *builder, const Model *input, const char *table)
{
    const TensorFile *result = &builder->step->results[0]->model.file;
    for (const Tensor *tensor = result->tensors; tensor < result->tensors + result->count; tensor++) {
        const ModelTensor *own = model_find(input, tensor->name);
        if ((strcmp(tensor->name, table) == 0 || family_uses_basis(builder->family, tensor->name)) &&
            (!own || own->tensor->value != tensor->value))
            return false;
    }
    return true;
}

static bool check_basis(MergeBuilder *builder, Error *error)
{
    const char *table = family_traits(builder->family)->basis;
    const ModelTensor *entries[MAX_MERGE_INPUTS];
    if (!table || !builder_match(builder, table, entries) || !dtype_is_computable(entries[0]->tensor->dtype))
        return true;
    int other = 0;
    for (bool differ = false; !differ;) {
        if (++other == builder->count)
            return true;
        if (dtype_is_computable(entries[other]->tensor->dtype) &&
            !tables_differ(entries[0]->tensor, entries[other]->tensor, &differ, error))
            return false;
    }
    for (int i = 0; i < builder->count; i++)
        if (takes_coordinates_from(builder, builder->models[i], table))
            return true;
    const char *name = table + strlen(DENOISER_PREFIX);
    char rule[128] = "";
    if (!builder->mix)
        append(rule, sizeof rule, ", or keep A's with --rule ':%s %s:0'", name,
               family_traits(builder->family)->basis_layers);
    return step_refuse(
        builder->step, ALLOW_MISMATCH, error,
        "%s and %s have different %s, in whose terms their %s layers are stored, so those can be "
        "neither blended nor spliced; use the full models%s",
        name_of(builder->models[0]), name_of(builder->models[other]), name,
        family_traits(builder->family)->basis_layers, rule);
}

static int series_length(const Blocks *blocks, const char *member)
{
    size_t stem = block_stem_length(member);
    int length = 0;
    for (const Block *block = blocks->items; block < blocks->items + blocks->count; block++)
        length += block->name[stem] && block_stem_length(block->name) == stem &&
                  strncmp(block->name, member, stem) == 0;
    return length;
}

/* 0 unless the series has one of its usual lengths, since any other model is only incomplete. */
typedef struct {
    Blocks found, usual;
} Depths;

static void find_depths(const Model *model, Family family, Depths *depths)
{
    blocks_of_entries(&depths->found, family, SIZE_AS_FOUND, model->entries, model->count, NULL);
    blocks_of_entries(&depths->usual, family, SIZE_USUAL, model->entries, model->count, NULL);
}

static int depth_of(const Depths *depths, const char *member)
{
    int length = series_length(&depths->found, member);
    return length == series_length(&depths->usual, member) ? length : 0;
}

/* A deeper version has its new layers between the old ones, so no weights make the numbers correspond. */
static bool check_depth(MergeBuilder *builder, int input, Error *error)
{
    Depths *own = arena_alloc(builder->step->arena, 2, sizeof *own), *other = own + 1;
    find_depths(builder->models[0], builder->family, own);
    find_depths(builder->models[input], builder->family, other);
    for (const Block *block = own->found.items; block < own->found.items + own->found.count; block++) {
        int first = depth_of(own, block->name), second = depth_of(other, block->name);
        if (first && second && first != second)
            return step_refuse(builder->step, ALLOW_PARTIAL, error,
                               "%s has %d %.*s layers and %s has %d, so layers of the same number do not "
                               "correspond; use %s models of one depth",
                               name_of(builder->models[0]), first, (int)block_stem_length(block->name),
                               block->name, name_of(builder->models[input]), second,
                               family_label(builder->family));
    }
    return true;
}

bool builder_check_variants(MergeBuilder *builder, Error *error)
{
    const Step *step = builder->step;
    bool uneven = builder->mix || step->actions[ACTION_ONLY_A][PART_DENOISER] ||
                  step->actions[ACTION_ONLY_B][PART_DENOISER];
    for (int i = 1; uneven && builder->family != FAMILY_UNKNOWN && i < builder->count; i++)
        if (model_count_part(builder->models[i], PART_DENOISER) !=
                model_count_part(builder->models[0], PART_DENOISER) &&
            !check_depth(builder, i, error))
            return false;
    return check_basis(builder, error);
}
