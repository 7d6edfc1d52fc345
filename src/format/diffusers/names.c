/* The names of a component's weight files. A variant has stood in several places:
 *
 *     STEM.fp16.EXT    STEM.fp16-00001-of-00002.EXT    STEM.EXT.index.fp16.json
 *                      STEM-00001-of-00002.fp16.EXT    STEM.EXT.fp16.index.json
 */
#include "format/diffusers/internal.h"

#include "base/text.h"

#include <limits.h>
#include <string.h>

#define DIGITS "0123456789"
#define TORCH_STEM "pytorch_model" /* transformers' stem for .bin files */

/* Removes "-00001-of-00002". */
static bool remove_numbers(char *text)
{
    for (char *dash = text; (dash = strchr(dash, '-')); dash++) {
        size_t digits = strspn(dash + 1, DIGITS);
        const char *total = digits ? after_prefix(dash + 1 + digits, "-of-") : NULL;
        const char *rest = total ? total + strspn(total, DIGITS) : NULL;
        if (rest != total) {
            memmove(dash, rest, strlen(rest) + 1);
            return true;
        }
    }
    return false;
}

bool weights_name_parse(const char *name, WeightsName *parsed)
{
    static const char *const stems[] = {"diffusion_pytorch_model", TORCH_STEM, "model"};
    *parsed = (WeightsName){0};
    for (size_t i = 0; i < COUNT_OF(stems); i++)
        parsed->stem = starts_with(name, stems[i]) ? stems[i] : parsed->stem;
    if (!parsed->stem)
        return false;
    char copy[NAME_MAX + 1] = "", *rest = copy;
    append(copy, sizeof copy, "%s", name + strlen(parsed->stem));
    parsed->is_shard = remove_numbers(copy);
    if (*strsep(&rest, "."))
        return false;
    int extensions = 0;
    for (const char *word; (word = strsep(&rest, "."));) {
        if (equals_any(word, LIST("safetensors", "bin"))) {
            parsed->is_torch = *word == 'b';
            extensions++;
        } else if (strcmp(word, "index") == 0) {
            parsed->is_index = true;
        } else if (rest && *word && !*parsed->variant && strlen(word) < sizeof parsed->variant) {
            append(parsed->variant, sizeof parsed->variant, "%s", word);
        } else if (rest || !parsed->is_index || strcmp(word, "json") != 0) {
            return false;
        }
    }
    return extensions == 1 && parsed->is_index == ends_with(name, ".json") &&
           !(parsed->is_index && parsed->is_shard);
}

const char *weights_name_print(const WeightsName *name, size_t number, size_t count, Arena *arena)
{
    const char *stem = strcmp(name->stem, TORCH_STEM) == 0 ? "model" : name->stem;
    const char *dot = *name->variant ? "." : "";
    if (name->is_index)
        return arena_printf(arena, "%s" SAFETENSORS_EXTENSION ".index%s%s.json", stem, dot, name->variant);
    const char *numbers = count ? arena_printf(arena, "-%05zu-of-%05zu", number, count) : "";
    return arena_printf(arena, "%s%s%s%s" SAFETENSORS_EXTENSION, stem, dot, name->variant, numbers);
}

bool is_component_file_name(const char *name)
{
    return weights_name_parse(name, &(WeightsName){0});
}

bool component_files_clash(const char *name, const char *other)
{
    WeightsName first, second;
    return weights_name_parse(name, &first) && weights_name_parse(other, &second) &&
           strcmp(first.variant, second.variant) != 0;
}

bool is_pipeline_index_name(const char *name)
{
    return equals_any(name, LIST(PIPELINE_INDEX, MODULAR_INDEX));
}
