//! The lab's own PostgreSQL, MariaDB or Galera cluster.

mod galera;

use std::{fs, net::Ipv4Addr, str::FromStr};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::{
    Host, Lab, Process, Role,
    namespace::require,
    process::Definition,
    spec::{Shape, Spec},
};

/// Goes before a program that must not run as root.
const AS_NOBODY: [&str; 6] = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "env", "--chdir=/"];

/// Where the server keeps its state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Database {
    /// The file `neutron.sqlite` in the lab's directory.
    #[default]
    Sqlite,
    /// PostgreSQL on `ctl`.
    Postgres,
    /// MariaDB on `ctl`.
    MariaDb,
    /// MariaDB under Galera on `ctl`, `ctl2` and `ctl3`. Each server uses its own controller's node.
    Galera,
}

impl FromStr for Database {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "sqlite" => Ok(Self::Sqlite),
            "postgresql" | "postgres" => Ok(Self::Postgres),
            "mariadb" | "mysql" => Ok(Self::MariaDb),
            "galera" => Ok(Self::Galera),
            _ => bail!("{name:?} is not one of sqlite, postgresql, mariadb, galera"),
        }
    }
}

impl Database {
    fn port(self) -> u16 {
        if self == Self::Postgres { 5432 } else { 3306 }
    }

    /// How many controllers it runs on.
    pub(crate) fn hosts(self) -> usize {
        match self {
            Self::Sqlite => 0,
            Self::Postgres | Self::MariaDb => 1,
            Self::Galera => galera::NODES,
        }
    }
}

fn url(spec: &Spec, server: &str, name: &str) -> String {
    match spec.database {
        Database::Sqlite => format!("sqlite:///{}/{name}.sqlite", spec.dir.display()),
        Database::Postgres => format!("postgresql://neutron:neutron@{server}/{name}"),
        Database::MariaDb | Database::Galera => format!("mysql+pymysql://neutron:neutron@{server}/{name}"),
    }
}

/// The `[database] connection` of a host's server.
pub(crate) fn url_for(host: &Host) -> String {
    let spec = &host.spec;
    let address = if spec.shape == Shape::Cloud && spec.hosts().len() == 2 {
        Ipv4Addr::LOCALHOST
    } else if usize::from(host.number()) <= spec.database.hosts() {
        host.management_ip()
    } else {
        Ipv4Addr::new(198, 18, 0, 1)
    };
    url(spec, &format!("{address}:{}", spec.database.port()), "neutron")
}

/// A program of the newest PostgreSQL, which Debian keeps off `PATH`.
fn postgres_program(name: &str) -> Result<String> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let servers = versions.filter(|version| version.path().join("bin/postgres").exists());
    let newest = servers.filter_map(|version| version.file_name().to_str()?.parse::<u32>().ok()).max();
    Ok(format!(
        "/usr/lib/postgresql/{}/bin/{name}",
        newest.context("the lab needs postgres: apt-get install postgresql")?
    ))
}

pub(crate) fn start(lab: &Lab) -> Result<()> {
    if lab.spec.database == Database::Galera {
        return galera::start(lab);
    }
    let ctl = lab.ctl();
    let data = ctl.path("lib/database");
    let definition = if ctl.spec.database == Database::Postgres {
        // PostgreSQL refuses to run as root.
        ctl.run(&["install", "-d", "-o", "nobody", "-m", "700", &data])?;
        let initdb = postgres_program("initdb")?;
        let options = [&initdb, "-D", &data, "-U", "neutron", "--auth=trust", "--no-sync", "-E", "UTF8", "--no-locale"];
        ctl.run(&[&AS_NOBODY[..], &options].concat())?;
        fs::write(format!("{data}/pg_hba.conf"), "host all all all trust\n")?;
        // Shared memory by mmap leaves nothing in the machine's /dev/shm after a kill.
        let server = postgres_program("postgres")?;
        let options = [&server, "-D", &data, "-h", "0.0.0.0", "-k", "", "-c", "dynamic_shared_memory_type=mmap"];
        Definition::new(&[&AS_NOBODY[..], &options].concat())
    } else {
        require(&[("mariadbd", "mariadb-server")])?;
        let data = format!("--datadir={data}");
        let common = ["--no-defaults", "--user=root", &data, "--innodb-log-file-size=16M"];
        ctl.run(&[&["mariadb-install-db"], &common[..], &["--skip-test-db"]].concat())?;
        let options = ["--socket=/run/mariadb.sock", "--skip-name-resolve", "--character-set-server=utf8mb3"];
        Definition::new(&[&["mariadbd"], &common[..], &options].concat())
    };
    ctl.define("database", &definition.with_workers())?.start()
}

