/* Walks the tables of name_map_rules.c, from either side. */
#include "family/old_map.h"

#include "base/text.h"
#include "family/old_internal.h"

#include <assert.h>
#include <ctype.h>
#include <string.h>

enum {
    MAX_DEPTH = 5,
    MAX_DIGITS = 3
};

typedef enum {
    DIFFUSERS,
    NATIVE
} Side;

typedef struct {
    const NameMapRule *rule;
    int numbers[2][2]; /* by side */
} RuleStep;

typedef struct {
    RuleStep steps[MAX_DEPTH];
    int depth;
    Side side;
    Family family;
    int skip; /* whole matches still to pass over */
} RuleWalk;

static const char *pattern_of(const NameMapRule *rule, Side side)
{
    return side == NATIVE ? rule->native : rule->diffusers;
}

/* Returns the rest of the text, or NULL. */
static const char *match(const char *pattern, const char *text, int *numbers)
{
    for (; *pattern; pattern++) {
        if (*pattern == *text || (*pattern == '.' && *text == '_')) {
            if (*text++ == '#')
                return NULL;
        } else if (*pattern == '#' && isdigit((unsigned char)*text)) {
            for (int digits = 0; digits < MAX_DIGITS && isdigit((unsigned char)*text); digits++)
                *numbers = 10 * *numbers + (*text++ - '0');
            numbers++;
        } else {
            return NULL;
        }
    }
    return text;
}

/* Fills in the other side's numbers. False if they have no counterpart. */
static bool convert_numbers(RuleStep *step, Side from)
{
    const NameMapRule *rule = step->rule;
    int *native = step->numbers[NATIVE], *diffusers = step->numbers[DIFFUSERS];
    if (!rule->step) {
        memcpy(step->numbers[!from], step->numbers[from], sizeof step->numbers[0]);
        return true;
    }
    if (from == DIFFUSERS) {
        native[0] = rule->step * diffusers[0] + rule->offset + diffusers[1];
    } else {
        diffusers[0] = (native[0] - rule->offset) / rule->step;
        diffusers[1] = (native[0] - rule->offset) % rule->step;
    }
    bool two_numbers = strchr(rule->diffusers, '#') != strrchr(rule->diffusers, '#');
    return native[0] >= 0 && diffusers[0] >= 0 && diffusers[1] >= 0 &&
           diffusers[1] < (two_numbers ? rule->step - rule->offset : 1);
}

