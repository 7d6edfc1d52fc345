/* A tensor file seen as a model: its kind, its family, and one spelling for each tensor's name. */
#pragma once

#include "format/tensor_file.h"
#include "model/family.h"
#include "model/names.h"

typedef enum {
    KIND_CHECKPOINT,
    KIND_LORA,
    KIND_OTHER
} ModelKind;

typedef struct {
    const char *key; /* the name as a full checkpoint spells it; models are matched by this */
    const Tensor *tensor;
    Part part;
} Entry;

typedef struct {
    TensorFile file;
    ModelKind kind;
    FamilySet families;
    bool bare;      /* its denoiser's names lack "model.diffusion_model." */
    Entry *entries; /* sorted by key */
    size_t count;
} Model;

/* Reads the header only. After a failure there is nothing to close. */
bool model_open(Model *model, const char *path, Error *error);
void model_close(Model *model);

const Entry *model_find(const Model *model, const char *key);
size_t model_count_part(const Model *model, Part part);

/* The type that holds most of the bytes. */
Dtype model_main_dtype(const Model *model);

/* The first family that all the models fit. Fails, naming each one's, if there is none. */
bool model_shared_family(const Model *const *models, size_t count, Family *family, Error *error);
