//! SQLAlchemy-style database URLs.
//!
//! A parameter is honoured, or known to be harmless, or refused. Errors name a parameter but never quote a value.

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;

use std::{fmt, path::PathBuf, str::FromStr};

use percent_encoding::percent_decode_str;

use crate::Error;

/// Where the database is. Printing it shows no password.
#[derive(Clone, PartialEq, Eq)]
pub struct DatabaseUrl {
    pub(crate) target: Target,
    shown: String,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Target {
    Sqlite(PathBuf),
    #[cfg(feature = "postgres")]
    Postgres(String),
    #[cfg(feature = "mysql")]
    Mysql(crate::connection::mysql::Address),
}

impl FromStr for DatabaseUrl {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self, Error> {
        parse(url).map_err(|reason| Error::Refused(format!("unusable database URL: {reason}")))
    }
}

fn parse(url: &str) -> Result<DatabaseUrl, String> {
    let (scheme, rest) =
        url.split_once("://").ok_or("it must start with sqlite:///, postgresql:// or mysql+pymysql://")?;
    let dialect = scheme.split_once('+').map_or(scheme, |(dialect, _driver)| dialect);
    let target = match dialect {
        "sqlite" => Target::Sqlite(sqlite_path(rest)?),
        #[cfg(feature = "postgres")]
        "postgresql" | "postgres" => Target::Postgres(postgres::translate(&Parts::of(rest))?),
        #[cfg(feature = "mysql")]
        "mysql" | "mariadb" => Target::Mysql(mysql::translate(&Parts::of(rest))?),
        _ => return Err(format!("this build has no driver for {dialect:?}")),
    };
    let shown = match &target {
        Target::Sqlite(path) => format!("sqlite:///{}", path.display()),
        #[cfg(any(feature = "postgres", feature = "mysql"))]
        _ => format!("{dialect}://{}", Parts::of(rest).place),
    };
    Ok(DatabaseUrl { target, shown })
}

fn sqlite_path(rest: &str) -> Result<PathBuf, String> {
    let (place, parameters) = split_query(rest);
    let is_harmless = |it: &Parameter| it.is_for_sqlalchemy() || matches!(&*it.name, "timeout" | "check_same_thread");
    if let Some(parameter) = parameters.iter().find(|parameter| !is_harmless(parameter)) {
        return Err(unknown(parameter));
    }
    let path = place.strip_prefix('/').filter(|path| !matches!(*path, "" | ":memory:"));
    Ok(decode(path.ok_or("SQLite needs a file, as in sqlite:////var/lib/isospin/isospin.db")?).into())
}

struct Parameter<'a> {
    /// `name=value`, as it was written.
    text: &'a str,
    name: String,
    value: String,
}

impl Parameter<'_> {
    /// DevStack's plugin only counts statements.
    fn is_for_sqlalchemy(&self) -> bool {
        self.name == "plugin" && self.value == "dbcounter"
    }
}

fn split_query(text: &str) -> (&str, Vec<Parameter<'_>>) {
    let (place, query) = text.split_once('?').unwrap_or((text, ""));
    let parameters = query.split('&').filter(|text| !text.is_empty()).map(|text| {
        let (name, value) = text.split_once('=').unwrap_or((text, ""));
        Parameter { text, name: decode(name), value: decode(&value.replace('+', " ")) }
    });
    (place, parameters.collect())
}

fn unknown(parameter: &Parameter) -> String {
    // Anything else may be part of a password that should have been percent-encoded.
    let is_a_name = parameter.name.chars().all(|letter| letter.is_ascii_alphabetic() || "_-".contains(letter));
    if is_a_name && parameter.text.contains('=') {
        format!("isospin does not know the parameter {}, and will not ignore it", parameter.name)
    } else {
        "a parameter is not of the form name=value".into()
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Strictly: SQLAlchemy lets characters through that the drivers would split at.
#[cfg(any(feature = "postgres", feature = "mysql"))]
pub(crate) fn encode(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

/// What follows the scheme in the URL of a database server.
#[cfg(any(feature = "postgres", feature = "mysql"))]
struct Parts<'a> {
    user: String,
    password: Option<String>,
    /// `host:port/database`
    place: &'a str,
    parameters: Vec<Parameter<'a>>,
}

#[cfg(any(feature = "postgres", feature = "mysql"))]
impl<'a> Parts<'a> {
    fn of(rest: &'a str) -> Self {
        // Both a password and a parameter may hold an `@`.
        let precedes_place = |at: &usize| {
            let next = rest[at + 1..].split('@').next().unwrap_or_default();
            next.split_once('?').is_some_and(|(place, query)| place.contains('/') && query.contains('='))
        };
        let at = rest.match_indices('@').map(|(at, _)| at).find(precedes_place).or(rest.rfind('@'));
        let (login, rest) = at.map_or(("", rest), |at| (&rest[..at], &rest[at + 1..]));
        let (user, password) = login.split_once(':').map_or((login, None), |(user, password)| (user, Some(password)));
        let (place, parameters) = split_query(rest);
        Self { user: decode(user), password: password.map(decode), place, parameters }
    }

    /// `user:password@`, or nothing.
    #[cfg(feature = "postgres")]
    fn login(&self) -> String {
        match &self.password {
            Some(password) => format!("{}:{}@", encode(&self.user), encode(password)),
            None if self.user.is_empty() => String::new(),
            None => format!("{}@", encode(&self.user)),
        }
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sqlite_needs_a_file() {
        assert!(
            "sqlite:////tmp/a%20b.db".parse::<DatabaseUrl>().unwrap().target == Target::Sqlite("/tmp/a b.db".into())
        );
        for url in ["sqlite://", "sqlite:///:memory:", "/tmp/a.db", "oracle://db", "sqlite:////a.db?mode=ro"] {
            assert!(matches!(url.parse::<DatabaseUrl>(), Err(Error::Refused(_))), "{url}");
        }
    }

    #[test]
    #[cfg(all(feature = "postgres", feature = "mysql"))]
    fn what_is_not_understood_is_refused_and_no_password_is_shown() {
        let url: DatabaseUrl = "mysql+pymysql://neutron:a/b@c%23@db:3306/neutron?password=d@e".parse().unwrap();
        assert_eq!(url.to_string(), "mysql://db:3306/neutron");
        for (url, reason) in [
            ("mysql://n:secret@db/n?ssl_verify_certs=true", "parameter ssl_verify_certs"),
            ("mysql://n:secret@db/n?sslmode=require", "parameter sslmode"),
            ("mysql://n:secret@db/n?ssl_verify_cert=secret", "true or false"),
            ("mysql://n:secret@db/n?ssl_key_password=secret", "not encrypted"),
            ("mysql://n@db/n?password=a&secret", "name=value"),
            ("postgresql://n:secret@db/n?ssl_ca=/ca.pem", "parameter ssl_ca"),
            ("postgresql://n:secret@db/n?sslmode=verify_full", "verify-full"),
        ] {
            let refusal = url.parse::<DatabaseUrl>().unwrap_err().to_string();
            assert!(refusal.contains(reason) && !refusal.contains("secret"), "{refusal}");
        }
    }
}
