/* Parses and prints block weights. The text is parsed first, and then fitted to a model's blocks. */
#include "weights/weights.h"

#include "base/memory.h"
#include "base/text.h"
#include "base/unicode.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r\n"
#define BRACKETS "[](){}\"'`"

enum {
    MAX_TEXT = 64 << 10,
    MAX_OVERRIDES = 2 * MAX_BLOCKS,
    MAX_BLOCK_WORD = 24
};

typedef struct {
    char first[MAX_BLOCK_WORD], last[MAX_BLOCK_WORD];
    double value;
} Override;

/* The text, understood but not yet fitted to a model. */
typedef struct {
    const Preset *preset;
    double list[MAX_BLOCKS];
    int length; /* may exceed MAX_BLOCKS, so that the refusal can give it */
    Override overrides[MAX_OVERRIDES];
    int override_count;
} ParsedWeights;

static bool read_override(ParsedWeights *parsed, char *field, Error *error)
{
    if (parsed->override_count == MAX_OVERRIDES)
        return fail(error, "more than %d BLOCK=VALUE fields", MAX_OVERRIDES);
    Override *override = &parsed->overrides[parsed->override_count++];
    char *last = strsep(&field, "=");
    if (!parse_number(trim(field), &override->value))
        return fail(error, "%.40s needs a finite number, not \"%.40s\"", trim(last), trim(field));
    char *first = trim(strsep(&last, "-"));
    append(override->first, sizeof override->first, "%s", first);
    append(override->last, sizeof override->last, "%s", last ? trim(last) : first);
    return true;
}

/* Blanks separate numbers too, as in a spreadsheet's row or numpy's output. */
static bool read_numbers(ParsedWeights *parsed, char *field, Error *error)
{
    if (parsed->preset || parsed->override_count)
        return fail(error, "only BLOCK=VALUE can follow a preset or another BLOCK=VALUE, not \"%.40s\"",
                    field);
    char *rest;
    for (char *word = strtok_r(field, BLANKS, &rest); word; word = strtok_r(NULL, BLANKS, &rest)) {
        double value;
        if (!parse_number(word, &value))
            return fail(error, "value %d, \"%.40s\", is not a finite number", parsed->length + 1, word);
        if (parsed->length < MAX_BLOCKS)
            parsed->list[parsed->length] = value;
        parsed->length++;
    }
    return true;
}

static bool is_name(const char *field)
{
    return !strchr(field, '=') && field[strspn(field, BLANKS BRACKETS "0123456789+-.,eE")];
}

static bool read_preset_name(ParsedWeights *parsed, char *field, const Presets *presets, Error *error)
{
    /* The user's own come first, so without them no name can be trusted. */
    if (presets->unreadable) {
        *error = presets->problem;
        return false;
    }
    parsed->preset = presets_find(presets, field);
    if (!parsed->preset)
        parsed->preset = presets_find(presets, field = trim_any(field, BLANKS BRACKETS));
    if (parsed->preset)
        return true;
    const char *last = strrchr(field, strchr(field, ':') ? ':' : ' ');
    bool name_then_list = last && parse_number(last + 1, &(double){0});
    return fail(error, "\"%.80s\" is not a finite number or a known preset; %s", field,
                name_then_list ? "leave out the name before a list" : "`sdbench presets list` names them");
}

static bool read_fields(ParsedWeights *parsed, char *rest, const Presets *presets, Error *error)
{
    const char *separator = strchr(rest, ';') ? ";" : ",";
    for (int position = 1; rest; position++) {
        char *field = trim(strsep(&rest, separator));
        bool ok;
        if (position == 1 && presets && (is_name(field) || presets_find(presets, field)))
            ok = read_preset_name(parsed, field, presets, error);
        else if (!*(field = trim_any(field, BLANKS BRACKETS)) && position == 1 && !rest)
            ok = fail(error, "no weights given");
        else if (!*field)
            ok = !rest || fail(error, "field %d is empty", position);
        else if (strchr(field, '='))
            ok = read_override(parsed, field, error);
        else
            ok = read_numbers(parsed, field, error);
        if (!ok)
            return false;
    }
    return true;
}

