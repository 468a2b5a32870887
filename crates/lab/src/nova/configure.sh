#!/bin/bash
# Writes the configuration of Keystone, Glance, Placement and Nova: configure.sh DIRECTORY STATE VENV TRANSPORT_URL.
set -euo pipefail
etc=$1 state=$2 venv=$3 transport_url=$4
ctl=198.18.0.1

account() { # SECTION USER
  printf '%s\n' "[$1]" "auth_url = http://$ctl:5000/v3" "auth_type = password" "username = $2" "password = lab" \
    "project_name = service" "user_domain_id = default" "project_domain_id = default" "region_name = RegionOne"
}

database() { # SECTION NAME
  printf '[%s]\nconnection = mysql+pymysql://neutron:neutron@%s/%s\n' "$1" $ctl "$2"
}

mkdir -p "$etc" "$state/images" "$HOME/.config/openstack"
cd "$etc"
cp "$venv"/etc/{nova/api-paste.ini,glance/glance-api-paste.ini} .
mkdir -m 700 fernet
for key in 0 1; do head -c 32 /dev/urandom | basenc --base64url | tr -d '\n' >fernet/$key; done

cat >keystone.conf <<END
$(database database keystone)
# One process serves, so a cache in its memory is coherent.
[cache]
backend = dogpile.cache.memory
[identity]
password_hash_rounds = 4
# The lab's commands use one token for as long as the lab lives.
[token]
expiration = 31536000
[fernet_tokens]
key_repository = $etc/fernet
[fernet_receipts]
key_repository = $etc/fernet
END

cat >glance-api.conf <<END
[DEFAULT]
enabled_backends = file:file
[glance_store]
default_backend = file
[file]
filesystem_store_datadir = $state/images
[paste_deploy]
flavor = keystone
$(database database glance)
$(account keystone_authtoken glance)
END

{ database placement_database placement && account keystone_authtoken placement; } >placement.conf

# Every host has its own /run. libvirt would not migrate a guest whose local disk both hosts see.
cat >compute.conf <<END
[DEFAULT]
transport_url = $transport_url
state_path = /run/nova
compute_driver = libvirt.LibvirtDriver
rpc_response_timeout = 180
service_down_time = 300
shutdown_timeout = 1
[conductor]
workers = 1
[scheduler]
workers = 1
[oslo_concurrency]
lock_path = /run/nova/lock
[vnc]
enabled = false
[libvirt]
virt_type = qemu
cpu_mode = none
wait_soft_reboot_seconds = 1
# An emulated guest that runs while its memory is copied may arrive with some of it damaged, and panic. With a pause this
# long allowed, QEMU stops it almost at once.
live_migration_downtime = 30000
live_migration_downtime_steps = 3
[workarounds]
# Or a live migration's target refuses the kernel image.
disable_deep_image_inspection = true
[os_vif_ovs]
ovsdb_connection = unix:/run/openvswitch/db.sock
[nova_sys_admin]
helper_command = privsep-helper --config-file $etc/compute.conf
[vif_plug_ovs_privileged]
helper_command = privsep-helper --config-file $etc/compute.conf
$(account keystone_authtoken nova)
$(account placement nova)
$(account service_user nova)
send_service_user_token = true
$(account neutron nova)
service_metadata_proxy = true
metadata_proxy_shared_secret = lab
END
# nova-compute must not know of the databases.
{ cat compute.conf && database api_database nova_api && database database nova; } >nova.conf
echo '"compute:servers:create:requested_destination": "@"' >policy.yaml
mkdir -p /run/nova

{
  echo clouds:
  for user in admin demo; do
    cat <<END
  $user:
    compute_api_version: "2.88"
    auth: {auth_url: "http://$ctl:5000/v3", username: $user, password: lab, project_name: $user,
           user_domain_id: default, project_domain_id: default}
END
  done
} >"$HOME/.config/openstack/clouds.yaml"
