/* A quick identity for a model file. Stored recipes hold it, so its definition must never change. */
#pragma once

#include "format/tensor_file.h"

typedef struct {
    char text[33];
} Fingerprint;

/* The first 128 bits of the SHA-256 of the header and of 32 evenly spaced blocks of 4096 data bytes. */
bool fingerprint_file(const TensorFile *file, Fingerprint *fingerprint, Error *error);
