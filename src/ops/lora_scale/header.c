/* Keeps a written LoRA's metadata true: its rank, its alpha, and what loaders need in order to read it. */
#include "ops/lora_scale/header.h"

#include "base/text.h"
#include "format/metadata.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_ARGUMENT_VALUES = 10000,
    MAX_INDEXED_KEYS = 2000
};

/* What all modules of a kind have in common; NaN where they differ. */
typedef struct {
    size_t count;
    double rank, alpha;
} CommonValue;

static CommonValue find_shared(const WrittenModule *modules, size_t count, bool kernel)
{
    CommonValue shared = {0};
    for (const WrittenModule *module = modules; module < modules + count; module++) {
        if (!module->rank || module->kernel != kernel)
            continue;
        bool first = shared.count++ == 0;
        shared.rank = first || shared.rank == (double)module->rank ? (double)module->rank : NAN;
        shared.alpha = first || shared.alpha == module->alpha ? module->alpha : NAN;
    }
    return shared;
}

/* A value that is right already keeps its spelling. Returns whether it changed. */
static bool set_number(cJSON *object, const char *key, double value)
{
    const cJSON *old = json_get(object, key);
    double before = cJSON_GetNumberValue(old);
    if (cJSON_IsString(old) && !parse_number(old->valuestring, &before))
        before = NAN;
    if (fabs(before - value) <= 1e-7 * fabs(value))
        return false;
    Label text = {"Dynamic"};
    if (!isnan(value))
        snprintf(text.text, sizeof text.text, "%.8g", value);
    metadata_set(object, key, text.text);
    return true;
}

/* kohya keeps the convolutions' own rank and alpha among the network's arguments. */
static void describe_convolutions(cJSON *metadata, CommonValue shared)
{
    const char *stored = cJSON_GetStringValue(json_get(metadata, "ss_network_args"));
    Error ignored;
    cJSON *arguments = shared.count ? json_parse_copy(stored, MAX_ARGUMENT_VALUES, &ignored) : NULL;
    if (json_get(arguments, "conv_dim")) {
        bool changed = set_number(arguments, "conv_dim", shared.rank);
        changed |= set_number(arguments, "conv_alpha", shared.alpha);
        if (changed) {
            char *text = json_print(arguments, false);
            metadata_set(metadata, "ss_network_args", text);
            free(text);
        }
    }
    cJSON_Delete(arguments);
}

void lora_describe_output(ModelNode *result, const WrittenModule *modules, size_t count, bool modelspec_hash)
{
    CommonValue linear = find_shared(modules, count, false), convolutions = find_shared(modules, count, true);
    CommonValue main = linear.count ? linear : convolutions;
    if (main.count) {
        set_number(result->model.file.metadata, "ss_network_dim", main.rank);
        set_number(result->model.file.metadata, "ss_network_alpha", main.alpha);
    }
    describe_convolutions(result->model.file.metadata, convolutions);
    result->is_lora = true;
    result->modelspec_hash = modelspec_hash;
}

void lora_keep_essentials(ModelNode *result, const Lora *lora)
{
    if (lora->peft_settings)
        metadata_set(result->essential, lora->peft_key, lora->peft_settings);
    if (lora->peft_settings && strcmp(lora->peft_key, PEFT_CONFIG_KEY) == 0)
        result->peft_config = lora->peft_settings;
    if (lora->alpha_key)
        metadata_set(result->essential, lora->alpha_key,
                     cJSON_GetStringValue(json_get(lora->file->metadata, lora->alpha_key)));
    size_t looked_at = 0;
    for (const cJSON *item = lora->file->metadata->child;
         lora->indexed && item && looked_at++ < MAX_INDEXED_KEYS; item = item->next)
        if (equals_any(item->string, LIST("unet", "text_encoder")) || ends_with(item->string, ":rank") ||
            strcmp(item->valuestring, "<embed>") == 0)
            metadata_set(result->essential, item->string, item->valuestring);
}
