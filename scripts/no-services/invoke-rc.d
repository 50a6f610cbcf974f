#!/bin/sh
# Wraps Debian's service tools while scripts/install-packages runs. A new service is
# recorded as disabled, so that a later upgrade leaves it disabled. None is started or restarted.
tool=${0##*/}
PATH=${PATH#*no-services:}

case "$tool $1 $2" in
"update-rc.d "*" defaults") exec update-rc.d "$1" defaults-disabled ;;
"deb-systemd-helper enable "*) shift && exec deb-systemd-helper update-state "$@" ;;
update-rc.d* | deb-systemd-helper*) exec "$tool" "$@" ;;
esac
