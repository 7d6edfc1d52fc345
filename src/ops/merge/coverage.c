/* Refuses a merge in which part of a network is in only some of the inputs. */
#include "base/path.h"
#include "base/text.h"
#include "ops/merge/builder.h"

#include <string.h>

enum {
    MAX_STRAYS = 8
};

/* The denoiser, or else the tensors whose keys start with the `length` bytes of `prefix`. */
typedef struct {
    const char *prefix;
    size_t length;
    Part part;
} Network;

static size_t length_of_words(const char *key, int words)
{
    size_t length = 0;
    while (words-- > 0 && key[length])
        length += strcspn(key + length + 1, ".") + 1;
    return length + (key[length] == '.');
}

/* Its part is PART_COUNT for a tensor outside the networks, or one that a model can do without. */
static Network network_of(const Model *model, const ModelTensor *entry)
{
    const char *key = entry->key;
    if (name_is_optional(key) || entry->tensor->elements == 0 ||
        (dtype_is_integer(entry->tensor->dtype) && entry->tensor->rank < 2))
        return (Network){.part = PART_COUNT};
    for (const char *const *tower = LIST("vision_model.", "visual."); *tower; tower++) {
        const char *start = strstr(key, *tower);
        if (start && (start == key || start[-1] == '.'))
            return (Network){key, (size_t)(start - key) + strlen(*tower), PART_OTHER};
    }
    if (model_is_in_denoiser(model, entry))
        return (Network){.part = PART_DENOISER};
    if (starts_with(key, PIPELINE_PREFIX))
        return (Network){key, length_of_words(key, 2), entry->part};
    if (entry->part == PART_VAE)
        return (Network){.part = PART_VAE};
    if (entry->part == PART_TEXT_ENCODER) {
        int words = starts_with(key, "conditioner.") ? 3 : starts_with(key, "text_encoders.") ? 2 : 1;
        return (Network){key, length_of_words(key, words), PART_TEXT_ENCODER};
    }
    if (entry->part == PART_OTHER && model->families & ONLY_UNKNOWN)
        return (Network){key, length_of_words(key, 1), PART_OTHER};
    return (Network){.part = PART_COUNT};
}

static bool same_network(Network a, Network b)
{
    return a.part == b.part && a.length == b.length &&
           (!a.prefix || !b.prefix || memcmp(a.prefix, b.prefix, a.length) == 0);
}

static bool has_network(const Model *model, Network network)
{
    size_t i = network.length ? model_first_from(model, network.prefix, network.length) : 0;
    for (; i < model->count &&
           (!network.length || strncmp(model->entries[i].key, network.prefix, network.length) == 0);
         i++)
        if ((network.part != PART_DENOISER || model_is_in_denoiser(model, &model->entries[i])) &&
            same_network(network_of(model, &model->entries[i]), network))
            return true;
    return false;
}

/* Nothing says where the network of a model without known names ends. A tensor there is outside it if it is
 * alone under its first word, unless the other model has one like it under another name. */
static bool is_stray(const Model *model, const ModelTensor *entry, const Model *other)
{
    size_t length = length_of_words(entry->key, 1);
    length += length == 0 || entry->key[length - 1] != '.'; /* the whole key, with its end */
    if (entry->part != PART_OTHER || model_count_from(model, entry->key, length, 2) > 1 ||
        model_count_from(other, entry->key, length, 1))
        return false;
    for (const ModelTensor *like = other->entries; like < other->entries + other->count; like++)
        if (entry->tensor->rank > 1 && tensor_same_shape(like->tensor, entry->tensor) &&
            !model_find_twin(model, like->key))
            return false;
    return true;
}

/* Where a merge's weights ask for A's values alone, the others need not have any. Nor need a model of a mix
 * where its own weight is 0. */
