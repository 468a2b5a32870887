//! SQLAlchemy-style database URLs.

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
    Mysql(String),
}

impl FromStr for DatabaseUrl {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self, Error> {
        let refused = |reason: &str| Error::Refused(format!("unusable database URL: {reason}"));
        let (scheme, rest) = url
            .split_once("://")
            .ok_or_else(|| refused("it must start with sqlite:///, postgresql:// or mysql+pymysql://"))?;
        let dialect = scheme.split_once('+').map_or(scheme, |(dialect, _driver)| dialect);
        let target = match dialect {
            "sqlite" => Target::Sqlite(
                sqlite_path(rest)
                    .ok_or_else(|| refused("SQLite needs a file, as in sqlite:////var/lib/isospin/isospin.db"))?,
            ),
            #[cfg(feature = "postgres")]
            "postgresql" | "postgres" => Target::Postgres(Parts::of(rest).postgres()),
            #[cfg(feature = "mysql")]
            "mysql" | "mariadb" => Target::Mysql(Parts::of(rest).mysql()),
            _ => return Err(refused(&format!("this build has no driver for {dialect:?}"))),
        };
        let shown = match &target {
            Target::Sqlite(path) => format!("sqlite:///{}", path.display()),
            #[cfg(any(feature = "postgres", feature = "mysql"))]
            _ => format!("{dialect}://{}", Parts::of(rest).place),
        };
        Ok(Self { target, shown })
    }
}

#[cfg(feature = "mysql")]
impl DatabaseUrl {
    pub(crate) fn port(&self) -> Option<u16> {
        self.shown.split('/').nth(2)?.rsplit_once(':')?.1.parse().ok()
    }
}

fn sqlite_path(rest: &str) -> Option<PathBuf> {
    let path = rest.strip_prefix('/')?.split('?').next()?;
    (!matches!(path, "" | ":memory:")).then(|| percent_decode_str(path).decode_utf8_lossy().as_ref().into())
}

/// What follows the scheme in the URL of a database server.
#[cfg(any(feature = "postgres", feature = "mysql"))]
struct Parts<'a> {
    /// `user:password@`, encoded strictly: SQLAlchemy lets characters through that the drivers would split at.
    login: String,
    place: &'a str,
    options: Vec<&'a str>,
}

#[cfg(any(feature = "postgres", feature = "mysql"))]
impl<'a> Parts<'a> {
    fn of(rest: &'a str) -> Self {
        let encode = |text: &str| {
            let bytes: Vec<u8> = percent_decode_str(text).collect();
            percent_encoding::percent_encode(&bytes, percent_encoding::NON_ALPHANUMERIC).to_string()
        };
        let (login, rest) = match rest.rsplit_once('@') {
            Some((login, rest)) => (login.splitn(2, ':').map(encode).collect::<Vec<_>>().join(":") + "@", rest),
            None => (String::new(), rest),
        };
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        Self { login, place, options: query.split('&').filter(|option| !option.is_empty()).collect() }
    }

    fn join(&self, scheme: &str) -> String {
        let separator = if self.options.is_empty() { "" } else { "?" };
        format!("{scheme}://{}{}{separator}{}", self.login, self.place, self.options.join("&"))
    }

    #[cfg(feature = "postgres")]
    fn postgres(mut self) -> String {
        // The last mention of an option wins, so the operator's own come after these.
        self.options.splice(0..0, ["connect_timeout=10", "keepalives_idle=10", "tcp_user_timeout=30000"]);
        self.join("postgresql")
    }

    #[cfg(feature = "mysql")]
    fn mysql(mut self) -> String {
        // PyMySQL turns TLS on and checks the certificate when it is given a CA; the C client has to be told.
        let mentions = |name| self.options.iter().any(|option| option.starts_with(name));
        if mentions("ssl_ca=") && !mentions("ssl_mode=") {
            self.options.push("ssl_mode=verify_ca");
        }
        self.join("mysql")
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
        for url in ["sqlite://", "sqlite:///:memory:", "/tmp/a.db", "oracle://db"] {
            assert!(matches!(url.parse::<DatabaseUrl>(), Err(Error::Refused(_))), "{url}");
        }
    }

    #[test]
    #[cfg(feature = "mysql")]
    fn a_password_is_passed_on_whole_and_never_shown() {
        let url: DatabaseUrl = "mysql+pymysql://neutron:a/b@c%23@db:3306/neutron?charset=utf8".parse().unwrap();
        assert_eq!(url.to_string(), "mysql://db:3306/neutron");
        assert_eq!(url.port(), Some(3306));
        assert!(url.target == Target::Mysql("mysql://neutron:a%2Fb%40c%23@db:3306/neutron?charset=utf8".into()));
    }
}
