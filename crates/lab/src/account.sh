#!/bin/sh
# Adds the user neutron to the host that this runs on, and prints its id: account.sh HOST_DIRECTORY.
# The machine's own files are only covered, in the host's mount namespace.
set -eu
home=$1
# Kolla's.
id=42435

cover() {
    grep -q '^neutron:' "/etc/$1" && return
    { cat "/etc/$1"; echo "$2"; } >"$home/etc/$1"
    chmod 644 "$home/etc/$1"
    mount --bind "$home/etc/$1" "/etc/$1"
}

cover group "neutron:*:$id:"
cover passwd "neutron:*:$id:$(getent group neutron | cut -d: -f3)::$home/lib:/usr/sbin/nologin"
# As a package does at its installation. Later calls leave the owners alone, since tests look at them.
if [ "$(stat -c %U "$home/lib")" != neutron ]; then
    chown -R neutron:neutron "$home/lib"
    chmod -R a+rX "$home/etc"
fi
id -u neutron
