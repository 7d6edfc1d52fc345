/* PEFT, and some trainers built on it, keep alpha outside the tensors: in the file's metadata, or in a config
 * beside it. */
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "lora/internal.h"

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
    MAX_SECTIONS_OF_SETTINGS = 16,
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
} PeftPattern;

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
static bool compile(PeftPattern *pattern, const char *text)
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

static bool matches(const PeftPattern *pattern, const char *path)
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
    double *ranks; /* for each module; 0 until it is known */
} Section;

static const cJSON *field(const Section *section, const char *name)
{
    char key[64];
    snprintf(key, sizeof key, "%s%s", section->prefix, name);
    return json_get(section->json, key);
}

static bool is_meant(const Section *section, const PeftPattern *pattern, const LoraModule *module)
{
    const char *path;
    lora_prefix_find(module->name, &path);
    return takes_alpha(module) && starts_with(module->name, section->prefix) &&
           (!pattern || matches(pattern, path) || matches(pattern, module->name));
}

/* The first value that a module is offered stays. A NULL pattern matches every module. */
typedef void Offer(const Section *section, const PeftPattern *pattern, double value);

/* Unlike LyCORIS, PEFT scales a LoKr that has no factors too, by a rank that only its settings hold. */
static void offer_rank(const Section *section, const PeftPattern *pattern, double rank)
{
    for (size_t i = 0; i < section->lora->count; i++)
        if (section->ranks[i] == 0 && is_meant(section, pattern, &section->lora->modules[i]))
            section->ranks[i] = rank;
}

static void offer_alpha(const Section *section, const PeftPattern *pattern, double alpha)
{
    bool root_scaled = cJSON_IsTrue(field(section, "use_rslora"));
    for (size_t i = 0; i < section->lora->count; i++) {
        LoraModule *module = &section->lora->modules[i];
        if (!isnan(module->alpha) || !is_meant(section, pattern, module))
            continue;
        module->alpha = alpha;
        double rank = section->ranks[i];
        if (alpha != 0 && rank >= 1 && !module->tensors[ROLE_SCALE])
            module->scale = alpha / (root_scaled ? sqrt(rank) : rank);
    }
}

static bool is_number(const cJSON *json)
{
    return cJSON_IsNumber(json) && isfinite(json->valuedouble);
}

static bool offer_patterns(const Section *section, const char *name, Offer *offer, Error *error)
{
    const cJSON *patterns = field(section, name);
    if ((size_t)cJSON_GetArraySize(patterns) * section->lora->count > MAX_COMPARISONS)
        return fail(error, "%s is too long for so many modules", name);
    int expressions = 0;
    for (const cJSON *item = cJSON_IsObject(patterns) ? patterns->child : NULL; item; item = item->next) {
        PeftPattern pattern = {.plain = strpbrk(item->string, "\\^$|*+?([{") ? NULL : item->string};
        if (!pattern.plain && ++expressions > MAX_EXPRESSIONS)
            return fail(error, "%s is over the limit of %d regular expressions", name, MAX_EXPRESSIONS);
        if (!is_number(item) || (!pattern.plain && !compile(&pattern, item->string)))
            return fail(error, "the %s \"%.80s\" is not understood", name, item->string);
        offer(section, &pattern, item->valuedouble);
        if (!pattern.plain)
            regfree(&pattern.compiled);
    }
    return true;
}

static bool apply_section(const Section *section, Error *error)
{
    const cJSON *alpha = field(section, "lora_alpha");
    if (!alpha && !(alpha = field(section, "alpha")))
        return true;
    if (!is_number(alpha))
        return fail(error, "%slora_alpha is not a number", section->prefix);
    bool whole = false;
    for (size_t i = 0; i < section->lora->count; i++) {
        const LoraModule *module = &section->lora->modules[i];
        section->ranks[i] = (double)module->rank;
        whole |= !module->rank && takes_alpha(module);
    }
    if (whole && !offer_patterns(section, "rank_pattern", offer_rank, error))
        return false;
    offer_rank(section, NULL, cJSON_GetNumberValue(field(section, "r")));
    if (!offer_patterns(section, "alpha_pattern", offer_alpha, error))
        return false;
    offer_alpha(section, NULL, alpha->valuedouble);
    return true;
}

static bool apply_settings(Lora *lora, const cJSON *json, Arena *arena, Error *error)
{
    if (!cJSON_IsObject(json))
        return fail(error, "not a JSON object");
    double *ranks = arena_alloc(arena, lora->count, sizeof *ranks);
    int sections = 0;
    for (const cJSON *item = json->child; item; item = item->next) {
        /* A pipeline's settings start with their component: "unet.lora_alpha". */
        char prefix[48] = "";
        const char *dot = strchr(item->string, '.');
        if (!dot || !equals_any(dot + 1, LIST("lora_alpha", "alpha")))
            continue;
        if (++sections > MAX_SECTIONS_OF_SETTINGS)
            return fail(error, "it is over the limit of %d components", MAX_SECTIONS_OF_SETTINGS);
        append(prefix, sizeof prefix, "%.*s", (int)(dot + 1 - item->string), item->string);
        if (!apply_section(&(Section){lora, json, prefix, ranks}, error))
            return false;
    }
    return apply_section(&(Section){lora, json, "", ranks}, error);
}

