/* The methods of `mix`, which takes any number of models. */
#pragma once

#include "graph/node.h"
#include "ops/option.h"

/* One tensor of each model that has a part in it, and of the base. No weight is 0. */
typedef struct {
    const Node *models[MAX_MIXED], *base;
    double weights[MAX_MIXED], density;
    int count;
} MixArgs;

typedef struct {
    Choice choice;
    const Node *(*node)(Graph *graph, const MixArgs *args);
    bool uses_base, uses_weights, uses_density; /* an option that a method does not use is an error */
    bool averages;                              /* only the ratios of its weights count */
} MixMethod;

/* The choices of --method. It ends with a NULL name. */
extern const MixMethod mix_methods[];

/* The options that decide the mixed values. */
extern const Option mix_options[];

/* A mix's options, resolved. */
typedef struct {
    const MixMethod *method;
    int count;                        /* of the models, which the base follows among the inputs */
    const double *weights[MAX_MIXED]; /* for each block; NULL where the method takes none */
    double density;
} MixSettings;

double mix_weight(const MixSettings *mix, int model, int block);

/* Gives the share that each input has in a tensor, if only those that `has` names are mixed. It is exact
 * where the method is linear. False if they cannot be mixed. */
bool mix_shares(const MixSettings *mix, int block, const bool *has, double *shares);

/* From each input's values, which are NULL where it lacks the tensor. */
const Node *mix_node(Graph *graph, const MixSettings *mix, int block, const Node *const *values);
