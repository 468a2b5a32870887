# shellcheck shell=bash
# What the scripts share: installing what is missing on Debian or Ubuntu, and running tests as root.
# shellcheck disable=SC2034 # the scripts use these variables

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$top" || exit
target=${CARGO_TARGET_DIR:-$top/target}
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin:/usr/sbin:/sbin

BUILD_PACKAGES=(build-essential ca-certificates curl jq libmariadb-dev libmariadb-dev-compat libpq-dev pkg-config)
LAB_PACKAGES=(
  busybox conntrackd dnsmasq-base dnsmasq-utils ethtool iproute2 iputils-ping keepalived nftables openvswitch-switch radvd
)
TEST_PACKAGES=(
  conntrack dbus dpkg-dev git iperf3 ipset iptables isc-dhcp-client libcap2-bin mariadb-server openssl postgresql
  procps python3-venv rabbitmq-server shellcheck systemd tcpdump
)
STOCK_PACKAGES=(haproxy iputils-arping python3-dev sudo)

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

heading() { printf '\n== %s\n' "$*"; }

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    command -v sudo >/dev/null || die "this needs root, and there is no sudo"
    sudo "$@"
  fi
}

installed_packages() { dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p' | sort -u; }

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu. Assuming that you have the like of: $*" >&2
    return
  fi
  local missing
  mapfile -t missing < <(printf '%s\n' "$@" | sort -u | comm -23 - <(installed_packages))
  ((${#missing[@]} > 0)) || return 0

  heading "Installing ${missing[*]}"
  as_root apt-get -qq update
  apt_install "${missing[@]}"
}

# A qemu-utils from backports conflicts with the release's emulator, so it is brought to the emulator's version.
install_qemu() {
  local version
  if ! command -v apt-get >/dev/null || command -v qemu-system-x86_64 >/dev/null; then
    install_packages qemu-system-x86 qemu-utils
    return
  fi
  heading "Installing qemu-system-x86 qemu-utils"
  as_root apt-get -qq update
  version=$(LC_ALL=C apt-cache policy qemu-system-x86 | awk '/Candidate:/ { print $2 }')
  apt_install --allow-downgrades qemu-system-x86 "qemu-utils=$version"
}

# The lab runs its own copy of every server, so no newly installed service is started, now or at the next boot.
apt_install() {
  local before units
  before=$(installed_packages)
  # shellcheck disable=SC2016
  as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 sh -ec '
    policy=/usr/sbin/policy-rc.d
    if [ ! -e $policy ]; then
      trap "rm -f $policy" EXIT
      trap exit HUP INT TERM
      printf "#!/bin/sh\nexit 101\n" >$policy
      chmod 755 $policy
    fi
    apt-get -qq install --no-install-recommends --no-remove "$@" >/dev/null' apt "$@"

  mapfile -t units < <(installed_packages | comm -13 <(echo "$before") - | grep -vE '^(dbus|systemd)' |
    xargs -r dpkg -L | sed -nE 's,^(/usr)?/lib/systemd/system/([^/@]+\.(service|socket))$,\2,p')
  if ((${#units[@]} > 0)) && command -v systemctl >/dev/null; then
    as_root systemctl --quiet disable "${units[@]}"
  fi
}

install_rust() {
  local needed have
  needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
  have=$(rustc --version 2>/dev/null | cut -d' ' -f2) || true
  if [[ -n $have ]] && printf '%s\n' "$needed" "$have" | sort -VC; then return; fi

  PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
  if ! command -v rustup >/dev/null; then
    heading "Installing rustup"
    curl --proto '=https' -fsS https://sh.rustup.rs | sh -s -- -y --no-modify-path --default-toolchain none
  fi
  # Your default toolchain stays as it is.
  export RUSTUP_TOOLCHAIN=$needed
  rustup which rustc >/dev/null 2>&1 || rustup toolchain install "$needed" --profile minimal -c clippy -c rustfmt
}

prepare_for_lab() {
  install_packages "${BUILD_PACKAGES[@]}" "${LAB_PACKAGES[@]}" "$@"
  install_rust
}

# For three controllers. Debian 12's RabbitMQ is 3.10, so release 4 comes from conda-forge where micromamba exists.
prepare_for_cluster() {
  install_packages galera-4 haproxy rsync
  if [[ -n ${ISOSPIN_RABBITMQ:-} ]] || ! command -v micromamba >/dev/null; then return; fi
  export ISOSPIN_RABBITMQ=$target/rabbitmq
  [[ ! -d $ISOSPIN_RABBITMQ/lib/rabbitmq ]] || return 0
  heading "Installing RabbitMQ 4"
  micromamba create --quiet --yes --prefix "$ISOSPIN_RABBITMQ" --override-channels -c conda-forge 'rabbitmq-server>=4'
}

# test_targets REGEX: a --test argument for each integration test whose name matches.
test_targets() {
  cargo metadata --no-deps --format-version 1 | jq -r --arg pattern "$1" \
    '[.packages[].targets[] | select(.kind == ["test"]) | .name | select(test($pattern))] | unique[] | "--test=\(.)"'
}

# cargo_test THREADS ARGUMENT...: builds as you, and runs the tests as root.
cargo_test() {
  local runner=()
  if ((EUID != 0)); then
    as_root true
    runner=(--config "target.'cfg(all())'.runner = ['sudo', '-E', 'env', 'PATH=$PATH']")
  fi
  RUST_TEST_THREADS=${RUST_TEST_THREADS:-$1} cargo "${runner[@]}" test --locked --workspace --no-fail-fast "${@:2}"
}
