#pragma once

#include "ops/option.h"

extern const Option meh_options[];
