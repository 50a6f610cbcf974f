# Tests. `make suite` runs them against one build; TESTS picks pytest's files and options.

TESTS ?= tests --numprocesses=4 --dist=loadfile
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*/test_*.c))
TEST_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(filter-out tests/unit/% tests/fuzz/%, \
	$(wildcard tests/*/*.c)))
FUSE_FLAGS = $(patsubst -I%,-isystem %,$(shell pkg-config --cflags fuse3))

.PHONY: test suite unit test-programs check-cycles
test:
	$(MAKE) suite
	$(MAKE) check-cycles suite SANITIZE=address,undefined
	$(MAKE) fuzz-brief

suite: all unit test-programs
	PATH="$(CURDIR)/build/node/bin:$$PATH" REACTORD=$(BUILD)/reactord $(PYTHON) -m pytest -q $(TESTS)

unit: $(UNIT_TESTS)
	@for test in $^; do \
		$$test >$$test.log 2>&1 || { cat $$test.log; exit 1; }; \
		echo "$$test: $$(grep -c ' OK ]' $$test.log) passed"; \
	done

test-programs: $(TEST_PROGRAMS)

# `make test` runs this on the sanitized build, since nm reads LTO objects only with a plugin.
check-cycles: $(SOURCES:%.c=$(BUILD)/%.o)
	scripts/check-cycles $^

# Workers run as another user, so the .gcda files are created beforehand, world-writable.
COVERED := BUILD=build/coverage CFLAGS='-Og --coverage -fprofile-update=atomic'

.PHONY: coverage
coverage:
	$(MAKE) $(COVERED) all
	for object in build/coverage/src/*.o build/coverage/*/*/*.o build/coverage/llhttp/*.o; do \
		install -m 666 /dev/null $${object%.o}.gcda; \
	done
	$(MAKE) $(COVERED) suite
	gcovr --filter src/ --print-summary --fail-under-line 90 build/coverage

# From an archive, a unit test links only the objects that it uses.
$(BUILD)/reactord.a: $(OBJECTS)
	rm -f $@ && $(AR) rcs $@ $^

$(UNIT_TESTS): %: %.o $(BUILD)/reactord.a
	$(LINK) -o $@ $^ $(LIBRARIES) -lcmocka

$(BUILD)/tests/faults/injector: PROGRAM_FLAGS := -shared -fPIC
$(TEST_PROGRAMS): $(BUILD)/%: %.c $(FLAGS_FILE)
	@mkdir -p $(@D)
	$(CC) $(LANGUAGE_FLAGS) $(FUSE_FLAGS) $(WARNINGS) -O2 -pthread $(PROGRAM_FLAGS) -o $@ $< \
		-Wl,--as-needed $(shell pkg-config --silence-errors --libs fuse3)
