/* A checkpoint belongs to the families whose longest signature it has. Its tensors then vote among those, and
 * each kind of evidence only settles what the stronger kinds left open. */
#include "family/detect.h"

#include "base/text.h"
#include "family/internal.h"

#include <string.h>

enum {
    MOST_STRAYS = 16 /* unlisted tensors in the numbered blocks that never make a model a near miss */
};

typedef enum {
    BY_NAME,
    BY_STRUCTURE,
    BY_SHAPE,
    BY_OTHER_PARTS,
    BY_SIMILAR_SHAPE,
    CHECKPOINT_EVIDENCE_KINDS
} CheckpointEvidence;

typedef struct {
    const Tensor *first, *end;
} TensorRange;

/* The tensors whose names have this text after their first `skip` bytes, which all in the range share. */
static TensorRange narrow(TensorRange range, size_t skip, const char *text, size_t length)
{
    const Tensor *bounds[2];
    for (int upper = 0; upper < 2; upper++) {
        const Tensor *low = range.first, *high = range.end;
        while (low < high) {
            const Tensor *middle = low + (high - low) / 2;
            if (strncmp(middle->name + skip, text, length) < upper)
                low = middle + 1;
            else
                high = middle;
        }
        range.first = bounds[upper] = low;
    }
    return (TensorRange){bounds[0], bounds[1]};
}

static TensorRange with_prefix(TensorRange range, const char *prefix)
{
    return narrow(range, 0, prefix, strlen(prefix));
}

static bool has_pattern(TensorRange range, size_t skip, const char *pattern)
{
    range = narrow(range, skip, pattern, strcspn(pattern, "#{*"));
    while (range.first < range.end && !pattern_match(pattern, range.first->name + skip, NULL))
        range.first++;
    return range.first < range.end;
}

/* The length of the longest signature that the names after the prefix have, or 0. */
static size_t longest_signature(const FamilyDescription *description, TensorRange all, const char *prefix)
{
    TensorRange range = with_prefix(all, prefix);
    size_t longest = 0, skip = strlen(prefix);
    for (const char *const *const *signature = description->signatures; range.first < range.end && *signature;
         signature++) {
        const char *const *pattern = *signature;
        while (*pattern && has_pattern(range, skip, *pattern + (**pattern == '!')) != (**pattern == '!'))
            pattern++;
        if (!*pattern)
            longest = MAX(longest, (size_t)(pattern - *signature));
    }
    return longest;
}

/* NULL after the last. */
static const char *nth_prefix(const Component *denoiser, size_t nth)
{
    const char *const usual[] = {denoiser->prefix, denoiser->comfy, denoiser->folder, ""};
    return nth < COUNT_OF(usual) ? usual[nth] : denoiser->other_prefixes[nth - COUNT_OF(usual)];
}

static const char *find_denoiser(Family family, TensorRange all, size_t *length)
{
    const FamilyDescription *description = family_description(family);
    const Component *denoiser = description->traits.components;
    const char *prefix;
    for (size_t nth = 0; (prefix = nth_prefix(denoiser, nth)); nth++) {
        if (!(*length = longest_signature(description, all, prefix)))
            continue;
        /* A signature that spans a pipeline's folders has no prefix of its own. */
        TensorRange folder = with_prefix(all, denoiser->folder);
        return !*prefix && folder.first < folder.end ? denoiser->folder : prefix;
    }
    return NULL;
}

const char *family_denoiser_prefix(Family family, const Tensor *tensors, size_t count)
{
    size_t length;
    return family == FAMILY_UNKNOWN || !count
               ? NULL
               : find_denoiser(family, (TensorRange){tensors, tensors + count}, &length);
}

bool family_excludes(Family family, const char *key)
{
    return patterns_match(family_description(family)->never, key);
}

static ShapeFit fit_of(const ShapeRule *rule, const uint64_t *shape, unsigned rank)
{
    if (rank != rule->rank)
        return SHAPE_UNLISTED;
    if (rule->is_ratio)
        return shape[0] * rule->sizes[1] == shape[1] * rule->sizes[0] ? SHAPE_SIMILAR : SHAPE_UNLISTED;
    ShapeFit fit = SHAPE_SIMILAR;
    for (unsigned axis = 0; axis < rank; axis++) {
        if (rule->sizes[axis] && rule->sizes[axis] != shape[axis])
            return SHAPE_UNLISTED;
        fit = rule->sizes[axis] ? SHAPE_LISTED : fit;
    }
    return fit;
}

ShapeFit family_shape_fit(Family family, const char *key, const uint64_t *shape, unsigned rank)
{
    const FamilyDescription *description = family_description(family);
    ShapeFit best = SHAPE_UNLISTED;
    for (const ShapeRule *rule = description->shapes; rule && rule->pattern; rule++) {
        ShapeFit fit = fit_of(rule, shape, rank);
        if (fit > best && pattern_match(rule->pattern, pattern_subject(key), NULL))
            best = fit;
    }
    return best;
}

static bool meets_condition(const Component *component, TensorRange all)
{
    TensorRange range = with_prefix(all, component->folder);
    for (const ShapeRule *rule = component->when; rule->pattern; rule++)
        for (const Tensor *tensor = range.first; tensor < range.end; tensor++)
            if (fit_of(rule, tensor->shape, tensor->rank) != SHAPE_UNLISTED &&
                pattern_match(rule->pattern, tensor->name + strlen(component->folder), NULL))
                return true;
    return !component->when->pattern;
}

