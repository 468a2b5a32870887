//! systemd over D-Bus: transient units, and word of what happens to a unit.

mod manager;
mod unit;

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    rc::Rc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
pub(crate) use manager::Property;
use manager::{ManagerProxy, SERVICE, UNITS, unit_path};
use tokio::{
    sync::{oneshot, watch},
    time::{sleep, timeout},
};
pub(crate) use unit::UnitState;
use zbus::{Connection, MatchRule, Message, MessageStream, OwnedObjectPath, OwnedVariant, message::Type};

const TIMEOUT: Duration = Duration::from_secs(45);
const PROPERTIES: &str = "org.freedesktop.DBus.Properties";

/// Outlasts connections: [`Systemd::serve`] lends it one at a time.
#[derive(Clone, Default)]
pub(crate) struct Systemd(Rc<Shared>);

#[derive(Default)]
struct Shared {
    manager: watch::Sender<Option<ManagerProxy<'static>>>,
    /// By object path. One match rule serves them all, because the bus allows a client only a few hundred.
    units: RefCell<BTreeMap<String, watch::Sender<UnitState>>>,
    /// By unit name: who waits for a job's result.
    jobs: RefCell<BTreeMap<String, oneshot::Sender<String>>>,
}

/// Takes the connection back when its actor ends.
struct Lent<'a>(&'a Shared);

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        self.0.manager.send_replace(None);
        self.0.jobs.borrow_mut().clear();
    }
}

impl Systemd {
    /// `None` unless systemd manages this host.
    pub(crate) fn if_booted() -> Option<Self> {
        sd_notify::booted().unwrap_or(false).then(Self::default)
    }

    /// Passes systemd's signals on for as long as the connection lasts.
    pub(crate) async fn serve(&self, connection: &Connection) -> Result<()> {
        let signals = || MatchRule::builder().msg_type(Type::Signal);
        let from_systemd = signals().sender(SERVICE).build()?;
        let owner_changes =
            signals().sender("org.freedesktop.DBus").member("NameOwnerChanged").add_arg(SERVICE).build()?;
        let mut from_systemd = MessageStream::for_match_rule(from_systemd, connection, None).await?;
        let mut owner_changes = MessageStream::for_match_rule(owner_changes, connection, None).await?;
        let manager = ManagerProxy::new(connection).await?;
        let _lent = Lent(&self.0);
        // A stream that is not read holds up the replies behind it, so listening never pauses for a call.
        let listen = async {
            while let Some(signal) = from_systemd.next().await {
                self.hear(&signal?);
            }
            Ok(())
        };
        let subscribe = async {
            loop {
                // systemd leaves the bus for a moment during daemon-reexec, and what happened meanwhile is unsaid.
                match manager.subscribe().await {
                    Err(error) if !is(&error, "AlreadySubscribed") => tracing::debug!("systemd is away: {error}"),
                    _ => self.catch_up(&manager).await,
                }
                if owner_changes.next().await.is_none() {
                    return Ok(());
                }
                self.0.manager.send_replace(None);
            }
        };
        tokio::select! { ended = listen => ended, ended = subscribe => ended }
    }

    async fn catch_up(&self, manager: &ManagerProxy<'static>) {
        self.0.manager.send_replace(Some(manager.clone()));
        let units = self.0.units.borrow().clone();
        for (path, state) in units {
            read(manager, &path, &state).await.ok();
        }
    }

    fn hear(&self, signal: &Message) {
        let (header, body) = (signal.header(), signal.body());
        match (header.member().map(|member| member.as_str()), header.path()) {
            (Some("JobRemoved"), _) => {
                if let Ok((_, _, unit, result)) = body.deserialize::<(u32, OwnedObjectPath, String, String)>()
                    && let Some(waiter) = self.0.jobs.borrow_mut().remove(&unit)
                {
                    waiter.send(result).ok();
                }
            }
            (Some("PropertiesChanged"), Some(path)) if path.starts_with(UNITS) => {
                if let Some(state) = self.0.units.borrow().get(path.as_str())
                    && let Ok((_, changed, _)) = body.deserialize::<(String, _, Vec<String>)>()
                {
                    state.send_modify(|state| state.update(changed));
                }
            }
            _ => {}
        }
    }