static bool parse_text(ParsedWeights *parsed, const char *text, const Presets *presets, Error *error)
{
    *parsed = (ParsedWeights){0};
    if (strlen(text) > MAX_TEXT)
        return fail(error, "the weights are over the limit of 64 KiB of text");
    char *plain = xcalloc(strlen(text) + 1, 1);
    /* A preset's name may hold look-alikes of its own. */
    size_t first = strcspn(text, ",;");
    *(char *)mempcpy(plain, text, first) = '\0';
    size_t kept = presets && presets_find(presets, trim(plain)) ? first : 0;
    utf8_copy_plain(mempcpy(plain, text, kept), text + kept);
    bool ok = read_fields(parsed, plain, presets, error);
    free(plain);
    return ok;
}

/* A UNet takes the list as other tools do. */
static bool is_stretched(const Preset *preset, const Blocks *blocks)
{
    Family source = blocks_source(blocks);
    return preset->is_curve && !(family_traits(source)->is_unet && family_list(source, preset->count));
}

static bool spread_preset(const Preset *preset, const WeightContext *context, double *weights, Error *error)
{
    const Blocks *blocks = context->blocks;
    if (is_stretched(preset, blocks)) {
        weight_list_stretch(preset->values, preset->count, blocks, weights);
        return true;
    }
    if (preset->count > 1 &&
        (preset->named ? !preset_names_match(preset, blocks) : !blocks_are_fixed(blocks_source(blocks)))) {
        Blocks written_for;
        preset_blocks(preset, &written_for);
        error_set(error, ERROR_FAILED,
                  "preset %s has %d values for other blocks than the %d of this %s model: ", preset->name,
                  preset->count, blocks->count, family_label(blocks->family));
        blocks_describe(&written_for, error->message, sizeof error->message);
        return false;
    }
    return weight_list_apply(preset->values, preset->count, blocks, context->use, weights, context->warnings,
                             error) ||
           fail_within(error, "preset %s", preset->name);
}

static void warn_of_gaps(int length, const WeightContext *context, const double *weights)
{
    if (context->use == USE_LORA)
        weight_list_warn_of_gaps(length, context->blocks, weights, context->warnings);
}

bool weights_from_preset(const Preset *preset, const WeightContext *context, double *weights, Error *error)
{
    bool ok = spread_preset(preset, context, weights, error);
    if (ok)
        warn_of_gaps(preset->count, context, weights);
    return ok;
}

static bool apply_start(const ParsedWeights *parsed, const WeightContext *context, double *weights,
                        Error *error)
{
    if (parsed->preset)
        return spread_preset(parsed->preset, context, weights, error);
    if (parsed->length)
        return weight_list_apply(parsed->list, parsed->length, context->blocks, context->use, weights,
                                 context->warnings, error);
    for (int i = 0; i < context->blocks->count; i++)
        weights[i] = context->start ? context->start[i] : NAN;
    return true;
}

static bool apply(const ParsedWeights *parsed, const WeightContext *context, double *weights, Error *error)
{
    if (!apply_start(parsed, context, weights, error))
        return false;
    for (int i = 0; i < parsed->override_count; i++) {
        const Override *override = &parsed->overrides[i];
        int first, last;
        if (!blocks_require(context->blocks, override->first, &first, error) ||
            !blocks_require(context->blocks, override->last, &last, error))
            return false;
        for (int block = MIN(first, last); block <= MAX(first, last); block++)
            weights[block] = override->value;
    }
    for (int i = 0; i < context->blocks->count; i++)
        if (isnan(weights[i]))
            return fail(
                error,
                "%s has no weight; start with a number, preset or list for the other blocks, as in %s,%s=%g",
                context->blocks->items[i].name, context->use == USE_LORA ? "1" : "0.5",
                parsed->overrides[0].first, parsed->overrides[0].value);
    warn_of_gaps(parsed->preset ? parsed->preset->count : parsed->length, context, weights);
    return true;
}

