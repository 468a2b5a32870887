//! Writes to journald in its native protocol.
//!
//! Each field becomes a journal field. They are also appended to the message, since `journalctl` shows nothing else
//! by default; that is what the ready-made layers leave out.

use std::{io, os::unix::net::UnixDatagram, time::Duration};

use tracing::Level;

use super::structured::Fields;

const SOCKET: &str = "/run/systemd/journal/socket";

pub(super) fn open() -> io::Result<impl Fn(&Fields, Level)> {
    // Never connected, so that it goes on working when journald's socket is made anew.
    let socket = UnixDatagram::unbound()?;
    // A frozen journald costs log lines, and not the actors' thread.
    socket.set_write_timeout(Some(Duration::from_millis(20)))?;
    socket.send_to(&[], SOCKET)?;
    Ok(move |fields: &Fields, level| drop(socket.send_to(&entry(fields, level), SOCKET)))
}

fn entry(fields: &Fields, level: Level) -> Vec<u8> {
    let (message, labels): (Vec<_>, Vec<_>) = fields.0.iter().partition(|(name, _)| *name == "message");
    let mut message = message.first().map(|(_, text)| text.clone()).unwrap_or_default();
    let priority = match level {
        Level::ERROR => "3",
        Level::WARN => "4",
        Level::INFO => "6",
        _ => "7",
    };
    let mut entry = Vec::new();
    put(&mut entry, "PRIORITY", priority);
    put(&mut entry, "SYSLOG_IDENTIFIER", "isospin");
    for (name, value) in labels.into_iter().rev() {
        put(&mut entry, &name.to_uppercase().replace('.', "_"), value);
        if *name != "actor" || !message.contains(value.as_str()) {
            message += &format!(" {name}={value}");
        }
    }
    put(&mut entry, "MESSAGE", &message);
    entry
}

/// The form with a length, in which a line break in a value cannot start another field.
fn put(entry: &mut Vec<u8>, name: &str, value: &str) {
    entry.extend([name.as_bytes(), b"\n", &(value.len() as u64).to_le_bytes(), value.as_bytes(), b"\n"].concat());
}
