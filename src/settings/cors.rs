//! `[cors]`.

use super::{declare::options, value::Value};

options! {
    /// `[cors]`: which web pages may call the API from a browser.
    Cors {
        allowed_origin: Vec<WebOrigin> = "", "Origins as scheme://host[:port], or * for all. Without any, CORS is off.";
        allow_credentials: bool = "true", "Let a browser send cookies and client certificates.";
        expose_headers: Vec<HeaderWord> =
            "X-Auth-Token,X-Subject-Token,X-Service-Token,X-OpenStack-Request-ID,OpenStack-Volume-microversion",
            "Headers of answers that a page may read.";
        max_age: Option<u32> = "3600", "Seconds for which a browser may remember the answer to a preflight request.";
        allow_methods: Vec<HeaderWord> = "GET,PUT,POST,DELETE,PATCH", "Methods that a page may use.";
        allow_headers: Vec<HeaderWord> =
            "X-Auth-Token,X-Identity-Status,X-Roles,X-Service-Catalog,X-User-Id,X-Tenant-Id,X-OpenStack-Request-ID",
            "Headers that a page may send, besides the simple ones.";
    }
}

/// `*`, or what a browser sends as `Origin`.
#[derive(Debug, Clone)]
pub(crate) struct WebOrigin(pub String);

impl Value for WebOrigin {
    fn parse(text: &str) -> Result<Self, String> {
        let is_place =
            |place: &str| !place.is_empty() && place.chars().all(|c| c.is_ascii_graphic() && !"/*".contains(c));
        let is_origin = text.split_once("://").is_some_and(|(scheme, place)| is_place(scheme) && is_place(place));
        if is_origin || text == "*" || text == "null" {
            Ok(Self(text.to_owned()))
        } else {
            Err("expected * alone, or scheme://host[:port] with no slash after it".to_owned())
        }
    }
}

/// The name of a header or a method.
#[derive(Debug, Clone)]
pub(crate) struct HeaderWord(pub String);

impl Value for HeaderWord {
    fn parse(text: &str) -> Result<Self, String> {
        let is_word = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_*".contains(c));
        if is_word { Ok(Self(text.to_owned())) } else { Err("expected letters, digits and hyphens".to_owned()) }
    }
}
