# Included by the top Makefile.am.

if HAVE_CMOCKA
check_PROGRAMS = tests/unit/test_kernels tests/unit/test_ranks tests/unit/test_sliders tests/unit/test_stream \
	tests/unit/test_text
LDADD += $(CMOCKA_LIBS)
endif

PYTHON_WITH_PEERS = $(PYTHON)
# More than two cores would suggest, since many tests wait on a terminal.
PYTEST_JOBS = 3
check_DATA = tests/simulated-cuda.so tests/stale-module.so tests/faults.so tests/no-memory.so
CLEANFILES += $(check_DATA)
EXTRA_DIST += tests/installcheck tests/unit/devices.h tests/unit/unit.h tests/fake_cuda tests/e2e tests/peers tests/bench

# The real module's source, compiled as C++ against a stand-in runtime.
tests/simulated-cuda.so: $(MODULE_SOURCE_FILES) tests/fake_cuda/cuda_runtime.h tests/fake_cuda/cublas_v2.h \
		tests/fake_cuda/cufft.h tests/fake_cuda/loader.h
	$(AM_V_GEN)$(MKDIR_P) tests && $(CXX) -std=c++20 $(CXXFLAGS) -ffp-contract=off $(WARNINGS) -shared -fPIC \
		-I$(srcdir)/src -I$(srcdir)/tests/fake_cuda -o $@ -x c++ $(srcdir)/gpu/module.cu

TEST_LIBRARY = $(MKDIR_P) tests && $(CC) $(AM_CPPFLAGS) $(AM_CFLAGS) -O2 -shared -fPIC -o $@

tests/stale-module.so: tests/fake_cuda/stale_module.c src/compute/backend.h
	$(AM_V_GEN)$(TEST_LIBRARY) $(srcdir)/tests/fake_cuda/stale_module.c

tests/faults.so: tests/e2e/faults.c
	$(AM_V_GEN)$(TEST_LIBRARY) $(srcdir)/tests/e2e/faults.c

tests/no-memory.so: tests/e2e/no_memory.c
	$(AM_V_GEN)$(TEST_LIBRARY) $(srcdir)/tests/e2e/no_memory.c

# Not automake's TESTS, which would hide in logs that the GPU cases were skipped.
check-unit: all $(check_PROGRAMS) $(check_DATA)
	@test -n "$(check_PROGRAMS)" || { echo "The unit tests need cmocka; install it and configure again."; exit 1; }
	@for program in $(check_PROGRAMS); do ./$$program || exit 1; done

check-e2e: all $(check_DATA)
	SDBENCH='$(abs_builddir)/sdbench' '$(PYTHON)' -B -m pytest -n $(PYTEST_JOBS) $(srcdir)/tests/e2e $(PYTEST_FLAGS)

# PYTHON_WITH_PEERS names a Python with pytest, torch, diffusers and sd-meh.
check-peers: all
	SDBENCH='$(abs_builddir)/sdbench' '$(PYTHON_WITH_PEERS)' -B -m pytest $(srcdir)/tests/peers $(PYTEST_FLAGS)

check-local:
	@$(MAKE) $(AM_MAKEFLAGS) check-unit
	@$(MAKE) $(AM_MAKEFLAGS) check-e2e

installcheck-local:
	$(srcdir)/tests/installcheck "$(DESTDIR)$(bindir)" "$(DESTDIR)$(mandir)" "$(DESTDIR)$(completiondir)" \
		$(if $(module_DATA),"$(DESTDIR)$(moduledir)")

bench: all
	'$(PYTHON)' -B $(srcdir)/tests/bench/bench.py ./sdbench $(BENCH_FLAGS)

lint: config.h module_dir.h
	cd $(srcdir) && PYTHON='$(PYTHON)' tools/lint '$(abs_builddir)' -D_GNU_SOURCE -DNCURSES_NOMACROS $(ENGINE_CFLAGS) $(CURSES_CFLAGS)

.PHONY: check-unit check-e2e check-peers bench lint
