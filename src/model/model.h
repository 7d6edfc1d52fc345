/* A tensor file seen as a model: its kind, its family, and one spelling for each tensor's name. */
#pragma once

#include "model/lora/lora.h"

typedef enum {
    KIND_CHECKPOINT,
    KIND_LORA,
    KIND_OTHER
} ModelKind;

typedef struct {
    TensorFile file;
    ModelKind kind;
    FamilySet families;
    bool bare;      /* its denoiser's names lack "model.diffusion_model." */
    Entry *entries; /* sorted by key */
    size_t count;
    Dtype unscaled;         /* what scaled tensors become */
    const char *unreadable; /* the way that it is quantised, if that cannot be undone */
    const Lora *lora;       /* NULL for the other kinds */
} Model;

/* Reads the header, and a LoRA's scalars. The model must not be moved. After a failure there is nothing to
 * close. */
bool model_open(Model *model, const char *path, Error *error);
void model_close(Model *model);

const Entry *model_find(const Model *model, const char *key);
size_t model_count_part(const Model *model, Part part);

/* The type that holds most of the bytes. */
Dtype model_main_dtype(const Model *model);

/* The type that a tensor keeps in an output: its own, or for a scaled one the model's 16-bit type. */
Dtype model_kept_dtype(const Model *model, const Tensor *tensor);

/* Fails, naming the kind, for quantised weights that cannot be multiplied out. */
bool model_check_readable(const Model *model, Error *error);

/* The first family that all the models fit. Fails, naming each one's, if there is none. */
bool model_shared_family(const Model *const *models, size_t count, Family *family, Error *error);

/* Also counts each block's float tensors. If given, `assigned` receives the block of each entry, or
 * NO_BLOCK for a tensor that is never blended. */
bool model_blocks(const Model *model, Family family, Blocks *blocks, int *assigned, Error *error);

/* "checkpoint", "lora" or "other". */
const char *model_kind_id(ModelKind kind);

/* Fails, saying what the file is instead. */
const Lora *model_as_lora(const Model *model, Error *error);

/* False for a file that cannot be read. */
bool file_is_lora(const char *path);
