//! Brings a database to this version's schema, or refuses it untouched.

use std::{thread, time::Duration};

use diesel::{prelude::*, sql_types::Text};

use crate::{
    DatabaseUrl, Error, Result,
    connection::{Access, Connection, SQLITE, on},
    schema::migrations,
    url::Target,
};

const STOCK_TABLES: [&str; 3] = ["networks", "standardattributes", "ml2_port_bindings"];

#[derive(QueryableByName)]
struct TableName {
    #[diesel(sql_type = Text)]
    name: String,
}

pub(crate) fn migrate(url: &DatabaseUrl) -> Result<()> {
    let mut connection = Connection::open(url)?;
    let dialect = connection.dialect();
    if applied(&mut connection, url)? == dialect.migrations.len() {
        return Ok(());
    }
    // SQLite does not wait for its turn to change the journal mode.
    let mut patience = 0..100;
    while let Err(error) = connection.run(dialect.before_migrating) {
        patience.next().filter(|_| matches!(error, Error::Unavailable(_))).ok_or(error)?;
        thread::sleep(Duration::from_millis(fastrand::u64(1..50)));
    }
    connection.begin(Access::Write)?;
    let done = applied(&mut connection, url)?;
    connection.run("CREATE TABLE IF NOT EXISTS isospin_migrations (version BIGINT NOT NULL PRIMARY KEY)")?;
    // MariaDB commits after each statement of a migration, so each must be safe to repeat.
    for (version, sql) in (1i64..).zip(dialect.migrations).skip(done) {
        connection.run(sql)?;
        on!(&mut connection, |db| diesel::insert_into(migrations::table)
            .values(migrations::version.eq(version))
            .execute(db))?;
        tracing::info!(%url, version, "migrated the database");
    }
    connection.commit()
}

pub(crate) fn pending(url: &DatabaseUrl) -> Result<usize> {
    if matches!(&url.target, Target::Sqlite(path) if !path.exists()) {
        // Connecting would create the file.
        return Ok(SQLITE.migrations.len());
    }
    let mut connection = Connection::open(url)?;
    Ok(connection.dialect().migrations.len() - applied(&mut connection, url)?)
}

/// How many migrations the database has had. Only reads.
fn applied(connection: &mut Connection, url: &DatabaseUrl) -> Result<usize> {
    let dialect = connection.dialect();
    let tables = on!(&mut *connection, |db| diesel::sql_query(dialect.list_tables).load::<TableName>(db))?;
    let has = |name: &str| tables.iter().any(|table| table.name == name);
    if let Some(table) = STOCK_TABLES.into_iter().find(|table| has(table)) {
        return Err(Error::Refused(format!(
            "{url} holds stock Neutron's tables (such as `{table}`); isospin needs a database of its own"
        )));
    }
    if !has("isospin_migrations") {
        return Ok(0);
    }
    let versions = on!(connection, |db| migrations::table.select(migrations::version).load::<i64>(db))?;
    let (found, known) = (versions.into_iter().max().unwrap_or(0) as usize, dialect.migrations.len());
    if found > known {
        return Err(Error::Refused(format!(
            "{url} has schema version {found}, and this isospin knows only up to {known}; run a newer isospin"
        )));
    }
    Ok(found)
}
