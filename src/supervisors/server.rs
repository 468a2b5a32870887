//! The server's tree.
//!
//! Nothing here restarts with the database: the server keeps no resources in memory, and connects on demand.

use std::sync::Arc;

use anyhow::Result;
use isospin_supervision::{Child, Tree};
use tokio::sync::watch;

use super::RoleContext;
use crate::{
    actors::{
        rpc,
        server::{
            answered_calls, api, arrivals, endpoints, history, ironic, notifications, nova, outbox, periodic, refused,
            store, survey::Survey,
        },
    },
    msgs::inspect::Explain,
    server::{
        framework::{Database, outbox::history::Observer},
        plugins::ml2::explain,
        registry,
    },
    settings::Role,
};

pub(crate) fn tree(role: &RoleContext) -> Result<Tree> {
    crate::api::check(&role.settings)?;
    drop(api::listen(&role.settings)?);
    let database = Database::new(&role.settings, registry::catalog(&role.settings), registry::kinds())?;
    let asked = database.clone();
    role.admin_handlers
        .answer(Role::Server, async move |Explain { port }| Ok(asked.read(move |cx| explain::steps(cx, port)).await?));
    let bus = role.transport.server_bus();
    let observer = Arc::new(Observer::default());
    let findings = watch::Sender::default();
    let survey = Survey(findings.subscribe());
    Ok(Tree::one_for_one()
        .child(store::child(&database, survey.clone()))
        .child(Child::tree("rpc", rpc::tree(&bus, endpoints::all(&database, &observer))))
        .child(answered_calls::child(&database))
        .child(outbox::child(&database, &bus, &observer, survey.clone()))
        .child(history::child(&database, &bus, &observer, findings))
        .child(refused::child(&database, survey.clone()))
        .children(nova::child(&database, &role.settings)?)
        .children(ironic::child(&database, &role.settings)?)
        .children(notifications::child(&database, &survey)?)
        .child(periodic::child(&database))
        .child(arrivals::child(&database, survey.clone()))
        .child(api::child(&database, survey)))
}
