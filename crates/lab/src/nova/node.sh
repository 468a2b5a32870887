#!/bin/bash
# Makes the host that this runs on a hypervisor: node.sh HOST_DIRECTORY ADDRESS.
# The machine's own files are only covered, in the host's mount namespace.
set -euo pipefail
home=$1 address=$2

for path in /etc/libvirt /var/{lib,log,cache}/libvirt; do
  mkdir -p "$path" "$home/libvirt$path"
  mount --bind "$home/libvirt$path" "$path"
done
cat >/etc/libvirt/libvirtd.conf <<END
listen_tls = 0
listen_tcp = 1
listen_addr = "$address"
auth_tcp = "none"
auth_unix_rw = "none"
auth_unix_ro = "none"
unix_sock_rw_perms = "0700"
unix_sock_ro_perms = "0700"
host_uuid = "$(</proc/sys/kernel/random/uuid)"
END
cat >/etc/libvirt/qemu.conf <<END
user = "root"
group = "root"
security_driver = "none"
remember_owner = 0
namespaces = []
cgroup_controllers = []
stdio_handler = "file"
migration_host = "$address"
END

# libvirtd looks its default account up before it reads qemu.conf.
for entry in 'passwd libvirt-qemu:*:64055:64055::/:/bin/false' 'group libvirt-qemu:*:64055:'; do
  read -r file line <<<"$entry"
  { cat "/etc/$file" && echo "$line"; } >"$home/libvirt/$file"
  chmod 644 "$home/libvirt/$file"
  mount --bind "$home/libvirt/$file" "/etc/$file"
done

mkdir -p /run/nova/{bin,instances}
cat >"$home/etc/nova.conf" <<END
[DEFAULT]
host = $(hostname)
my_ip = $address
[libvirt]
live_migration_inbound_addr = $address
END

# A cold migration runs ssh and scp. These reach the other node's /run by its path in the lab's directory.
cat >/run/nova/bin/ssh <<END
#!/bin/bash
while [[ \$1 == -o ]]; do shift 2; done
run="${home%/*}/node\$((\${1##*.} - 10))/run"
shift
exec "\${@/#\/run/\$run}"
END
cat >/run/nova/bin/scp <<END
#!/bin/bash
to=\${*: -1}
exec /run/nova/bin/ssh "\${to%%:*}" cp -r "/proc/self/root\${*: -2:1}" "\${to#*:}"
END
chmod +x /run/nova/bin/*
