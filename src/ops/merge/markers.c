/* Markers such as v_pred change how a model must be sampled, so inputs that disagree deserve a warning. */
#include "base/path.h"
#include "base/text.h"
#include "compute/element.h"
#include "ops/merge/merger.h"

enum {
    MAX_MARKER_VALUES = 64
};

/* Only the EDM markers' values count. They may be stored in different precisions. */
static bool values_differ(const Model *const models[2], const Entry *const entries[2], bool *differ,
                          Error *error)
{
    double bytes[2][MAX_MARKER_VALUES];
    uint64_t count = entries[0]->tensor->elements;
    *differ = false;
    for (int i = 0; i < 2; i++) {
        const Tensor *tensor = entries[i]->tensor;
        if (!starts_with(entries[i]->key, "edm_") || !dtype_is_computed(tensor->dtype) ||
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

/* Warns of each marker of `models[0]` that `models[1]` lacks, and with `values` of those that differ. */
static bool compare(Lines *warnings, const Model *const models[2], bool values, Error *error)
{
    const char *first = path_name(models[0]->file.path), *second = path_name(models[1]->file.path);
    for (size_t i = 0; i < models[0]->count; i++) {
        const Entry *entry = &models[0]->entries[i];
        if (entry->part != PART_MARKER)
            continue;
        const Entry *twin = model_find(models[1], entry->key);
        bool differ = false;
        if (twin && values && !values_differ(models, (const Entry *const[]){entry, twin}, &differ, error))
            return false;
        if (!twin || differ)
            lines_add(warnings,
                      "the inputs disagree on the marker %.80s: %s has it, %s %s; the output follows A",
                      entry->key, first, second, twin ? "has another value" : "does not");
    }
    return true;
}

bool merger_compare_markers(const Merger *merger, Error *error)
{
    const Model *a = merger->models[0];
    Lines *warnings = &merger->plan->warnings;
    for (int i = 1; i < merger->count; i++)
        if (!compare(warnings, (const Model *const[]){a, merger->models[i]}, true, error) ||
            !compare(warnings, (const Model *const[]){merger->models[i], a}, false, error))
            return false;
    return true;
}
