/* One module of a LoRA: the tensors that together change one layer by Δ. */
#pragma once

#include "base/error.h"
#include "family/name_map.h"

/* Δ is made of one or two terms, each a whole matrix or a product: left · right, with a Tucker core between
 * them in some convolutions. */
typedef enum {
    LORA_PLAIN, /* the first term */
    LORA_LOHA,  /* the two terms, element by element */
    LORA_LOKR,  /* their Kronecker product */
    LORA_FULL,
    LORA_NORM,
    LORA_IA3, /* the base weight, with its rows or columns multiplied by the first term */
    LORA_OFT, /* this and what follows are named, but not understood */
    LORA_GLORA,
    LORA_PEFT_IA3,
    LORA_REPLACEMENT,
    LORA_UNKNOWN,
} LoraType;

/* The weights come first, up to ROLE_UP_BIAS, and each term's four are in the same order. */
typedef enum {
    ROLE_WHOLE,
    ROLE_LEFT,  /* up */
    ROLE_RIGHT, /* down */
    ROLE_CORE,
    ROLE_SECOND_WHOLE,
    ROLE_SECOND_LEFT,
    ROLE_SECOND_RIGHT,
    ROLE_SECOND_CORE,
    ROLE_BIAS,    /* added to the layer's */
    ROLE_UP_BIAS, /* the same, but scaled like Δ by some loaders */
    ROLE_ALPHA,
    ROLE_SCALE,     /* replaces alpha / rank */
    ROLE_SCALAR,    /* multiplies Δ */
    ROLE_MAGNITUDE, /* makes it DoRA */
    ROLE_ON_INPUT,
    ROLE_OTHER, /* a module may have several, and keeps none of them in `tensors` */
} Role;

/* The convention that a module's suffixes follow. */
typedef enum {
    SPELLING_KOHYA,
    SPELLING_PEFT,
    SPELLING_DIFFUSERS,
    SPELLING_XLABS,
    SPELLING_INDEXED, /* unet:N:up */
} Spelling;

/* The key of a checkpoint's weight, and how a module's Δ lies in it. A module that fuses several weights has
 * a list of them. */
typedef struct ModuleLayer {
    const char *key;
    Arrangement arrangement;
    unsigned
        head_rows; /* if not 0, Δ has query, key and value for each head in turn, with this many rows each */
    const struct ModuleLayer *next;
} ModuleLayer;

typedef struct {
    const char *name; /* the keys without their suffixes */
    LoraType type;
    Spelling spelling;
    const Tensor *tensors[ROLE_OTHER];
    const char *problem; /* why its tensors make no Δ; NULL if they do */

    uint64_t rank;          /* 0 where nothing is factorised, and then alpha is ignored */
    uint64_t rows, columns; /* of Δ, with a convolution's kernel among the columns; 0 if unknown */
    bool kernel;            /* larger than 1x1 */
    double alpha;           /* as stored, in a tensor or PEFT's settings; NaN if nowhere */
    double scale, scalar;   /* Δ is the terms times both; `scale` is usually alpha / rank */

    const char *target; /* the checkpoint's name for the weight that it changes; NULL if unknown */
    ModuleLayer layer;  /* its key is the target */
    Part part;
    int block; /* may be NO_BLOCK */
} LoraModule;

typedef struct {
    const Tensor *whole, *left, *right, *core;
    bool left_transposed;
    uint64_t rows, columns, rank;
} LoraTerm;

int lora_term_count(const LoraModule *module);

/* Only for a module without a problem. */
LoraTerm lora_term(const LoraModule *module, int index);

/* Sets the rank and size from the tensors' shapes, or says what is missing or disagrees. */
bool lora_module_measure(LoraModule *module, Error *error);

bool lora_is_understood(const LoraModule *module);
bool lora_needs_base(const LoraModule *module);

/* These tell LoCon and DoRA apart from what they are built on. */
const char *lora_type_id(const LoraModule *module);    /* "locon", for JSON */
const char *lora_type_label(const LoraModule *module); /* "LoCon", for people */

/* The first row of the target that Δ covers. False unless the target is fused. */
bool lora_first_row(const LoraModule *module, uint64_t *row);

/* Whether the halves of a weight of this size change places. */
bool arrangement_swaps(Arrangement arrangement, uint64_t rows, uint64_t columns);

/* Whether a trainer would learn it; and whether it is an up or a down. */
bool role_is_trained(Role role);
bool role_is_factor(Role role);
