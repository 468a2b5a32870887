#!/bin/sh
# The guest's first process. Its lines on the console begin with GUEST.
export PATH=/bin
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
mkdir /dev/pts
mount -t devpts devpts /dev/pts
exec </dev/null >/dev/ttyS0 2>&1

while read -r module; do
    case $module in
        # The userspace datapath neither finishes checksums nor splits segments for a guest.
        virtio_net*) insmod "/modules/$module" csum=0 gso=0 ;;
        *) insmod "/modules/$module" ;;
    esac
done </modules/order

configure() {
    ip link set "$1" up
    udhcpc -i "$1" -s /bin/lease -p "/var/run/udhcpc.$1.pid" -O mtu -O staticroutes -O search -t 30 -T 2 -A 2 -b
}

metadata() {
    timeout 60 wget -qO- "http://169.254.169.254/$1"
}

ip link set lo up
configure eth0
busybox nc -ll -p 7 -e /bin/cat &
for _ in 1 2 3 4 5 6 7 8 9 10; do
    about=$(metadata openstack/latest/meta_data.json) && break
    sleep 2
done
echo "GUEST metadata instance-id=$(echo "$about" | grep -o '"uuid": "[^"]*' | head -n 1 | cut -d'"' -f4)"
case $about in
    *public_keys*) metadata latest/meta-data/public-keys/0/openssh-key >/root/.ssh/authorized_keys ;;
esac
hostname "$(echo "$about" | grep -o '"hostname": "[^".]*' | cut -d'"' -f4)"
dropbear -s
echo "GUEST ready after $(cut -d' ' -f1 /proc/uptime) s"
# Tempest waits for a prompt.
echo "login:"

# Interfaces that are attached later.
while sleep 2; do
    for path in /sys/class/net/eth*; do
        read -r index <"$path/ifindex" || continue
        if [ "${path##*/}" != eth0 ] && [ ! -e "/var/run/configured.$index" ]; then
            touch "/var/run/configured.$index"
            configure "${path##*/}" &
        fi
    done
done
