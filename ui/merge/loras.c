/* The LoRAs that a merge gets, edited as a prompt's tags. */
#include "base/path.h"
#include "model/lora/tag.h"
#include "ops/lora/stack.h"
#include "ui/dialogs.h"
#include "ui/editor.h"
#include "ui/merge/screen.h"

#include <stdlib.h>
#include <string.h>

static bool check_tags(const char *text, Error *error)
{
    char *copy = strdup(text), *rest = copy;
    bool ok = copy || fail_memory(error);
    while (ok && (rest = tag_find(rest)))
        ok = tag_parse(&rest, &(Tag){0}, error);
    free(copy);
    return ok;
}

static bool accept(Panel *panel, int unused, const char *text, Error *error)
{
    (void)unused;
    Settings *settings = &((Composer *)panel)->settings;
    char *value = tag_find(text) ? strdup(text) : path_expand_home(text);
    bool ok = (value || fail_memory(error)) && check_tags(text, error) &&
              (!*text || tag_find(text) || path_exists(value) ||
               fail(error, "%.200s is neither a file nor a tag such as <lora:NAME:0.7>", text));
    if (ok)
        stack_unset(settings);
    ok = ok && (!*text || settings_set(settings, "lora", value, error));
    free(value);
    composer_mark_stale(panel);
    return ok;
}

static void append_tag(const Settings *settings, size_t index, char *text, size_t size)
{
    const char *lora = settings_nth(settings, "lora", index),
               *blocks = settings_nth(settings, "blocks", index);
    const char *text_strength = settings_nth_or_fallback(settings, "text-strength", index);
    bool differs = parse_number(text_strength, &(double){0});
    if (tag_find(lora))
        append(text, size, "%s%s", index ? " " : "", lora);
    else
        append(text, size, "%s<lora:%s:%s%s%s%s%s>", index ? " " : "", lora, differs ? text_strength : "",
               differs ? ":" : "", settings_nth_or_fallback(settings, "strength", index),
               blocks ? ":lbw=" : "", blocks ? blocks : "");
}

void merge_ask_for_loras(Panel *panel, int unused)
{
    (void)unused;
    const Settings *settings = &((Composer *)panel)->settings;

    char text[sizeof((Editor){0}).text] = "";
    for (size_t i = 0; i < settings_count(settings, "lora"); i++)
        append_tag(settings, i, text, sizeof text);

    prompt_open(panel, &(Question){.label = "LoRAs:",
                                   .text = text,
                                   .path = true,
                                   .accept = accept,
                                   .note = "A path, or tags as in a prompt: <lora:NAME:0.7> "
                                           "<lora:NAME:1:lbw=MIDD>. Names are sought beside A and in the "
                                           "model folders. They are added after the merge, and the preview "
                                           "leaves them out. Empty for none."});
}
