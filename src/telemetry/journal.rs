//! Writes to journald in its native protocol.
//!
//! Each field of an event and of its spans becomes a journal field. They are also appended to the message, since
//! `journalctl` shows nothing else by default; that is what the ready-made layers leave out.

use std::{fmt, io, os::unix::net::UnixDatagram};

use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
    span::{Attributes, Id, Record},
};
use tracing_subscriber::{Layer, layer::Context, registry::LookupSpan};

const SOCKET: &str = "/run/systemd/journal/socket";
/// Keeps an entry within one datagram.
const LONGEST_VALUE: usize = 8 * 1024;

pub(super) struct Journal(UnixDatagram);

impl Journal {
    pub(super) fn open() -> io::Result<Self> {
        // Never connected, so that it goes on working when journald's socket is made anew.
        let socket = UnixDatagram::unbound()?;
        socket.send_to(&[], SOCKET)?;
        Ok(Self(socket))
    }
}

#[derive(Default, Clone)]
struct Fields(Vec<(&'static str, String)>);

impl Fields {
    fn set(&mut self, name: &'static str, mut value: String) {
        value.truncate(value.floor_char_boundary(LONGEST_VALUE));
        self.0.retain(|(other, _)| *other != name);
        self.0.push((name, value));
    }

    fn entry(&self, level: Level) -> Vec<u8> {
        let (message, labels): (Vec<_>, Vec<_>) = self.0.iter().partition(|(name, _)| *name == "message");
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
}

/// The form with a length, in which a line break in a value cannot start another field.
fn put(entry: &mut Vec<u8>, name: &str, value: &str) {
    entry.extend([name.as_bytes(), b"\n", &(value.len() as u64).to_le_bytes(), value.as_bytes(), b"\n"].concat());
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value.to_owned());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field.name(), format!("{value:?}"));
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Journal {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let inherited = span.parent().and_then(|parent| parent.extensions().get::<Fields>().cloned());
        let mut fields = inherited.unwrap_or_default();
        attributes.record(&mut fields);
        span.extensions_mut().insert(fields);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(fields) = span.extensions_mut().get_mut::<Fields>()
        {
            values.record(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let inherited = context.event_span(event).and_then(|span| span.extensions().get::<Fields>().cloned());
        let mut fields = inherited.unwrap_or_default();
        event.record(&mut fields);
        self.0.send_to(&fields.entry(*event.metadata().level()), SOCKET).ok();
    }
}
