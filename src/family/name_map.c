/* Looks names up in a component's table, from either side. */
#include "base/text.h"
#include "family/internal.h"

#include <assert.h>
#include <string.h>

/* The numbers in a name, by the depth of the rule that they are in and by side. */
typedef struct {
    int at[MAX_RULE_DEPTH][2][2];
} NameNumbers;

typedef struct {
    LayerPath path;
    bool flat; /* an underscore may stand for a dot */
    NameSide side;
    const NameRule *rule; /* the latest match */
    NameNumbers numbers;
} NameSearch;

static bool is_digit(char character)
{
    return character >= '0' && character <= '9';
}

uint32_t name_hash(uint32_t hash, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        char character = text[i];
        if (is_digit(character) && i && is_digit(text[i - 1]))
            continue;
        hash = 33 * hash + (unsigned char)(is_digit(character) ? '#' : character == '_' ? '.' : character);
    }
    return hash;
}

LayerPath layer_path(const char *text, size_t length)
{
    return (LayerPath){text, length, name_hash(0, text, length)};
}

/* Returns the rest of the text, or NULL. */
static const char *match_part(const char *pattern, const char *text, bool flat, int *numbers)
{
    for (; *pattern; pattern++) {
        if (*pattern != '#') {
            if (*pattern != *text && !(flat && *pattern == '.' && *text == '_'))
                return NULL;
            text++;
            continue;
        }
        /* "01" would come back as "1". */
        if (!is_digit(*text) || (*text == '0' && is_digit(text[1])))
            return NULL;
        for (int digits = 0; digits < MAX_NUMBER_DIGITS && is_digit(*text); digits++)
            *numbers = 10 * *numbers + (*text++ - '0');
        numbers++;
    }
    return text;
}

/* Fills in the numbers of the side that was not matched. False if they have no counterpart. */
static bool convert_numbers(const NameRule *rule, int numbers[2][2], NameSide from)
{
    int *native = numbers[SIDE_NATIVE], *other = numbers[SIDE_OTHER];
    if (!rule->step) {
        memcpy(numbers[!from], numbers[from], sizeof numbers[0]);
        return true;
    }
    if (from == SIDE_OTHER) {
        native[0] = rule->step * other[0] + rule->offset + other[1];
    } else {
        other[0] = (native[0] - rule->offset) / rule->step;
        other[1] = (native[0] - rule->offset) % rule->step;
    }
    bool two_numbers = strchr(rule->patterns[SIDE_OTHER], '#') != strrchr(rule->patterns[SIDE_OTHER], '#');
    return native[0] >= 0 && native[0] < 1000 && other[0] >= 0 && other[0] < 1000 && other[1] >= 0 &&
           other[1] < (two_numbers ? rule->step - rule->offset : 1);
}

/* NOLINTNEXTLINE(misc-no-recursion): at most MAX_RULE_DEPTH deep */
static const char *match_rule(NameSearch *search, const NameRule *rule)
{
    const char *text = rule->parent ? match_rule(search, rule->parent) : search->path.text;
    if (!text)
        return NULL;
    int(*numbers)[2] = search->numbers.at[rule->depth];
    memset(numbers, 0, sizeof search->numbers.at[0]);
    text = match_part(rule->patterns[search->side], text, search->flat, numbers[search->side]);
    return text && convert_numbers(rule, numbers, search->side) ? text : NULL;
}

/* The numbers are left as they are, since clearing them would cost as much as the search. */
static void start_search(NameSearch *search, LayerPath path, bool flat, NameSide side)
{
    search->path = path;
    search->flat = flat;
    search->side = side;
    search->rule = NULL;
}

/* Goes on to the next rule that matches the whole path, in the order of the family's file. */
static bool next_match(NameSearch *search, const NameTable *table)
{
    NameSide side = search->side;
    const NameRule *rule =
        search->rule ? search->rule->next[side] : table->buckets[side][search->path.hash & table->mask];
    while (rule && (rule->hashes[side] != search->path.hash ||
                    match_rule(search, rule) != search->path.text + search->path.length))
        rule = rule->next[side];
    search->rule = rule;
    return rule != NULL;
}

