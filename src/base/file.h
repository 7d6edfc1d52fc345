/* Reading regular files. */
#pragma once

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

/* Returns a descriptor or -1. A folder, pipe or device is refused without waiting on it. */
int file_open(const char *path, struct stat *status, Error *error);

/* Reads exactly `size` bytes. `path` is for the message. */
bool file_read_at(int fd, const char *path, uint64_t offset, void *data, size_t size, Error *error);

/* The whole file followed by a NUL, to be freed. */
char *file_read_all(const char *path, size_t limit, size_t *size, Error *error);

/* The same as UTF-8 without a byte-order mark. The file is UTF-8, or UTF-16 if its mark says so. */
char *file_read_text(const char *path, size_t limit, Error *error);

/* Creates the file's folder, and waits for a lock named after the file. Returns a descriptor to close, or -1.
 */
int file_lock_beside(const char *path, Error *error);
