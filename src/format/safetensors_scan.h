/* A short cut through headers as every writer spells them. Building a JSON tree takes five times as long,
 * which is most of the time that listing a folder takes. */
#pragma once

#include "format/tensor_file.h"

/* Fills in the file's tensors, and points to the metadata's JSON, if any. False, with no tensors, at the
 * first thing that is unusual or wrong: the general reader then deals with it. */
bool safetensors_scan(TensorFile *file, const char *text, const char **metadata, size_t *metadata_length);
