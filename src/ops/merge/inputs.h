/* What a merge asks of its inputs. A comparison asks the same. */
#pragma once

#include "model/model.h"

/* Fails for a LoRA, and for quantised weights that cannot be read. */
bool merge_check_input(const Model *model, Error *error);

/* Fails unless the entries, some of which may be NULL, have one shape or are first convolutions that fit. */
bool merge_check_shapes(const Model *const *models, const ModelTensor *const *entries, int count,
                        Error *error);
