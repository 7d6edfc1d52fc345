/* An inspection as JSON. */
#pragma once

#include "analysis/inspect/inspection.h"

/* It refers to the inspection's strings, so it must be deleted first.  */
cJSON *inspection_to_json(const Inspection *inspection, bool tensors);