/* A LoRA could be taken for another family's by one layer that they share. Its recipes then name all of that
 * family's blocks, which does no harm where they have one weight. */
static bool is_one_weight_for_any(const ParsedWeights *parsed, const WeightContext *context)
{
    int count = parsed->override_count;
    bool alike = count && !parsed->length && !parsed->preset && context->use == USE_LORA &&
                 !blocks_are_fixed(context->blocks->family) &&
                 blocks_find(context->blocks, parsed->overrides->first) == NO_BLOCK;
    for (int i = 1; alike && i < count; i++)
        alike = parsed->overrides[i].value == parsed->overrides->value;
    Blocks blocks;
    for (Family family = 0; alike && family < family_count(); family++) {
        blocks_of_entries(&blocks, family, SIZE_USUAL, NULL, 0, NULL);
        if (count >= blocks.count && blocks_find(&blocks, parsed->overrides->first) == 0 &&
            blocks_find(&blocks, parsed->overrides[count - 1].last) == blocks.count - 1)
            return true;
    }
    return false;
}

bool weights_parse(const char *text, const WeightContext *context, double *weights, Error *error)
{
    ParsedWeights parsed;
    if (!parse_text(&parsed, text, context->presets, error))
        return false;
    if (is_one_weight_for_any(&parsed, context))
        return weight_list_apply(&parsed.overrides->value, 1, context->blocks, context->use, weights, NULL,
                                 error);
    return apply(&parsed, context, weights, error);
}

static WeightFit fit_of(const ParsedWeights *parsed, const WeightContext *context)
{
    const Preset *preset = parsed->preset;
    double weights[MAX_BLOCKS];
    WeightContext quietly = *context;
    quietly.warnings = NULL;
    if (!apply(parsed, &quietly, weights, &(Error){0}))
        return FIT_NOT;
    if (preset && preset->is_curve)
        return context->blocks->scheme == SCHEME_OWN ? FIT_BY_NAME : FIT_NOT;
    if (preset ? preset->count > 1 && !preset->named : parsed->length > 1)
        return FIT_BY_LENGTH;
    return parsed->override_count || (preset && preset->named) ? FIT_BY_NAME : FIT_ALWAYS;
}

WeightFit weights_fit(const char *text, const WeightContext *context)
{
    ParsedWeights parsed;
    return parse_text(&parsed, text, context->presets, &(Error){0}) ? fit_of(&parsed, context) : FIT_NOT;
}

WeightFit weights_fit_preset(const Preset *preset, const Blocks *blocks)
{
    return fit_of(&(ParsedWeights){.preset = preset}, &(WeightContext){.blocks = blocks});
}

BlockScheme weights_best_fit(const WeightFit fits[SCHEME_COUNT])
{
    for (BlockScheme scheme = SCHEME_OWN + 1; fits[SCHEME_OWN] < FIT_BY_NAME && scheme < SCHEME_COUNT;
         scheme++)
        if (fits[scheme] != FIT_NOT)
            return scheme;
    return SCHEME_OWN;
}

/* One value fits every family, so there the first block that is named tells which is meant. */
static void guess_blocks(const ParsedWeights *parsed, Blocks *blocks)
{
    if (parsed->preset && parsed->preset->count > 1) {
        preset_blocks(parsed->preset, blocks);
        return;
    }
    for (Family family = 0; parsed->length <= 1 && parsed->override_count && family < family_count();
         family++) {
        blocks_of_family(blocks, family);
        if (blocks_are_fixed(family) && blocks_find(blocks, parsed->overrides[0].first) != NO_BLOCK)
            return;
    }
    weight_list_blocks(parsed->length, blocks);
}

