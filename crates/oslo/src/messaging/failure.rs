//! An exception on its way to the caller.

use serde::Deserialize;
use serde_json::json;

use super::Version;

/// What a handler raised. Python callers tell failures apart by `class`.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, thiserror::Error)]
#[error("{class}: {message}")]
pub struct Failure {
    /// The exception's class name, such as `NetworkNotFound`.
    pub class: String,
    /// The Python module of that class.
    #[serde(default)]
    pub module: String,
    /// The text for people.
    #[serde(default)]
    pub message: String,
}

const DISPATCHER: &str = "oslo_messaging.rpc.dispatcher";

impl Failure {
    fn new(module: &str, class: &str, message: impl ToString) -> Self {
        Self { class: class.to_owned(), module: module.to_owned(), message: message.to_string() }
    }

    /// One of Neutron's exceptions.
    pub fn neutron(class: &str, message: impl ToString) -> Self {
        Self::new("neutron_lib.exceptions", class, message)
    }

    /// Something that is not the caller's fault.
    pub fn internal(message: impl ToString) -> Self {
        Self::new("builtins", "RuntimeError", message)
    }

    /// The request does not fit the method's parameters.
    pub fn bad_arguments(message: impl ToString) -> Self {
        Self::new("builtins", "TypeError", message)
    }

    /// Nothing on the topic has that name.
    pub fn no_such_method(method: &str) -> Self {
        Self::new(DISPATCHER, "NoSuchMethod", format!("there is no RPC method {method:?} on this topic"))
    }

    /// The topic is older than the request.
    pub fn unsupported_version(method: &str, version: Version) -> Self {
        Self::new(DISPATCHER, "UnsupportedVersion", format!("{method:?} is not served at RPC version {version}"))
    }

    pub(super) fn encode(&self) -> String {
        let Self { class, module, message } = self;
        json!({"class": class, "module": module, "message": message, "tb": [], "args": [message], "kwargs": {}})
            .to_string()
    }

    pub(super) fn decode(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or_else(|_| Self::new("oslo_messaging", "RemoteError", text))
    }
}
