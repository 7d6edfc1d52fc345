/* SuperMerger's exceptions to its block weights, with the meaning that they have there. */
#include "base/text.h"
#include "ops/merge/methods.h"
#include "ops/rule_option.h"
#include "recipe/internal.h"
#include "weights/rules.h"
#include "weights/weights.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define VAE_WORD "first_stage_model"
#define ADJUSTED_WORDS "model.input_blocks.0.0. diffusion_model.out.0. diffusion_model.out.2."

enum {
    MAX_RULE_BYTES = 4096,
    LISTED_BLOCKS = 26 /* in the list that it thinks of every model by */
};

/* What a rule reaches, as its first two fields. */
typedef struct {
    char blocks[MAX_BLOCKS * 8], words[MAX_RULE_BYTES + sizeof ADJUSTED_WORDS + sizeof VAE_WORD];
} Scope;

static bool matches_a_tensor(const WebUiReader *reader, const Rules *rules)
{
    for (size_t i = 0; reader->a && i < reader->a->count; i++)
        if (reader->block_of[i] != NO_BLOCK &&
            rules_find(rules, reader->block_of[i], LIST(reader->a->entries[i].key)) != NO_RULE)
            return true;
    return !reader->a;
}

static const char *spell_rule(const WebUiReader *reader, const Scope *scope, bool inverted, double value)
{
    return arena_printf(&reader->finder->arena, "%s%s:%s%s:%s", inverted && *scope->blocks ? "NOT" : "",
                        scope->blocks + (!inverted && *scope->blocks == ' '),
                        inverted && *scope->words ? "NOT" : "",
                        scope->words + (!inverted && *scope->words == ' '), format_exact(value).text);
}

static bool is_in_a_name(const Model *model, const char *word)
{
    for (size_t i = 0; i < model->count; i++)
        if (strstr(model->entries[i].key, word))
            return true;
    return false;
}

static Scope without_unseen_words(const Model *model, Scope scope)
{
    Scope kept = scope;
    char *rest;
    bool negated = starts_with(scope.words, "NOT ");
    *kept.words = '\0';
    for (char *word = strtok_r(scope.words + (negated ? 3 : 0), " ", &rest); word;
         word = strtok_r(NULL, " ", &rest))
        if (is_in_a_name(model, word))
            append(kept.words, sizeof kept.words, "%s %s", negated && !*kept.words ? "NOT" : "", word);
    return kept;
}

/* A rule or a word that matched nothing there had no effect on the model, so it is no mistake to be refused
 * here. */
static bool add_rule(const WebUiReader *reader, const Scope *scope, bool inverted, double value, Error *error)
{
    const char *text = spell_rule(reader, scope, inverted, value);
    Rules rules = {0};
    if (!rules_add(&rules, text, &reader->blocks, error))
        return false;
    if (!matches_a_tensor(reader, &rules))
        return true;
    Scope kept = reader->a ? without_unseen_words(reader->a, *scope) : *scope;
    return settings_set(reader->settings, "rule", spell_rule(reader, &kept, inverted, value), error);
}

/* Unlike blocks_find(), by the exact spelling. */
static int find_block(const Blocks *blocks, const char *name)
{
    int block = blocks_find(blocks, name);
    return block != NO_BLOCK && strcmp(blocks->items[block].name, name) == 0 ? block : NO_BLOCK;
}

static bool take_not(char **field)
{
    bool found = strcmp(*field, "NOT") == 0 || starts_with(*field, "NOT ");
    if (found)
        *field = (*field)[3] ? *field + 4 : NULL;
    return found;
}

