# Linters. `make tidy/src/main.c` runs clang-tidy on one file.

C_FILES = $(shell find src scripts tests -name '*.[ch]')
TIDY_TARGETS = $(addprefix tidy/,$(filter %.c,$(C_FILES)))
SHELL_SCRIPTS = $(shell grep -rlE '^.!/.*\b(ba)?sh$$' .ci scripts tests)
PYTHON_SCRIPTS = $(shell grep -rlE '^.!/.*python3$$' scripts)

.PHONY: lint lint-style format
lint: lint-style lint-docs
	$(MAKE) --jobs=$(shell nproc) --keep-going --output-sync $(TIDY_TARGETS)

lint-style:
	clang-format-22 --dry-run --Werror $(C_FILES)
	scripts/check-layers
	shellcheck --external-sources $(SHELL_SCRIPTS)
	$(PYTHON) -m flake8 scripts tests $(PYTHON_SCRIPTS)
	$(PYTHON) -m mypy --strict --scripts-are-modules --cache-dir=build/mypy \
		scripts/benchmark $(PYTHON_SCRIPTS)

tidy/%:
	@clang-tidy-22 --quiet $* -- $(LANGUAGE_FLAGS) $(FUSE_FLAGS) -fno-caret-diagnostics

format:
	clang-format-22 -i $(C_FILES)
