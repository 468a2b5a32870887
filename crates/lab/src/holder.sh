#!/bin/sh
# Sets up a host's namespaces and holds them open: holder.sh LAB_DIRECTORY HOST.
# Standard input is a pipe from the lab's maker. If that ends without a word,
# the maker has died, and the host is cleared away.
set -eu
lab=$1 name=$2
home=$lab/$name

hostname "$name"
mount -t sysfs sysfs /sys
mount --bind "$home/etc/hosts" /etc/hosts
[ ! -e /etc/resolv.conf ] || mount --bind "$home/etc/resolv.conf" /etc/resolv.conf
mount --bind "$home/run" /run
mount -t tmpfs --make-shared netns /run/netns
ip link set lo up
echo ready

if read -r _; then
    exec sleep infinity
fi

set +e
for _ in 1 2 3 4 5; do
    for process in /proc/[0-9]*; do
        # shellcheck disable=SC3013 # dash has -ef
        if [ "$process" != "/proc/$$" ] && [ "$process/ns/uts" -ef "/proc/$$/ns/uts" ]; then
            kill -KILL "${process#/proc/}"
        fi
    done
    sleep 0.1
done
umount --lazy /run
rm -rf "$lab"
