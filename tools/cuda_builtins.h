/* What nvcc knows without being told, so that clang-tidy can read CUDA code as plain C++. */
#pragma once

#include <cuda_runtime.h>
#include <device_launch_parameters.h>
#include <math.h>

unsigned atomicAdd(unsigned *sum, unsigned more);
unsigned long long atomicAdd(unsigned long long *sum, unsigned long long more);
unsigned atomicMax(unsigned *most, unsigned value);
unsigned atomicOr(unsigned *bits, unsigned more);
void sincospif(float half_turns, float *sine, float *cosine);
unsigned __float_as_uint(float value);

void __syncthreads();
int __syncthreads_and(int vote), __syncthreads_or(int vote), __syncthreads_count(int vote);
unsigned __ballot_sync(unsigned mask, int vote), __match_any_sync(unsigned mask, unsigned value);
unsigned __shfl_sync(unsigned mask, unsigned value, int lane, int width = 32);
unsigned __shfl_up_sync(unsigned mask, unsigned value, unsigned by, int width = 32);
unsigned __shfl_down_sync(unsigned mask, unsigned value, unsigned by, int width = 32);
unsigned __shfl_xor_sync(unsigned mask, unsigned value, int bits, int width = 32);