static bool depends_on_model(const char *name)
{
    Blocks blocks;
    for (Family family = 0; family < family_count(); family++) {
        blocks_of_family(&blocks, family);
        if (!blocks_are_fixed(family) && blocks_find(&blocks, name) != NO_BLOCK)
            return strcasecmp(name, "BASE") != 0;
    }
    return blocks_in_one_series(name, "L00");
}

bool weights_parse_preset(const char *text, const Presets *presets, Preset *preset, Error *error)
{
    ParsedWeights parsed;
    if (!parse_text(&parsed, text, presets, error))
        return false;
    Family family = 0;
    if (parsed.length && !weight_list_family(parsed.length, &family))
        return fail(error, "%d values given", parsed.length) || weight_list_name_lengths(error);
    /* The length of a user's own list means nothing once that family's file is gone. */
    bool keeps_length = parsed.length <= 1 || !family_traits(family)->path;
    if (!parsed.override_count && keeps_length) {
        preset_set_list(preset, parsed.list, parsed.length);
        if (parsed.preset)
            preset_copy_weights(preset, parsed.preset);
        return true;
    }

    Blocks blocks;
    guess_blocks(&parsed, &blocks);
    double weights[MAX_BLOCKS];
    WeightContext context = {.blocks = &blocks,
                             .use = keeps_length ? USE_MERGE : weight_list_use(parsed.length)};
    bool ok = apply(&parsed, &context, weights, error);
    if (ok)
        preset_set_weights(preset, &blocks, weights);
    else if (parsed.override_count && depends_on_model(parsed.overrides[0].first))
        append(error->message, sizeof error->message,
               "; %s depends on the model, so save such weights from the workbench",
               parsed.overrides[0].first);
    return ok;
}

static bool are_alike(const double *weights, int count)
{
    bool alike = true;
    for (int i = 1; i < count; i++)
        alike &= weights[i] == weights[0];
    return alike;
}

char *weights_print_list(const double *weights, int count)
{
    size_t size = (size_t)count * sizeof(Label);
    char *text = xcalloc(size, 1);
    for (int i = 0, shown = are_alike(weights, count) ? 1 : count; i < shown; i++)
        append(text, size, "%s%s", i ? "," : "", format_exact(weights[i]).text);
    return text;
}

/* Leaves out the blocks that have the `usual` weight, which may be NaN. */
static char *print_names(const double *weights, const Blocks *blocks, double usual)
{
    size_t size = (size_t)(blocks->count + 1) * 2 * sizeof(Label);
    char *text = xcalloc(size, 1);
    append(text, size, "%s", isnan(usual) ? "" : format_exact(usual).text);
    for (int i = 0; i < blocks->count; i++)
        if (weights[i] != usual)
            append(text, size, "%s%s=%s", *text ? "," : "", blocks->items[i].name,
                   format_exact(weights[i]).text);
    return text;
}

/* A list could be as long as one for another scheme, whose names could in turn be the model's own. */
char *weights_print(const double *weights, const Blocks *blocks)
{
    bool plain =
        blocks->scheme == SCHEME_OWN && (blocks_go_by_length(blocks) || are_alike(weights, blocks->count));
    return plain ? weights_print_list(weights, blocks->count) : print_names(weights, blocks, NAN);
}

char *weights_print_briefly(const double *weights, const Blocks *blocks)
{
    int usual = 0, most = 0;
    for (int i = 0; i < blocks->count; i++) {
        int same = 0;
        for (int j = 0; j < blocks->count; j++)
            same += weights[j] == weights[i];
        usual = same > most ? i : usual;
        most = MAX(most, same);
    }
    return blocks->scheme == SCHEME_OWN && 3 * most >= 2 * blocks->count
               ? print_names(weights, blocks, weights[usual])
               : weights_print(weights, blocks);
}
