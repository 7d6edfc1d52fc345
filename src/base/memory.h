/* Small allocations do not fail: if one would, the process ends with a message, as htop and git do. Outputs
 * are as safe then as after `kill -9`. What is parsed from a header counts as small, since headers are
 * limited. Tensor buffers, and whatever else grows with a tensor, still give an Error. */
#pragma once

#include "base/macros.h"

#include <stdarg.h>
#include <stddef.h>

/* Exits with status 1. The workbench's exit handler gives the terminal back first. */
_Noreturn void out_of_memory(void);

/* Adds a constant text to that message from now on; NULL adds none. */
void out_of_memory_note(const char *text);

/* Makes cJSON allocate in this way too. */
void memory_init(void);

/* Passes on what a library has allocated, and ends the process if that is NULL. */
void *must_have(void *memory);

void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));
char *xstrndup(const char *text, size_t length) __attribute__((returns_nonnull));
char *xvasprintf(const char *format, va_list arguments)
    __attribute__((format(printf, 1, 0), returns_nonnull));
char *xasprintf(const char *format, ...) PRINTF_LIKE(1) __attribute__((returns_nonnull));
