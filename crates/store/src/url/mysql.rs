//! The parameters of a MariaDB URL, which are PyMySQL's as SQLAlchemy passes them on.

use std::{collections::BTreeMap, fs, io::ErrorKind};

use super::{Parts, encode, unknown};
use crate::connection::mysql::{Address, Tls};

/// These choose how Python's strings and buffers are handled, or set limits that the connections here have their own of.
const WITHOUT_EFFECT: &str = "binary_prefix charset collation connect_timeout local_infile max_allowed_packet \
    program_name read_timeout use_unicode write_timeout";
const KNOWN: &str = "password port read_default_file read_default_group ssl ssl_ca ssl_capath ssl_cert \
    ssl_check_hostname ssl_cipher ssl_disabled ssl_key ssl_mode ssl_verify_cert ssl_verify_identity unix_socket user";
/// What PyMySQL takes from an option file, and `ssl`.
const IN_FILES: &str = "database host password port socket ssl ssl_ca ssl_capath ssl_cert ssl_cipher ssl_key user";

/// By name, without those that are empty.
struct Options(BTreeMap<String, String>);

pub(super) fn translate(parts: &Parts) -> Result<Address, String> {
    let mut options = Options(BTreeMap::new());
    for parameter in parts.parameters.iter().filter(|parameter| !parameter.is_for_sqlalchemy()) {
        if lists(KNOWN, &parameter.name) {
            options.fall_back_on(&parameter.name, &parameter.value);
        } else if parameter.name == "ssl_key_password" {
            return Err("ssl_key_password is not supported; give ssl_key a key that is not encrypted".into());
        } else if !lists(WITHOUT_EFFECT, &parameter.name) {
            return Err(unknown(parameter));
        }
    }
    let (server, database) = parts.place.split_once('/').unwrap_or((parts.place, ""));
    let (host, port) = server.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((server, ""));
    let (user, password) = (parts.user.as_str(), parts.password.as_deref().unwrap_or_default());
    for (name, value) in
        [("user", user), ("password", password), ("host", host), ("port", port), ("database", database)]
    {
        options.fall_back_on(name, value);
    }
    options.read_option_file()?;

    let text = |name| options.get(name).unwrap_or_default();
    let port = options.get("port").map_or(Ok(3306), str::parse).map_err(|_| "the port is not a number")?;
    let socket = options.get("unix_socket").or(options.get("socket"));
    let host = options.get("host").filter(|_| socket.is_none()).unwrap_or("localhost");
    let (user, password) = (encode(text("user")), encode(text("password")));
    let mut url = format!("mysql://{user}:{password}@{host}:{port}/{}?local_infile=false", text("database"));
    for (name, value) in
        [("unix_socket", socket), ("ssl_cert", options.get("ssl_cert")), ("ssl_key", options.get("ssl_key"))]
    {
        if let Some(value) = value.filter(|_| name == "unix_socket" || options.tls() != Ok(Tls::Off)) {
            url += &format!("&{name}={}", encode(value));
        }
    }
    let owned = |name| options.get(name).map(str::to_owned);
    let (ca, ca_directory, ciphers) = (owned("ssl_ca"), owned("ssl_capath"), owned("ssl_cipher"));
    Ok(Address { url, port, tls: options.tls()?, ca, ca_directory, ciphers })
}

