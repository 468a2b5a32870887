//! Requests and replies, each a JSON text inside a JSON envelope.

use std::{borrow::Cow, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::{Failure, Version};

/// A message that cannot be read. It never quotes the message, whose context may hold a token.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Malformed {
    reason: String,
    /// Who waits for an answer, if that much could be read.
    pub reply_to: Option<ReplyTo>,
}

/// Where the caller waits.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReplyTo {
    /// The caller's reply queue.
    pub queue: String,
    /// Tells the caller's calls apart.
    pub msg_id: String,
    /// The caller gives up unless it hears [`Reply::still_working`] this often.
    pub monitor: Option<Duration>,
}

/// A call or a cast. It is sent with an administrator's context; of a received context only the request id is kept.
#[derive(Debug, Clone)]
pub struct Request {
    /// The method's name.
    pub method: String,
    /// The version of the topic's interface that the sender needs.
    pub version: Version,
    /// The part of the interface; Neutron names one for few topics, such as `trunk`.
    pub namespace: Option<String>,
    /// The keyword arguments, a JSON object.
    pub args: Box<RawValue>,
    /// The same in a message sent twice.
    pub unique_id: Option<String>,
    /// Ties log lines on both sides together.
    pub request_id: Option<String>,
    /// Which state of the database a cast of isospin's server comes from. Stock peers ignore it.
    pub stamp: Option<Box<RawValue>>,
    /// Present in a call, absent in a cast.
    pub reply_to: Option<ReplyTo>,
    /// The caller is isospin, and takes its reply in parts. oslo.messaging ignores the key that says so.
    pub takes_parts: bool,
}

#[derive(Serialize, Deserialize)]
struct WireRequest<'a> {
    method: Cow<'a, str>,
    args: Option<Cow<'a, RawValue>>,
    version: Option<Version>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<Cow<'a, str>>,
    #[serde(rename = "_unique_id")]
    unique_id: Option<Cow<'a, str>>,
    #[serde(rename = "_msg_id", skip_serializing_if = "Option::is_none")]
    msg_id: Option<Cow<'a, str>>,
    #[serde(rename = "_reply_q", skip_serializing_if = "Option::is_none")]
    reply_queue: Option<Cow<'a, str>>,
    #[serde(rename = "_timeout", skip_serializing_if = "Option::is_none")]
    monitor: Option<f64>,
    #[serde(rename = "_isospin_parts", default, skip_serializing_if = "std::ops::Not::not")]
    takes_parts: bool,
    #[serde(rename = "_context_request_id")]
    request_id: Option<Cow<'a, str>>,
    #[serde(rename = "_isospin_stamp", skip_serializing_if = "Option::is_none")]
    stamp: Option<Cow<'a, RawValue>>,
    #[serde(rename = "_context_is_admin", skip_deserializing)]
    is_admin: bool,
    #[serde(rename = "_context_roles", skip_deserializing)]
    roles: [&'static str; 3],
}

#[derive(Deserialize)]
struct WireCaller {
    #[serde(rename = "_msg_id")]
    msg_id: String,
    #[serde(rename = "_reply_q")]
    queue: String,
}

impl Request {
    /// A cast with fresh ids.
    pub fn new(method: &str, version: Version, args: Box<RawValue>) -> Self {
        Self {
            method: method.to_owned(),
            version,
            namespace: None,
            args,
            unique_id: Some(unique_id()),
            request_id: Some(format!("req-{}", Uuid::new_v4())),
            stamp: None,
            reply_to: None,
            takes_parts: false,
        }
    }

    /// The message body.
    pub fn encode(&self) -> Vec<u8> {
        let reply_to = self.reply_to.as_ref();
        seal(&WireRequest {
            method: Cow::from(&self.method),
            args: Some(Cow::Borrowed(&self.args)),
            version: Some(self.version),
            namespace: self.namespace.as_ref().map(Cow::from),
            unique_id: self.unique_id.as_ref().map(Cow::from),
            msg_id: reply_to.map(|to| Cow::from(&to.msg_id)),
            reply_queue: reply_to.map(|to| Cow::from(&to.queue)),
            monitor: reply_to.and_then(|to| to.monitor).map(|period| period.as_secs_f64()),
            request_id: self.request_id.as_ref().map(Cow::from),
            stamp: self.stamp.as_deref().map(Cow::Borrowed),
            takes_parts: self.takes_parts,
            is_admin: true,
            roles: ["admin", "member", "reader"],
        })
    }

