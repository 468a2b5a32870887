#!/bin/sh
# boot.sh DIRECTORY CGROUP: runs systemd as PID 1 of new namespaces, with no network and none of this machine's units.
# DIRECTORY/run becomes its /run. Packages installed inside go to an overlay of /usr, which ends with it.
set -eu
directory=$1 cgroup=$2
if [ $$ != 1 ]; then
  mkdir "$cgroup"
  echo $$ >"$cgroup/cgroup.procs"
  exec setpriv --pdeathsig KILL unshare --pid --mount --net --uts --ipc --cgroup --fork --kill-child sh "$0" "$@"
fi

umask 022
mkdir -p "$directory/root" "$directory/run"
mount -t tmpfs -o mode=755 root "$directory/root"
cd "$directory/root"
mkdir -p usr etc/units etc/systemd etc/openvswitch etc/ssl dev proc sys run tmp root .upper .work
mkdir -p var/lib/dpkg/info var/lib/dpkg/updates var/lib/openvswitch var/log/openvswitch var/tmp
ln -s usr/bin usr/sbin usr/lib usr/lib64 .
ln -s /run var/run
mount -t overlay -o "lowerdir=/usr,upperdir=$PWD/.upper,workdir=$PWD/.work" usr usr
mount --bind "$directory/run" run
mount -t tmpfs -o mode=755 dev dev
mkdir dev/net dev/shm dev/pts
chmod 1777 dev/shm tmp var/tmp
for device in null zero full random urandom tty net/tun; do cp -a "/dev/$device" "dev/$device"; done
mount -t devpts devpts dev/pts
ln -s pts/ptmx dev/ptmx
mount -t proc proc proc
mount --bind proc/sys proc/sys
mount --bind proc/sys/net proc/sys/net
mount -o remount,bind,ro proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
cp -a /etc/alternatives /etc/ld.so.cache /etc/login.defs etc/
cp -a /etc/ssl/certs etc/ssl/
cp /var/lib/dpkg/status var/lib/dpkg/
ip link set lo up
hostname machine

printf '%s\n' root:x:0:0::/root:/bin/sh messagebus:x:100:100::/:/bin/false nobody:x:65534:65534::/:/bin/false >etc/passwd
printf '%s\n' root:x:0: dip:x:30: messagebus:x:100: nogroup:x:65534: >etc/group
echo '127.0.0.1 localhost machine' >etc/hosts
systemd-id128 new >etc/machine-id
printf '%s\n' '[Journal]' ReadKMsg=no Audit= RateLimitBurst=0 >etc/systemd/journald.conf

unit() {
  name=$1
  shift
  printf '%s\n' '[Unit]' DefaultDependencies=no "$@" >"etc/units/$name"
}
unit sysinit.target
unit basic.target
unit test.target 'Wants=dbus.service systemd-journald.service'
unit dbus.socket '[Socket]' ListenStream=/run/dbus/system_bus_socket
unit dbus.service Requires=dbus.socket StartLimitIntervalSec=0 '[Service]' Type=notify \
  'ExecStart=/usr/bin/dbus-daemon --system --address=systemd: --nofork --nopidfile --systemd-activation'
unit systemd-journald.socket '[Socket]' ListenStream=/run/systemd/journal/stdout PassCredentials=yes \
  ListenDatagram=/run/systemd/journal/socket
unit systemd-journald.service Requires=systemd-journald.socket After=systemd-journald.socket \
  '[Service]' Type=notify StandardOutput=null ExecStart=/usr/lib/systemd/systemd-journald
ln -s /run/systemd/journal/dev-log dev/log

# Debian's own units, but for the start script of ovs-vswitchd, which insists on the kernel module.
cp /lib/systemd/system/openvswitch-switch.service /lib/systemd/system/ovsdb-server.service \
  /lib/systemd/system/ovs-vswitchd.service etc/units/
mkdir etc/units/ovs-vswitchd.service.d
printf '%s\n' '[Unit]' StartLimitIntervalSec=0 '[Service]' ExecStart= \
  'ExecStart=/usr/sbin/ovs-vswitchd --pidfile --detach --log-file --disable-system' \
  >etc/units/ovs-vswitchd.service.d/userspace.conf

pivot_root . tmp
umount -l /tmp
mount --make-rshared /
exec env -i container=test SYSTEMD_UNIT_PATH=/etc/units:/run/systemd/transient SYSTEMD_GENERATOR_PATH=/none \
  setpriv --bounding-set -sys_module,-sys_time,-sys_rawio,-audit_control,-audit_read \
  /usr/lib/systemd/systemd --unit=test.target --log-target=journal
