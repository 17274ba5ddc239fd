#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. It makes a root in memory from the host's /usr and the checkout, both
# read-only under a layer that takes the writes, and hands over to systemd. tests/support/guest/image.py
# supplies /settings, /modules, /dpdk and /skeleton.
set -e
/bin/busybox --install -s /bin
mkdir -p /dev /new /layers
mount -t devtmpfs dev /dev
# shellcheck source=/dev/null
. /settings
for module in /modules/*; do insmod "$module"; done

share() {
    mkdir -p "/layers/$1/lower" "/layers/$1/upper" "/layers/$1/work" "/new$2"
    mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 "$1" "/layers/$1/lower"
    mount -t overlay -o "lowerdir=/layers/$1/lower,upperdir=/layers/$1/upper,workdir=/layers/$1/work" \
        "$1" "/new$2"
}

mount -t tmpfs layers /layers
mount -t tmpfs -o mode=755 root /new
mkdir -m 1777 /new/tmp
share usr /usr
share checkout "${CHECKOUT:?}"
cp -a /skeleton/. /new
for name in bin sbin lib lib64; do ln -s "usr/$name" "/new/$name"; done
mkdir -p /new/dev /new/proc /new/sys /new/run /new/root /new/var/tmp
share modules /usr/lib/modules
cp -a /dpdk /new/usr/local
cp /bin/busybox /new/root

# Of what systemd starts by itself, all but the journal is slow to emulate and has nothing to do.
units=/new/usr/lib/systemd/system
rm -rf "$units-generators" "$units"/sysinit.target.wants/* "$units"/sockets.target.wants/*
ln -s ../systemd-journald.service "$units/sysinit.target.wants"

umount /dev
exec switch_root /new /usr/lib/systemd/systemd