    /// Reads a message body, with or without its envelope.
    pub fn decode(body: &[u8]) -> Result<Self, Malformed> {
        let message = unseal(body)?;
        let wire: WireRequest = parse(&message, "request").map_err(|malformed| {
            let caller = serde_json::from_slice::<WireCaller>(&message).ok();
            let reply_to = caller.map(|WireCaller { msg_id, queue }| ReplyTo { queue, msg_id, monitor: None });
            Malformed { reply_to, ..malformed }
        })?;
        let monitor = wire.monitor.filter(|&seconds| seconds >= 2.0);
        let monitor = monitor.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let no_args = || RawValue::from_string("{}".to_owned()).expect("an empty object is JSON");
        Ok(Self {
            method: wire.method.into_owned(),
            version: wire.version.unwrap_or(Version(1, 0)),
            namespace: wire.namespace.map(Cow::into_owned),
            args: wire.args.map_or_else(no_args, Cow::into_owned),
            unique_id: wire.unique_id.map(Cow::into_owned),
            request_id: wire.request_id.map(Cow::into_owned),
            stamp: wire.stamp.map(Cow::into_owned),
            takes_parts: wire.takes_parts,
            reply_to: wire.reply_queue.zip(wire.msg_id).map(|(queue, msg_id)| ReplyTo {
                queue: queue.into_owned(),
                msg_id: msg_id.into_owned(),
                monitor,
            }),
        })
    }
}

/// The answer to a call, or a part of it.
#[derive(Debug, Clone)]
pub struct Reply {
    /// The call's id.
    pub msg_id: String,
    /// The result, where `None` is JSON's null.
    pub outcome: Result<Option<Box<RawValue>>, Failure>,
    /// Whether this is the call's last message.
    pub ending: bool,
}

#[derive(Serialize, Deserialize)]
struct WireReply<'a> {
    result: Option<Cow<'a, RawValue>>,
    failure: Option<String>,
    #[serde(default)]
    ending: bool,
    #[serde(rename = "_msg_id")]
    msg_id: Cow<'a, str>,
    #[serde(rename = "_unique_id", skip_deserializing)]
    unique_id: String,
}

impl Reply {
    /// Keeps a caller that asked for monitoring waiting.
    pub fn still_working(msg_id: &str) -> Self {
        Self { msg_id: msg_id.to_owned(), outcome: Ok(None), ending: false }
    }

    /// The message body.
    pub fn encode(&self) -> Vec<u8> {
        seal(&WireReply {
            result: self.outcome.as_ref().ok().and_then(Option::as_deref).map(Cow::Borrowed),
            failure: self.outcome.as_ref().err().map(Failure::encode),
            ending: self.ending,
            msg_id: Cow::from(&self.msg_id),
            unique_id: unique_id(),
        })
    }

