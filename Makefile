# `make` builds build/reactord. `make SANITIZE=address,undefined` builds an instrumented copy in a
# directory of its own, and `make WERROR=1` makes warnings errors, as scripts/test does. No target
# installs packages: scripts/run and scripts/test do. The other targets are in mk/.

VERSION := 0.1.0
PREFIX ?= /usr/local
# Debian's python3-* packages serve this interpreter, which may not be the first on PATH.
PYTHON ?= /usr/bin/python3

ifeq ($(origin CC),default)
CC := $(or $(shell scripts/find-compiler),cc)
endif
ifneq ($(shell scripts/find-compiler $(CC)),$(CC))
$(error $(CC) is not GCC 16, clang 22 or later; `scripts/install-packages build` installs one)
endif

comma := ,
PACKAGES := libuv inih libssl libcrypto libnghttp2 libxxhash libcrypt zlib libbrotlienc libbrotlidec libzstd

ifdef SANITIZE
BUILD := build/$(subst $(comma),-,$(SANITIZE))
CFLAGS ?= -O1 -g -fno-omit-frame-pointer
MODE_FLAGS := -fsanitize=$(SANITIZE) -fno-sanitize-recover=all
else
BUILD := build
CFLAGS ?= -O2 -g -flto=auto
MODE_FLAGS := -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=3 -fstack-protector-strong \
	-fstack-clash-protection -fno-plt
endif

# Debian 12 ships llhttp only as C sources, and that version allows request smuggling unless
# llhttp.c itself is compiled in strict mode.
ifeq ($(shell pkg-config --atleast-version=9.2.1 libllhttp && echo found),found)
PACKAGES += libllhttp
else
LLHTTP_SOURCE ?= /usr/share/llhttp
LLHTTP_FLAGS := -isystem $(LLHTTP_SOURCE)/../include/llhttp -DLLHTTP_STRICT_MODE=1
LLHTTP_OBJECTS := $(addprefix $(BUILD)/llhttp/,llhttp.o api.o http.o)
endif

LANGUAGE_FLAGS := -std=c23 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -DREACTORD_VERSION='"$(VERSION)"' \
	-Isrc $(LLHTTP_FLAGS) $(shell pkg-config --cflags $(PACKAGES))
ERRORS := $(if $(WERROR),-Werror)
WARNINGS := -Wall -Wextra $(ERRORS) -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
COMPILE = $(CC) $(LANGUAGE_FLAGS) $(MODE_FLAGS) -fPIE -pthread $(CPPFLAGS) $(CFLAGS)
LINK = $(COMPILE) $(ERRORS) -pie -Wl,-z,relro,-z,now,-z,noexecstack,--as-needed $(LDFLAGS)
LIBRARIES := $(shell pkg-config --libs $(PACKAGES))

SOURCES := $(wildcard src/*/*.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o) $(LLHTTP_OBJECTS)

.DELETE_ON_ERROR:
.PHONY: all clean FORCE
all: $(BUILD)/reactord $(BUILD)/reactord.8 $(BUILD)/reactord.ini.5

$(BUILD)/reactord: $(BUILD)/src/main.o $(OBJECTS)
	$(LINK) -o $@ $^ $(LIBRARIES)

# Rewritten only when the flags differ from the last build's, which then rebuilds every object.
FLAGS_FILE := $(BUILD)/flags
FLAGS := $(strip $(LINK) $(WARNINGS) $(LIBRARIES))
ifneq ($(FLAGS),$(file <$(FLAGS_FILE)))
$(FLAGS_FILE): FORCE
endif
$(FLAGS_FILE):
	@mkdir -p $(@D) && printf '%s\n' '$(subst ','\'',$(FLAGS))' >$@

$(BUILD)/%.o: %.c $(FLAGS_FILE)
	@mkdir -p $(@D)
	$(COMPILE) $(WARNINGS) -MMD -MP -c -o $@ $<

$(BUILD)/llhttp/%.o: $(LLHTTP_SOURCE)/%.c $(FLAGS_FILE)
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

clean:
	rm -rf build

include mk/docs.mk mk/install.mk mk/test.mk mk/fuzz.mk mk/lint.mk

-include $(wildcard $(BUILD)/src/*.d $(BUILD)/*/*/*.d $(BUILD)/tests/*/*/*.d)
