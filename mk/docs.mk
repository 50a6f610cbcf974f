# The reference pages take their tables from the source. `make docs` brings them up to date.

REFERENCE_PAGES := docs/commands.md docs/configuration.md docs/monitoring.md

$(BUILD)/docgen: $(patsubst %.c,$(BUILD)/%.o,src/cli/commands.c src/stats/metric.c \
	$(wildcard scripts/docgen/*.c src/config/*.c src/base/*.c))
	$(LINK) -o $@ $^ $(LIBRARIES)

$(BUILD)/reactord.8: docs/commands.md $(BUILD)/docgen
	$(BUILD)/docgen reactord 8 'HTTP and TCP server' <$< >$@

$(BUILD)/reactord.ini.5: docs/configuration.md $(BUILD)/docgen
	$(BUILD)/docgen reactord.ini 5 'configuration of reactord' <$< >$@

.PHONY: docs lint-docs
docs: $(BUILD)/docgen
	@for page in $(REFERENCE_PAGES); do $< <$$page >$<.md && cp $<.md $$page || exit; done

lint-docs: $(BUILD)/docgen
	@for page in $(REFERENCE_PAGES); do \
		$< <$$page | diff -u $$page - || { echo "$$page is stale: run make docs"; exit 1; }; \
	done
