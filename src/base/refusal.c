#include "base/refusal.h"

#include <stdarg.h>
#include <stdio.h>

#define ALLOW_ROW(value, name, help, effect) [value] = {name, effect},
static const struct {
    const char *name, *effect;
} kinds[ALLOW_COUNT] = {ALLOW_KINDS(ALLOW_ROW)};

const char *allow_name(Allow kind)
{
    return kinds[kind].name;
}

bool refuse_unless_allowed(Allowed allowed, Allow kind, Error *error, const char *format, ...)
{
    char cause[sizeof error->message - 128]; /* leaves room for the way out */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (allows(allowed.kinds, kind)) {
        lines_add(allowed.warnings, "%s", cause);
        return true;
    }
    error_set(error, ERROR_FAILED, "%s; --allow %s %s", cause, kinds[kind].name, kinds[kind].effect);
    error->allow = kind;
    return false;
}
