#!/bin/sh -eu
# Runs a RabbitMQ on loopback from the directory $1 until standard input closes, then removes the directory.
cd "$1"
export HOME="$1" ERL_EPMD_ADDRESS=127.0.0.1 RABBITMQ_NODENAME=test@localhost
export RABBITMQ_CONFIG_FILE="$1/rabbitmq.conf" RABBITMQ_ENABLED_PLUGINS_FILE="$1/plugins"
export RABBITMQ_MNESIA_BASE="$1/data" RABBITMQ_LOG_BASE="$1/log"
export RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS='-kernel inet_dist_use_interface {127,0,0,1} +sbwt none'
echo '[].' >plugins

key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1'
# shellcheck disable=SC2086
for ca in ca stranger; do openssl req -x509 $key -subj "/CN=$ca" -keyout $ca.key -out $ca.pem; done
# shellcheck disable=SC2086
openssl req -x509 $key -subj /CN=localhost -CA ca.pem -CAkey ca.key -keyout host.key -out host.pem \
    -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost

epmd &
epmd=$!
for _ in $(seq 100); do epmd -names && break; sleep 0.05; done
setsid /usr/lib/rabbitmq/bin/rabbitmq-server &
rabbit=$!
read -r _ || true
kill -KILL "$epmd" "-$rabbit" || true
wait
rm -rf "$1"
