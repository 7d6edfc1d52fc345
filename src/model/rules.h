/* Weights for parts of blocks, in SuperMerger's elemental syntax: BLOCKS:TEXTS:VALUE. */
#pragma once

#include "model/blocks.h"

enum {
    MAX_RULES = 256,
    NO_RULE = -1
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
    char text[32 << 10];
} Rules;

/* Adds the rules of a text, which commas or line breaks separate. Without `blocks` only the form is checked.
 */
bool rules_add(Rules *rules, const char *text, const Blocks *blocks, Error *error);

bool rule_covers(const Rule *rule, int block);

/* The last that applies to something in a block, or NO_RULE. Its `names` end with NULL. */
int rules_find(const Rules *rules, int block, const char *const *names);

/* As it was typed. */
const char *rule_text(const Rules *rules, int index);
