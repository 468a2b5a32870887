//! The same requests to stock Neutron and to isospin, and what oslo.messaging's own listener hears of each.

mod requests;

use std::collections::BTreeSet;

use isospin_lab::{Builder, Lab, Result, Role, Stock, Value, json};
use uuid::Uuid;

/// Values that are chosen at random, or depend on when the agents report.
const VARYING: &[&str] = &[
    "created_at",
    "updated_at",
    "revision_number",
    "mac_address",
    "provider:segmentation_id",
    "status",
    "availability_zones",
];

fn cloud() -> Builder {
    let lab = Lab::cloud(env!("CARGO_BIN_EXE_isospin"), 1).role(Role::L3, &[1]).qos();
    let services = ["trunk", "log", "metering", "segments", "conntrack_helper", "local_ip"];
    services.into_iter().fold(lab, Builder::service).set("oslo_messaging_notifications", "driver", "messagingv2")
}

/// What a server has sent.
struct Heard {
    /// The publisher and the type of each event.
    names: Vec<String>,
    /// The payload and the context of each.
    contents: Vec<Value>,
    cors: Vec<String>,
}

fn observe(lab: Builder) -> Result<Heard> {
    let lab = lab.prepare()?;
    // Stock's middleware does not read the lab's files.
    lab.server().set_env("OS_CORS__ALLOWED_ORIGIN", "https://a.example")?;
    lab.start()?;
    requests::send_all(&lab)?;
    // It starts late, so the sender must have made the queue.
    let (python, config) = (Stock::install(None)?.program("python"), lab.ctl().path("etc/neutron.conf"));
    let script = include_str!("../interop_metering/listener.py");
    let listener = lab.ctl().spawn("listener", &[&python, "-c", script, "--config-file", &config])?;
    listener.wait_until("has heard the last event", || Ok(listener.log().matches(r#""name": "last""#).count() == 2))?;

    let mut heard = Heard { names: Vec::new(), contents: Vec::new(), cors: cors_answers(&lab)? };
    for line in listener.log().lines() {
        let Some(start) = line.find(" {").filter(|_| line.contains(".ctl ")) else { continue };
        let values =
            serde_json::Deserializer::from_str(&line[start..]).into_iter().collect::<Result<Vec<Value>, _>>()?;
        let context = ["project_id", "project", "user_id", "is_admin"].map(|key| &values[1][key]);
        assert!(values[1]["request_id"].as_str().is_some_and(|id| id.starts_with("req-")), "{line}");
        heard.names.push(line[..start].to_owned());
        heard.contents.push(json!({"payload": values[0], "context": context}));
    }
    Ok(heard)
}

fn cors_answers(lab: &Lab) -> Result<Vec<String>> {
    let mut answers = Vec::new();
    for origin in ["https://a.example", "https://b.example"] {
        for (method, path, asked_method, asked_headers) in [
            ("GET", "networks", "", ""),
            ("GET", "networks/absent", "", ""),
            ("GET", "/", "", ""),
            ("OPTIONS", "networks", "POST", "x-auth-token, content-type"),
            ("OPTIONS", "networks", "TRACE", ""),
            ("OPTIONS", "networks", "POST", "x-other"),
        ] {
            let api =
                lab.api().with_header("Origin", origin).with_header("Access-Control-Request-Method", asked_method);
            let reply =
                api.with_header("Access-Control-Request-Headers", asked_headers).request(method, path, Value::Null)?;
            let headers = reply.headers.iter().map(|(name, value)| format!("{name}: {value:?}"));
            let headers = BTreeSet::from_iter(headers.filter(|it| it.starts_with("access-") || it.starts_with("vary")));
            answers.push(format!("{method} {path} from {origin}: {} {headers:?}", reply.status));
        }
    }
    Ok(answers)
}

/// Notes where two values differ, other than in ids and what is [`VARYING`].
fn compare(place: &str, stock: &Value, ours: &Value, differences: &mut BTreeSet<String>) {
    let is_id = |value: &Value| value.as_str().is_some_and(|text| Uuid::try_parse(text).is_ok());
    match (stock, ours) {
        (Value::Object(stock), Value::Object(ours)) => {
            for key in stock.keys().chain(ours.keys()) {
                match (stock.get(key), ours.get(key)) {
                    (Some(_), Some(_)) if VARYING.contains(&key.as_str()) => {}
                    (Some(stock), Some(ours)) => compare(&format!("{place}.{key}"), stock, ours, differences),
                    (Some(_), None) => _ = differences.insert(format!("{place}.{key}: only stock")),
                    (None, _) => _ = differences.insert(format!("{place}.{key}: only isospin")),
                }
            }
        }
        (Value::Array(stock), Value::Array(ours)) if stock.len() == ours.len() => {
            // A group's rules come in no order.
            let sorted = |items: &[Value]| {
                let mut items = items.to_vec();
                items.sort_by_key(|item| item["ethertype"].to_string());
                items
            };
            for (stock, ours) in sorted(stock).iter().zip(&sorted(ours)) {
                compare(place, stock, ours, differences);
            }
        }
        _ if stock == ours || (is_id(stock) && is_id(ours)) => {}
        _ => _ = differences.insert(format!("{place}: stock {stock}, isospin {ours}")),
    }
}

#[test]
fn events_and_cors_headers_are_those_of_a_stock_server() -> Result<()> {
    let (stock, ours) = (observe(cloud().stock(&[Role::Server]))?, observe(cloud())?);
    assert_eq!(ours.cors, stock.cors);
    let same = ours.names.iter().zip(&stock.names).take_while(|(ours, stock)| ours == stock).count();
    assert_eq!(ours.names.get(same), stock.names.get(same), "after {:?}", &stock.names[same.saturating_sub(3)..same]);
    let mut differences = BTreeSet::new();
    for (stock, ours) in stock.contents.iter().zip(&ours.contents) {
        assert_eq!(ours["context"], stock["context"]);
        compare("", &stock["payload"], &ours["payload"], &mut differences);
    }
    let report = String::from_iter(differences.iter().map(|line| format!("{}\n", &line[1..])));
    expectorate::assert_contents("tests/interop_notifications/differences.txt", &report);
    Ok(())
}
