#include "model/weights.h"

#include "base/text.h"
#include "base/unicode.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \n"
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
} Phrase;

/* Web pages and input methods have look-alikes of the grammar's characters. */
static char plain_character(uint32_t character)
{
    static const struct {
        uint32_t from;
        char to;
    } twins[] = {{'\t', ' '},   {'\r', ' '},   {0xA0, ' '},   {0x2009, ' '}, {0x200B, ' '},
                 {0x202F, ' '}, {0x3000, ' '}, {0xFEFF, ' '}, {0x2212, '-'}, {0x2013, '-'},
                 {0xFF0C, ','}, {0x3001, ','}, {0x201C, '"'}, {0x201D, '"'}};
    for (size_t i = 0; i < COUNT_OF(twins); i++)
        if (twins[i].from == character)
            return twins[i].to;
    return '\0';
}

static void copy_plain(char *out, const char *text)
{
    while (*text) {
        const char *start = text;
        char plain = plain_character(utf8_next(&text));
        if (plain)
            *out++ = plain;
        else
            out = mempcpy(out, start, (size_t)(text - start));
    }
    *out = '\0';
}

static bool read_override(Phrase *phrase, char *field, Error *error)
{
    if (phrase->override_count == MAX_OVERRIDES)
        return fail(error, "more than %d BLOCK=VALUE fields", MAX_OVERRIDES);
    Override *override = &phrase->overrides[phrase->override_count++];
    char *last = strsep(&field, "=");
    if (!parse_number(trim(field), &override->value))
        return fail(error, "%.40s needs a finite number, not \"%.40s\"", trim(last), trim(field));
    char *first = trim(strsep(&last, "-"));
    append(override->first, sizeof override->first, "%s", first);
    append(override->last, sizeof override->last, "%s", last ? trim(last) : first);
    return true;
}

/* Blanks separate numbers too, as in a spreadsheet's row or numpy's output. */
static bool read_numbers(Phrase *phrase, char *field, Error *error)
{
    if (phrase->preset || phrase->override_count)
        return fail(error, "only BLOCK=VALUE can follow a preset or another BLOCK=VALUE, not \"%.40s\"",
                    field);
    char *rest;
    for (char *word = strtok_r(field, BLANKS, &rest); word; word = strtok_r(NULL, BLANKS, &rest)) {
        double value;
        if (!parse_number(word, &value))
            return fail(error, "value %d, \"%.40s\", is not a finite number", phrase->length + 1, word);
        if (phrase->length < MAX_BLOCKS)
            phrase->list[phrase->length] = value;
        phrase->length++;
    }
    return true;
}

static bool is_name(const char *field)
{
    return !strchr(field, '=') && field[strspn(field, BLANKS BRACKETS "0123456789+-.,eE")];
}

static bool read_preset_name(Phrase *phrase, char *field, const Presets *presets, Error *error)
{
    /* The user's own come first, so without them no name can be trusted. */
    if (presets->unreadable) {
        *error = presets->problem;
        return false;
    }
    phrase->preset = presets_find(presets, field);
    if (!phrase->preset)
        phrase->preset = presets_find(presets, field = trim_any(field, BLANKS BRACKETS));
    if (phrase->preset)
        return true;
    const char *last = strrchr(field, strchr(field, ':') ? ':' : ' ');
    bool name_then_list = last && parse_number(last + 1, &(double){0});
    return fail(error, "\"%.80s\" is not a finite number or a known preset; %s", field,
                name_then_list ? "leave out the name before a list" : "`sdbench presets list` names them");
}

static bool read_fields(Phrase *phrase, char *rest, const Presets *presets, Error *error)
{
    const char *separator = strchr(rest, ';') ? ";" : ",";
    for (int position = 1; rest; position++) {
        char *field = trim(strsep(&rest, separator));
        bool ok;
        if (position == 1 && presets && (is_name(field) || presets_find(presets, field)))
            ok = read_preset_name(phrase, field, presets, error);
        else if (!*(field = trim_any(field, BLANKS BRACKETS)) && position == 1 && !rest)
            ok = fail(error, "no weights given");
        else if (!*field)
            ok = !rest || fail(error, "field %d is empty", position);
        else if (strchr(field, '='))
            ok = read_override(phrase, field, error);
        else
            ok = read_numbers(phrase, field, error);
        if (!ok)
            return false;
    }
    return true;
}

static bool read_phrase(Phrase *phrase, const char *text, const Presets *presets, Error *error)
{
    *phrase = (Phrase){0};
    if (strlen(text) > MAX_TEXT)
        return fail(error, "the weights are over the limit of 64 KiB of text");
    char *plain = malloc(strlen(text) + 1);
    if (!plain)
        return fail_memory(error);
    /* A preset's name may hold look-alikes of its own. */
    size_t first = strcspn(text, ",;");
    *(char *)mempcpy(plain, text, first) = '\0';
    size_t kept = presets && presets_find(presets, trim(plain)) ? first : 0;
    copy_plain(mempcpy(plain, text, kept), text + kept);
    bool ok = read_fields(phrase, plain, presets, error);
    free(plain);
    return ok;
}

