//! Connects to MariaDB with the TLS that the URL asks for.
//!
//! Through diesel, MariaDB's client library knows two ways. One insists on TLS and checks both the certificate and the
//! name in it. The other checks no name, checks the certificate only if it is given a CA, and logs in without TLS if
//! the server offers none. So the first is always tried first, and a session made in the second way is examined.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::fd::AsRawFd,
    path::PathBuf,
};

use diesel::{MysqlConnection, prelude::*, sql_types::Text};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::url::encode;

/// Where distributions keep the CAs that the system trusts.
const SYSTEM_CAS: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"];

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Address {
    /// For diesel; it has a query, and the password.
    pub(crate) url: String,
    pub(crate) port: u16,
    pub(crate) tls: Tls,
    pub(crate) ca: Option<String>,
    pub(crate) ca_directory: Option<String>,
    /// OpenSSL's names, with colons between them.
    pub(crate) ciphers: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tls {
    Off,
    IfOffered,
    AnyCertificate,
    /// A trusted CA has signed the certificate, for whichever host.
    AnyName,
    Verified,
}

#[derive(QueryableByName)]
struct Status {
    #[diesel(sql_type = Text, column_name = "Value")]
    value: String,
}

impl Address {
    /// The error says why not.
    pub(crate) fn connect(&self) -> Result<MysqlConnection, String> {
        let establish = |mode: &str, ca: Option<&str>| {
            let ca = ca.map(|path| format!("&ssl_ca={}", encode(path))).unwrap_or_default();
            MysqlConnection::establish(&format!("{}&ssl_mode={mode}{ca}", self.url)).map_err(|error| error.to_string())
        };
        match self.tls {
            Tls::Off => return establish("disabled", None),
            Tls::IfOffered => return establish("preferred", None),
            _ => {}
        }
        let bundle = self.bundle().map_err(|error| format!("cannot read ssl_ca and ssl_capath: {error}"))?;
        let ca = bundle.as_ref().map(|file| format!("/proc/self/fd/{}", file.as_raw_fd())).or(self.ca.clone());
        let mut connection = match establish("verify_identity", ca.as_deref()) {
            Err(reason) if is_about_the_certificate(&reason) => match self.tls {
                Tls::AnyCertificate => establish("preferred", None)?,
                Tls::AnyName => establish("preferred", Some(&ca.or_else(system_cas).ok_or(reason)?))?,
                _ => return Err(format!("{reason} (it must be from ssl_ca or the system's CAs, and name this host)")),
            },
            outcome => outcome?,
        };
        self.check_cipher(&mut connection)?;
        Ok(connection)
    }

    /// diesel takes a file of CAs but no directory, so this makes one file of both, in memory.
    fn bundle(&self) -> io::Result<Option<File>> {
        let Some(directory) = &self.ca_directory else { return Ok(None) };
        let mut paths = Vec::from_iter(self.ca.as_ref().map(PathBuf::from));
        for entry in fs::read_dir(directory)? {
            let path = entry?.path();
            // OpenSSL looks only at the names that `openssl rehash` gives, such as `5ed36f99.0`.
            let is_hashed = path.extension().and_then(|end| end.to_str()).is_some_and(|end| end.parse::<u8>().is_ok());
            if is_hashed && path.is_file() {
                paths.push(path);
            }
        }
        let mut bundle = File::from(memfd_create("certificate-authorities", MemfdFlags::CLOEXEC)?);
        for path in paths {
            bundle.write_all(&fs::read(path)?)?;
            bundle.write_all(b"\n")?;
        }
        Ok(Some(bundle))
    }

    fn check_cipher(&self, connection: &mut MysqlConnection) -> Result<(), String> {
        let status = diesel::sql_query("SHOW SESSION STATUS LIKE 'Ssl_cipher'").get_result::<Status>(connection);
        let cipher = status.map_err(|error| error.to_string())?.value;
        match &self.ciphers {
            _ if cipher.is_empty() => Err("the URL asks for TLS, and the server does not offer it".into()),
            // As in OpenSSL, the list does not govern TLS 1.3, whose ciphers' names begin so.
            Some(allowed) if !cipher.starts_with("TLS_") && !allowed.split(':').any(|name| name == cipher) => {
                Err(format!("the server chose the cipher {cipher}, which ssl_cipher does not name"))
            }
            _ => Ok(()),
        }
    }
}

/// diesel passes on no error code, and the words differ between releases of the library.
fn is_about_the_certificate(reason: &str) -> bool {
    ["certificate", "verification"].iter().any(|word| reason.to_lowercase().contains(word))
}

fn system_cas() -> Option<String> {
    let usual = || SYSTEM_CAS.into_iter().find(|path| fs::exists(path).unwrap_or(false)).map(str::to_owned);
    std::env::var("SSL_CERT_FILE").ok().or_else(usual)
}
