# Included by the top Makefile.am.

MODULE_SOURCE_FILES = gpu/module.cu gpu/lane.cuh gpu/kernels.cuh gpu/sort.cuh gpu/cublas.cuh gpu/cufft.cuh \
	src/compute/backend.h src/compute/crossover.h src/compute/element.h src/compute/formula.h src/compute/keys.h \
	src/compute/reduce.h src/base/error.h src/base/library.h src/base/macros.h src/format/dtype.h
CLEANFILES += sdbench-cuda.so

if HAVE_CUDA
module_DATA = sdbench-cuda.so
sdbench-cuda.so: $(MODULE_SOURCE_FILES) Makefile
	$(AM_V_GEN)$(NVCC) -std=c++20 -O2 --fmad=false --threads 0 $(CUDA_GENCODE) -shared -cudart static \
		-Xcompiler -fPIC,-fvisibility=hidden,-Wall,-Wextra -Xlinker --exclude-libs,ALL -Xlinker -rpath,$(CUDA_ROOT)/lib64:$(CUDA_ROOT)/lib -ldl \
		$(NVCC_WERROR) $(NVCCFLAGS) -I$(srcdir)/src -o $@ $(srcdir)/gpu/module.cu
endif