bool family_component_applies(Family family, const Component *component, const Tensor *tensors, size_t count)
{
    TensorRange all = {tensors, tensors + count};
    for (const Component *earlier = family_traits(family)->components; earlier < component; earlier++)
        if (strcmp(earlier->folder, component->folder) == 0 && meets_condition(earlier, all))
            return false;
    return meets_condition(component, all);
}

bool family_lists_size(Family family, const char *key)
{
    for (const ShapeRule *rule = family_description(family)->shapes; rule && rule->pattern; rule++)
        if (fit_of(rule, rule->sizes, rule->rank) == SHAPE_LISTED &&
            pattern_match(rule->pattern, pattern_subject(key), NULL))
            return true;
    return false;
}

bool family_is_shallower(Family family, const char *key)
{
    int number = 0, longest = 0;
    const BlockRule *rule = block_rule_of(family_description(family), key, &number);
    for (int i = 0; rule && rule->counts[i]; i++)
        longest = rule->counts[i];
    return longest && number >= longest;
}

FamilySet family_most_voted(const size_t votes[MAX_FAMILIES], FamilySet among)
{
    FamilySet winners = 0;
    size_t most = 0;
    for (; among; among &= among - 1) {
        Family family = family_first(among);
        if (votes[family] < most)
            continue;
        winners = (votes[family] == most ? winners : 0) | FAMILY_BIT(family);
        most = votes[family];
    }
    return winners;
}

/* Returns false for a near miss: the family's blocks, but with many other layers in them. UNets come with all
 * kinds of additions, and a family that lists no layers cannot tell. */
static bool vote_on_denoiser(Family family, TensorRange all, const char *prefix, size_t votes[][MAX_FAMILIES])
{
    const FamilyDescription *description = family_description(family);
    const Component *denoiser = description->traits.components;
    TensorRange range = with_prefix(all, prefix);
    size_t strays = 0, skip = strlen(prefix);
    /* UNets all vote on thousands of tensors, and differ in their matrices. Native names are keys already. */
    bool unet = description->traits.is_unet,
         as_keys = unet && has_pattern(range, skip, *description->blocks[1].patterns);
    for (const Tensor *tensor = range.first; tensor < range.end; tensor++) {
        if (tensor->rank < 2 && (unet || ends_with(tensor->name, ".bias")))
            continue;
        MappedName mapped;
        bool listed = !as_keys && name_to_key(denoiser, tensor->name + skip, 0, &mapped);
        const char *key = listed ? mapped.name : tensor->name + skip;
        ShapeFit fit = family_shape_fit(family, key, tensor->shape, tensor->rank);
        votes[BY_NAME][family] += listed;
        votes[BY_STRUCTURE][family] += !family_excludes(family, key);
        votes[BY_SHAPE][family] += fit == SHAPE_LISTED;
        votes[BY_SIMILAR_SHAPE][family] += fit == SHAPE_SIMILAR;
        strays += !unet && !listed && layer_to_key_start(denoiser, key, &mapped);
    }
    return strays <= MOST_STRAYS || 3 * strays <= votes[BY_NAME][family];
}

static size_t count_prefixed(TensorRange all, const char *prefix)
{
    TensorRange range = with_prefix(all, prefix);
    return (size_t)(range.end - range.first);
}

static size_t count_text_encoders(Family family, TensorRange all)
{
    const FamilyTraits *traits = family_traits(family);
    size_t count = 0;
    for (size_t i = 0; i < traits->component_count; i++) {
        const Component *component = &traits->components[i];
        if (component->part != PART_TEXT_ENCODER)
            continue;
        count += count_prefixed(all, component->prefix);
        for (const char *const *prefix = component->other_prefixes; *prefix; prefix++)
            count += count_prefixed(all, *prefix);
    }
    return count;
}

/* A file may hold only the text encoders or the VAE of a checkpoint. */
static FamilySet detect_without_denoiser(TensorRange all)
{
    size_t votes[MAX_FAMILIES] = {0}, any = count_prefixed(all, "first_stage_model.");
    for (Family family = 0; family < family_count(); family++)
        any += votes[family] = count_text_encoders(family, all);
    return any && !count_prefixed(all, DENOISER_PREFIX) ? family_most_voted(votes, family_all())
                                                        : ONLY_UNKNOWN;
}

FamilySet family_detect(const Tensor *tensors, size_t count)
{
    if (!count)
        return ONLY_UNKNOWN;
    TensorRange all = {tensors, tensors + count};
    const char *prefixes[MAX_FAMILIES] = {0};
    size_t lengths[MAX_FAMILIES] = {0}, votes[CHECKPOINT_EVIDENCE_KINDS][MAX_FAMILIES] = {{0}};
    FamilySet candidates = 0;
    for (Family family = 0; family < family_count(); family++)
        if ((prefixes[family] = find_denoiser(family, all, &lengths[family])))
            candidates |= FAMILY_BIT(family);
    if (!candidates)
        return detect_without_denoiser(all);
    candidates = family_most_voted(lengths, candidates);
    for (Family family = 0; family < family_count(); family++) {
        if (prefixes[family] && candidates & FAMILY_BIT(family) &&
            !vote_on_denoiser(family, all, prefixes[family], votes))
            candidates &= ~FAMILY_BIT(family);
        if (candidates & FAMILY_BIT(family))
            votes[BY_OTHER_PARTS][family] = count_text_encoders(family, all);
    }
    for (CheckpointEvidence kind = 0; kind < CHECKPOINT_EVIDENCE_KINDS; kind++)
        candidates = family_most_voted(votes[kind], candidates);
    return candidates ? candidates : ONLY_UNKNOWN;
}
