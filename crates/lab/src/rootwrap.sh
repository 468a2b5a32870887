#!/bin/sh
# Lets neutron run rootwrap as root on the host that this runs on: rootwrap.sh HOST_DIRECTORY VIRTUALENV.
set -eu
etc=$1/etc venv=$2
[ ! -e "$etc/sudoers" ] || exit 0

cat >"$etc/rootwrap.conf" <<END
[DEFAULT]
filters_path = $venv/etc/neutron/rootwrap.d
exec_dirs = $venv/bin,/sbin,/usr/sbin,/bin,/usr/bin
END
# Rootwrap's daemon makes a directory for its socket, and is killed before it can remove it.
echo "TMPDIR=$1/tmp" >"$etc/sudo-environment"
cat >"$etc/sudoers" <<END
Defaults env_file="$etc/sudo-environment", !pam_acct_mgmt, !pam_session, !pam_setcred, !syslog
root ALL = (ALL) ALL
neutron ALL = (root) NOPASSWD: $venv/bin/neutron-rootwrap $etc/rootwrap.conf *
neutron ALL = (root) NOPASSWD: $venv/bin/neutron-rootwrap-daemon $etc/rootwrap.conf
END
chmod 440 "$etc/sudoers"
mount --bind "$etc/sudoers" /etc/sudoers

cat >>"$etc/overrides.conf" <<END
[agent]
root_helper = sudo $venv/bin/neutron-rootwrap $etc/rootwrap.conf
root_helper_daemon = sudo $venv/bin/neutron-rootwrap-daemon $etc/rootwrap.conf
END
