#!/bin/sh
# Executes systemd as PID 1 of new namespaces, with a separate root in which the host's files are
# read-only. DIRECTORY is mounted at /test, and contains the only units.
# Usage: unshare ... boot_systemd.sh DIRECTORY
set -eu
directory=$1

mount -t tmpfs -o mode=755 root "$directory/root"
cd "$directory/root"
mkdir -p usr etc proc sys dev run tmp var/tmp var/lib var/log test old
for name in bin sbin lib lib64; do
    ln -s "usr/$name" "$name"
done
mount --bind -o ro /usr usr
mount --bind "$directory" test
cp /etc/passwd /etc/group /etc/ld.so.cache etc
ln -s /test/etc etc/reactord

mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 dev dev
for name in null zero full random urandom tty; do
    touch "dev/$name"
    mount --bind "/dev/$name" "dev/$name"
done
mkdir dev/pts dev/shm
mount -t devpts -o newinstance devpts dev/pts
ln -s pts/ptmx dev/ptmx
touch dev/console
mount --bind "$directory/console.txt" dev/console

pivot_root . old
umount --lazy /old
exec env -i container=test SYSTEMD_UNIT_PATH=/test/units /usr/lib/systemd/systemd \
    --unit=idle.target --log-target=console --show-status=no
