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
        control::Reloader,
        rpc,
        server::{
            answered_calls, api, arrivals, endpoints, history, ironic, notifications, nova, outbox, periodic, policy,
            refused, store, survey::Survey,
        },
    },
    msgs::inspect::Explain,
    server::{
        framework::{Database, outbox::history::Observer, policy::Files},
        plugins::ml2::explain,
        registry,
    },
    settings::Role,
};

pub(crate) fn tree(role: &RoleContext, reloader: &Reloader) -> Result<Tree> {
    crate::api::check(&role.settings)?;
    drop(api::listen(&role.settings)?);
    let catalog = registry::catalog(&role.settings);
    catalog.load_policy(&role.settings, Files::read(&role.settings))?;
    let database = Database::new(&role.settings, catalog, registry::kinds())?;
    let (catalog, settings) = (database.catalog.clone(), role.settings.clone());
    reloader.with_policy(move || catalog.load_policy(&settings, Files::read(&settings)));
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
        .child(policy::child(&database))
        .child(api::child(&database, survey)))
}