static const char *take_step(RuleWalk *walk, const NameMapRule *rule, const char *text)
{
    const char *pattern = pattern_of(rule, walk->side);
    if (*pattern != *text || (rule->read_only && walk->side == NATIVE) ||
        (rule->only && !(rule->only & FAMILY_BIT(walk->family))))
        return NULL;
    assert(walk->depth < MAX_DEPTH); /* the tables nest no deeper */
    RuleStep *step = &walk->steps[walk->depth];
    *step = (RuleStep){.rule = rule};
    const char *rest = match(pattern, text, step->numbers[walk->side]);
    return rest && convert_numbers(step, walk->side) ? rest : NULL;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tables */
static bool descend(RuleWalk *walk, const NameMapRule *rules, const char *text)
{
    for (const NameMapRule *rule = rules; rule->diffusers; rule++) {
        const char *rest = take_step(walk, rule, text);
        if (!rest)
            continue;
        walk->depth++;
        if (rule->inner ? descend(walk, rule->inner, rest) : !*rest && walk->skip-- == 0)
            return true;
        walk->depth--;
    }
    return false;
}

/* By hand, since printf would be most of the time that a folder of LoRAs takes. */
static char *spell_number(char *out, int number)
{
    int power = 1;
    while (10 * power <= number)
        power *= 10;
    for (; power; power /= 10)
        *out++ = (char)('0' + number / power % 10);
    return out;
}

/* The tables and MAX_DIGITS keep every name within the buffer. */
static void spell(const RuleWalk *walk, Side side, const char *prefix, const char *suffix,
                  OldMappedName *mapped)
{
    char *out = stpcpy(mapped->name, prefix);
    for (const RuleStep *step = walk->steps; step < walk->steps + walk->depth; step++) {
        const int *number = step->numbers[side];
        for (const char *pattern = pattern_of(step->rule, side); *pattern; pattern++) {
            if (*pattern == '#')
                out = spell_number(out, *number++);
            else
                *out++ = *pattern;
        }
    }
    stpcpy(out, suffix);
}

static const NameMapRule *last_rule(const RuleWalk *walk)
{
    return walk->steps[walk->depth - 1].rule;
}

static const char *weight_suffix(const RuleWalk *walk)
{
    return last_rule(walk)->weight ? last_rule(walk)->weight : ".weight";
}

static bool find_layer(const NameMapRoot *root, RuleWalk *walk, const char *path, OldMappedName *mapped)
{
    if (!descend(walk, root->rules, path))
        return false;
    spell(walk, NATIVE, root->native, weight_suffix(walk), mapped);
    mapped->fused_part = walk->side == NATIVE ? FUSED_WHOLE : last_rule(walk)->fused_part;
    mapped->exact = true;
    return true;
}

static bool find_start(const NameMapRoot *root, RuleWalk *walk, const char *path, OldMappedName *mapped)
{
    for (const NameMapRule *rule = root->rules; root->component != COMPONENT_VAE && rule->diffusers; rule++) {
        if (rule->inner && take_step(walk, rule, path)) {
            walk->depth++;
            *mapped = (OldMappedName){.exact = false};
            spell(walk, NATIVE, root->native, "", mapped);
            return true;
        }
    }
    return false;
}

bool name_in_checkpoint(Family family, unsigned components, const char *path, OldMappedName *mapped)
{
    for (int whole = 1; whole >= 0; whole--) {
        for (const NameMapRoot *root = name_map_roots; root->families; root++) {
            if (!(root->families & FAMILY_BIT(family)) || !(root->component & components))
                continue;
            for (Side side = DIFFUSERS; side <= NATIVE; side++)
                if ((whole ? find_layer : find_start)(root, &(RuleWalk){.side = side, .family = family}, path,
                                                      mapped))
                    return true;
        }
    }
    return false;
}

static bool find_tensor(const NameMapRoot *root, RuleWalk *walk, const char *name, OldMappedName *mapped)
{
    static const struct {
        const char *native, *of_weight, *diffusers;
    } endings[] = {{".weight", ".weight", ".weight"}, {".bias", ".weight", ".bias"},
                   {".scale", ".scale", ".weight"},   {"_weight", "_weight", ".weight"},
                   {"_bias", "_weight", ".bias"},     {"", "", ".weight"}};
    size_t ending = 0;
    while (!ends_with(name, endings[ending].native))
        ending++;
    char path[sizeof mapped->name] = "";
    append(path, sizeof path, "%.*s", (int)(strlen(name) - strlen(endings[ending].native)), name);
    if (!descend(walk, root->rules, path) || strcmp(weight_suffix(walk), endings[ending].of_weight) != 0)
        return false;
    *mapped = (OldMappedName){.fused_part = last_rule(walk)->fused_part, .exact = true};
    bool buffer = strcmp(path, "pos_embed") == 0; /* not a layer, so it has no weight */
    spell(walk, DIFFUSERS, root->diffusers, buffer ? "" : endings[ending].diffusers, mapped);
    return true;
}

bool name_in_diffusers(Family family, const char *key, int part_index, OldMappedName *mapped)
{
    for (const NameMapRoot *root = name_map_roots; root->families; root++) {
        const char *name = root->families & FAMILY_BIT(family) ? after_prefix(key, root->native) : NULL;
        if (name && find_tensor(root, &(RuleWalk){.side = NATIVE, .family = family, .skip = part_index}, name,
                                mapped))
            return true;
    }
    return false;
}