fn lists(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

impl Options {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn fall_back_on(&mut self, name: &str, value: &str) {
        if !value.is_empty() {
            self.0.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        }
    }

    fn flag(&self, name: &str) -> Result<Option<bool>, String> {
        match self.get(name).map(str::to_lowercase).as_deref() {
            None => Ok(None),
            Some("1" | "true" | "t" | "yes" | "y" | "on" | "required" | "optional") => Ok(Some(true)),
            Some("0" | "false" | "f" | "no" | "n" | "off" | "none") => Ok(Some(false)),
            Some(_) => Err(format!("{name} must be true or false")),
        }
    }

    fn read_option_file(&mut self) -> Result<(), String> {
        let (path, group) = match (self.get("read_default_file"), self.get("read_default_group")) {
            (None, None) => return Ok(()),
            (path, group) => (path.unwrap_or("/etc/my.cnf"), format!("[{}]", group.unwrap_or("client"))),
        };
        let text = match fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            text => text.map_err(|error| format!("cannot read {path} (read_default_file): {error}"))?,
        };
        let mut is_ours = false;
        for line in text.lines().map(str::trim) {
            let (name, value) = line.split_once('=').unwrap_or((line, "true"));
            let name = name.trim().to_lowercase().replace('-', "_");
            if line.starts_with('[') {
                is_ours = line.starts_with(&group);
            } else if is_ours && lists(IN_FILES, &name) {
                let value = value.trim();
                let unquoted = ['"', '\''].iter().find_map(|&quote| value.strip_prefix(quote)?.strip_suffix(quote));
                self.fall_back_on(&name, unquoted.unwrap_or(value));
            }
        }
        Ok(())
    }

    fn tls(&self) -> Result<Tls, String> {
        let (chain, switch) = (self.flag("ssl_verify_cert")?, self.flag("ssl")?);
        let name = self.flag("ssl_verify_identity")?.max(self.flag("ssl_check_hostname")?);
        let has_ca = self.get("ssl_ca").or(self.get("ssl_capath")).is_some();
        let has_other = ["ssl_cert", "ssl_key", "ssl_cipher"].iter().any(|name| self.get(name).is_some());
        let mode = self.get("ssl_mode").map(str::to_lowercase);
        if self.flag("ssl_disabled")? == Some(true) {
            return Ok(Tls::Off);
        }
        Ok(match (mode.as_deref(), chain, name) {
            (Some("disabled"), ..) => Tls::Off,
            (Some("required" | "verify_ca" | "verify_identity"), ..) => Tls::Verified,
            (Some(mode), ..) if mode != "preferred" => {
                return Err("ssl_mode must be disabled, preferred, required, verify_ca or verify_identity".into());
            }
            (_, _, Some(true)) | (_, Some(true), None) => Tls::Verified,
            (_, Some(true), Some(false)) => Tls::AnyName,
            (_, None, None) if has_ca => Tls::Verified,
            (_, None, Some(false)) if has_ca => Tls::AnyName,
            _ if has_other || has_ca || switch == Some(true) || chain.or(name).is_some() => Tls::AnyCertificate,
            _ if switch == Some(false) => Tls::Off,
            _ => Tls::IfOffered,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DatabaseUrl, url::Target};

    fn address(url: &str) -> Address {
        let Target::Mysql(address) = url.parse::<DatabaseUrl>().unwrap().target else { panic!("not MariaDB's") };
        address
    }

    #[test]
    fn parameters_ask_for_tls_as_they_do_of_pymysql() {
        for (query, tls) in [
            ("charset=utf8&plugin=dbcounter&binary_prefix=true", Tls::IfOffered),
            ("charset=utf8&ssl_verify_cert=true", Tls::Verified),
            ("ssl_ca=/a@b.pem", Tls::Verified),
            ("ssl_capath=/certs", Tls::Verified),
            ("ssl_verify_identity=True&ssl_verify_cert=false", Tls::Verified),
            ("ssl_mode=REQUIRED", Tls::Verified),
            ("ssl_ca=/ca.pem&ssl_check_hostname=false", Tls::AnyName),
            ("ssl_verify_cert=1&ssl_verify_identity=0", Tls::AnyName),
            ("ssl_ca=/ca.pem&ssl_verify_cert=false", Tls::AnyCertificate),
            ("ssl_cert=/own.pem", Tls::AnyCertificate),
            ("ssl_ca=/ca.pem&ssl_disabled=false", Tls::Verified),
            ("ssl_ca=/ca.pem&ssl_disabled=true", Tls::Off),
        ] {
            assert_eq!(address(&format!("mysql+pymysql://n:p@db/n?{query}")).tls, tls, "{query}");
        }
    }

    #[test]
    fn a_password_is_passed_on_whole() {
        let url = address("mysql+pymysql://neutron:a/b@c%23?@[::1]/neutron?charset=utf8").url;
        assert_eq!(url, "mysql://neutron:a%2Fb%40c%23%3F@[::1]:3306/neutron?local_infile=false");
    }

    #[test]
    fn an_option_file_gives_what_the_url_does_not() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "[client]\nport=1\n[own]\nbind-address=192.0.2.1\nssl-ca = '/ca.pem'\npassword=filed\nuser=other\n";
        fs::write(&file, text).unwrap();
        let found =
            address(&format!("mysql://n@db/n?read_default_file={}&read_default_group=own", file.path().display()));
        assert!(found.url.starts_with("mysql://n:filed@db:3306/n?"));
        assert_eq!((found.tls, found.ca.as_deref()), (Tls::Verified, Some("/ca.pem")));
    }
}
