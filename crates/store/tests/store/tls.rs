//! TLS as URLs ask for it, against servers that would also let a client in without.

use std::fs;

use isospin_lab::{Database, Lab, Result, eventually};
use isospin_store::Store;

/// `ca` signs `right`, which names this machine, `misnamed` and `client`. `other` is another CA.
const CERTIFICATES: &str = r#"
    make() { name=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
        -keyout $name.key -out $name.crt -subj /CN=$name "$@"; }
    signed() { make $1 -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=$2; }
    make ca && make other && signed right IP:127.0.0.1 && signed misnamed DNS:db.example && signed client DNS:client
    for ca in ca other; do mkdir $ca && cp $ca.crt $ca && openssl rehash $ca; done
"#;

struct Server<'a> {
    lab: &'a Lab,
    url: &'a str,
    /// Of the certificates, which queries write as `~`.
    directory: String,
}

impl Server<'_> {
    fn connect(&self, query: &str) -> Result<(), String> {
        let url = format!("{}?{}", self.url, query.replace('~', &self.directory));
        Store::examine(&url, &[]).map(drop).map_err(|error| error.to_string())
    }

    #[track_caller]
    fn accepts(&self, queries: &[&str]) {
        for query in queries {
            assert_eq!(self.connect(query), Ok(()), "{query}");
        }
    }

    #[track_caller]
    fn refuses(&self, reason: &str, queries: &[&str]) {
        for query in queries {
            let outcome = self.connect(query);
            assert!(outcome.as_ref().is_err_and(|error| error.contains(reason)), "{query}: {outcome:?}");
        }
    }

    fn install(&self, name: &str) -> Result<()> {
        let copy = |end| format!("install -o nobody -m 600 {name}.{end} server.{end}");
        self.lab.ctl().sh(format!("cd {} && {} && {}", self.directory, copy("crt"), copy("key"))).map(drop)
    }
}

pub fn run(lab: &Lab, database: Database, url: &str) -> Result<()> {
    let directory = lab.ctl().path("lib/database/tls.d");
    fs::create_dir(&directory)?;
    lab.ctl().sh(format!("set -e; cd {directory}; {CERTIFICATES}"))?;
    let server = Server { lab, url, directory };
    server.install("misnamed")?;
    if database == Database::Postgres { postgres(&server) } else { mariadb(&server) }
}

fn mariadb(server: &Server) -> Result<()> {
    let (lab, directory) = (server.lab, &server.directory);
    let verified =
        ["ssl_ca=~/ca.crt", "ssl_ca=~/ca.crt&ssl_verify_cert=true", "ssl_capath=~/ca&ssl_verify_identity=true"];
    let any_name = ["ssl_ca=~/ca.crt&ssl_check_hostname=false", "ssl_capath=~/ca&ssl_verify_identity=false"];
    let (unverified, by_the_system) = (["ssl_verify_cert=false", "ssl=true"], ["charset=utf8&ssl_verify_cert=true"]);
    server.accepts(&["charset=utf8&plugin=dbcounter", "ssl_ca=~/ca.crt&ssl_disabled=true"]);
    server.refuses("does not support", &[&verified[..], &any_name, &unverified, &by_the_system].concat());

    lab.database().stop()?;
    let command = format!(
        "mariadbd --no-defaults --user=root --datadir={directory}/.. --innodb-log-file-size=16M --skip-name-resolve \
         --socket=/run/mariadb.sock --tls-version=TLSv1.2 --ssl-ca={directory}/ca.crt \
         --ssl-cert={directory}/server.crt --ssl-key={directory}/server.key"
    );
    let process = lab.ctl().spawn("with-tls", &Vec::from_iter(command.split_whitespace()))?;
    process.wait_until("answers", || lab.sql("", "SELECT 1").map(|_| true))?;
    server.refuses("certificate", &verified);
    server.refuses("certificate", &["ssl_ca=~/other.crt&ssl_check_hostname=false"]);
    server.refuses("certificate", &["ssl_verify_cert=true&ssl_verify_identity=false"]);
    lab.sql("", "ALTER USER neutron REQUIRE SSL")?;
    server.accepts(&[&any_name[..], &unverified, &["charset=utf8"]].concat());
    server.refuses("denied", &["ssl_disabled=true"]);

    server.install("right")?;
    lab.sql("", "FLUSH SSL")?;
    server.accepts(&verified);
    server.refuses("certificate", &[by_the_system[0], "ssl_ca=~/other.crt", "ssl_capath=~/other"]);
    server.accepts(&["ssl_ca=~/ca.crt&ssl_cipher=ECDHE-ECDSA-AES256-GCM-SHA384"]);
    server.refuses("ssl_cipher", &["ssl_ca=~/ca.crt&ssl_cipher=AES128-SHA"]);
    lab.sql("", "ALTER USER neutron REQUIRE X509")?;
    server.refuses("denied", &verified);
    server.accepts(&["ssl_ca=~/ca.crt&ssl_cert=~/client.crt&ssl_key=~/client.key"]);
    Ok(())
}

fn postgres(server: &Server) -> Result<()> {
    let (lab, full) = (server.lab, "sslrootcert=~/ca.crt&sslmode=verify-full");
    server.accepts(&["client_encoding=utf8&plugin=dbcounter"]);
    server.refuses("does not support", &["sslmode=require", "sslrootcert=~/ca.crt", "sslcert=~/client.crt", full]);

    for setting in ["ssl_cert_file = 'tls.d/server.crt'", "ssl_key_file = 'tls.d/server.key'", "ssl = on"] {
        lab.sql("", &format!("ALTER SYSTEM SET {setting}"))?;
    }
    let reload_until = |query| {
        lab.sql("", "SELECT pg_reload_conf()")?;
        eventually("the server has its certificate", || Ok(server.connect(query).is_ok()))
    };
    reload_until("sslrootcert=~/ca.crt")?;
    server.refuses("does not match", &[full]);
    server.refuses("certificate", &["sslrootcert=~/other.crt", "sslrootcert=~/missing.crt"]);
    server.install("right")?;
    reload_until(full)
}
