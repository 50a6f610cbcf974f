# Fuzzing. One program contains every fuzzer, and each has a directory in tests/fuzz/corpus. `make
# fuzz` saves new corpus entries and failing inputs in build/fuzz.

FUZZERS ?= $(notdir $(wildcard tests/fuzz/corpus/*))
FUZZ_SECONDS ?= 60
FUZZ_RUN = FUZZER=$$name build/fuzz/fuzzer -max_len=2048 -timeout=60 -artifact_prefix=build/fuzz/$$name-

.PHONY: fuzzer fuzz fuzz-brief
fuzzer:
	$(MAKE) CC=clang-22 SANITIZE=fuzzer-no-link,address,undefined BUILD=build/fuzz build/fuzz/fuzzer

fuzz: fuzzer
	@for name in $(FUZZERS); do \
		dictionary=tests/fuzz/$$name.dict; [ -e $$dictionary ] || \
			dictionary=tests/fuzz/http.dict; \
		mkdir -p build/fuzz/corpus/$$name && \
		$(FUZZ_RUN) -max_total_time=$(FUZZ_SECONDS) -dict=$$dictionary -entropic_scale_per_exec_time=1 \
			build/fuzz/corpus/$$name tests/fuzz/corpus/$$name || exit; \
	done

# Only the corpus, but split in many ways: mutation would not do the same on every machine.
fuzz-brief: fuzzer
	@for name in $(FUZZERS); do \
		log=build/fuzz/$$name.log; \
		FUZZ_ROUNDS=40 $(FUZZ_RUN) tests/fuzz/corpus/$$name/* >$$log 2>&1 || { cat $$log; exit 1; }; \
		echo "fuzzer $$name: $$(grep -c ^Executed $$log) inputs passed"; \
	done

# The oracles are not instrumented, so that only coverage of the daemon guides a fuzzer.
$(BUILD)/tests/fuzz/support/%.o: private MODE_FLAGS += -fno-sanitize=fuzzer-no-link
$(BUILD)/fuzzer: $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/fuzz/*.c tests/fuzz/*/*.c)) $(OBJECTS)
	$(LINK) -fsanitize=fuzzer -Wl,--wrap=uv_queue_work,--wrap=log_writer_add_line -o $@ $^ $(LIBRARIES)
