/* Names the things that turn up under a model's file name. */
#pragma once

#include <stddef.h>

enum {
    SNIFF_BYTES = 512
};

/* What the file really is and what to do about it, or NULL if it may be safetensors. `start` holds the
 * first `length` bytes, then zeros up to SNIFF_BYTES + 1. */
const char *sniff_impostor(const char *start, size_t length);
