#!/bin/sh
# Installs isospin for a lab's containers as packaging/container/Containerfile does: image.sh LAB_DIRECTORY PROGRAM.
set -eu
program=$1/isospin

if [ ! -e "$program" ]; then
    install -m 750 -g neutron "$2" "$program"
    setcap cap_chown,cap_dac_override,cap_fowner,cap_kill,cap_net_admin,cap_net_bind_service,cap_net_raw,cap_setgid,cap_setuid,cap_sys_admin,cap_sys_ptrace=p "$program"
fi
install -d -o neutron -g neutron /run/isospin
