/* The patterns by which a family's file names groups of tensors. */
#include "base/text.h"
#include "family/internal.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static bool is_wildcard(char character)
{
    return character == '#' || character == '{' || character == '*';
}

/* Returns what follows the range, or NULL if it is not one. */
static const char *read_range(const char *pattern, long *least, long *most)
{
    char *end;
    *least = strtol(pattern + 1, &end, 10);
    if (!isdigit((unsigned char)pattern[1]) || *end++ != '-')
        return NULL;
    *most = isdigit((unsigned char)*end) ? strtol(end, &end, 10) : INT_MAX;
    return *end == '}' ? end + 1 : NULL;
}

/* Up to the pattern's next star or its end, where `*pattern` is left. */
static const char *match_piece(const char **pattern, const char *name, int *number)
{
    const char *next = *pattern;
    while (*next && *next != '*') {
        if (*next != '#' && *next != '{') {
            if (*next++ != *name++)
                return NULL;
            continue;
        }
        if (!isdigit((unsigned char)*name))
            return NULL;
        long least = 0, most = INT_MAX, value = 0;
        next = *next == '#' ? next + 1 : read_range(next, &least, &most);
        for (; isdigit((unsigned char)*name) && value <= INT_MAX; name++)
            value = 10 * value + (*name - '0');
        if (value < least || value > most)
            return NULL;
        if (*number < 0)
            *number = (int)value;
    }
    *pattern = next;
    return name;
}

const char *pattern_match(const char *pattern, const char *name, int *number)
{
    int first = -1;
    name = match_piece(&pattern, name, &first);
    while (name && *pattern++ == '*' && *pattern) {
        /* The earliest match leaves the most for the rest, so there is no need to go back. */
        const char *rest = NULL;
        for (int before = first; !rest && (name = strchr(name, *pattern)); name++) {
            if (pattern[1] && name[1] != pattern[1] && !is_wildcard(pattern[1]))
                continue; /* the usual case, since many patterns start with a dot */
            first = before;
            rest = match_piece(&pattern, name, &first);
        }
        name = rest;
    }
    if (number)
        *number = first;
    return name;
}

const char *pattern_subject(const char *key)
{
    const char *rest = after_prefix(key, DENOISER_PREFIX);
    if (rest || !(rest = after_prefix(key, SECOND_DENOISER_PREFIX)) || !(rest = strchr(rest, '.')))
        return rest ? rest : key;
    return rest + 1;
}

bool patterns_match(const char *const *patterns, const char *key)
{
    const char *name = pattern_subject(key);
    while (*patterns && !pattern_match(*patterns, name, NULL))
        patterns++;
    return *patterns != NULL;
}

bool pattern_check(const char *pattern, Error *error)
{
    if (!*pattern)
        return fail(error, "a pattern is empty");
    long least, most;
    for (const char *next = pattern; *next; next++) {
        if (*next == '{' && !read_range(next, &least, &most))
            return fail(error, "\"%.80s\" has a bad range; write it as {3-5} or {3-}", pattern);
        if (*next == '*' && is_wildcard(next[1]))
            return fail(error, "in \"%.80s\", plain text must follow the *", pattern);
    }
    return true;
}
