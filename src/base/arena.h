/* Many small allocations that are freed together. A zeroed Arena is empty. */
#pragma once

#include "base/macros.h"

#include <stddef.h>

typedef struct {
    struct ArenaPage *pages;
} Arena;

/* These return zeroed memory or a copy, and NULL when memory runs out. */
void *arena_alloc(Arena *arena, size_t count, size_t size);
void *arena_copy(Arena *arena, const void *data, size_t size);
char *arena_printf(Arena *arena, const char *format, ...) PRINTF_LIKE(2);

/* Takes over what the other holds, and leaves it empty. */
void arena_adopt(Arena *arena, Arena *other);

void arena_free(Arena *arena);
