#!/bin/sh
# Stands in for the container engine that Kolla's wrappers call, and writes such wrappers: engine.sh DIRECTORY.
# As there, a wrapper works only for root and returns before its daemon has started, and the daemon runs as root, in the
# foreground, outside the agent's container.
set -euf
bin=$1

wrap() {
    cat >"$bin/$1" <<END
#!/bin/sh
echo "\$(ip netns identify) $(command -v "$1") $2 \$*" >/run/engine
END
    chmod 755 "$bin/$1"
}

install -d "$bin"
wrap dnsmasq -k
wrap radvd -n
wrap keepalived '-n -l -D'
! command -v haproxy >/dev/null || wrap haproxy -Ws

[ -p /run/engine ] || mkfifo -m 600 /run/engine
while read -r request; do
    # shellcheck disable=SC2086 # the words are the namespace and the command
    (sleep 0.3 && setsid --fork ip netns exec $request) </dev/null &
done <>/run/engine
