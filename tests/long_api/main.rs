//! The API with 50,000 ports. Prints times, and asserts only answers.

use std::time::Instant;

use isospin_lab::{Database, Lab, Result, json};

const PORTS: usize = 50_000;
const BULK: usize = 1000;
const SAMPLES: usize = 50;

fn median_millis(mut request: impl FnMut(usize) -> Result<()>) -> Result<f64> {
    let mut times = Vec::new();
    for sample in 0..SAMPLES {
        let started = Instant::now();
        request(sample)?;
        times.push(started.elapsed().as_secs_f64() * 1000.0);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[SAMPLES / 2])
}

fn fill_one_subnet(database: Database) -> Result<()> {
    let lab = Lab::api_only(env!("CARGO_BIN_EXE_isospin")).database(database).up()?;
    let api = lab.api();
    let network = api.network("10.0.0.0/16")?;
    for stored in (BULK..=PORTS).step_by(BULK) {
        let port = |n| json!({"network_id": network.id(), "device_id": format!("guest-{n}")});
        let ports = api.create_all("ports", (stored - BULK..stored).map(port).collect())?;
        if stored != BULK && stored != PORTS {
            continue;
        }
        let finds = |expected: usize, query: &dyn Fn(usize) -> String| {
            median_millis(|n| api.list(&format!("ports?{}", query(n))).map(|found| assert_eq!(found.len(), expected)))
        };
        let by_device = finds(1, &|n| format!("project_id=fake_project_id&device_id={}", ports[n].text("device_id")))?;
        let by_address =
            finds(1, &|n| format!("network_id={}&fixed_ips=ip_address%3D{}", network.id(), ports[n].ip()))?;
        let page = finds(100, &|_| "limit=100".into())?;
        let create = median_millis(|_| api.port(&network).map(drop))?;
        println!(
            "{database:?}, {stored} ports, median ms: create {create:.1}, by device {by_device:.1}, by address \
             {by_address:.1}, page of 100 {page:.1}"
        );
    }
    let usage = api.get(&format!("network-ip-availabilities/{}", network.id()))?;
    assert_eq!(usage["network_ip_availability"]["used_ips"], PORTS + 2 * SAMPLES);
    Ok(())
}

#[test]
fn sqlite() -> Result<()> {
    fill_one_subnet(Database::Sqlite)
}

#[test]
fn postgres() -> Result<()> {
    fill_one_subnet(Database::Postgres)
}

#[test]
fn mariadb() -> Result<()> {
    fill_one_subnet(Database::MariaDb)
}
