//! Renders stored documents as versioned objects.

use isospin_store::{Document, Key};
use serde_json::{Value, json, value::to_raw_value};

use crate::{
    api::{Error, Result},
    msgs::{
        Version,
        resources::{Primitive, ResourceType},
    },
    server::framework::{
        Catalog, Context, Meta,
        rest::{Object, entries, object},
    },
};

pub(crate) trait Versioned: Document + 'static {
    const TYPE: &'static str;
    /// The fields that later versions brought, each with the first version that has it.
    const ADDED: &'static [(Version, &'static str)] = &[];
    /// The fields that are also keys of the document's index, with those keys.
    const INDEXED: &'static [(&'static str, Key<Self>)] = &[];
    /// The field that the id in a `pull` is compared with.
    const PULLED_BY: &'static str = "id";

    /// The versions in which it can be rendered, oldest first.
    fn versions() -> &'static [Version] {
        Self::TYPE.parse().map_or(&[], ResourceType::versions)
    }

    /// The fields of the newest version, with children that suit `version`.
    fn fields(&self, cx: &Context, version: Version) -> Result<Object>;

    /// Whether a pull lists it.
    fn is_in_force(&self, _: &Context) -> Result<bool> {
        Ok(true)
    }

    /// The fields that tell of its deletion.
    fn remains(&self, _: &Context, _: Version) -> Result<Object> {
        Ok(object! {"id": self.id()})
    }
}

/// A type of object that agents can pull.
pub(crate) struct ObjectType {
    pub name: &'static str,
    pub versions: &'static [Version],
    pub pulled_by: &'static str,
    pub pull: Pull,
}

type Pull = fn(&Context, Option<Version>, &Object) -> Result<Vec<Primitive>>;

impl ObjectType {
    pub fn of<T: Versioned>() -> Self {
        Self { name: T::TYPE, versions: T::versions(), pulled_by: T::PULLED_BY, pull: pull::<T> }
    }

    /// For a service that is off, so that agents which still have its extension get an answer.
    pub fn none_of<T: Versioned>() -> Self {
        Self { pull: |_, _, _| Ok(Vec::new()), ..Self::of::<T>() }
    }

    pub fn named<'a>(catalog: &'a Catalog, name: &str) -> Option<&'a Self> {
        catalog.all::<Self>().iter().find(|kind| kind.name == name)
    }
}

pub(super) fn newest<T: Versioned>() -> Version {
    T::versions().last().copied().unwrap_or(Version(1, 0))
}

pub(crate) fn wrap(name: &str, version: Version, data: Object) -> Value {
    let mut primitive = object! {
        "versioned_object.name": name,
        "versioned_object.namespace": "versionedobjects",
        "versioned_object.version": version,
    };
    primitive.insert("versioned_object.data".into(), data.into());
    primitive.into()
}

/// A child object that has had only one version.
pub(crate) fn child(name: &str, data: Object) -> Value {
    wrap(name, Version(1, 0), data)
}

pub(crate) fn back_level<T: Versioned>(version: Version, mut fields: Object) -> Value {
    for (_, name) in T::ADDED.iter().filter(|(since, _)| *since > version) {
        fields.remove(*name);
    }
    wrap(T::TYPE, version, fields)
}

pub(super) fn primitive<T: Versioned>(version: Version, fields: Object) -> Result<Primitive> {
    to_raw_value(&back_level::<T>(version, fields)).map_err(Error::internal)
}

pub(crate) fn with_meta(meta: &Meta, mut fields: Object) -> Object {
    fields.extend(entries! {
        "project_id": meta.project_id,
        "description": meta.description,
        "revision_number": meta.revision_number,
        "created_at": meta.created_at,
        "updated_at": meta.updated_at,
    });
    fields
}

/// The objects of which each filtered field has one of the filter's values.
fn pull<T: Versioned>(cx: &Context, version: Option<Version>, filters: &Object) -> Result<Vec<Primitive>> {
    let version = version.unwrap_or(newest::<T>());
    if !T::versions().contains(&version) {
        let refusal = format!("Invalid target version {version} of {}", T::TYPE);
        return Err(Error::bad_request("InvalidTargetVersion", refusal));
    }
    let texts = |name: &str| Some(items(filters.get(name)?).iter().filter_map(Value::as_str));
    let candidates: Vec<T> = if let Some(ids) = texts("id") {
        cx.get_readable(ids)?
    } else if let Some((key, values)) = T::INDEXED.iter().find_map(|(field, key)| Some((*key, texts(field)?))) {
        cx.find_any(key, values)?
    } else {
        cx.all()?
    };
    let mut found = Vec::new();
    for candidate in candidates {
        if !candidate.is_in_force(cx)? {
            continue;
        }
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
pub(crate) fn as_text(dictionary: &Object) -> String {
    json!(dictionary).to_string()
}
