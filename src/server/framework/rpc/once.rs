//! A call that writes takes effect once, however often it is delivered.
//!
//! The broker hands a dead server's calls to another, a caller sends again what a silent server has, and a frozen server
//! goes on with what it had. So the answer is stored in the call's own transaction, and any copy gets that answer.

use chrono::{DateTime, Utc};
use isospin_store::Document;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::{
    api::{Error, Result},
    server::framework::{Context, Database},
};

/// A copy of a call with a longer answer gets an error.
const LONGEST_KEPT: usize = 1 << 20;
const FORGOTTEN_PER_TRANSACTION: usize = 64;

#[derive(Serialize, Deserialize)]
struct Answered {
    id: Uuid,
    at: DateTime<Utc>,
    /// As JSON.
    answer: Option<String>,
}

impl Document for Answered {
    const KIND: &'static str = "answered_call";

    fn id(&self) -> String {
        self.id.to_string()
    }
}

impl Answered {
    fn answer<R: DeserializeOwned>(self) -> Result<R> {
        let answer = self.answer.ok_or_else(|| Error::internal("the call was handled, and its answer was lost"))?;
        serde_json::from_str(&answer).map_err(Error::internal)
    }
}

/// An answer of which only the fact is stored. A copy of the call gets `None`.
#[derive(Serialize, Deserialize)]
pub(super) struct Unstored {
    #[serde(skip)]
    pub answer: Option<Box<RawValue>>,
}

/// What the copies of one call have in common. oslo.messaging always gives it; a call without one is never a copy.
#[derive(Clone, Copy)]
pub(crate) struct CallId(Option<Uuid>);

impl CallId {
    pub(crate) fn new(unique_id: Option<String>) -> Self {
        Self(unique_id.map(|id| Uuid::new_v5(&Uuid::NAMESPACE_OID, id.as_bytes())))
    }

    /// For a call that is recorded in several transactions, each with some of its `items`.
    pub(crate) fn part(self, items: &impl Serialize) -> Self {
        Self(self.0.map(|id| Uuid::new_v5(&id, &serde_json::to_vec(items).unwrap_or_default())))
    }

    /// Does the call's `work`, unless a copy has done it.
    pub(crate) async fn write<R: Serialize + DeserializeOwned + Send + 'static>(
        self,
        database: &Database,
        mut work: impl FnMut(&Context) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let Some(id) = self.0 else { return database.write(work).await };
        // Copies are rare, so an earlier answer is looked for only once the work has met a conflict or an error.
        let mut is_retry = false;
        let once = move |cx: &Context| {
            if std::mem::replace(&mut is_retry, true)
                && let Some(answered) = cx.get::<Answered>(id)?
            {
                return answered.answer();
            }
            let answer = work(cx)?;
            let text = serde_json::to_string(&answer).map_err(Error::internal)?;
            // If a copy has committed, this conflicts and the transaction starts again.
            cx.insert(&Answered { id, at: cx.now, answer: Some(text).filter(|text| text.len() <= LONGEST_KEPT) })?;
            Ok(answer)
        };
        let error = match database.write(once).await {
            // After a 503 the retries have looked already, or the database is away.
            Err(error) if error.status != 503 => error,
            outcome => return outcome,
        };
        let earlier = database.read(move |cx| Ok(cx.get::<Answered>(id)?)).await;
        earlier.ok().flatten().ok_or(error)?.answer()
    }
}

/// Deletes a page of the answers that no caller can still be waiting for. Says where to go on.
pub(crate) fn forget_old_answers(cx: &Context, from: &str) -> Result<Option<String>> {
    let kept_for = cx.settings.common.rpc_response_max_timeout.max(cx.settings.common.rpc_response_timeout);
    let mut page = cx.scan::<Answered>(from, FORGOTTEN_PER_TRANSACTION + 1)?;
    let next = if page.len() > FORGOTTEN_PER_TRANSACTION { page.pop() } else { None };
    for answered in page.iter().filter(|answered| answered.at + kept_for < cx.now) {
        cx.delete(answered)?;
    }
    Ok(next.map(|answered| answered.id()))
}