/* Its rules go by a block's place in SD1's list, even on SDXL, whose M00 is therefore called IN09. */
static bool read_places(const WebUiReader *reader, char *field, bool *chosen)
{
    Blocks listed;
    weight_list_blocks(LISTED_BLOCKS, &listed);
    field = trim(field);
    bool inverted = take_not(&field), all = !field || !*field;
    char *rest;
    for (char *word = all ? NULL : strtok_r(field, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        int first = find_block(&listed, strsep(&word, "-")), last = word ? find_block(&listed, word) : first;
        if (first == NO_BLOCK || last == NO_BLOCK) {
            if (reader->blocks.count < LISTED_BLOCKS)
                return false; /* it may be one of its 110 parts of blocks */
            continue;
        }
        for (int place = MIN(first, last); place <= MAX(first, last); place++)
            chosen[place] = true;
    }
    for (int place = 0; place < listed.count; place++)
        chosen[place] = all || chosen[place] != inverted;
    return true;
}

/* A stray space makes an empty word, which every name holds. False if no name can match. */
static bool read_words(char *field, Scope *scope)
{
    bool inverted = take_not(&field);
    if (!field)
        return true;
    if (!*field || *field == ' ' || ends_with(field, " ") || strstr(field, "  "))
        return !inverted;
    append(scope->words, sizeof scope->words, "%s%s", inverted ? "NOT " : "", field);
    return true;
}

static bool read_elemental(const WebUiReader *reader, const char *text, Error *error)
{
    char *rest = arena_printf(&reader->finder->arena, "%s", text);
    char *places = strsep(&rest, ":"), *words = strsep(&rest, ":");
    if (!rest || strchr(rest, ':'))
        return true; /* as SuperMerger passes over it */
    const Blocks *blocks = &reader->blocks;
    bool chosen[MAX_BLOCKS] = {false};
    double value;
    if (strlen(text) > MAX_RULE_BYTES || !blocks_unet_depth(blocks->family) ||
        !parse_number(trim(rest), &value) || !read_places(reader, places, chosen))
        return web_ui_inexact(reader, "elemental_merge", text, error);
    Scope scope = {0};
    int count = 0;
    for (int block = 0; block < blocks->count; block++) {
        bool follows = block && chosen[block - 1], goes_on = block + 1 < blocks->count && chosen[block + 1];
        count += chosen[block];
        if (chosen[block] && !(follows && goes_on))
            append(scope.blocks, sizeof scope.blocks, "%s%s", follows ? "-" : " ", blocks->items[block].name);
    }
    if (count == blocks->count)
        *scope.blocks = '\0';
    return !count || !read_words(words, &scope) || add_rule(reader, &scope, false, value, error);
}

/* The items of a list, or of text that commas or line breaks separate. */
static bool read_items(const WebUiReader *reader, const char *key, Lines *items, Error *error)
{
    const cJSON *json = json_get(reader->json, key);
    bool list = json && cJSON_IsArray(json);
    for (const cJSON *item = list ? json->child : json; item; item = list ? item->next : NULL) {
        if (!cJSON_IsString(item) && !cJSON_IsNull(item))
            return fail(error, "its %s is not a list of texts", key);
        const char *text = cJSON_IsString(item) ? item->valuestring : "";
        for (size_t length; *text; text += length + (text[length] != '\0')) {
            if (!(length = strcspn(text, ",\n")))
                continue;
            if (items->count == MAX_RULES)
                return fail(error, "its %s is over the limit of %d items", key, MAX_RULES);
            lines_add(items, "%.*s", (int)length, text);
        }
    }
    return true;
}

/* Blocks have their proper names here, on SDXL too. Anything else is looked for in the tensors' names. */
static bool add_to_scope(const WebUiReader *reader, const char *key, const char *item, Scope *scope,
                         Error *error)
{
    Blocks listed;
    weight_list_blocks(LISTED_BLOCKS, &listed);
    const char *word = strcmp(item, "VAE") == 0      ? VAE_WORD
                       : strcmp(item, "Adjust") == 0 ? ADJUSTED_WORDS
                                                     : NULL;
    bool in_capitals = !item[strspn(item, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789")] && *item > '9';
    if (find_block(&reader->blocks, item) != NO_BLOCK) {
        append(scope->blocks, sizeof scope->blocks, " %s", item);
        return true;
    }
    if (!word &&
        (find_block(&listed, item) != NO_BLOCK || strpbrk(item, " \t\r:") || strcmp(item, "print") == 0))
        return true; /* a block that this family lacks, or no tensor's name */
    if ((!word && in_capitals) || strlen(scope->words) + strlen(item) > MAX_RULE_BYTES)
        return web_ui_inexact(reader, key, item, error);
    append(scope->words, sizeof scope->words, " %s", word ? word : item);
    return true;
}

static bool is_listed(const char *list, const char *name)
{
    size_t length = strlen(name);
    for (; (list = strchr(list, ' ')); list++)
        if (strncmp(list + 1, name, length) == 0 && strchr(" ", list[1 + length]))
            return true;
    return false;
}

/* A rule sets alpha alone, so with a share of C only whole blocks, or the VAE, can stay A's. */
static bool clear_beta(const WebUiReader *reader, const char *key, Scope *scope, bool include, Error *error)
{
    if (!include && strcmp(scope->words, " " VAE_WORD) == 0) {
        if (reader->a && model_count_part(reader->a, PART_VAE) && !settings_given(reader->settings, "vae") &&
            !settings_set(reader->settings, "vae", "a", error))
            return false;
    } else if (*scope->words && !web_ui_inexact(reader, key, scope->words + 1, error)) {
        return false;
    }
    *scope->words = '\0';
    const char *beta = settings_text(reader->settings, "beta");
    assert(beta); /* the weights are read before the rules */
    for (int block = 0; block < reader->blocks.count; block++) {
        const char *name = reader->blocks.items[block].name;
        if (is_listed(scope->blocks, name) != include)
            beta = arena_printf(&reader->finder->arena, "%s,%s=0", beta, name);
    }
    return settings_set(reader->settings, "beta", beta, error);
}

/* What is left out stays A's, whatever an elemental rule says. */
static bool leave_out(const WebUiReader *reader, const char *key, const Lines *items, Error *error)
{
    const Method *method = (const Method *)settings_choice(reader->settings, "method");
    bool include = strcmp(key, "Include") == 0;
    Scope scope = {0};
    for (size_t i = 0; i < items->count; i++)
        if (!add_to_scope(reader, key, items->items[i], &scope, error))
            return false;
    if (method->uses_beta && method->inputs > 2 && !clear_beta(reader, key, &scope, include, error))
        return false;
    if (include)
        return add_rule(reader, &scope, true, 0, error);
    Scope words = scope;
    *words.blocks = *scope.words = '\0';
    return (!*scope.blocks || add_rule(reader, &scope, false, 0, error)) &&
           (!*words.words || add_rule(reader, &words, false, 0, error));
}

bool supermerger_read_rules(const WebUiReader *reader, Error *error)
{
    Lines items = {0};
    bool ok = read_items(reader, "elemental_merge", &items, error);
    for (size_t i = 0; ok && i < items.count; i++)
        ok = read_elemental(reader, items.items[i], error);
    for (const char *const *key = LIST("Exclude", "Include"); ok && *key; key++) {
        lines_free(&items);
        ok = read_items(reader, *key, &items, error) &&
             (!items.count || leave_out(reader, *key, &items, error));
    }
    lines_free(&items);
    /* It merges only weights and biases, which leaves out the scales of Flux's norms. */
    return ok && (blocks_have_base(reader->blocks.family) ||
                  add_rule(reader, &(Scope){.words = " weight bias"}, true, 0, error));
}

/* SuperMerger's versions differ on a few embeddings, and its recipes do not say which wrote them. A sample of
 * the merged model tells. */

enum {
    SAMPLE_VALUES = 1280
};

typedef struct {
    bool is_short;       /* for a UNet with fewer blocks than the list */
    const char *witness; /* the tensor that is sampled; a model without it is not concerned */
    const char *block;   /* that it follows here */
    const char *other;   /* that it may have followed there; NULL if it stayed A's */
    const char *names[5];
} Variant;

#define TIME DENOISER_PREFIX "time_embed."
#define TIME_NAMES                                                                                           \
    {                                                                                                        \
        TIME "0.weight", TIME "0.bias", TIME "2.weight", TIME "2.bias"                                       \
    }

static const Variant variants[] = {
    {false, TIME "0.bias", "IN00", "OUT11", TIME_NAMES},
    {false, "cond_stage_model.model.text_projection", "BASE", NULL, {"NOT weight bias"}},
    {true, TIME "0.bias", "IN00", NULL, {"time_embed label_emb"}},
    {true, "conditioner.embedders.1.model.text_projection", "BASE", NULL, {"NOT weight bias"}},
};

typedef struct {
    double values[SAMPLE_VALUES];
    size_t count;
} EmbeddingSample;

typedef struct {
    const Method *method;
    double alpha[MAX_BLOCKS], beta[MAX_BLOCKS];
    Rules rules;
} Weighting;

typedef struct {
    double alpha, beta;
} Shares;

/* The count is 0 if the file lacks such a tensor. */
static bool read_sample(const TensorFile *file, const char *name, EmbeddingSample *sample, Error *error)
{
    const Tensor *tensor = tensor_file_find(file, name);
    sample->count = 0;
    if (!tensor || !dtype_is_computable(tensor->dtype) || DTYPE_IS_FP8(tensor->dtype))
        return true;
    unsigned char bytes[SAMPLE_VALUES * sizeof(uint64_t)];
    size_t size = dtype_size(tensor->dtype), count = MIN(tensor->bytes / size, (uint64_t)SAMPLE_VALUES);
    if (!tensor_read(file, tensor, 0, bytes, count * size, error))
        return false;
    for (; sample->count < count; sample->count++) {
        uint64_t bits = 0;
        memcpy(&bits, bytes + sample->count * size, size);
        dtype_decode(tensor->dtype, bits, &sample->values[sample->count]);
    }
    return true;
}

static bool sample_input(const char *path, const char *name, EmbeddingSample *sample, Error *error)
{
    TensorFile file;
    sample->count = 0;
    if (!*path)
        return true;
    if (!tensor_file_open(&file, path, error))
        return false;
    bool ok = read_sample(&file, name, sample, error);
    tensor_file_close(&file);
    return ok;
}

static Shares shares_of(const Weighting *weighting, const Blocks *blocks, const char *block_name,
                        const char *name)
{
    if (!block_name)
        return (Shares){0, 0};
    int block = blocks_find(blocks, block_name), rule = rules_find(&weighting->rules, block, LIST(name));
    return (Shares){rule == NO_RULE ? weighting->alpha[block] : weighting->rules.items[rule].value,
                    weighting->beta[block]};
}

static double distance(const EmbeddingSample *made, const EmbeddingSample *inputs, int count, Blend blend)
{
    double sum = 0;
    for (size_t i = 0; i < made->count; i++) {
        double difference = made->values[i];
        for (int k = 0; k < count; k++)
            difference -= blend.weight[k] * inputs[k].values[i];
        sum += difference * difference;
    }
    return sqrt(sum);
}

/* Of a method that is not linear, only a tensor that stayed A's is recognised, within F16's rounding. */
static bool was_followed(const WebUiReader *reader, const Weighting *weighting, const Variant *variant,
                         bool *followed, Error *error)
{
    const Method *method = weighting->method;
    EmbeddingSample made, inputs[MAX_TERMS];
    *followed = false;
    if (!read_sample(reader->made, variant->witness, &made, error))
        return false;
    for (int k = 0; made.count && k < method->inputs; k++) {
        if (!sample_input(reader->settings->operands.items[k], variant->witness, &inputs[k], error))
            return false;
        if (inputs[k].count != made.count)
            return true;
    }
    Shares here = shares_of(weighting, &reader->blocks, variant->block, variant->witness);
    Shares there = shares_of(weighting, &reader->blocks, variant->other, variant->witness);
    if (made.count && method->blend)
        *followed = distance(&made, inputs, method->inputs, method->blend(there.alpha, there.beta)) <
                    distance(&made, inputs, method->inputs, method->blend(here.alpha, here.beta));
    else if (made.count && !variant->other)
        *followed = distance(&made, inputs, 1, (Blend){.weight = {1}}) <=
                    0x1p-11 * distance(&made, inputs, 0, (Blend){0});
    return true;
}

/* A rule sets alpha alone. */
static bool follow(const WebUiReader *reader, const Weighting *weighting, const Variant *variant,
                   Error *error)
{
    const Blocks *blocks = &reader->blocks;
    double beta = shares_of(weighting, blocks, variant->block, variant->witness).beta;
    if ((variant->other || weighting->method->inputs > 2) &&
        beta != shares_of(weighting, blocks, variant->other, variant->witness).beta &&
        !web_ui_inexact(reader, "beta for an embedding", variant->witness, error))
        return false;
    for (const char *const *name = variant->names; *name; name++) {
        char rule[128] = "";
        append(rule, sizeof rule, "%s:%s:%s", variant->block, *name,
               format_exact(shares_of(weighting, blocks, variant->other, *name).alpha).text);
        if (!settings_set(reader->settings, "rule", rule, error))
            return false;
    }
    return true;
}

bool supermerger_read_embeddings(const WebUiReader *reader, Error *error)
{
    const Settings *settings = reader->settings;
    if (!reader->made || !blocks_unet_depth(reader->blocks.family))
        return true;
    Weighting weighting = {.method = (const Method *)settings_choice(settings, "method")};
    WeightContext context = {.blocks = &reader->blocks};
    bool ok = weights_parse(settings_text(settings, "alpha"), &context, weighting.alpha, error) &&
              (!weighting.method->uses_beta ||
               weights_parse(settings_text(settings, "beta"), &context, weighting.beta, error)) &&
              rules_from_settings(&weighting.rules, settings, &reader->blocks, error);
    for (const Variant *variant = variants; ok && variant < variants + COUNT_OF(variants); variant++) {
        bool followed;
        ok = variant->is_short != (reader->blocks.count < LISTED_BLOCKS) ||
             (was_followed(reader, &weighting, variant, &followed, error) &&
              (!followed || follow(reader, &weighting, variant, error)));
    }
    return ok;
}
