/* How a file spells a model's tensors. Operations see one spelling, the canonical one: native names, fused
 * layers, and the prefixes of a full checkpoint. respell.c turns a file's tensors into that, and
 * write_back.c turns a result's into a file's. */
#pragma once

#include "base/refusal.h"
#include "family/blocks.h"
#include "family/name_map.h"
#include "format/tensor_file.h"
#include "graph/node.h"

/* What a stored tensor holds of a canonical one. */
typedef struct {
    const char *key, *name;
    const Tensor *stored; /* NULL for a name that no file has given */
    Arrangement arrangement;
    bool native;        /* the name is */
    bool listed;        /* by the family */
    unsigned head_rows; /* if not 0, its rows go [head][query, key, value][head_rows] */
} Piece;

static inline bool piece_is_as_stored(const Piece *piece)
{
    return arrangement_is_same(&piece->arrangement) && !piece->head_rows;
}

/* How a file spells one network. */
typedef struct {
    const Component *component;
    const char *prefix;
    bool in_diffusers;
    const Piece *pieces; /* the whole file's, by key; none if its names are the keys */
    size_t piece_count;
} NetworkSpelling;

/* The names of an output that is a single file. */
typedef enum {
    NAMES_AS_READ,
    NAMES_NATIVE,
    NAMES_DIFFUSERS
} FileNames;

enum {
    MAX_NETWORKS = 12
};

/* A value that points into the models that it comes from. A zeroed one writes each tensor under its key. */
typedef struct ModelSpelling {
    Family family;
    NetworkSpelling networks[MAX_NETWORKS];
    size_t count;
    FileNames names;
    bool from_folder;
    bool names_chosen;                     /* by the user */
    const struct ModelSpelling *of_folder; /* for an output that is a folder, if this one no longer tells */
} ModelSpelling;

/* respell.c. Finds each stored tensor's key, and returns the pieces in the order of the keys. */
Piece *spelling_read(ModelSpelling *spelling, TensorFile *file, Family family, size_t *count);

/* Makes one entry of all the pieces of each key, once the stored tensors have their values. Returns how many
 * entries there are. */
size_t spelling_join(const Piece *pieces, size_t count, Graph *graph, ModelTensor *entries);

/* A tensor that a file holds twice has a key of its own for the second. Returns the length of the first's. */
size_t spelling_original_length(const char *key);

/* Whether the key is that of a part that could not be joined with the others, or turned round. */
bool spelling_is_loose(const char *key);

/* write_back.c. For a result that takes a tensor from another model, which its first input lacks. */
void spelling_add_network(ModelSpelling *spelling, const ModelSpelling *other, const char *key);

/* Of its denoiser. */
bool spelling_is_diffusers(const ModelSpelling *spelling);

/* The pieces that a key was read from, or NULL if it was stored under the key itself, or not at all. */
const Piece *spelling_pieces(const ModelSpelling *spelling, const char *key, size_t *count);

/* The name of a key's first piece as it was read; the key itself if it had no other. */
const char *spelling_name(const ModelSpelling *spelling, const char *key, Arena *arena);

/* diffusers' names for what a stored tensor holds, with their folders. `entry` is one of a model's `stored`.
 */
bool spelling_diffusers_name(const ModelSpelling *spelling, const ModelTensor *entry, int nth,
                             MappedName *mapped);

/* Whether a single file of these tensors leaves out the denoiser's prefix. A folder's denoiser on its own
 * does, like the published ones, since diffusers' loader of single files does not always strip it. */
bool spelling_drops_prefix(const ModelSpelling *spelling, const Tensor *tensors, size_t count);

typedef struct {
    const ModelSpelling *spelling;
    bool as_folder; /* named as the TensorFile of the folder that was read has them */
    Graph *graph;   /* holds the result */
    Allowed allowed;
} WriteBack;

/* From canonical tensors, in any order, to the stored ones, sorted by name. The `order` of each is the index
 * of the tensor that it comes from. NULL after a failure. */
Tensor *spelling_write_back(const WriteBack *how, const Tensor *tensors, size_t *count, Error *error);
