# Installing. A PREFIX other than /usr and /usr/local keeps its config and logs inside itself.

SYSTEM_ROOT := $(filter-out /usr /usr/local,$(PREFIX:%/=%))
SYSCONFDIR ?= $(SYSTEM_ROOT)/etc
LOCALSTATEDIR ?= $(SYSTEM_ROOT)/var
RUNSTATEDIR ?= $(SYSTEM_ROOT)/run
UNITDIR ?= $(PREFIX)/lib/systemd/system
SHARE = $(DESTDIR)$(PREFIX)/share
UNITS := reactord.service reactord.socket

# $(call relocate,SOURCE,TARGET) installs a file that is written for the Debian package's paths.
relocate = sed -E -e 's,(^|[ =!+-])/usr/(bin|share)/reactord,\1$(PREFIX)/\2/reactord,g' \
	-e 's,(^|[ =])/etc/reactord,\1$(SYSCONFDIR)/reactord,g' \
	-e 's,(^|[ =])/var/log/reactord,\1$(LOCALSTATEDIR)/log/reactord,g' \
	-e 's,(^|[ =])/run/reactord,\1$(RUNSTATEDIR)/reactord,g' \
	$(if $(SYSTEM_ROOT),-e '/^ProtectSystem=/aReadWritePaths=$(LOCALSTATEDIR) $(RUNSTATEDIR)') \
	$1 | install -D -m 644 /dev/stdin $2

# Files that the user may edit, below SYSCONFDIR. Each is installed only if it is missing, and
# removed only if it still equals its copy in share/reactord/defaults.
EDITABLE := reactord/reactord.ini logrotate.d/reactord

.PHONY: install uninstall deb
install: all conf/logrotate $(UNITS:%=systemd/%)
	install -D -m 755 -t "$(DESTDIR)$(PREFIX)/bin" $(BUILD)/reactord
	install -D -m 644 -t "$(SHARE)/man/man8" $(BUILD)/reactord.8
	install -D -m 644 -t "$(SHARE)/man/man5" $(BUILD)/reactord.ini.5
	install -D -m 644 -t "$(SHARE)/reactord/welcome" conf/welcome/*
	install -D -m 644 -t "$(SHARE)/doc/reactord" $(wildcard *.md) docs/*.md
	for unit in $(UNITS); do \
		$(call relocate,systemd/$$unit,"$(DESTDIR)$(UNITDIR)/$$unit") || exit; \
	done
	$(call relocate,conf/installed.ini,"$(SHARE)/reactord/defaults/reactord/reactord.ini")
	$(call relocate,conf/logrotate,"$(SHARE)/reactord/defaults/logrotate.d/reactord")
	ln -sfn "$(SYSCONFDIR)/reactord/reactord.ini" "$(SHARE)/reactord/default-config"
	for file in $(EDITABLE); do \
		target="$(DESTDIR)$(SYSCONFDIR)/$$file"; \
		[ -e "$$target" ] || [ -L "$$target" ] || \
			install -D -m 644 "$(SHARE)/reactord/defaults/$$file" "$$target" || exit; \
	done
	logs="$(DESTDIR)$(LOCALSTATEDIR)/log/reactord"; [ -d "$$logs" ] || install -d -m 750 "$$logs"
	$(if $(SYSTEM_ROOT),mkdir -p -m 755 "$(DESTDIR)$(RUNSTATEDIR)")
	@echo "Installed. Start it with: $(PREFIX)/bin/reactord"

uninstall:
	for file in $(EDITABLE); do \
		target="$(DESTDIR)$(SYSCONFDIR)/$$file"; \
		if cmp -s "$(SHARE)/reactord/defaults/$$file" "$$target"; then rm "$$target"; \
		elif [ -e "$$target" ]; then echo "Keeping $$target, which has been edited."; fi; \
	done
	rm -f "$(DESTDIR)$(PREFIX)/bin/reactord" $(UNITS:%="$(DESTDIR)$(UNITDIR)/%") \
		"$(SHARE)/man/man8/reactord.8" "$(SHARE)/man/man5/reactord.ini.5" \
		"$(SHARE)/reactord/default-config" \
		$(patsubst conf/%,"$(SHARE)/reactord/%",$(wildcard conf/welcome/*))
	rm -rf "$(SHARE)/reactord/defaults" "$(SHARE)/doc/reactord"
	for directory in "$(SHARE)/reactord/welcome" "$(SHARE)/reactord" \
		"$(DESTDIR)$(SYSCONFDIR)/reactord" "$(DESTDIR)$(LOCALSTATEDIR)/log/reactord"; do \
		rmdir "$$directory" 2>/dev/null || true; \
	done

deb: all
	rm -rf $(BUILD)/deb
	$(MAKE) install DESTDIR=$(BUILD)/deb/root PREFIX=/usr >/dev/null
	scripts/deb/build $(BUILD)/deb $(VERSION)
