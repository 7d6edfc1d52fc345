/* What the kernels need to know of each encoding. */
#pragma once

#include "compute/backend.h"

/* `codebook` is the 16 values of NF4 or W4A8, and else NULL. */
Codec codec_of(const Encoding *encoding, const float *codebook);
