/* Stands in for src/base/arena.c, within whose pages AddressSanitizer would see no overflow. Each request
 * goes to the allocator as it is, so that -malloc_limit_mb sees its size. */
#include "base/arena.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct ArenaPage {
    struct ArenaPage *next;
    void *memory;
} ArenaPage;

static void *keep(Arena *arena, void *memory)
{
    ArenaPage *page = malloc(sizeof *page);
    if (!page || !memory)
        abort();
    *page = (ArenaPage){arena->pages, memory};
    arena->pages = page;
    return memory;
}

void *arena_alloc(Arena *arena, size_t count, size_t size)
{
    return keep(arena, calloc(count, size));
}

/* Never NULL either: a size that a small input can push beyond the limit is a finding, not an error to
 * handle. */
void *arena_try_alloc(Arena *arena, size_t count, size_t size)
{
    return arena_alloc(arena, count, size);
}

void *arena_copy(Arena *arena, const void *data, size_t size)
{
    return memcpy(arena_alloc(arena, 1, size), data, size);
}

char *arena_printf(Arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return keep(arena, length < 0 ? NULL : text);
}

void arena_adopt(Arena *arena, Arena *other)
{
    while (other->pages) {
        ArenaPage *page = other->pages;
        other->pages = page->next;
        page->next = arena->pages;
        arena->pages = page;
    }
}

void arena_free(Arena *arena)
{
    while (arena->pages) {
        ArenaPage *page = arena->pages;
        arena->pages = page->next;
        free(page->memory);
        free(page);
    }
}
