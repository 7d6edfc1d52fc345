/* Weights for parts of blocks, in SuperMerger's elemental syntax: BLOCKS:TEXTS:VALUE. */
#pragma once

#include "family/blocks.h"

enum {
    MAX_RULES = 256,
    NO_RULE = -1,
    RULE_TEXT_BYTES = 32 << 10
};

typedef struct {
    uint64_t blocks[MAX_BLOCKS / 64]; /* a bit for each */
    double value;
    uint16_t source, words, word_count; /* the first two are places in the text */
    bool avoids_words;
} Rule;

/* A plain value. A zeroed Rules is empty. */
typedef struct {
    Rule items[MAX_RULES];
    int count;
    uint64_t digest; /* equal for equal rules */
    uint16_t used;
    char text[RULE_TEXT_BYTES];
} Rules;

/* Adds the rules of a text, which commas or line breaks separate. Without `blocks` only the form is checked.
 */
bool rules_add(Rules *rules, const char *text, const Blocks *blocks, Error *error);

bool rule_covers(const Rule *rule, int block);

/* The last that applies to something in a block, or NO_RULE. Its `names` end with NULL. */
int rules_find(const Rules *rules, int block, const char *const *names);

/* For each rule: whether it applied to anything, and to how many things it was the last to apply. */
typedef struct {
    bool matched[MAX_RULES];
    size_t decided[MAX_RULES];
    bool seen[RULE_TEXT_BYTES]; /* at the start of each text that some name holds */
} RuleUses;

void rules_count(const Rules *rules, int block, const char *const *names, RuleUses *uses);

/* For something that no rule decides, but whose names show that a text is spelt rightly. */
void rules_note_names(const Rules *rules, const char *const *names, RuleUses *uses);

/* The first of a rule's texts that no name has held, or NULL. */
const char *rule_unseen_word(const Rules *rules, int index, const RuleUses *uses);

/* As it was typed. */
const char *rule_text(const Rules *rules, int index);