    /// Reads a message body, with or without its envelope.
    pub fn decode(body: &[u8]) -> Result<Self, Malformed> {
        let wire: WireReply = parse(&unseal(body)?, "reply")?;
        Ok(Self {
            msg_id: wire.msg_id.into_owned(),
            ending: wire.ending || wire.failure.is_some(),
            outcome: match wire.failure {
                Some(failure) => Err(Failure::decode(&failure)),
                None => Ok(wire.result.map(Cow::into_owned)),
            },
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Envelope {
    #[serde(rename = "oslo.version")]
    version: Option<Version>,
    #[serde(rename = "oslo.message")]
    message: Option<String>,
}

const ENVELOPE: Version = Version(2, 0);

fn unique_id() -> String {
    Uuid::new_v4().simple().to_string()
}

pub(super) fn seal(message: &impl Serialize) -> Vec<u8> {
    let message = serde_json::to_string(message).expect("messages have text keys only");
    serde_json::to_vec(&Envelope { version: Some(ENVELOPE), message: Some(message) }).expect("two strings are JSON")
}

fn unseal(body: &[u8]) -> Result<Cow<'_, [u8]>, Malformed> {
    match parse(body, "envelope")? {
        Envelope { version: Some(version), .. } if !ENVELOPE.serves(version) => {
            Err(Malformed { reason: format!("envelope version {version} is not {ENVELOPE}"), reply_to: None })
        }
        Envelope { message: Some(message), .. } => Ok(message.into_bytes().into()),
        Envelope { message: None, .. } => Ok(body.into()),
    }
}

fn parse<T: DeserializeOwned>(text: &[u8], what: &str) -> Result<T, Malformed> {
    serde_json::from_slice(text).map_err(|error| {
        let fault = if error.is_data() { "lacks a field or has one of the wrong type" } else { "is not JSON" };
        Malformed { reason: format!("the {what} {fault} (at byte {})", error.column()), reply_to: None }
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json, value::to_raw_value};

    use super::*;

    fn inner(body: &[u8]) -> Value {
        serde_json::from_slice(&unseal(body).unwrap()).unwrap()
    }

    #[test]
    fn a_call_has_the_keys_that_oslo_reads() {
        let mut call = Request::new("tunnel_sync", Version(1, 4), to_raw_value(&json!({"host": "a"})).unwrap());
        call.reply_to = Some(ReplyTo { queue: "reply_1".into(), msg_id: "7".into(), monitor: None });
        (call.unique_id, call.request_id) = (Some("u".into()), Some("req-1".into()));
        let expected = json!({
            "method": "tunnel_sync", "args": {"host": "a"}, "version": "1.4",
            "_unique_id": "u", "_msg_id": "7", "_reply_q": "reply_1", "_context_request_id": "req-1",
            "_context_is_admin": true, "_context_roles": ["admin", "member", "reader"],
        });
        assert_eq!(inner(&call.encode()), expected);
        assert_eq!(Request::decode(&call.encode()).unwrap().reply_to, call.reply_to);
    }

    #[test]
    fn a_bare_request_gets_the_defaults() {
        let cast = Request::decode(br#"{"method": "ping", "_timeout": null, "_context_roles": null}"#).unwrap();
        assert_eq!((cast.version, cast.args.get(), cast.reply_to), (Version(1, 0), "{}", None));
    }

    #[test]
    fn a_reply_always_has_a_failure_key() {
        let reply = inner(&Reply { msg_id: "7".into(), outcome: Ok(None), ending: true }.encode());
        assert_eq!((reply.get("failure"), reply.get("result")), (Some(&Value::Null), Some(&Value::Null)));
    }

    #[test]
    fn a_failure_travels_as_text() {
        let failure = Failure::neutron("NetworkNotFound", "no such network");
        let body = Reply { msg_id: "7".into(), outcome: Err(failure.clone()), ending: true }.encode();
        let sent: Value = serde_json::from_str(inner(&body)["failure"].as_str().unwrap()).unwrap();
        assert_eq!((&sent["args"], &sent["kwargs"]), (&json!(["no such network"]), &json!({})));
        assert_eq!(Reply::decode(&body).unwrap().outcome.unwrap_err(), failure);
    }

    #[test]
    fn a_malformed_call_names_its_caller_and_quotes_nothing() {
        let malformed = Request::decode(br#"{"_timeout": "secret", "_msg_id": "7", "_reply_q": "q"}"#).unwrap_err();
        assert!(!malformed.to_string().contains("secret"), "{malformed}");
        assert_eq!(malformed.reply_to.unwrap().queue, "q");
    }

    proptest! {
        #[test]
        fn any_text_survives_the_envelope(text in any::<String>()) {
            let cast = Request::new(&text, Version(1, 0), to_raw_value(&json!({"text": text})).unwrap());
            let read = Request::decode(&cast.encode()).unwrap();
            prop_assert_eq!((read.method, read.args.get()), (cast.method, cast.args.get()));
        }

        #[test]
        fn a_cut_message_is_refused(length in 0usize..200) {
            let body = Request::new("ping", Version(1, 0), to_raw_value(&json!({})).unwrap()).encode();
            prop_assert!(Request::decode(&body[..length.min(body.len() - 1)]).is_err());
        }
    }
}