    async fn manager(&self) -> Result<ManagerProxy<'static>> {
        let mut lent = self.0.manager.subscribe();
        let manager = timeout(TIMEOUT, lent.wait_for(Option::is_some)).await.ok().and_then(|lent| lent.ok()?.clone());
        manager.context("systemd does not answer on the system bus")
    }

    /// Follows a service. If the bus is away, the state is filled in when it returns.
    pub(crate) async fn watch(&self, name: &str) -> watch::Receiver<UnitState> {
        let path = unit_path(name);
        let (state, watched) = {
            let mut units = self.0.units.borrow_mut();
            units.retain(|_, state| !state.is_closed());
            let state = units.entry(path.clone()).or_default();
            (state.clone(), state.subscribe())
        };
        let manager = self.0.manager.borrow().clone();
        if let Some(manager) = manager {
            read(&manager, &path, &state).await.ok();
        }
        watched
    }

    /// Starts a transient service and returns once systemd counts it as started.
    pub(crate) async fn start(&self, name: &str, properties: &[Property<'_>]) -> Result<()> {
        let manager = self.manager().await?;
        let mut attempts = 0..50;
        loop {
            let job = self.expect_job(name);
            match manager.start_transient_unit(name, "fail", properties, &[]).await {
                // A unit that has just stopped keeps its name until systemd has collected it.
                Err(error) if is(&error, "UnitExists") && attempts.next().is_some() => {
                    sleep(Duration::from_millis(10)).await
                }
                Err(error) => bail!("systemd refused to start {name}: {error}"),
                Ok(_) => return job.await,
            }
        }
    }

    /// Stops a transient service, if there is one, and frees its name.
    pub(crate) async fn remove(&self, name: &str) -> Result<()> {
        let manager = self.manager().await?;
        let job = self.expect_job(name);
        match manager.stop_unit(name, "replace").await {
            Err(error) if is(&error, "NoSuchUnit") => _ = self.0.jobs.borrow_mut().remove(name),
            Err(error) => bail!("systemd refused to stop {name}: {error}"),
            Ok(_) => job.await?,
        }
        match manager.reset_failed_unit(name).await {
            Err(error) if !is(&error, "NoSuchUnit") => bail!("systemd refused to forget {name}: {error}"),
            _ => Ok(()),
        }
    }

    /// Kills a service that no longer answers, since it would not hear a polite stop, and starts it again.
    pub(crate) async fn revive(&self, name: &str) -> Result<()> {
        let manager = self.manager().await?;
        manager.kill_unit(name, "all", nix::libc::SIGKILL).await.with_context(|| format!("could not kill {name}"))?;
        manager.restart_unit(name, "replace").await.with_context(|| format!("could not restart {name}"))?;
        Ok(())
    }

    /// To be called before the job is asked for, because its end may be signalled before the call returns.
    fn expect_job<'a>(&self, name: &'a str) -> impl Future<Output = Result<()>> + use<'a> {
        let (waiter, result) = oneshot::channel();
        self.0.jobs.borrow_mut().insert(name.to_owned(), waiter);
        async move {
            let result = timeout(TIMEOUT, result).await.ok().and_then(Result::ok);
            let result = result.with_context(|| format!("systemd did not say what became of {name}"))?;
            ensure!(result == "done", "the job for {name} ended as {result}; see `journalctl -u {name}`");
            Ok(())
        }
    }
}

async fn read(manager: &ManagerProxy<'_>, path: &str, state: &watch::Sender<UnitState>) -> zbus::Result<()> {
    let reply = manager.inner().connection().call_method(Some(SERVICE), path, Some(PROPERTIES), "GetAll", &"").await?;
    let properties: HashMap<String, OwnedVariant> = reply.body().deserialize()?;
    state.send_modify(|state| state.update(properties));
    Ok(())
}

fn is(error: &zbus::Error, name: &str) -> bool {
    matches!(error, zbus::Error::MethodError(found, ..) if found.rsplit('.').next() == Some(name))
}
