#include "ops/lora/header.h"

#include "base/path.h"
#include "base/text.h"
#include "format/metadata.h"
#include "stream/seal.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_ARGUMENT_VALUES = 10000,
    MAX_INDEXED_KEYS = 2000
};

/* What all modules of a kind have in shared; NaN where they differ. */
typedef struct {
    size_t count;
    double rank, alpha;
} Shared;

static Shared find_shared(const WrittenModule *modules, size_t count, bool kernel)
{
    Shared shared = {0};
    for (const WrittenModule *module = modules; module < modules + count; module++) {
        if (!module->rank || module->kernel != kernel)
            continue;
        bool first = shared.count++ == 0;
        shared.rank = first || shared.rank == (double)module->rank ? (double)module->rank : NAN;
        shared.alpha = first || shared.alpha == module->alpha ? module->alpha : NAN;
    }
    return shared;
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
static bool describe_convolutions(cJSON *metadata, Shared shared)
{
    const char *stored = cJSON_GetStringValue(json_get(metadata, "ss_network_args"));
    Error ignored;
    cJSON *arguments = shared.count ? json_parse_copy(stored, MAX_ARGUMENT_VALUES, &ignored) : NULL;
    bool changed = false;
    bool ok =
        !json_get(arguments, "conv_dim") || (set_number(arguments, "conv_dim", shared.rank, &changed) &&
                                             set_number(arguments, "conv_alpha", shared.alpha, &changed));
    char *text = ok && changed ? json_print(arguments, false) : NULL;
    ok = ok && (!changed || (text && metadata_set(metadata, "ss_network_args", text)));
    free(text);
    cJSON_Delete(arguments);
    return ok;
}

bool lora_describe_output(Sink *sink, const WrittenModule *modules, size_t count, bool modelspec_hash)
{
    Shared linear = find_shared(modules, count, false), convolutions = find_shared(modules, count, true);
    Shared main = linear.count ? linear : convolutions;
    bool changed;
    return (!main.count || (set_number(sink->metadata, "ss_network_dim", main.rank, &changed) &&
                            set_number(sink->metadata, "ss_network_alpha", main.alpha, &changed))) &&
           describe_convolutions(sink->metadata, convolutions) && seal_request(sink, modelspec_hash);
}

bool lora_keep_essentials(Sink *sink, const Lora *lora)
{
    bool ok = !lora->peft_settings || metadata_set(sink->essential, lora->peft_key, lora->peft_settings);
    size_t looked_at = 0;
    for (const cJSON *item = lora->file->metadata->child;
         ok && lora->indexed && item && looked_at++ < MAX_INDEXED_KEYS; item = item->next)
        if (equals_any(item->string, LIST("unet", "text_encoder")) || ends_with(item->string, ":rank") ||
            strcmp(item->valuestring, "<embed>") == 0)
            ok = metadata_set(sink->essential, item->string, item->valuestring);
    return ok;
}

bool lora_copy_peft_config(Plan *plan, const Lora *lora, Error *error)
{
    const char *output = plan->stream.sinks[0].path;
    if (!lora->peft_settings || strcmp(lora->peft_key, PEFT_CONFIG_KEY) != 0 || !peft_names_file(output))
        return true;
    char *folder = path_folder(output);
    Companion config = {folder ? path_join(folder, PEFT_CONFIG_NAME) : NULL, strdup(lora->peft_settings),
                        strlen(lora->peft_settings)};
    free(folder);
    bool ok = (config.path && config.data) || fail_memory(error);
    plan_add_companion(plan, config);
    return ok;
}
