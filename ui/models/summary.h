/* What the Models screen shows of a file, from its header alone. */
#pragma once

#include "model/model.h"

typedef struct {
    char *problem; /* why it cannot be used, without its path; NULL if it can */
    ModelKind kind;
    char label[24]; /* "SDXL", "SD1 LoCon" */
    Dtype dtype;
    char notes[160]; /* "inpainting, no VAE", or a LoRA's rank and first triggers */
    size_t warning_count;
    Lines details; /* the warnings first */
} Summary;

void summary_read(Summary *summary, const char *path);
void summary_free(Summary *summary);
