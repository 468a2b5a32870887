#!/bin/bash
# Makes the databases of Keystone, Glance, Placement and Nova, and dumps them: schemas.sh CONFIGURATION DUMP.
set -euo pipefail
etc=$1 dump=$2
databases=(keystone glance placement nova_api nova nova_cell0)
client=(--no-defaults --socket /run/mariadb.sock)
identity=http://198.18.0.1:5000/v3

printf 'CREATE DATABASE %s;' "${databases[@]}" | mariadb "${client[@]}"
keystone-manage --config-file "$etc/keystone.conf" db_sync
keystone-manage --config-file "$etc/keystone.conf" bootstrap --bootstrap-password lab --bootstrap-region-id RegionOne \
  --bootstrap-public-url $identity --bootstrap-internal-url $identity
glance-manage --config-file "$etc/glance-api.conf" db_sync
placement-manage --config-file "$etc/placement.conf" db sync
manage() { nova-manage --config-file "$etc/nova.conf" "$@"; }
manage api_db sync
manage cell_v2 map_cell0
# A template, since the next lab may have another broker.
manage cell_v2 create_cell --name cell1 --transport-url '{scheme}://{username}:{password}@{hostname}:{port}/'
manage db sync
mariadb-dump "${client[@]}" --databases "${databases[@]}" >"$dump"
