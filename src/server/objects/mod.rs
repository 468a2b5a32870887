//! Neutron's versioned objects, in every version that releases 21 to 29 use.
//!
//! A stock agent fails on a field that is absent, so each version has all of its fields, null where isospin has no
//! such feature.

mod network;
mod policies;
mod port;
mod versions;

use isospin_store::Document;
use serde_json::{Value, json, value::to_raw_value};
pub(crate) use versions::{InUse, follow_agents, merge_versions};

use crate::{
    msgs::{
        Target, Version,
        resources::{Event, Primitive, Push},
    },
    server::{
        Context, Error, Result, notify,
        records::Meta,
        rest::{Object, entries, object},
    },
};

const OBJECTS_PER_PUSH: usize = 100;

pub(crate) trait Versioned: Document {
    const TYPE: &'static str;
    /// The fields that later versions brought, each with the first version that has it.
    const ADDED: &'static [(Version, &'static str)] = &[];
    /// The fields that are also keys of the document's index, with the names of those keys.
    const INDEXED: &'static [(&'static str, &'static str)] = &[];

    /// The fields of the newest version, with children that suit `version`.
    fn fields(&self, cx: &Context, version: Version) -> Result<Object>;

    /// The fields that tell of its deletion.
    fn remains(&self, _: &Context, _: Version) -> Result<Object> {
        Ok(object! {"id": self.id()})
    }
}

fn wrap(name: &str, version: Version, data: Object) -> Value {
    let mut primitive = object! {
        "versioned_object.name": name,
        "versioned_object.namespace": "versionedobjects",
        "versioned_object.version": version,
    };
    primitive.insert("versioned_object.data".into(), data.into());
    primitive.into()
}

/// A child object that has had only one version.
fn child(name: &str, data: Object) -> Value {
    wrap(name, Version(1, 0), data)
}

fn back_level<T: Versioned>(version: Version, mut fields: Object) -> Value {
    for (_, name) in T::ADDED.iter().filter(|(since, _)| *since > version) {
        fields.remove(*name);
    }
    wrap(T::TYPE, version, fields)
}

fn primitive<T: Versioned>(version: Version, fields: Object) -> Result<Primitive> {
    to_raw_value(&back_level::<T>(version, fields)).map_err(Error::internal)
}

fn with_meta(meta: &Meta, mut fields: Object) -> Object {
    fields.extend(entries! {
        "project_id": meta.project_id,
        "description": meta.description,
        "revision_number": meta.revision_number,
        "created_at": meta.created_at,
        "updated_at": meta.updated_at,
    });
    fields
}

/// Fans the objects out in each version that an agent reads.
pub(crate) fn push<T: Versioned>(cx: &Context, event_type: Event, objects: &[&T]) -> Result<()> {
    push_for(cx, "", event_type, objects)
}

/// [`push`] through a project's queue.
pub(crate) fn push_for<T: Versioned>(cx: &Context, project: &str, event_type: Event, objects: &[&T]) -> Result<()> {
    let fields = if event_type == Event::Deleted { T::remains } else { T::fields };
    for version in versions::in_use(cx, T::TYPE)? {
        for objects in objects.chunks(OBJECTS_PER_PUSH) {
            let rendered = objects.iter().map(|object| primitive::<T>(version, fields(object, cx, version)?));
            let push = Push { resource_list: rendered.collect::<Result<_>>()?, event_type };
            notify::cast_for(cx, project, Target::fanout(format!("neutron-vo-{}-{version}", T::TYPE)), &push)?;
        }
    }
    Ok(())
}

/// The objects of which each filtered field has one of the filter's values.
pub(crate) fn pull<T: Versioned>(cx: &Context, version: Option<Version>, filters: &Object) -> Result<Vec<Primitive>> {
    let version = version.unwrap_or(versions::newest(T::TYPE));
    if !versions::known(T::TYPE).contains(&version) {
        let refusal = format!("Invalid target version {version} of {}", T::TYPE);
        return Err(Error::bad_request("InvalidTargetVersion", refusal));
    }
    let texts = |name: &str| Some(items(filters.get(name)?).iter().filter_map(Value::as_str));
    let candidates: Vec<T> = if let Some(ids) = texts("id") {
        cx.get_readable(ids)?
    } else if let Some((key, values)) = T::INDEXED.iter().find_map(|(field, key)| Some((key, texts(field)?))) {
        cx.find_any(key, values)?
    } else {
        cx.all()?
    };
    let mut found = Vec::new();
    for candidate in candidates {
        let fields = candidate.fields(cx, version)?;
        if passes(&fields, filters).map_err(|name| Error::invalid(format!("{} has no field {name:?}", T::TYPE)))? {
            found.push(primitive::<T>(version, fields)?);
        }
    }
    Ok(found)
}

/// The error is a filter that names no field.
fn passes<'a>(fields: &Object, filters: &'a Object) -> Result<bool, &'a str> {
    filters.iter().try_fold(true, |passed, (name, wanted)| {
        let values = items(fields.get(name).ok_or(name.as_str())?);
        Ok(passed && values.iter().any(|value| items(wanted).contains(value)))
    })
}

/// A list's items, or the one value that stands in its place.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// Stock keeps these dictionaries as text.
fn as_text(dictionary: &Object) -> String {
    json!(dictionary).to_string()
}