pub(crate) fn initialise(lab: &Lab) -> Result<()> {
    lab.wait_database()?;
    lab.sql("", "CREATE DATABASE neutron")?;
    if lab.spec.database != Database::Postgres {
        // HAProxy's `mysql-check` logs in with no password.
        lab.sql("", "CREATE USER neutron IDENTIFIED BY 'neutron', haproxy; GRANT ALL ON *.* TO neutron")?;
        lab.wait_replicated()?;
    }
    match &lab.spec.stock {
        Some(stock) if lab.spec.starts_as_stock(Role::Server, "ctl") => stock.load_schema(lab.ctl()),
        _ => Ok(()),
    }
}

impl Lab {
    /// The process of PostgreSQL or MariaDB, or of Galera's first node.
    pub fn database(&self) -> Process {
        self.ctl().process("database")
    }

    /// Waits until the database answers; under Galera, until every node does.
    pub fn wait_database(&self) -> Result<()> {
        if self.spec.database == Database::Galera {
            return self.galera_nodes().try_for_each(|host| self.wait_galera_node(host));
        }
        self.database().wait_until("answers", || self.sql("", "SELECT 1").map(|_| true))
    }

    /// Runs SQL in a database of PostgreSQL or MariaDB (the servers' is `neutron`), and returns the rows.
    pub fn sql(&self, database: &str, statements: &str) -> Result<String> {
        match self.spec.database {
            Database::Sqlite => bail!("the lab has no database server"),
            Database::Postgres => {
                let database = if database.is_empty() { "postgres" } else { database };
                let psql = postgres_program("psql")?;
                self.ctl().run(&[&psql, "-XAtq", "-h", "127.0.0.1", "-U", "neutron", "-d", database, "-c", statements])
            }
            Database::MariaDb => self.sql_on(self.ctl(), database, statements),
            Database::Galera => {
                self.sql_on(self.synced_galera_node()?, database, &format!("SET wsrep_sync_wait = 15; {statements}"))
            }
        }
    }

    /// Like [`sql`](Self::sql), on one host's MariaDB.
    pub fn sql_on(&self, host: &Host, database: &str, statements: &str) -> Result<String> {
        let database = format!("--database={}", if database.is_empty() { "mysql" } else { database });
        host.run(&["mariadb", "--no-defaults", "-S", "/run/mariadb.sock", "-NBe", statements, &database])
    }

    /// Waits until each of Galera's nodes has what was written on any.
    fn wait_replicated(&self) -> Result<()> {
        let mut nodes = self.galera_nodes().filter(|_| self.spec.database == Database::Galera);
        nodes.try_for_each(|host| self.sql_on(host, "", "SET wsrep_sync_wait = 1; BEGIN; COMMIT").map(drop))
    }

    /// Makes an empty database, and returns a URL by which this program reaches it.
    pub fn fresh_database(&self) -> Result<String> {
        let name = format!("db_{:016x}", fastrand::u64(..));
        if self.spec.database == Database::Sqlite {
            return Ok(url(&self.spec, "", &name));
        }
        self.sql("", &format!("CREATE DATABASE {name}"))?;
        self.wait_replicated()?;
        self.database_url(self.ctl(), &name)
    }

    /// A URL by which this program reaches a database on one host.
    pub fn database_url(&self, host: &Host, name: &str) -> Result<String> {
        Ok(url(&self.spec, &self.expose(host, self.spec.database.port())?.to_string(), name))
    }
}
