#!/bin/bash
# Builds the guest in the working directory: image.sh INIT LEASE NC, each the text of one of its scripts.
# It is Debian's cloud kernel, and a RAM disk of this machine's programs. Its disk is blank; Nova only wants one.
set -euo pipefail
umask 022

package=$(LC_ALL=C apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2; exit }')
apt-get -qq -o APT::Sandbox::User=root download "${package:?this needs Debian on x86-64, after apt-get update}"
dpkg -x ./*.deb package
cp package/boot/vmlinuz-* kernel

mkdir -p root/{bin,dev,etc/dropbear,modules,proc,root/.ssh,sys,tmp,var/run}
ln -s . root/usr
ln -s bin root/sbin
for module in virtio_ring virtio virtio_pci{_modern_dev,_legacy_dev,} virtio-rng failover net_failover virtio_net; do
  find package -name "$module.ko*" -exec cp {} root/modules/ \; -printf '%f\n'
done >root/modules/order
for program in busybox dropbear ncat; do
  cp "$(command -v $program)" root/bin/
  { ldd root/bin/$program || true; } | { grep -o '/[^ ]*' || true; } | xargs -r cp --parents -L -t root
done

printf %s "$1" >root/init
printf %s "$2" >root/bin/lease
printf %s "$3" >root/bin/nc
printf '#!/bin/sh\nexec "$@"\n' >root/bin/sudo
printf '#!/bin/sh\nexec timeout 5 wget -qO- "$@"\n' >root/bin/curl
chmod +x root/{init,bin/curl,bin/lease,bin/nc,bin/sudo}
for applet in $(busybox --list); do
  [[ -e root/bin/$applet ]] || ln -s busybox "root/bin/$applet"
done
echo 'root:*:0:0::/root:/bin/sh' >root/etc/passwd
echo 'root:*:0:' >root/etc/group
dropbearkey -t ed25519 -f root/etc/dropbear/dropbear_ed25519_host_key >/dev/null

# Not compressed, since an emulated processor would have to unpack it at every boot.
(cd root && find . | cpio --quiet --create --format newc) >ramdisk
truncate --size 1M disk
rm -r ./*.deb package root
