/* Parses rules, and finds the one that decides a tensor. A rule holds offsets into the text rather than
 * pointers, so that Rules can be copied. */
#include "weights/rules.h"

#include "base/random.h"
#include "base/text.h"

#include <string.h>

#define BLANKS " \t\r"
#define EXAMPLE "as in IN04-IN08:attn2:0.5"

/* Whether a field starts with NOT, which is then stepped over. */
static bool take_not(char **field)
{
    *field = trim(*field);
    bool found = starts_with(*field, "NOT") && strchr(BLANKS, (*field)[3]);
    *field += found ? 3 : 0;
    return found;
}

static bool read_blocks(Rule *rule, char *field, const Blocks *blocks, Error *error)
{
    bool inverted = take_not(&field);
    if (!*field)
        memset(rule->blocks, 0xFF, sizeof rule->blocks);
    char *rest;
    for (char *word = strtok_r(field, BLANKS, &rest); blocks && word; word = strtok_r(NULL, BLANKS, &rest)) {
        const char *name = strsep(&word, "-");
        int first, last;
        if (!blocks_require(blocks, name, &first, error) ||
            !blocks_require(blocks, word ? word : name, &last, error))
            return false;
        for (int block = MIN(first, last); block <= MAX(first, last); block++)
            rule->blocks[block / 64] |= UINT64_C(1) << block % 64;
    }
    for (size_t i = 0; inverted && i < COUNT_OF(rule->blocks); i++)
        rule->blocks[i] = ~rule->blocks[i];
    return true;
}

/* Leaves the words one after another, each with its NUL. */
static void read_words(const Rules *rules, Rule *rule, char *field)
{
    rule->avoids_words = take_not(&field);
    rule->words = (uint16_t)(field - rules->text);
    char *rest, *end = field;
    for (char *word = strtok_r(field, BLANKS, &rest); word; word = strtok_r(NULL, BLANKS, &rest)) {
        size_t size = strlen(word) + 1;
        end = (char *)memmove(end, word, size) + size;
        rule->word_count++;
    }
}

static bool add_rule(Rules *rules, const char *text, size_t length, const Blocks *blocks, Error *error)
{
    if (rules->count == MAX_RULES || 2 * (length + 1) > sizeof rules->text - rules->used)
        return fail_usage(error, "over the limit of %d rules, or of 16 KiB of them", MAX_RULES);
    char *source = rules->text + rules->used, *rest = source + length + 1;
    *(char *)mempcpy(source, text, length) = '\0';
    if (!*(source = trim(source)))
        return true;
    rules->used = (uint16_t)(stpcpy(rest, source) + 1 - rules->text);
    rules->digest = random_key(rules->digest, source);
    Rule *rule = &rules->items[rules->count];
    *rule = (Rule){.source = (uint16_t)(source - rules->text)};
    char *block_names = strsep(&rest, ":"), *words = strsep(&rest, ":");
    if (!rest || strchr(rest, ':'))
        return fail_usage(error, "\"%.80s\" is not BLOCKS:TEXTS:VALUE, " EXAMPLE "; commas separate rules",
                          source);
    if (!parse_number(trim(rest), &rule->value))
        return fail_usage(error, "\"%.80s\" does not end in a finite number, " EXAMPLE, source);
    read_words(rules, rule, words);
    if (!read_blocks(rule, block_names, blocks, error))
        return fail_within(error, "%.80s", source);
    rules->count++;
    return true;
}

bool rules_add(Rules *rules, const char *text, const Blocks *blocks, Error *error)
{
    for (size_t length; *text; text += length + (text[length] != '\0')) {
        length = strcspn(text, ",\n");
        if (!add_rule(rules, text, length, blocks, error))
            return false;
    }
    return true;
}

/* What is in no block is reached by rules that name none, or that only leave some out. */
bool rule_covers(const Rule *rule, int block)
{
    block = block == NO_BLOCK ? MAX_BLOCKS - 1 : block;
    return rule->blocks[block / 64] >> block % 64 & 1;
}

static bool mentions(const Rules *rules, const Rule *rule, const char *const *names)
{
    const char *word = rules->text + rule->words;
    for (int i = 0; i < rule->word_count; i++, word += strlen(word) + 1)
        for (const char *const *name = names; *name; name++)
            if (strstr(*name, word))
                return true;
    return rule->word_count == 0 && !rule->avoids_words;
}

static bool applies(const Rules *rules, int index, int block, const char *const *names)
{
    const Rule *rule = &rules->items[index];
    return rule_covers(rule, block) && mentions(rules, rule, names) != rule->avoids_words;
}

int rules_find(const Rules *rules, int block, const char *const *names)
{
    int index = rules->count - 1;
    while (index >= 0 && !applies(rules, index, block, names))
        index--;
    return index;
}

void rules_note_names(const Rules *rules, const char *const *names, RuleUses *uses)
{
    for (const Rule *rule = rules->items; rule < rules->items + rules->count; rule++) {
        const char *word = rules->text + rule->words;
        for (int i = 0; i < rule->word_count; i++, word += strlen(word) + 1)
            for (const char *const *name = names; *name && !uses->seen[word - rules->text]; name++)
                uses->seen[word - rules->text] = strstr(*name, word) != NULL;
    }
}

const char *rule_unseen_word(const Rules *rules, int index, const RuleUses *uses)
{
    const char *word = rules->text + rules->items[index].words;
    for (int i = 0; i < rules->items[index].word_count; i++, word += strlen(word) + 1)
        if (!uses->seen[word - rules->text])
            return word;
    return NULL;
}

void rules_count(const Rules *rules, int block, const char *const *names, RuleUses *uses)
{
    rules_note_names(rules, names, uses);
    int last = rules_find(rules, block, names);
    if (last != NO_RULE)
        uses->decided[last]++;
    for (int index = last; index >= 0; index--)
        uses->matched[index] = uses->matched[index] || applies(rules, index, block, names);
}

const char *rule_text(const Rules *rules, int index)
{
    return rules->text + rules->items[index].source;
}
