#include "ops/rewrite/inherit.h"

#include "base/json.h"
#include "format/metadata.h"
#include "model/lora/keys.h"

#include <stdlib.h>

#define TAGS_KEY "ss_tag_frequency"

enum {
    MAX_TAG_VALUES = 1000000
};

/* What described the input's modules must not be taken for a description of the output's. */
static bool add_sink(const Manuscript *manuscript, const Lora *first, const Settings *settings, Plan *plan,
                     Error *error)
{
    const char *path = settings_text(settings, "output");
    if (!stream_add_sink(&plan->stream, path, metadata_inherit(first->file->metadata), error))
        return false;
    Sink *sink = plan->stream.sinks;
    for (const char *const *key = LIST(PEFT_METADATA_KEY, PEFT_CONFIG_KEY, "unet", "text_encoder", "*:rank");
         *key; key++)
        metadata_drop(sink->metadata, *key);
    bool plain = true, was_plain = true, config_applies = peft_names_file(path);
    for (const Draft *draft = manuscript->drafts; draft < manuscript->drafts + manuscript->count; draft++) {
        plain &= draft->form != FORM_VERBATIM && !draft->magnitude;
        config_applies |= first->peft_settings && !lora_name_is_flat(draft->name) && !draft->has_alpha &&
                          first->family == FAMILY_UNKNOWN;
    }
    for (size_t i = 0; i < first->count; i++)
        was_plain &= first->modules[i].type == LORA_PLAIN && !lora_needs_base(&first->modules[i]);
    if (plain && !was_plain)
        metadata_drop(sink->metadata, "ss_network_args");
    if (config_applies)
        lines_add(&plan->warnings,
                  "alpha is folded into the output, so the input's " PEFT_CONFIG_NAME " does not fit it");
    return ((!plain || was_plain || metadata_set(sink->metadata, "ss_network_module", "networks.lora")) &&
            (!config_applies || metadata_set(sink->essential, PEFT_CONFIG_KEY, "{}"))) ||
           fail_memory(error);
}

/* The trigger words of the later LoRAs, as more folders of training tags. */
static bool join_tags(const Stack *stack, Sink *sink)
{
    cJSON *all = cJSON_CreateObject();
    bool ok = all != NULL;
    for (size_t i = 0; ok && stack->count > 1 && i < stack->count; i++) {
        Error ignored;
        cJSON *folders =
            json_parse_copy(cJSON_GetStringValue(json_get(stack->items[i].lora->file->metadata, TAGS_KEY)),
                            MAX_TAG_VALUES, &ignored);
        while (ok && cJSON_IsObject(folders) && folders->child) {
            char name[256] = "";
            append(name, sizeof name, "%s (%zu)", text_excerpt(folders->child->string, 200).text, i + 1);
            ok = json_put(all, name, cJSON_DetachItemViaPointer(folders, folders->child));
        }
        cJSON_Delete(folders);
    }
    char *text = ok && all->child ? json_print(all, false) : NULL;
    ok = ok && (!all->child || (text && metadata_set(sink->metadata, TAGS_KEY, text)));
    free(text);
    cJSON_Delete(all);
    return ok;
}

bool inherit_sink(const Manuscript *manuscript, const Stack *stack, const Settings *settings, Plan *plan,
                  Error *error)
{
    return add_sink(manuscript, stack->items[0].lora, settings, plan, error) &&
           (join_tags(stack, plan->stream.sinks) || fail_memory(error));
}