static bool spread_preset(const Preset *preset, const WeightContext *context, double *weights, Error *error)
{
    const Blocks *blocks = context->blocks;
    if (preset->count > 1 &&
        (preset->named ? !preset_names_match(preset, blocks) : !blocks_are_fixed(blocks->family)))
        return fail(error, "preset %s has %d values for other blocks than the %d of this %s model",
                    preset->name, preset->count, blocks->count, family_label(blocks->family));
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

static bool apply_start(const Phrase *phrase, const WeightContext *context, double *weights, Error *error)
{
    if (phrase->preset)
        return spread_preset(phrase->preset, context, weights, error);
    if (phrase->length)
        return weight_list_apply(phrase->list, phrase->length, context->blocks, context->use, weights,
                                 context->warnings, error);
    for (int i = 0; i < context->blocks->count; i++)
        weights[i] = context->start ? context->start[i] : NAN;
    return true;
}

static bool apply(const Phrase *phrase, const WeightContext *context, double *weights, Error *error)
{
    if (!apply_start(phrase, context, weights, error))
        return false;
    for (int i = 0; i < phrase->override_count; i++) {
        const Override *override = &phrase->overrides[i];
        int first, last;
        if (!blocks_require(context->blocks, override->first, &first, error) ||
            !blocks_require(context->blocks, override->last, &last, error))
            return false;
        for (int block = LESSER(first, last); block <= GREATER(first, last); block++)
            weights[block] = override->value;
    }
    for (int i = 0; i < context->blocks->count; i++)
        if (isnan(weights[i]))
            return fail(
                error,
                "%s has no weight; start with a number, preset or list for the other blocks, as in %s,%s=%g",
                context->blocks->items[i].name, context->use == USE_LORA ? "1" : "0.5",
                phrase->overrides[0].first, phrase->overrides[0].value);
    warn_of_gaps(phrase->preset ? phrase->preset->count : phrase->length, context, weights);
    return true;
}

bool weights_parse(const char *text, const WeightContext *context, double *weights, Error *error)
{
    Phrase phrase;
    return read_phrase(&phrase, text, context->presets, error) && apply(&phrase, context, weights, error);
}

/* One value fits every family, so there the blocks that are named tell which is meant. */
static Family guess_family(const Phrase *phrase, int length)
{
    Family family;
    weight_list_family(length, &family);
    Blocks flux;
    blocks_of_family(&flux, FAMILY_FLUX);
    return length <= 1 && blocks_find(&flux, phrase->overrides[0].first) != NO_BLOCK ? FAMILY_FLUX : family;
}

bool weights_parse_preset(const char *text, const Presets *presets, Preset *preset, Error *error)
{
    Phrase phrase;
    if (!read_phrase(&phrase, text, presets, error))
        return false;
    Family family;
    if (phrase.length && !weight_list_family(phrase.length, &family))
        return fail(error, "%d values given, but a preset takes " WEIGHT_LIST_LENGTHS " or 1 for all",
                    phrase.length);
    if (!phrase.override_count) {
        preset_set_list(preset, phrase.list, phrase.length);
        if (phrase.preset)
            preset_copy_weights(preset, phrase.preset);
        return true;
    }

    Blocks blocks;
    if (phrase.preset && phrase.preset->count > 1)
        preset_blocks(phrase.preset, &blocks);
    else
        blocks_of_family(&blocks, guess_family(&phrase, phrase.length));
    double weights[MAX_BLOCKS];
    bool ok = apply(&phrase, &(WeightContext){.blocks = &blocks}, weights, error);
    if (ok)
        preset_set_weights(preset, &blocks, weights);
    else if (strchr("JjLl", phrase.overrides[0].first[0]))
        append(error->message, sizeof error->message,
               "; J and L blocks depend on the model, so save those from the workbench");
    return ok;
}

char *weights_print(const double *weights, int count)
{
    bool uniform = true;
    for (int i = 1; i < count; i++)
        uniform &= weights[i] == weights[0];
    size_t size = (size_t)count * sizeof(Label);
    char *text = calloc(size, 1);
    for (int i = 0; text && i < (uniform ? 1 : count); i++)
        append(text, size, "%s%s", i ? "," : "", format_exact(weights[i]).text);
    return text;
}

char *weights_print_briefly(const double *weights, const Blocks *blocks)
{
    int usual = 0, most = 0;
    for (int i = 0; i < blocks->count; i++) {
        int same = 0;
        for (int j = 0; j < blocks->count; j++)
            same += weights[j] == weights[i];
        usual = same > most ? i : usual;
        most = GREATER(most, same);
    }
    if (3 * most < 2 * blocks->count)
        return weights_print(weights, blocks->count);
    size_t size = (size_t)blocks->count * 2 * sizeof(Label);
    char *text = calloc(size, 1);
    if (text)
        append(text, size, "%s", format_exact(weights[usual]).text);
    for (int i = 0; text && i < blocks->count; i++)
        if (weights[i] != weights[usual])
            append(text, size, ",%s=%s", blocks->items[i].name, format_exact(weights[i]).text);
    return text;
}
