/* PEFT keeps alpha outside the tensors: in the file's metadata, or in a config beside it. */
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "model/lora/keys.h"
#include "model/lora/reading.h"

#include <math.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_CONFIG_BYTES = 1 << 20,
    MAX_CONFIG_VALUES = 20000,
    MAX_PATTERN = 256,
    MAX_REPEATS = 6,
    MAX_ANCHORS = 12,
    MAX_EXPRESSIONS = 64,
    MAX_COMPARISONS = 4 << 20
};

static bool takes_alpha(const LoraModule *module)
{
    return (module->type == LORA_PLAIN || module->type == LORA_LOHA || module->type == LORA_LOKR) &&
           !module->problem && !module->tensors[ROLE_ALPHA];
}

/* A pattern stands for whole components at the end of a path. Nearly all are plain names. */
typedef struct {
    const char *plain;
    regex_t compiled;
} Pattern;

/* Counted, many or nested repeats, and many anchors, cost regcomp() exponential time or memory. */
static bool is_cheap(const char *text)
{
    int repeats = 0, of_groups = 0, anchors = 0;
    for (const char *next = text; *next; next++) {
        bool repeat = *next == '*' || *next == '+';
        repeats += repeat;
        of_groups += repeat && next > text && strchr(")*+?", next[-1]);
        anchors += *next == '^' || *next == '$';
    }
    return strlen(text) <= MAX_PATTERN && !strchr(text, '{') && repeats <= MAX_REPEATS && of_groups <= 1 &&
           anchors <= MAX_ANCHORS;
}

/* Python's syntax as POSIX spells it, without back-references. */
static bool compile(Pattern *pattern, const char *text)
{
    char posix[8 * MAX_PATTERN] = "^(.*\\.)?(";
    if (!is_cheap(text))
        return false;
    for (bool in_set = false; *text; text++) {
        if (starts_with(text, "\\d"))
            append(posix, sizeof posix, in_set ? "0-9" : "[0-9]");
        else if (*text == '\\' && (!text[1] || !strchr("w._-()[]|*+?^$", text[1])))
            return false;
        else
            append(posix, sizeof posix, "%.*s", *text == '\\' ? 2 : 1, text);
        in_set = *text == '[' || (in_set && *text != ']');
        text += *text == '\\' ? 1 : starts_with(text, "(?:") ? 2 : 0;
    }
    append(posix, sizeof posix, ")$");
    return regcomp(&pattern->compiled, posix, REG_EXTENDED | REG_NOSUB) == 0;
}

static bool matches(const Pattern *pattern, const char *path)
{
    if (!pattern->plain)
        return regexec(&pattern->compiled, path, 0, NULL, 0) == 0;
    size_t length = strlen(path), own = strlen(pattern->plain);
    return ends_with(path, pattern->plain) && (length == own || path[length - own - 1] == '.');
}

/* The settings of one component, whose fields start with `prefix`. */
typedef struct {
    Lora *lora;
    const cJSON *json;
    const char *prefix;
} Section;

static const cJSON *field(const Section *section, const char *name)
{
    char key[64];
    snprintf(key, sizeof key, "%s%s", section->prefix, name);
    return json_get(section->json, key);
}

/* The first alpha that a module is offered stays. A NULL pattern matches every module. */
static void offer_alpha(const Section *section, const Pattern *pattern, double alpha)
{
    bool root_scaled = cJSON_IsTrue(field(section, "use_rslora"));
    double usual_rank = cJSON_GetNumberValue(field(section, "r"));
    Lora *lora = section->lora;
    for (LoraModule *module = lora->modules; module < lora->modules + lora->count; module++) {
        if (!takes_alpha(module) || !isnan(module->alpha) || !starts_with(module->name, section->prefix))
            continue;
        const char *path;
        lora_prefix_find(module->name, &path);
        if (pattern && !matches(pattern, path) && !matches(pattern, module->name))
            continue;
        module->alpha = alpha;
        /* Unlike LyCORIS, PEFT scales a LoKr that has no factors too. */
        double rank = module->rank ? (double)module->rank : usual_rank;
        if (alpha != 0 && rank >= 1 && !module->tensors[ROLE_SCALE])
            module->scale = alpha / (root_scaled ? sqrt(rank) : rank);
    }
}

static bool is_number(const cJSON *json)
{
    return cJSON_IsNumber(json) && isfinite(json->valuedouble);
}

