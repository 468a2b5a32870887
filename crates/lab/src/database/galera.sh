#!/bin/sh
# Starts a Galera node: galera.sh DATA_DIRECTORY OPTION...
set -eu
data=$1
shift

if [ -e "$data/bootstrap" ]; then
    rm "$data/bootstrap"
    set -- "$@" --wsrep-new-cluster
elif grep -qs '^seqno: *-1' "$data/grastate.dat"; then
    # After a crash only InnoDB knows how far the node came. Without that, it would be sent a whole copy.
    position=$(mariadbd "$@" --wsrep-recover 2>&1 | sed -n 's/.*Recovered position: *//p')
    set -- "$@" ${position:+"--wsrep-start-position=$position"}
fi
exec mariadbd "$@"