/* A folder may hold other LoRAs than the one that its config was saved with. */
static bool has_same_rank(const Lora *lora, const cJSON *json)
{
    const cJSON *patterns = json_get(json, "rank_pattern"), *rank = json_get(json, "r");
    bool same = !is_number(rank) || (patterns && patterns->child);
    for (size_t i = 0; !same && i < lora->count; i++)
        same = lora->modules[i].rank ? (double)lora->modules[i].rank == rank->valuedouble
                                     : lora->modules[i].type == LORA_LOKR;
    return same;
}

bool peft_names_file(const char *path)
{
    return starts_with(path_name(path), "adapter_model");
}

/* Pipelines and other trainers name the component. Beside one that is known, any name may be a component's.
 */
bool lora_expects_peft_config(const Lora *lora)
{
    bool bare = false, of_pipeline = false;
    for (const LoraModule *module = lora->modules; module < lora->modules + lora->count; module++) {
        if (!takes_alpha(module))
            continue;
        if (starts_with(module->name, "base_model.model.") || peft_names_file(lora->file->path))
            return true;
        const char *path,
            *tool = module->spelling == SPELLING_PEFT ? lora_prefix_find(module->name, &path)->tool : "";
        bare |= !tool;
        of_pipeline |= tool && strcmp(tool, "diffusers") == 0;
    }
    return bare && !of_pipeline;
}

static char *config_beside(TensorFile *file)
{
    char *folder = path_folder(file->path);
    char *path = path_join(folder, PEFT_CONFIG_NAME);
    free(folder);
    if (path_exists(path))
        return path;
    free(path);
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
        ok = apply_settings(lora, json, &file->arena, error);
        if (ok)
            lora->peft_settings = arena_printf(&file->arena, "%s", text);
        if (ok && renamed)
            lines_add(&file->warnings, "%s: its alpha is taken from the " PEFT_CONFIG_NAME " beside it",
                      file->path);
    }
    cJSON_Delete(json);
    return ok;
}

/* `missing` is set if there should be a config, but is none. */
static void apply_peft(Lora *lora, TensorFile *file, bool *missing)
{
    lora->peft_key = json_get(file->metadata, PEFT_METADATA_KEY) ? PEFT_METADATA_KEY : PEFT_CONFIG_KEY;
    const char *embedded = cJSON_GetStringValue(json_get(file->metadata, lora->peft_key));
    char *path = !embedded && lora_expects_peft_config(lora) ? config_beside(file) : NULL;
    *missing = !embedded && !path && lora_expects_peft_config(lora);
    if (!embedded && !path)
        return;
    Error error;
    char *text = path ? file_read_text(path, MAX_CONFIG_BYTES, &error) : NULL;
    bool read =
        (embedded || text) && read_settings(lora, file, embedded ? embedded : text, !embedded, &error);
    free(text);
    free(path);
    if (read)
        return;
    const char *problem = arena_printf(&file->arena, "its alpha is unknown: %s: %.400s",
                                       embedded ? lora->peft_key : PEFT_CONFIG_NAME, error.message);
    for (size_t i = 0; i < lora->count; i++)
        if (takes_alpha(&lora->modules[i]))
            lora->modules[i].problem = problem;
}

/* `key` stays NULL if the header has none. Python writes a setting that is not made as "None". */
static bool read_header_alpha(const cJSON *metadata, const char **key, double *alpha, Error *error)
{
    for (const char *const *name = HEADER_ALPHA_KEYS; *name; name++) {
        const char *text = cJSON_GetStringValue(json_get(metadata, *name));
        double value;
        if (!text || equals_any(text, LIST("", "None", "null")))
            continue;
        if (!parse_number(text, &value))
            return fail(error, "the header's %s is \"%.40s\"", *name, text);
        if (*key && value != *alpha)
            return fail(error, "the header's %s is %g, but its %s is %g", *key, *alpha, *name, value);
        *key = *name;
        *alpha = value;
    }
    return true;
}

static void apply_header(Lora *lora, TensorFile *file)
{
    const char *key = NULL, *problem = NULL;
    double alpha = NAN;
    Error error;
    if (!read_header_alpha(file->metadata, &key, &alpha, &error))
        problem = arena_printf(&file->arena,
                               "its alpha is unknown: %.200s; `sdbench convert --set-meta` corrects that",
                               error.message);
    for (LoraModule *module = lora->modules; module < lora->modules + lora->count; module++) {
        if (!takes_alpha(module) || !module->rank || !isnan(module->alpha) || module->tensors[ROLE_SCALE])
            continue;
        module->problem = problem;
        if (key && !problem) {
            lora->alpha_key = key;
            module->alpha = alpha;
            module->scale = alpha == 0 ? 1 : alpha / (double)module->rank;
        }
    }
}

void lora_find_alphas(Lora *lora, TensorFile *file)
{
    bool missing;
    apply_peft(lora, file, &missing);
    apply_header(lora, file);
    if (missing && !lora->alpha_key)
        lines_add(&file->warnings,
                  "%s: PEFT keeps alpha in " PEFT_CONFIG_NAME ", but none is beside it; scale 1 is assumed",
                  file->path);
}
