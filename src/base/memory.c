#include "base/memory.h"

#include <cJSON.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *_Atomic note;

void out_of_memory_note(const char *text)
{
    note = text;
}

void out_of_memory(void)
{
    static atomic_flag exiting = ATOMIC_FLAG_INIT;
    /* Only one thread may end the process. */
    while (atomic_flag_test_and_set(&exiting))
        pause();
    const char *more = note;
    fprintf(stderr, "sdbench: out of memory%s\n", more ? more : "");
    /* exit() would flush streams and unload libraries that other threads still use. */
    quick_exit(EXIT_FAILURE);
}

void *must_have(void *memory)
{
    if (!memory)
        out_of_memory();
    return memory;
}

static void *json_malloc(size_t size)
{
    return must_have(malloc(size));
}

void memory_init(void)
{
    cJSON_InitHooks(&(cJSON_Hooks){json_malloc, free});
}

void *xcalloc(size_t count, size_t size)
{
    return must_have(calloc(MAX(count, 1), size));
}

char *xstrdup(const char *text)
{
    return must_have(strdup(text));
}

char *xstrndup(const char *text, size_t length)
{
    return must_have(strndup(text, length));
}

char *xvasprintf(const char *format, va_list arguments)
{
    char *text;
    return must_have(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *xasprintf(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = xvasprintf(format, arguments);
    va_end(arguments);
    return text;
}