static bool apply_section(const Section *section, Error *error)
{
    const cJSON *alpha = field(section, "lora_alpha"), *patterns = field(section, "alpha_pattern");
    if (!alpha && !(alpha = field(section, "alpha")))
        return true;
    if ((size_t)cJSON_GetArraySize(patterns) * section->lora->count > MAX_COMPARISONS)
        return fail(error, "alpha_pattern is too long for so many modules");
    if (!is_number(alpha))
        return fail(error, "%slora_alpha is not a number", section->prefix);
    int expressions = 0;
    for (const cJSON *item = cJSON_IsObject(patterns) ? patterns->child : NULL; item; item = item->next) {
        Pattern pattern = {.plain = strpbrk(item->string, "\\^$|*+?([{") ? NULL : item->string};
        if (!pattern.plain && ++expressions > MAX_EXPRESSIONS)
            return fail(error, "alpha_pattern is over the limit of %d regular expressions", MAX_EXPRESSIONS);
        if (!is_number(item) || (!pattern.plain && !compile(&pattern, item->string)))
            return fail(error, "the alpha_pattern \"%.80s\" is not understood", item->string);
        offer_alpha(section, &pattern, item->valuedouble);
        if (!pattern.plain)
            regfree(&pattern.compiled);
    }
    offer_alpha(section, NULL, alpha->valuedouble);
    return true;
}

static bool apply_settings(Lora *lora, const cJSON *json, Error *error)
{
    static const char *const prefixes[] = {"unet.",           "transformer.",    "text_encoder.",
                                           "text_encoder_2.", "text_encoder_3.", ""};
    if (!cJSON_IsObject(json))
        return fail(error, "not a JSON object");
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (!apply_section(&(Section){lora, json, prefixes[i]}, error))
            return false;
    return true;
}

/* A folder may hold other LoRAs than the one that its config was saved with. */
static bool has_same_rank(const Lora *lora, const cJSON *json)
{
    const cJSON *patterns = json_get(json, "rank_pattern"), *rank = json_get(json, "r");
    bool same = !is_number(rank) || (patterns && patterns->child);
    for (size_t i = 0; !same && i < lora->count; i++)
        same = (double)lora->modules[i].rank == rank->valuedouble;
    return same;
}

bool peft_names_file(const char *path)
{
    return starts_with(path_name(path), "adapter_model");
}

/* Pipelines and other trainers name the component. */
bool lora_expects_peft_config(const Lora *lora)
{
    for (const LoraModule *module = lora->modules; module < lora->modules + lora->count; module++) {
        const char *path;
        if (takes_alpha(module) &&
            (starts_with(module->name, "base_model.model.") || peft_names_file(lora->file->path) ||
             (module->spelling == SPELLING_PEFT && !lora_prefix_find(module->name, &path)->tool)))
            return true;
    }
    return false;
}

static char *config_beside(TensorFile *file)
{
    char *folder = path_folder(file->path);
    char *path = folder ? path_join(folder, PEFT_CONFIG_NAME) : NULL;
    free(folder);
    if (path && path_exists(path))
        return path;
    free(path);
    lines_add(&file->warnings,
              "%s: PEFT keeps alpha in " PEFT_CONFIG_NAME ", but none is beside it; scale 1 is assumed",
              file->path);
    return NULL;
}

static bool read_settings(Lora *lora, TensorFile *file, const char *text, bool beside, Error *error)
{
    cJSON *json = json_parse_copy(text, MAX_CONFIG_VALUES, error);
    if (!json)
        return false;
    bool renamed = beside && !peft_names_file(file->path);
    bool ok = true;
    if (renamed && !has_same_rank(lora, json)) {
        lines_add(&file->warnings, "%s: the " PEFT_CONFIG_NAME " beside it has another rank, and is ignored",
                  file->path);
    } else {
        ok = apply_settings(lora, json, error) &&
             ((lora->peft_settings = arena_printf(&file->arena, "%s", text)) || fail_memory(error));
        if (ok && renamed)
            lines_add(&file->warnings, "%s: its alpha is taken from the " PEFT_CONFIG_NAME " beside it",
                      file->path);
    }
    cJSON_Delete(json);
    return ok;
}

bool lora_apply_peft(Lora *lora, TensorFile *file)
{
    lora->peft_key = json_get(file->metadata, PEFT_METADATA_KEY) ? PEFT_METADATA_KEY : PEFT_CONFIG_KEY;
    const char *embedded = cJSON_GetStringValue(json_get(file->metadata, lora->peft_key));
    char *path = !embedded && lora_expects_peft_config(lora) ? config_beside(file) : NULL;
    if (!embedded && !path)
        return true;
    Error error;
    char *text = path ? file_read_text(path, MAX_CONFIG_BYTES, &error) : NULL;
    bool read =
        (embedded || text) && read_settings(lora, file, embedded ? embedded : text, !embedded, &error);
    free(text);
    free(path);
    if (read)
        return true;
    const char *problem = arena_printf(&file->arena, "its alpha is unknown: %s: %.400s",
                                       embedded ? lora->peft_key : PEFT_CONFIG_NAME, error.message);
    for (size_t i = 0; i < lora->count; i++)
        if (takes_alpha(&lora->modules[i]))
            lora->modules[i].problem = problem;
    return problem != NULL;
}
