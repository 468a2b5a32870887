//! Brings a database to this version's schema, or refuses it untouched.

use std::{thread, time::Duration};

use diesel::{prelude::*, sql_types::Text};

use crate::{
    DatabaseUrl, Error, Kind, Result,
    connection::{Access, Connection, on},
    formats,
    schema::migrations,
    url::Target,
};

const ATTEMPTS: usize = 10;
const STOCK_TABLES: [&str; 3] = ["networks", "standardattributes", "ml2_port_bindings"];

#[derive(QueryableByName)]
struct TableName {
    #[diesel(sql_type = Text)]
    name: String,
}

/// MariaDB's migrations take no lock, since Galera has none for that. Of two servers that take the same step at once, one
/// fails, and then finds it done.
pub(crate) fn migrate(url: &DatabaseUrl) -> Result<()> {
    for _ in 1..ATTEMPTS {
        match try_to_migrate(url) {
            Err(Error::Conflict(_) | Error::Other(_)) => thread::sleep(Duration::from_millis(fastrand::u64(20..200))),
            outcome => return outcome,
        }
    }
    try_to_migrate(url)
}

fn try_to_migrate(url: &DatabaseUrl) -> Result<()> {
    let mut connection = Connection::open(url)?;
    let dialect = connection.dialect();
    if applied(&mut connection, url)? == dialect.migrations.len() {
        return Ok(());
    }
    // SQLite does not wait for its turn to change the journal mode.
    let mut patience = 0..100;
    while let Some(Err(error)) = dialect.before_migrating.map(|sql| connection.run(sql)) {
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

/// `None` if the database needs a migration or an upgrade; otherwise the result of [`formats::audit`]. Only reads.
pub(crate) fn examine(url: &DatabaseUrl, kinds: &[Kind]) -> Result<Option<Vec<String>>> {
    if matches!(&url.target, Target::Sqlite(path) if !path.exists()) {
        // Connecting would create the file.
        return Ok(None);
    }
    let mut connection = Connection::open(url)?;
    connection.begin(Access::Read)?;
    if applied(&mut connection, url)? == 0 || !is_current(&mut connection, kinds)? {
        return Ok(None);
    }
    formats::audit(&mut connection, kinds).map(Some)
}

/// Whether the schema and the formats are this release's. Fails if they are a newer one's.
pub(crate) fn is_current(connection: &mut Connection, kinds: &[Kind]) -> Result<bool> {
    let migrated = schema_version(connection)? == connection.dialect().migrations.len();
    Ok(migrated && formats::behind(connection, kinds)?.is_empty())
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
    schema_version(connection)
}

fn schema_version(connection: &mut Connection) -> Result<usize> {
    let versions = on!(&mut *connection, |db| migrations::table.select(migrations::version).load::<i64>(db))?;
    let (found, known) = (versions.into_iter().max().unwrap_or(0) as usize, connection.dialect().migrations.len());
    if found > known {
        return Err(Error::Superseded(format!("it has schema version {found}, and this one knows only up to {known}")));
    }
    Ok(found)
}
