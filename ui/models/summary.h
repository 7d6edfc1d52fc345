/* What the Models screen shows of a file, from its header alone. */
#pragma once

#include "model/model.h"

typedef struct {
    char *problem; /* why it cannot be used, without its path; NULL if it can */
    ModelKind kind;
    Family family;
    Dtype dtype;
    char notes[96]; /* "inpainting, v-prediction, no VAE" */
    size_t warning_count;
    Lines details; /* the warnings first */
} Summary;

void summary_read(Summary *summary, const char *path);
void summary_free(Summary *summary);
