#include "ops/lora/written.h"

#include "base/text.h"
#include "format/metadata.h"
#include "stream/seal.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_ARGUMENT_VALUES = 10000
};

/* What all modules of a kind have in common; NaN where they differ. */
typedef struct {
    size_t count;
    double rank, alpha;
} Common;

static Common find_common(const WrittenModule *modules, size_t count, bool kernel)
{
    Common common = {0};
    for (const WrittenModule *module = modules; module < modules + count; module++) {
        if (!module->rank || module->kernel != kernel)
            continue;
        bool first = common.count++ == 0;
        common.rank = first || common.rank == (double)module->rank ? (double)module->rank : NAN;
        common.alpha = first || common.alpha == module->alpha ? module->alpha : NAN;
    }
    return common;
}

/* A value that is right already keeps its spelling. */
static bool set_number(cJSON *object, const char *key, double value, bool *changed)
{
    const cJSON *old = json_get(object, key);
    double before = cJSON_GetNumberValue(old);
    if (cJSON_IsString(old) && !parse_number(old->valuestring, &before))
        before = NAN;
    if (fabs(before - value) <= 1e-7 * fabs(value))
        return true;
    Label text = {"Dynamic"};
    if (!isnan(value))
        snprintf(text.text, sizeof text.text, "%.8g", value);
    *changed = true;
    return metadata_set(object, key, text.text);
}

/* kohya keeps the convolutions' own rank and alpha among the network's arguments. */
static bool describe_convolutions(cJSON *metadata, Common common)
{
    const char *stored = cJSON_GetStringValue(json_get(metadata, "ss_network_args"));
    char *text = stored && common.count ? strdup(stored) : NULL;
    Error ignored;
    cJSON *arguments = text ? json_parse(text, MAX_ARGUMENT_VALUES, &ignored) : NULL;
    free(text);
    bool changed = false;
    bool ok =
        !json_get(arguments, "conv_dim") || (set_number(arguments, "conv_dim", common.rank, &changed) &&
                                             set_number(arguments, "conv_alpha", common.alpha, &changed));
    text = ok && changed ? json_print(arguments, false) : NULL;
    ok = ok && (!changed || (text && metadata_set(metadata, "ss_network_args", text)));
    free(text);
    cJSON_Delete(arguments);
    return ok;
}

bool lora_describe_output(Sink *sink, const WrittenModule *modules, size_t count, bool modelspec_hash)
{
    Common linear = find_common(modules, count, false), convolutions = find_common(modules, count, true);
    Common main = linear.count ? linear : convolutions;
    bool changed;
    return (!main.count || (set_number(sink->metadata, "ss_network_dim", main.rank, &changed) &&
                            set_number(sink->metadata, "ss_network_alpha", main.alpha, &changed))) &&
           describe_convolutions(sink->metadata, convolutions) && seal_request(sink, modelspec_hash);
}

bool lora_keep_essentials(Sink *sink, const Lora *lora, bool peft_settings)
{
    metadata_drop(sink->metadata, PEFT_METADATA_KEY);
    bool ok = !peft_settings || !lora->peft_settings ||
              metadata_set(sink->essential, PEFT_METADATA_KEY, lora->peft_settings);
    bool indexed = false;
    for (size_t i = 0; i < lora->count; i++)
        indexed |= lora->modules[i].spelling == SPELLING_INDEXED;
    for (const cJSON *item = lora->file->metadata->child; ok && indexed && item; item = item->next)
        if (equals_any(item->string, (const char *const[]){"unet", "text_encoder", NULL}) ||
            ends_with(item->string, ":rank") || strcmp(item->valuestring, "<embed>") == 0)
            ok = metadata_set(sink->essential, item->string, item->valuestring);
    return ok;
}
