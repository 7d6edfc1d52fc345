/* A diffusers folder. A pipeline has an index of its components and a subfolder for each; a lone component
 * has config.json and its weights. tensor_file.c opens the weight files that are chosen here. */
#pragma once

#include "format/layout.h"

#define VARIANT_MARK '@' /* as in DIR@fp16 */
#define V_PREDICTION_MARKER "v_pred"
#define ZERO_SNR_MARKER "ztsnr"

typedef struct FolderComponent {
    const char *name;    /* of its subfolder, and the prefix of its tensors; empty for a lone component */
    const char *weights; /* the name of its one file, or of its shards' index; NULL if it has none */
    bool is_carried;     /* no part of the model, as the safety checker: it is copied, but never read */
} FolderComponent;

typedef struct ModelFolder {
    const char *path;            /* without a variant */
    const char *index;           /* the name of a pipeline's index; NULL for a lone component */
    FolderComponent *components; /* those that are there, by name */
    size_t count;
    const char *missing;   /* the first component whose weights are absent, or NULL */
    const char *scheduler; /* the path of the config that says how it is sampled, or NULL */
    struct stat scheduler_status;
    bool predicts_v, zero_snr; /* which its TensorFile shows as the markers of a single file */
} ModelFolder;

/* Whether the path means such a folder: itself, with a variant, as a pipeline's index, or as a repository in
 * Hugging Face's cache. */
bool is_model_folder(const char *path);
bool is_pipeline_folder(const char *path);

/* The same for a plain folder only. */
bool folder_holds_a_model(const char *folder);
bool is_pipeline_index_name(const char *name);

/* Whether it is named as a component's weights, one of their shards or their index. */
bool is_component_file_name(const char *name);

/* Adds the variants that give other weights than the bare path does. */
void model_folder_variants(const char *path, Lines *variants);

/* Sets the file's `path` and `folder`, and chooses each component's weights. It opens none of them. */
bool model_folder_read(TensorFile *file, const char *path, Error *error);

/* The path of a component's file. */
const char *component_path(const ModelFolder *folder, const FolderComponent *component, const char *name,
                           Arena *arena);

/* Whether two files of a component belong to different variants. */
bool component_files_clash(const char *name, const char *other);

/* Keeps the tensors that the folder has too, in their order, and returns how many those are. */
size_t folder_keep_tensors(const TensorFile *like, Tensor *tensors, size_t count, Lines *warnings);

/* Does that, and gives each its offset in a folder like the other. They are in order of name, and named as
 * the other's are. `config` is the text of the result's .yaml, or NULL. */
bool folder_lay_out(OutputContents *contents, const TensorFile *like, const char *config, Arena *arena,
                    Layout *layout, Lines *warnings, Error *error);
