//! The rules that the server judges by now, and one request's hold on them.

use std::{
    cell::RefCell,
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, RwLock},
};

use serde_json::{Map, Value};
use tracing::{info, warn};

use super::{built_in::BuiltIn, credentials, files::Files, review::review, rules::Rules};
use crate::{
    api::{Caller, RemoteChecks},
    settings::{ConfigError, Settings, Verdict},
};

/// Empty until files are loaded, and while they override nothing.
#[derive(Default)]
pub(crate) struct InForce {
    rules: RwLock<Option<Arc<Rules>>>,
    /// What the rules were made from. It is locked for the whole of a load.
    source: Mutex<Option<Files>>,
}

/// The rules stay the same for the whole of a transaction.
pub(crate) struct RequestPolicy<'a> {
    pub rules: Arc<Rules>,
    /// With the privileges that the rules give.
    pub caller: Caller,
    pub credentials: Map<String, Value>,
    pub remote_checks: &'a RemoteChecks,
    pub writes: bool,
    /// The views of the parents that rules have asked about, by id.
    pub parents: RefCell<HashMap<String, Option<Map<String, Value>>>>,
}

impl InForce {
    /// Puts the files' rules in force, unless anything is wrong with them. Says whether the files have changed.
    pub fn load(&self, built_in: &BuiltIn, settings: &Settings, files: Files) -> Result<bool, ConfigError> {
        let mut source = self.source.lock().unwrap_or_else(PoisonError::into_inner);
        if source.as_ref() == Some(&files) {
            return Ok(false);
        }
        let review = review(built_in, settings, &files);
        if !review.problems.is_empty() {
            return Err(ConfigError::Options(review.problems));
        }
        for remark in review.ignored.iter().filter(|remark| remark.verdict == Verdict::Unknown) {
            warn!("{remark}");
        }
        let is_news = review.rules.is_some() || source.is_some();
        *self.rules.write().unwrap_or_else(PoisonError::into_inner) = review.rules.map(Arc::new);
        *source = Some(files);
        if is_news {
            info!(files = ?review.files, "policy rules that differ from the defaults: {}", review.differences.len());
        }
        Ok(true)
    }

    /// `None` if the built-in defaults decide everything.
    pub fn for_request<'a>(
        &self,
        caller: &Caller,
        remote_checks: &'a RemoteChecks,
        writes: bool,
    ) -> Option<RequestPolicy<'a>> {
        let rules = self.rules.read().unwrap_or_else(PoisonError::into_inner).clone()?;
        let caller = Caller { privileges: Some(credentials::privileges(&rules, caller)), ..caller.clone() };
        let credentials = credentials::of(&caller);
        Some(RequestPolicy { rules, caller, credentials, remote_checks, writes, parents: RefCell::default() })
    }
}
