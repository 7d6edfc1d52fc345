/* Everything that is found out about one file, for the command line and the workbench to show. */
#pragma once

#include "format/hashes.h"
#include "model/card.h"
#include "model/model.h"
#include "model/triggers.h"
#include "ops/lora/strength.h"
#include "ops/survey/spread.h"
#include "ops/thin/uncertainty.h"

/* It must not be moved while it is open. */
typedef struct {
    Model model;
    Triggers triggers;
    Lines warnings; /* each starts with the path */
    bool hashed;
    FileHashes hashes;
    Strength strength;       /* empty until it is measured */
    Spreads spreads;         /* likewise */
    Uncertainty uncertainty; /* likewise */
} Inspection;

/* Reads the header. After a failure there is nothing to close. */
bool inspection_open(Inspection *inspection, const char *path, size_t trigger_limit, Error *error);
void inspection_close(Inspection *inspection);

/* These read the weights. */
bool inspection_hash(Inspection *inspection, Error *error);
bool inspection_measure(Inspection *inspection, const Effort *effort, Error *error);
bool inspection_describe_tensors(Inspection *inspection, const Effort *effort, Error *error);
