/* An inspection as JSON. */
#pragma once

#include "ops/inspect/inspection.h"

/* It refers to the inspection's strings, so it must be deleted first. NULL when memory runs out. */
cJSON *inspection_to_json(const Inspection *inspection, bool tensors);
