/* A quick identity for a model file. Stored recipes hold it, so its definition must never change. */
#pragma once

#include "format/tensor_file.h"

typedef struct {
    char text[33], sample[33];
} Fingerprint;

/* The first 128 bits of the SHA-256 of the header, 32 evenly spaced blocks of 4096 data bytes and any zip
 * directory. Shards and then their index each add the text of the fingerprint before them. A diffusers folder
 * ends with its components' names and its scheduler's two markers, in place of an index.
 *
 * That misses a change to one small block, so `sample` is the same hash of the start of each tensor. */
bool fingerprint_file(const TensorFile *file, Fingerprint *fingerprint, Error *error);

/* Only the sample, which a lazy model has too. */
bool fingerprint_sample(const TensorFile *file, Fingerprint *fingerprint, Error *error);
