/* Files that are valid, but are not the whole model. */
#pragma once

#include "base/refusal.h"
#include "model/model.h"

/* Refuses one shard of several, a pipeline that lacks a component, and a file with a long run of zeros:
 * download tools reserve the whole size first. Of an ordinary file it reads a few bytes at the end, and if
 * `thorough` some dozens of samples before that. */
bool model_check_whole(const Model *model, bool thorough, Allowed allowed, Error *error);
