//! Where roles sign up to answer operators' questions.

use std::{cell::RefCell, panic::AssertUnwindSafe, rc::Rc, time::Duration};

use anyhow::{Context, Result};
use futures::{
    FutureExt,
    future::{LocalBoxFuture, join_all},
};
use serde_json::Value;

use crate::{
    msgs::control::{Answer, Question},
    settings::Role,
};

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub(crate) struct AdminHandlers(Rc<RefCell<Vec<AdminHandler>>>);

#[derive(Clone)]
struct AdminHandler {
    question: &'static str,
    role: Role,
    answer: Rc<dyn Fn(Value) -> LocalBoxFuture<'static, Result<Value>>>,
}

impl AdminHandlers {
    /// Has `answer` speak for `role` whenever `Q` is asked. Several roles may answer one question.
    pub(crate) fn answer<Q: Question>(&self, role: Role, answer: impl AsyncFn(Q) -> Result<Q::Answer> + 'static) {
        let answer = Rc::new(answer);
        let answer = move |args| {
            let answer = answer.clone();
            async move {
                let question = serde_json::from_value(args).context("the question is malformed")?;
                Ok(serde_json::to_value(answer(question).await?)?)
            }
            .boxed_local()
        };
        self.0.borrow_mut().push(AdminHandler { question: Q::NAME, role, answer: Rc::new(answer) });
    }

    pub(super) async fn ask(&self, question: &str, args: &Value) -> Vec<Answer<Value>> {
        let handlers: Vec<_> = self.0.borrow().iter().filter(|handler| handler.question == question).cloned().collect();
        join_all(handlers.into_iter().map(|handler| async move {
            let answering = AssertUnwindSafe(async { (handler.answer)(args.clone()).await }).catch_unwind();
            let outcome = match tokio::time::timeout(TIMEOUT, answering).await {
                Ok(Ok(answered)) => answered.map_err(|error| format!("{error:#}")),
                Ok(Err(_)) => Err("it panicked while answering; the log has more".to_owned()),
                Err(_) => Err(format!("no answer within {TIMEOUT:?}; see `isospin tree`")),
            };
            Answer { role: handler.role, outcome }
        }))
        .await
    }
}
