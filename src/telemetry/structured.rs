//! A log layer that hands on each event as one flat list of fields, those of its spans included.

use std::fmt;

use chrono::{SecondsFormat, Utc};
use serde_json::{Map, Value};
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
    span::{Attributes, Id, Record},
};
use tracing_subscriber::{Layer, layer::Context, registry::LookupSpan};

/// Keeps an entry within one of the journal's datagrams.
const LONGEST_VALUE: usize = 8 * 1024;

pub(super) struct Structured<F>(pub F);

#[derive(Default, Clone)]
pub(super) struct Fields(pub Vec<(&'static str, String)>);

impl Fields {
    fn set(&mut self, name: &'static str, mut value: String) {
        value.truncate(value.floor_char_boundary(LONGEST_VALUE));
        self.0.retain(|(other, _)| *other != name);
        self.0.push((name, value));
    }

    pub(super) fn json_line(&self, level: Level) -> String {
        let mut line: Map<_, _> =
            self.0.iter().map(|(name, value)| (name.to_string(), value.as_str().into())).collect();
        line.insert("timestamp".to_owned(), Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true).into());
        line.insert("level".to_owned(), level.as_str().into());
        format!("{}\n", Value::Object(line))
    }
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value.to_owned());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field.name(), format!("{value:?}"));
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, F: Fn(&Fields, Level) + 'static> Layer<S> for Structured<F> {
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
        self.0(&fields, *event.metadata().level());
    }
}
