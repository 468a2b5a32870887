//! Servers that write to different nodes of one Galera cluster.

use isospin_lab::{Database, Lab, Result};

#[test]
fn each_node_of_the_lab_rejoins() -> Result<()> {
    let lab = Lab::switches(0).database(Database::Galera).prepare()?;
    lab.sql("neutron", "CREATE TABLE missed (host VARCHAR(9) PRIMARY KEY)")?;
    for (before, host) in lab.galera_nodes().enumerate() {
        host.process("database").kill()?;
        isospin_lab::eventually("the others go on", || {
            lab.sql("neutron", &format!("REPLACE INTO missed VALUES ('{}')", host.name())).map(|_| true)
        })?;
        host.process("database").start()?;
        lab.wait_galera_node(host)?;
        assert_eq!(lab.sql_on(host, "neutron", "SELECT COUNT(*) FROM missed")?, (before + 1).to_string());
    }
    Ok(())
}
