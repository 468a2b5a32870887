//! The notifications that requests leave in the outbox. `tests/interop_notifications` compares them all with Neutron's.

use serde_json::{Value, json};

use super::fixture::Fixture;
use crate::{
    api::Caller,
    msgs::events::{Event, OutgoingEvent},
    server::framework::{outbox::events::LOG_QUEUE, policy::Files},
};

fn member() -> Caller {
    let roles = ["member".to_owned()].into();
    Caller { project_id: "red".to_owned(), roles, request_id: "req-1".to_owned(), ..Caller::default() }
}

fn take_events(fixture: &Fixture) -> Vec<Event> {
    let taking = fixture.server.store.write(|tx| {
        let rows = tx.outbox_peek(LOG_QUEUE, 100)?;
        tx.outbox_remove(&Vec::from_iter(rows.iter().map(|row| row.seq))).map(|()| rows)
    });
    taking.unwrap().iter().map(|row| serde_json::from_str::<OutgoingEvent>(&row.payload).unwrap().event).collect()
}

fn types(events: &[Event]) -> Vec<&str> {
    events.iter().map(|event| event.event_type.as_str()).collect()
}

#[test]
fn each_destination_has_a_queue_and_without_a_driver_there_is_none() -> anyhow::Result<()> {
    for (drivers, count) in [("noop", 0), ("log", 1), ("messagingv2,log", 3)] {
        let options = format!("driver = {drivers}\ntopics = a,b,a\ntransport_url = rabbit://localhost/");
        let fixture = Fixture::new(&format!("[oslo_messaging_notifications]\n{options}"));
        fixture.ask(&member(), "POST networks", json!({"network": {}}))?;
        let counts = fixture.server.store.read(|tx| -> isospin_store::Result<_> {
            Ok((tx.outbox_queues("events")?.len(), tx.outbox_total("events")?))
        })?;
        assert_eq!(counts, (count, 2 * count));
    }
    Ok(())
}

#[test]
fn an_end_event_has_the_whole_resource_and_exists_only_if_the_request_took_effect() -> anyhow::Result<()> {
    let fixture = Fixture::new("[oslo_messaging_notifications]\ndriver = log\n[quotas]\nquota_network = 1");
    let ask = |request: &str, body| fixture.ask(&member(), request, body);

    let body = json!({"networks": [{"name": "blue"}]});
    assert_eq!(ask("POST networks?fields=name", body.clone())?, body);
    let events = take_events(&fixture);
    assert_eq!(types(&events), ["network.create.start", "network.create.end"]);
    assert_eq!(events[0].payload, body);
    let context = ["project_id", "request_id", "is_admin"].map(|key| &events[1].context[key]);
    assert_eq!(json!(context), json!(["red", "req-1", false]));
    let id = events[1].payload["networks"][0]["id"].as_str().unwrap();

    assert_eq!(ask("POST networks", json!({"network": {}})).unwrap_err().kind, "OverQuota");
    assert_eq!(ask("POST networks", json!({"network": {"colour": 1}})).unwrap_err().status, 400);
    assert_eq!(ask(&format!("PUT networks/{id}"), json!({"network": {"shared": true}})).unwrap_err().status, 403);
    let stranger = Caller { project_id: "green".to_owned(), ..member() };
    assert_eq!(fixture.ask(&stranger, &format!("DELETE networks/{id}"), Value::Null).unwrap_err().status, 404);
    assert_eq!(types(&take_events(&fixture)), ["network.update.start", "network.delete.start"]);

    let padded = json!({"network": {"name": "blue"}, "padding": "x".repeat(100_000)});
    assert_eq!(fixture.ask(&stranger, &format!("PUT networks/{id}"), padded.clone()).unwrap_err().status, 404);
    assert_eq!(take_events(&fixture)[0].payload, json!({"id": id}));
    ask(&format!("PUT networks/{id}"), padded)?;
    assert_eq!(take_events(&fixture)[0].payload, json!({"id": id, "network": {"name": "blue"}}));

    ask(&format!("DELETE networks/{id}"), Value::Null)?;
    let last = take_events(&fixture).remove(1).payload;
    assert_eq!((&last["network_id"], &last["network"]["name"]), (&json!(id), &json!("blue")));
    assert!(last["network"]["provider:network_type"].is_string());
    Ok(())
}

#[test]
fn policy_files_judge_requests_that_have_events() -> anyhow::Result<()> {
    let fixture = Fixture::new("[oslo_messaging_notifications]\ndriver = log");
    let rules = Files::of("create_router: '!'\nget_network:name: '!'");
    fixture.server.catalog.load_policy(&fixture.server.settings, rules)?;
    assert_eq!(fixture.ask(&member(), "POST routers", json!({"router": {}})).unwrap_err().status, 403);
    assert_eq!(types(&take_events(&fixture)), ["router.create.start"]);

    let network = fixture.ask(&member(), "POST networks", json!({"network": {"name": "blue"}}))?;
    fixture.ask(&member(), &format!("DELETE networks/{}", network["network"]["id"].as_str().unwrap()), Value::Null)?;
    assert_eq!(take_events(&fixture)[3].payload["network"]["name"], "blue");
    Ok(())
}
