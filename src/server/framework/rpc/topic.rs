//! The topics that the server answers on. Each call is one transaction, and one that writes takes effect
//! [once](super::once).

use std::sync::Arc;

use serde_json::value::{RawValue, to_raw_value};

use super::{
    CallId,
    lists::{self, List},
    once::Unstored,
};
use crate::{
    api::{Caller, Error, Result},
    bus::Endpoint,
    msgs::{Failure, Method},
    server::framework::{Context, Database, outbox::history::Observer},
    settings::Settings,
};

/// A topic to listen on. The function is given the number of workers for a busy topic.
pub(crate) struct RpcTopic(pub fn(&Settings, usize) -> Endpoint);

/// Adds methods to the topic of this name.
pub(crate) struct RpcMethods(pub &'static str, pub fn(Topic) -> Topic);

/// A topic that is being given its methods.
pub(crate) struct Topic {
    endpoint: Endpoint,
    database: Database,
    /// What this server remembers of the database's history.
    pub observer: Arc<Observer>,
}

/// Every registered topic, with its methods.
pub(crate) fn endpoints(database: &Database, observer: &Arc<Observer>, workers: usize) -> Vec<Endpoint> {
    let mut endpoints = Vec::new();
    for RpcTopic(declare) in database.catalog.all() {
        let endpoint = declare(&database.settings, workers);
        let mut topic = Topic { endpoint, database: database.clone(), observer: observer.clone() };
        for RpcMethods(name, add_to) in database.catalog.all() {
            if *name == topic.endpoint.name() {
                topic = add_to(topic);
            }
        }
        endpoints.push(topic.endpoint);
    }
    endpoints
}

impl Topic {
    /// The reply may be long, so it is encoded on the transaction's thread, once that has given back its connection.
    pub fn read<M: Method>(self, answer: impl Fn(&Context, &M) -> Result<M::Reply> + Copy + Send + 'static) -> Self {
        self.on_encoded(move |database, call: M, _| async move {
            database
                .run_within_share(move |server| encode(&server.read(&Caller::system(), |cx| answer(cx, &call))?))
                .await
        })
    }

    pub fn write<M: Method>(self, answer: impl Fn(&Context, &M) -> Result<M::Reply> + Copy + Send + 'static) -> Self {
        self.on_encoded(move |database, call: M, id| async move {
            id.write(&database, move |cx| encode(&answer(cx, &call)?)).await
        })
    }

    /// For a reply that grows with the cloud. It is not stored: a copy of the call is answered by `read_again`.
    pub fn write_unstored<M: Method + Sync>(
        self,
        answer: fn(&Context, &M) -> Result<M::Reply>,
        read_again: fn(&Context, &M) -> Result<M::Reply>,
    ) -> Self {
        self.on_encoded(move |database, call: M, id| async move {
            let call = Arc::new(call);
            let first = call.clone();
            let write = move |cx: &Context| Ok(Unstored { answer: Some(encode(&answer(cx, &first)?)?) });
            match id.write(&database, write).await?.answer {
                Some(reply) => Ok(reply),
                None => database.read(move |cx| encode(&read_again(cx, &call)?)).await,
            }
        })
    }

    pub fn write_list<M: List>(self, answer: fn(&Context, &M) -> Result<M::Reply>) -> Self {
        self.on(move |database, call, id| lists::record(database, call, id, answer))
    }

    pub fn on<M: Method, F>(self, answer: impl Fn(Database, M, CallId) -> F + 'static) -> Self
    where
        F: Future<Output = Result<M::Reply>> + 'static,
    {
        self.on_encoded(move |database, call: M, id| {
            let answer = answer(database, call, id);
            async { encode(&answer.await?) }
        })
    }

    fn on_encoded<M: Method, F>(self, answer: impl Fn(Database, M, CallId) -> F + 'static) -> Self
    where
        F: Future<Output = Result<Box<RawValue>>> + 'static,
    {
        let database = self.database.clone();
        let endpoint = self.endpoint.on_encoded(move |call, unique_id| {
            let answer = answer(database.clone(), call, CallId::new(unique_id));
            async { answer.await.map_err(failure) }
        });
        Self { endpoint, ..self }
    }
}

fn encode(reply: &impl serde::Serialize) -> Result<Box<RawValue>> {
    to_raw_value(reply).map_err(Error::internal)
}

fn failure(error: Error) -> Failure {
    if error.status == 500 { Failure::internal(error.message) } else { Failure::neutron(error.kind, error.message) }
}
