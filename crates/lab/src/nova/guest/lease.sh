#!/bin/sh
# The guest's hook for udhcpc. Only eth0 takes routes and name servers.
# shellcheck disable=SC2154,SC2086 # udhcpc sets the variables, some to lists of words
[ "$1" = bound ] || [ "$1" = renew ] || exit 0
[ "$1" = renew ] || ip -4 address flush dev "$interface"
ip address add "$ip/$mask" dev "$interface" 2>/dev/null
ip link set "$interface" mtu "${mtu:-1500}"
if [ "$interface" = eth0 ]; then
    set -- ${staticroutes:-0.0.0.0/0 $router}
    while [ $# -ge 2 ]; do
        ip route replace "$1" via "$2" dev eth0
        shift 2
    done
    {
        echo "search ${search:-$domain}"
        printf 'nameserver %s\n' $dns
    } >/etc/resolv.conf
fi
echo "GUEST lease $interface $ip/$mask" >/dev/ttyS0
