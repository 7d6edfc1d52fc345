/* A lazy model, which is what an operation builds. It is a Model like any other, but it has no file: each
 * tensor's value is a node, and its dtype is the one that it would be written in. */
#pragma once

#include "model/model.h"

typedef struct {
    Model
        model; /* until model_node_index(), only its spelling and its file's tensors and metadata are there */
    cJSON *essential; /* more metadata, which a broad --drop-meta does not reach */
    const char *path; /* of an output that the operation names itself; usually NULL */
    bool is_lora;
    bool modelspec_hash;     /* as a LoRA, it wants ModelSpec's hash beside kohya's */
    const char *peft_config; /* for beside an output that is named for PEFT to load; may be NULL */
    bool has_config;         /* the output's .yaml is to be the model's `config_path`, or else absent */
    const Model *like;       /* an input whose tensors it probably has; may be NULL */
    /* Once it is quantised or made for GGUF: what opening its file would give. */
    TensorFile *stored_form;
    ModelSpelling stored_spelling; /* of that, once it is reopened */
    bool indexed;
} ModelNode;

/* Takes over the metadata. `name` stands for its path in messages. */
void model_node_init(ModelNode *node, const char *name, cJSON *metadata);

/* Adds a tensor with the shape of `like`. The name must outlive the model. */
bool model_node_add(ModelNode *node, const char *name, const Tensor *like, Dtype dtype, const Node *value,
                    Error *error);

/* By name. Fails if two have one, as flattening or renaming can bring about. */
bool sort_tensors(Tensor *tensors, size_t count, Error *error);

/* Removes all its tensors. */
void model_node_clear(ModelNode *node);

/* Makes a whole Model of it, once it has all its tensors. Their values may still be replaced. */
bool model_node_index(ModelNode *node, Error *error);

/* The tensor of one of its entries, for replacing its value. */
Tensor *model_node_tensor(ModelNode *node, const ModelTensor *entry);

/* Its tensors as a single file has them, or else the folder that its first input is, sorted by those names.
 * The `order` of each is the index in the model of the tensor that it comes from.
 * Once it has a `stored_form`, they are that one's codes and scales. */
Tensor *model_node_stored_tensors(const ModelNode *node, bool as_folder, Graph *graph, size_t *count,
                                  Allowed allowed, Error *error);

/* For a result that is renamed and then feeds another step: it takes on the spelling that its file would
 * have. */
bool model_node_adopt_names(ModelNode *node, Graph *graph, Allowed allowed, Error *error);

/* Takes its values and its spelling from its `stored_form`, as if that had been written and opened again. */
bool model_node_reopen(ModelNode *node, Family family, Graph *graph, Error *error);

void model_node_free(ModelNode *node);
