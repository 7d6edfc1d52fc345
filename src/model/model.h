/* A tensor file seen as a model: its kind, its family, and one spelling for each tensor's name. Each
 * tensor has a node for its value. A model that an operation builds has the same form, but no file. */
#pragma once

#include "graph/node.h"
#include "lora/lora.h"

typedef enum {
    KIND_CHECKPOINT,
    KIND_LORA,
    KIND_OTHER
} ModelKind;

typedef struct {
    TensorFile file;
    ModelKind kind;
    FamilySet families;
    bool unprefixed;      /* its denoiser's names lack "model.diffusion_model." */
    ModelTensor *entries; /* sorted by key */
    size_t count;
    const uint32_t *hints;  /* by a key's hash, the entry that probably has it; NULL for a LoRA */
    size_t hint_count;      /* a power of two */
    ModelTensor projection; /* OpenCLIP's, in the spelling that the file does not have; its key may be NULL */
    Dtype unscaled;         /* what scaled tensors become */
    const char *unsupported_encoding; /* the way that it is quantised, if that cannot be undone */
    const Lora *lora;                 /* NULL for the other kinds */
    const char *config_path;          /* where its .yaml config is, if it has one; may be NULL */
    Graph graph;                      /* for the projection */
} Model;

/* Reads the header, and a LoRA's scalars. The model must not be moved. After a failure there is nothing to
 * close. */
bool model_open(Model *model, const char *path, Error *error);
void model_close(Model *model);

/* Fills in the rest from the file's tensors and metadata. */
void model_index(Model *model);

/* The same, faster, for a model whose tensors have the keys and shapes of a checkpoint that outlives it.
 * Returns false, and does nothing, for any other. */
bool model_index_like(Model *model, const Model *like);

/* Sets `projection` again, for a model whose values were replaced. */
void model_respell_projection(Model *model);

/* The .yaml config that lies beside a model. The text is NULL if there is none, and else to be freed. */
bool model_read_config(const Model *model, char **text, size_t *size, Error *error);

const ModelTensor *model_find(const Model *model, const char *key);

/* The same, or else that tensor in another spelling: with or without a denoiser's prefix, .scale for .weight,
 * or transposed. It need not be one of the model's entries. */
const ModelTensor *model_find_twin(const Model *model, const char *key);

/* The index of the first entry whose key is not before these bytes. */
size_t model_first_from(const Model *model, const char *prefix, size_t length);

/* How many keys start with these bytes, counted up to `most`. */
size_t model_count_from(const Model *model, const char *prefix, size_t length, size_t most);

/* A model without any known names is taken for a denoiser. */
bool model_is_in_denoiser(const Model *model, const ModelTensor *entry);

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
void model_blocks(const Model *model, Family family, Blocks *blocks, int *assigned);

/* "checkpoint", "lora" or "other". */
const char *model_kind_id(ModelKind kind);

/* Fails, saying what the file is instead. */
const Lora *model_as_lora(const Model *model, Error *error);

/* False for a file that cannot be read. */
bool file_is_lora(const char *path);
