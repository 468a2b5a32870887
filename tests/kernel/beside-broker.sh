#!/bin/sh
# Starts RabbitMQ on loopback, with its files in DIRECTORY, and becomes COMMAND: beside-broker.sh DIRECTORY COMMAND...
# scripts/test-kernel runs this in new network and PID namespaces, so the broker is private and ends with the command.
set -eu
mkdir "$1"
home=$(realpath "$1")
shift

ip link set lo up
# The machine's clock falls far behind this one's, so its clients seem slow.
cat >"$home/rabbitmq.conf" <<END
default_user = neutron
default_pass = neutron
heartbeat = 0
handshake_timeout = 600000
log.console = true
log.console.level = warning
log.file = false
END
echo '[].' >"$home/plugins"
HOME=$home RABBITMQ_NODENAME=rabbit@localhost RABBITMQ_CONF_ENV_FILE=/dev/null \
  RABBITMQ_CONFIG_FILE=$home/rabbitmq.conf RABBITMQ_ADVANCED_CONFIG_FILE=$home/advanced.config \
  RABBITMQ_ENABLED_PLUGINS_FILE=$home/plugins RABBITMQ_MNESIA_BASE=$home/data RABBITMQ_LOG_BASE=$home \
  RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS='+S 1:1 +SDcpu 1:1 +sbwt none +sbwtdcpu none +sbwtdio none' \
  /usr/lib/rabbitmq/bin/rabbitmq-server >"$home/log" 2>&1 &
exec "$@"
