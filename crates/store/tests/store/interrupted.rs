//! MariaDB commits after each statement of a migration, so a server that is killed can leave any beginning of one.

use isospin_lab::{Database, Lab, Result};
use isospin_store::Store;

const FIRST: &str = include_str!("../../migrations/1/mysql.sql");
const SECOND: &str = include_str!("../../migrations/2/mysql.sql");
const VERSIONS: &str = "CREATE TABLE isospin_migrations (version BIGINT NOT NULL PRIMARY KEY);";
/// One document of the kind that the second migration renames, and one of another.
const ROWS: &str = "INSERT INTO isospin_migrations VALUES (1);
    INSERT INTO isospin_documents VALUES ('router_outpost', 'r/h', 7, '{\"a\": 1}'), ('port', 'p', 8, '{\"b\": 2}');
    INSERT INTO isospin_keys VALUES ('router_outpost', 'host', 'h', 'r/h'), ('port', 'name', 'n', 'p');";
const CONTENTS: &str = "SELECT kind, id, version, json FROM isospin_documents ORDER BY kind;
    SELECT * FROM isospin_keys ORDER BY kind;
    SELECT version FROM isospin_migrations ORDER BY version;
    SELECT table_name, column_name, column_type FROM information_schema.columns
        WHERE table_schema = DATABASE() ORDER BY table_name, column_name";

/// From none of the script's statements to all of them.
fn beginnings(script: &str) -> impl Iterator<Item = &str> {
    [0].into_iter().chain(script.match_indices(";\n").map(|(end, _)| end + 1)).map(|end| &script[..end])
}

#[test]
fn a_migration_that_stops_after_any_statement_finishes_at_the_next_start() -> Result<()> {
    let lab = Lab::switches(0).database(Database::MariaDb).up()?;
    let contents_after_a_start = |left_behind: String| -> Result<String> {
        let url = lab.fresh_database()?;
        let name = url.rsplit('/').next().unwrap_or_default();
        lab.sql(name, &left_behind)?;
        Store::open(&url, 1, &[])?;
        lab.sql(name, CONTENTS)
    };

    let empty = contents_after_a_start("DO 0".to_owned())?;
    for done in beginnings(FIRST) {
        assert_eq!(contents_after_a_start(format!("{VERSIONS}\n{done}"))?, empty, "after:\n{done}");
    }

    let released = format!("{VERSIONS}\n{FIRST}\n{ROWS}\n");
    let whole = contents_after_a_start(released.clone())?;
    let rows = "dvr_host_binding\tr/h\t7\t{\"a\": 1}\nport\tp\t8\t{\"b\": 2}\n\
                dvr_host_binding\thost\th\tr/h\nport\tname\tn\tp\n1\n2\n";
    assert!(whole.starts_with(rows), "{whole}");
    for done in beginnings(SECOND) {
        assert_eq!(contents_after_a_start(format!("{released}{done}"))?, whole, "after:\n{done}");
    }
    Ok(())
}
