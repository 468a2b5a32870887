//! The part of systemd's D-Bus interface that isospin uses.

use zbus::{OwnedObjectPath, Variant};

pub(super) const SERVICE: &str = "org.freedesktop.systemd1";
pub(super) const UNITS: &str = "/org/freedesktop/systemd1/unit";

pub(crate) type Property<'a> = (&'a str, Variant<'a>);

#[zbus::proxy(
    interface = "org.freedesktop.systemd1.Manager",
    default_service = "org.freedesktop.systemd1",
    default_path = "/org/freedesktop/systemd1"
)]
pub(super) trait Manager {
    fn subscribe(&self) -> zbus::Result<()>;

    fn start_transient_unit(
        &self,
        name: &str,
        mode: &str,
        properties: &[Property<'_>],
        auxiliary: &[(&str, &[Property<'_>])],
    ) -> zbus::Result<OwnedObjectPath>;

    fn stop_unit(&self, name: &str, mode: &str) -> zbus::Result<OwnedObjectPath>;

    fn restart_unit(&self, name: &str, mode: &str) -> zbus::Result<OwnedObjectPath>;

    fn kill_unit(&self, name: &str, whom: &str, signal: i32) -> zbus::Result<()>;

    fn reset_failed_unit(&self, name: &str) -> zbus::Result<()>;
}

/// The object that stands for a unit, whether or not it is loaded.
pub(super) fn unit_path(name: &str) -> String {
    let escaped = name.bytes().enumerate().map(|(position, byte)| {
        if byte.is_ascii_alphabetic() || (byte.is_ascii_digit() && position > 0) {
            char::from(byte).to_string()
        } else {
            format!("_{byte:02x}")
        }
    });
    format!("{UNITS}/{}", escaped.collect::<String>())
}

#[test]
fn unit_names_are_escaped_as_systemd_does() {
    assert_eq!(unit_path("ovs-vswitchd.service"), "/org/freedesktop/systemd1/unit/ovs_2dvswitchd_2eservice");
    assert_eq!(unit_path("9p1.mount"), "/org/freedesktop/systemd1/unit/_39p1_2emount");
}
