/* --vae: taking the whole VAE from one model. */
#pragma once

#include "ops/step.h"

/* Once the step has its blocks. `*vae` is the model that supplies the VAE, or NULL if it is treated like the
 * other tensors. */
bool vae_choose(Step *step, const Model **vae, Error *error);

/* Adds that VAE to the step's result, which has none, in the first operand's names and dtypes. */
bool vae_add(Step *step, const Model *vae, Error *error);
