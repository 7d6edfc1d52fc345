/* A tensor file seen as a model: its kind, its family, and one spelling for each tensor's name. Each
 * tensor has a node for its value. A model that an operation builds has the same form, but no file. */
#pragma once

#include "graph/node.h"
#include "lora/lora.h"
#include "model/spelling.h"

typedef enum {
    KIND_CHECKPOINT,
    KIND_LORA,
    KIND_OTHER
} ModelKind;

typedef struct {
    TensorFile file;
    ModelKind kind;
    FamilySet families;
    ModelTensor *entries; /* the canonical tensors, sorted by key */
    size_t count;
    ModelTensor *stored; /* the file's own tensors, each with the key that it belongs to, in that order */
    ModelSpelling spelling;
    const uint32_t *hints;            /* by a key's hash, the entry that probably has it; NULL for a LoRA */
    size_t hint_count;                /* a power of two */
    const char *unsupported_encoding; /* the way that it is quantised, if that cannot be undone */
    const Lora *lora;                 /* NULL for the other kinds */
    const char *config_path;          /* where its .yaml config is, if it has one; may be NULL */
    Graph graph;                      /* for the entries that are not stored as they are */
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

/* For a model that is only to be looked at: makes its entries the tensors as they are stored. The parts of a
 * fused tensor then share its key. */
void model_show_as_stored(Model *model);

/* The .yaml config that lies beside a model. The text is NULL if there is none, and else to be freed. */
bool model_read_config(const Model *model, char **text, size_t *size, Error *error);

const ModelTensor *model_find(const Model *model, const char *key);

/* The same, or else what is probably that tensor in a model whose family does not list it: the name under
 * another prefix, or with .scale for .weight. */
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

/* The same for people, to whom a quantised model is of its quantised type: "BF16", "Q4_K". */
Label model_type_label(const Model *model);

/* Fails, naming the kind, for quantised weights that cannot be decoded. */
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