/* Only the parts of a fused tensor follow each other; any other later match is a more general rule. */
static bool nth_match(NameSearch *search, const NameTable *table, int nth)
{
    bool found = next_match(search, table);
    for (; found && nth > 0; nth--) {
        const Arrangement *arrangement = &search->rule->arrangement;
        RowShare share = search->side == SIDE_NATIVE ? arrangement->of_native : arrangement->of_other;
        found = share.first + share.count < share.total && next_match(search, table);
    }
    return found;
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

/* NOLINTNEXTLINE(misc-no-recursion): at most MAX_RULE_DEPTH deep */
static char *spell_path(const NameSearch *search, const NameRule *rule, NameSide side, char *out)
{
    if (rule->parent)
        out = spell_path(search, rule->parent, side, out);
    const int *number = search->numbers.at[rule->depth][side];
    for (const char *pattern = rule->patterns[side]; *pattern; pattern++) {
        if (*pattern == '#')
            out = spell_number(out, *number++);
        else
            *out++ = *pattern;
    }
    return out;
}

/* The limits that a family's file is read under keep every name within the buffer. */
static bool spell(const NameSearch *search, const Component *component, NameSide side, const char *ending,
                  MappedName *mapped)
{
    const NameRule *rule = search->rule;
    const char *prefix = side == SIDE_NATIVE ? component->prefix : rule->own_folder ? "" : component->folder;
    assert(strlen(ending) <= MAX_ENDING_BYTES);
    char *path = stpcpy(mapped->name, prefix);
    bool as_given = search->side == side && !search->flat;
    stpcpy(as_given ? mempcpy(path, search->path.text, search->path.length)
                    : spell_path(search, rule, side, path),
           ending);
    mapped->native = search->side == SIDE_NATIVE;
    mapped->arrangement = search->side == side ? SAME_ARRANGEMENT : rule->arrangement;
    mapped->component = component;
    return true;
}

/* What a stored ending is in diffusers' spelling, or NULL if the rule's layer cannot have it. */
static const char *usual_ending(const NameRule *rule, NameSide side, const char *ending)
{
    if (rule->is_tensor)
        return *ending ? NULL : ending;
    if (side == SIDE_NATIVE && strcmp(ending, rule->weight) == 0)
        return ".weight";
    if (side == SIDE_NATIVE && *rule->weight != '.')
        return *rule->weight && strcmp(ending, "_bias") == 0 ? ".bias" : NULL;
    return *ending == '.' ? ending : NULL;
}

static const char *native_ending(const NameRule *rule, const char *usual)
{
    return strcmp(usual, ".weight") == 0                         ? rule->weight
           : *rule->weight == '_' && strcmp(usual, ".bias") == 0 ? "_bias"
                                                                 : usual;
}

/* Tries each place where the name's ending may start. Returns that ending as diffusers has it, or NULL. */
static const char *find_tensor(NameSearch *search, const NameTable *table, const char *name, bool native_only,
                               int nth)
{
    const char *end = name + strlen(name);
    const char *endings[] = {strrchr(name, '.'), end, strrchr(name, '_')};
    for (const char **ending = endings; ending < endings + COUNT_OF(endings); ending++) {
        if (!*ending || end - *ending > MAX_ENDING_BYTES)
            continue;
        LayerPath path = layer_path(name, (size_t)(*ending - name));
        for (NameSide side = SIDE_NATIVE; side <= (native_only ? SIDE_NATIVE : SIDE_OTHER); side++) {
            start_search(search, path, false, side);
            const char *usual = next_match(search, table) ? usual_ending(search->rule, side, *ending) : NULL;
            if (!usual)
                continue;
            if (nth == 0)
                return usual;
            search->rule = NULL;
            return (native_only || side == SIDE_OTHER) && nth_match(search, table, nth) ? usual : NULL;
        }
    }
    return NULL;
}

bool name_to_key(const Component *component, const char *name, int nth, MappedName *mapped)
{
    NameSearch search;
    const char *ending = find_tensor(&search, name_table_of(component), name, false, nth);
    return ending && spell(&search, component, SIDE_NATIVE, native_ending(search.rule, ending), mapped);
}

bool name_from_component(const Component *component, const char *key, int nth, MappedName *mapped)
{
    const char *name = after_prefix(key, component->prefix);
    NameSearch search;
    const char *ending = name ? find_tensor(&search, name_table_of(component), name, true, nth) : NULL;
    return ending && spell(&search, component, SIDE_OTHER, ending, mapped);
}

bool name_from_key(Family family, const char *key, int nth, MappedName *mapped)
{
    const FamilyTraits *traits = family_traits(family);
    for (size_t i = 0; i < traits->component_count; i++)
        if (name_from_component(&traits->components[i], key, nth, mapped))
            return true;
    return false;
}

bool layer_to_key(const Component *component, LayerPath path, int nth, MappedName *mapped)
{
    /* A path that both sides have is diffusers', since trainers see a transposed layer as a linear one. */
    NameSearch search;
    start_search(&search, path, true, SIDE_OTHER);
    if (!nth_match(&search, name_table_of(component), nth)) {
        start_search(&search, path, true, SIDE_NATIVE);
        if (nth || !next_match(&search, name_table_of(component)))
            return false;
    }
    return spell(&search, component, SIDE_NATIVE, search.rule->is_tensor ? "" : search.rule->weight, mapped);
}

bool layer_to_key_start(const Component *component, const char *path, MappedName *mapped)
{
    const NameTable *table = name_table_of(component);
    for (int side = SIDE_OTHER; side >= SIDE_NATIVE; side--) {
        NameSearch search;
        start_search(&search, (LayerPath){.text = path}, true, (NameSide)side);
        for (size_t i = 0; i < table->group_count; i++)
            if (match_rule(&search, search.rule = table->groups[i]))
                return spell(&search, component, SIDE_NATIVE, "", mapped);
    }
    return false;
}