static bool may_lack(MergeBuilder *builder, int has, const ModelTensor *entry, int lacks)
{
    Blend shares;
    int block = builder_block(builder, has, entry);
    if (block == NO_BLOCK)
        return has == 0;
    if (builder->mix)
        return lacks < builder->mix->count && mix_weight(builder->mix, lacks, block) == 0;
    return has == 0 && merge_shares(&builder->merge, entry, block, &shares) && blend_lone_input(&shares) == 0;
}

typedef struct {
    size_t count;
    const ModelTensor *first;
} Missing;

/* The tensors of one input that another lacks, although it has their network. */
static Missing find_missing(MergeBuilder *builder, int has, int lacks)
{
    const Model *model = builder->models[has], *other = builder->models[lacks];
    Missing missing = {0};
    Network known = {.part = PART_COUNT};
    bool shared = false;
    for (size_t i = 0, strays = 0; i < model->count; i++) {
        const ModelTensor *entry = &model->entries[i];
        if (model_find_twin(other, entry->key))
            continue;
        Network network = network_of(model, entry);
        if (network.part == PART_COUNT || (network.part == PART_VAE && builder->vae) ||
            may_lack(builder, has, entry, lacks))
            continue;
        if (!same_network(network, known))
            shared = has_network(other, known = network);
        if (!shared || (strays++ < MAX_STRAYS && is_stray(model, entry, other)))
            continue;
        missing.first = missing.count++ ? missing.first : entry;
    }
    return missing;
}

static void describe(Missing missing, const Model *has, const Model *lacks, char *text, size_t size)
{
    if (missing.count)
        append(text, size, "%s%s lacks %zu tensor%s that %s has, such as %.200s", *text ? "; " : "",
               path_name(lacks->file.path), missing.count, PLURAL(missing.count), path_name(has->file.path),
               missing.first->tensor->name);
}

static bool is_of_second_denoiser(Missing missing)
{
    return missing.count && starts_with(missing.first->key, SECOND_DENOISER_PREFIX);
}

static const char *advice(Missing first, Missing second)
{
    if (is_of_second_denoiser(first) || is_of_second_denoiser(second))
        return "a pipeline has two denoisers, so name the subfolder of the one that you mean";
    return first.count && second.count ? "use files in the same naming"
                                       : "use whole models of one architecture";
}

static bool check_pair(MergeBuilder *builder, int first, int second, Error *error)
{
    Missing from_second = find_missing(builder, first, second),
            from_first = find_missing(builder, second, first);
    char cause[2048] = "";
    describe(from_second, builder->models[first], builder->models[second], cause, sizeof cause);
    describe(from_first, builder->models[second], builder->models[first], cause, sizeof cause);
    return !*cause ||
           step_refuse(builder->step, ALLOW_PARTIAL, error, "part of a network cannot be merged: %s; %s",
                       cause, advice(from_first, from_second));
}

static bool check_denoiser(const MergeBuilder *builder, int input, Error *error)
{
    bool others_have = false;
    for (int i = 1; i < builder->count; i++)
        others_have |= i != input && builder->models[i]->kind == KIND_CHECKPOINT;
    return !others_have || builder->models[0]->kind != KIND_CHECKPOINT ||
           has_network(builder->models[input], (Network){.part = PART_DENOISER}) ||
           step_refuse(builder->step, ALLOW_PARTIAL, error, "%s has no denoiser, so %s; use a whole model",
                       path_name(builder->models[input]->file.path),
                       builder->mix ? "it can have no part in the mixed one"
                                    : "those of the other two cannot be merged");
}

/* A mix also blends networks that A lacks, so there the model that brings one is held against the rest too.
 */
bool builder_check_coverage(MergeBuilder *builder, Error *error)
{
    for (int input = 1; input < builder->count; input++) {
        if (!check_denoiser(builder, input, error))
            return false;
        for (int first = 0; first < input; first++)
            if ((first == 0 || (builder->mix && builder->leads[first])) &&
                !check_pair(builder, first, input, error))
                return false;
    }
    return true;
}
