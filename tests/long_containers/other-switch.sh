#!/bin/sh
# A switch with no datapath, whose br-int has the local agent as its controller.
cd "$(mktemp -d)" || exit
export OVS_RUNDIR="$PWD" OVS_LOGDIR="$PWD" OVS_DBDIR="$PWD"
ovsdb-tool create conf.db /usr/share/openvswitch/vswitch.ovsschema
ovsdb-server conf.db --remote=punix:db.sock --detach --no-chdir -vsyslog:off
ovs-vsctl --no-wait init -- add-br br-int -- set Bridge br-int datapath_type=dummy \
    -- set-controller br-int tcp:127.0.0.1:6633
exec ovs-vswitchd --enable-dummy=override --disable-system -vsyslog:off
