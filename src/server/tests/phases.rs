//! The three phases of a write.

use actix_web::http::Method;
use isospin_store::{Document, Mark};
use serde_json::{Value, json};

use super::fixture::Fixture;
use crate::{
    api::{Caller, Result},
    msgs::agent::{DHCP_AGENT, OVS_AGENT},
    server::{
        framework::{Context, Hook, Notifier, rest, run_hooks},
        plugins::agents::scheduling::Assignment,
        records::{Agent, Network, Port, SegmentDetails},
    },
};

const OPTIONS: &str = "[ml2_type_vxlan]\nvni_ranges = 1:9\n[quotas]\nquota_port = 1";

/// Sends a request such as `POST networks` as an admin of the project `red`.
fn send(fixture: &Fixture, request: &str, body: Value) -> Result<Value> {
    let (method, path) = request.split_once(' ').unwrap();
    let path: Vec<String> = path.split('/').map(str::to_owned).collect();
    let caller = Caller { project_id: "red".to_owned(), ..Caller::system() };
    fixture.send(&caller, &method.parse::<Method>().unwrap(), &path, Vec::new(), &body)
}

fn count<T: Document>(fixture: &Fixture) -> usize {
    fixture.server.store.read(|tx| tx.all_ids::<T>()).unwrap().len()
}

/// Gives each network that has changed another name.
fn rename(cx: &Context, since: Mark) -> Result<()> {
    for mut network in cx.changes_since::<Network>(since)?.into_iter().filter_map(|change| change.after) {
        network.name.push('x');
        cx.save(&mut network)?;
    }
    Ok(())
}

#[test]
fn a_hook_sees_what_a_later_one_does() -> Result<()> {
    // L3 deletes a project's HA network with its last router, after the DHCP scheduler has had its turn.
    let fixture = Fixture::new(OPTIONS);
    fixture.report(DHCP_AGENT);
    let router = send(&fixture, "POST routers", json!({"router": {"ha": true}}))?;
    let network = &send(&fixture, "GET networks", Value::Null)?["networks"][0];
    let networks = format!("POST agents/{}/dhcp-networks", Agent::id_of(DHCP_AGENT, "node"));
    send(&fixture, &networks, json!({"network_id": network["id"]}))?;
    assert_eq!((count::<Network>(&fixture), count::<Assignment>(&fixture)), (1, 1));

    send(&fixture, &format!("DELETE routers/{}", router["router"]["id"].as_str().unwrap()), Value::Null)?;
    assert_eq!((count::<Network>(&fixture), count::<Assignment>(&fixture)), (0, 0));
    Ok(())
}

#[test]
fn a_hook_sees_once_each_port_that_ml2_rebinds_after_it() -> Result<()> {
    /// Adds a segment that the host reaches, so that ML2's hook binds the port only in the second round.
    fn add_segment(cx: &Context, since: Mark) -> Result<()> {
        for network in cx.changes_since::<Network>(since)?.into_iter().filter_map(|change| change.after) {
            if network.name == "wider" {
                rest::create::<SegmentDetails>(cx, &json!({"network_id": network.id, "network_type": "vxlan"}))?;
            }
        }
        Ok(())
    }

    fn note_bindings(cx: &Context, since: Mark) -> Result<()> {
        for change in cx.changes_since::<Port>(since)? {
            if let (Some(before), Some(mut port)) = (change.before, change.after) {
                port.name += &format!("{:?} to {:?};", before.binding().vif_type, port.binding().vif_type);
                cx.save(&mut port)?;
            }
        }
        Ok(())
    }

    let fixture = Fixture::with(OPTIONS, |catalog| {
        catalog.add(Hook { name: "note", run: note_bindings }).add(Hook { name: "widen", run: add_segment });
    });
    fixture.report(OVS_AGENT);
    let flat = json!({"network": {"provider:network_type": "flat", "provider:physical_network": "far", "mtu": 1400}});
    let network = &send(&fixture, "POST networks", flat)?["network"]["id"];
    send(&fixture, "POST ports", json!({"port": {"network_id": network, "binding:host_id": "node"}}))?;
    send(&fixture, &format!("PUT networks/{}", network.as_str().unwrap()), json!({"network": {"name": "wider"}}))?;
    assert_eq!(send(&fixture, "GET ports", Value::Null)?["ports"][0]["name"], "BindingFailed to Ovs;");
    Ok(())
}

#[test]
fn hooks_that_a_handler_runs_early_see_each_change_once() -> Result<()> {
    let fixture = Fixture::with(OPTIONS, |catalog| {
        catalog.add(Hook { name: "rename", run: rename });
    });
    let network = json!({"project_id": "red"});
    let seen = fixture.server.write(&Caller::system(), |cx| {
        rest::create::<Network>(cx, &network)?;
        run_hooks(cx)?;
        let seen = cx.all::<Network>()?.remove(0).name;
        rest::create::<Network>(cx, &network)?;
        Ok(seen)
    })?;
    let names = fixture.server.store.read(|tx| tx.all::<Network>())?.into_iter().map(|network| network.name);
    assert_eq!((seen, Vec::from_iter(names)), ("x".into(), vec!["x".into(); 2]));
    Ok(())
}

#[test]
fn hooks_that_never_agree_are_named_and_undo_the_write() {
    let fixture = Fixture::with(OPTIONS, |catalog| {
        catalog.add(Hook { name: "one", run: rename }).add(Hook { name: "other", run: rename });
    });
    let error = send(&fixture, "POST networks", json!({"network": {}})).unwrap_err();
    assert_eq!((error.status, &*error.message), (500, "hooks were still making changes after 10 rounds: one, other"));
    assert_eq!(count::<Network>(&fixture), 0);
}

#[test]
fn quotas_count_what_hooks_make() -> Result<()> {
    fn add_port(cx: &Context, since: Mark) -> Result<()> {
        for change in cx.changes_since::<Network>(since)? {
            if let (None, Some(network)) = (change.before, change.after) {
                rest::create::<Port>(cx, &json!({"network_id": network.id, "project_id": network.meta.project_id}))?;
            }
        }
        Ok(())
    }

    let fixture = Fixture::with(OPTIONS, |catalog| {
        catalog.add(Hook { name: "a port for each network", run: add_port });
    });
    send(&fixture, "POST networks", json!({"network": {}}))?;
    let error = send(&fixture, "POST networks", json!({"network": {}})).unwrap_err();
    assert_eq!((error.status, &*error.message), (409, "Quota exceeded for resources: ['port']."));
    assert_eq!((count::<Network>(&fixture), count::<Port>(&fixture)), (1, 1));
    Ok(())
}

#[test]
fn a_notifier_cannot_write_even_if_it_ignores_the_error() {
    let fixture = Fixture::with(OPTIONS, |catalog| {
        catalog.add(Notifier(|cx, _| {
            assert!(rename(cx, Mark::default()).is_err());
            Ok(())
        }));
    });
    let error = send(&fixture, "POST networks", json!({"network": {}})).unwrap_err();
    assert!(error.message.contains("a network was written after documents were frozen"), "{error}");
    assert_eq!(count::<Network>(&fixture), 0);
}
