/* A stream into memory. glibc's open_memstream() drops what it has no memory for without marking the stream,
 * which would put a damaged header into an output. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* It must not move while it is open. */
typedef struct {
    FILE *out;
    char *bytes;
    size_t size, capacity;
} MemoryFile;

void memory_file_open(MemoryFile *file);

/* Returns the `size` bytes and a NUL, to be freed. */
char *memory_file_close(MemoryFile *file);
