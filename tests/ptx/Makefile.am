# Included by the top Makefile.am. The module, and the runtime's own tests, on the runtime that executes PTX.

EXTRA_DIST += tests/ptx

if HAVE_CUDA
PTX_RUNTIME_FILES = tests/ptx/blocks.c tests/ptx/libraries.c tests/ptx/memory.c tests/ptx/runtime.c \
	tests/ptx/switches.c src/compute/blas.c src/base/error.c
PTX_ARCH_FLAGS = -arch=compute_$(CUDA_PTX_ARCH)
PTX_CC = $(MKDIR_P) $(@D) && $(CC) -D_GNU_SOURCE -I$(srcdir)/src -I$(srcdir)/tests/ptx -fPIC
PTX_LINK = $(CXX) -pthread -Wl,--wrap=dlopen,-Bsymbolic,-z,defs -o $@ $^ -l:libfftw3f_threads.so.3 -l:libfftw3f.so.3 -ldl

check_DATA += tests/ptx/threads-test

tests/ptx/runtime.o: $(PTX_RUNTIME_FILES) tests/ptx/kernel.h tests/ptx/runtime.h Makefile
	$(AM_V_CC)$(PTX_CC) $(AM_CFLAGS) -O2 -g -isystem $(CUDA_INCLUDE) -DPTX_ARCH=$(CUDA_PTX_ARCH) -r -o $@ $(filter %.c,$^)

# With the module's own flags, for the architecture whose PTX the module carries.
tests/ptx/module.ptx: $(MODULE_SOURCE_FILES) Makefile
	$(AM_V_GEN)$(NVCC_COMPILE) $(PTX_ARCH_FLAGS) -I$(srcdir)/src -ptx $(srcdir)/gpu/module.cu

# A fault that only a GPU's arithmetic shows: the sign of a NaN gets into a number.
tests/ptx/planted.ptx: $(MODULE_SOURCE_FILES) Makefile
	@$(MKDIR_P) tests/ptx/planted/compute && sed 's/picked(isnan(direction), direction, \(.*\));/\1;/' \
		$(srcdir)/src/compute/formula.h > tests/ptx/planted/compute/formula.h
	$(AM_V_GEN)$(NVCC_COMPILE) $(PTX_ARCH_FLAGS) -Itests/ptx/planted -I$(srcdir)/src -ptx $(srcdir)/gpu/module.cu

tests/ptx/%-test.o tests/ptx/%-test.ptx: tests/ptx/%_test.cu Makefile
	$(AM_V_GEN)$(MKDIR_P) tests/ptx/$*.kept && $(NVCC) -std=c++20 -O2 --fmad=false $(NVCC_WERROR) $(NVCCFLAGS) \
		$(PTX_ARCH_FLAGS) --keep --keep-dir tests/ptx/$*.kept -c -o tests/ptx/$*-test.o $< && \
		cp tests/ptx/$*.kept/$*_test.ptx tests/ptx/$*-test.ptx

# Signed sums wrap, memory has no type, and nothing is fused but what the PTX fuses.
tests/ptx/%.kernels.o: tests/ptx/%.ptx tests/ptx/translate.py tests/ptx/instructions.py tests/ptx/kernel.h
	$(AM_V_GEN)'$(PYTHON)' -B $(srcdir)/tests/ptx/translate.py $< tests/ptx/$*.kernels.c && \
		$(PTX_CC) -O1 -Wno-overflow -fwrapv -fno-strict-aliasing -ffp-contract=off -fno-math-errno -c -o $@ tests/ptx/$*.kernels.c

tests/simulated-cuda.so: gpu/module.o tests/ptx/module.kernels.o tests/ptx/runtime.o
	$(AM_V_CXXLD)$(PTX_LINK) -shared

tests/ptx/planted.so: gpu/module.o tests/ptx/planted.kernels.o tests/ptx/runtime.o
	$(AM_V_CXXLD)$(PTX_LINK) -shared

tests/ptx/%-test: tests/ptx/%-test.o tests/ptx/%-test.kernels.o tests/ptx/runtime.o
	$(AM_V_CXXLD)$(PTX_LINK)

.SECONDARY: $(foreach name,threads cub,$(addprefix tests/ptx/$(name)-test,.o .ptx .kernels.o)) \
	tests/ptx/module.kernels.o tests/ptx/planted.kernels.o

# CUB takes long to compile, so `make check` leaves it out.
check-cub: tests/ptx/cub-test
	PTX_RANDOM_ORDER=1 tests/ptx/cub-test

check-gpu-planted: all tests/ptx/planted.so
	@$(srcdir)/tests/check-gpu ./sdbench tests/ptx/planted.so --planted
endif

# In a build inside the source tree, the sources lie in the same folder.
clean-ptx:
	rm -rf $(addprefix tests/ptx/,*.o *.so *.ptx *.kernels.c *-test *.kept planted)

.PHONY: check-cub check-gpu-planted clean-ptx
