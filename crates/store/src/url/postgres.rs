//! The parameters of a PostgreSQL URL, which are libpq's.

use super::{Parts, unknown};

/// libpq refuses others only when it connects, which would look like an outage.
const KNOWN: &str = "application_name channel_binding client_encoding connect_timeout dbname fallback_application_name \
    gssdelegation gssencmode gsslib host hostaddr keepalives keepalives_count keepalives_idle keepalives_interval \
    krbsrvname load_balance_hosts options passfile password port require_auth requirepeer requiressl service ssl \
    ssl_max_protocol_version ssl_min_protocol_version sslcert sslcertmode sslcompression sslcrl sslcrldir sslkey \
    sslmode sslnegotiation sslpassword sslrootcert sslsni target_session_attrs tcp_user_timeout user";
const MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
/// The last mention of a parameter wins, so the operator's own come after these.
const DEFAULTS: [&str; 3] = ["connect_timeout=10", "keepalives_idle=10", "tcp_user_timeout=30000"];

/// The URL for libpq.
pub(super) fn translate(parts: &Parts) -> Result<String, String> {
    let mut parameters = DEFAULTS.to_vec();
    for parameter in parts.parameters.iter().filter(|parameter| !parameter.is_for_sqlalchemy()) {
        if !KNOWN.split(' ').any(|known| known == parameter.name) {
            return Err(unknown(parameter));
        }
        if parameter.name == "sslmode" && !MODES.contains(&parameter.value.as_str()) {
            return Err(format!("sslmode must be one of {}", MODES.join(", ")));
        }
        parameters.push(parameter.text);
    }
    // With no mode, libpq answers a wrong certificate or a server without TLS by going on in plain text.
    let value = |name| parts.parameters.iter().rfind(|it| it.name == name).map(|it| it.value.as_str());
    let strict_by_environment = std::env::var("PGSSLMODE").is_ok_and(|mode| mode.starts_with("verify"));
    if value("sslmode").is_none() && !strict_by_environment {
        match value("sslrootcert") {
            Some("system") => parameters.push("sslmode=verify-full"),
            Some(_) => parameters.push("sslmode=verify-ca"),
            None if parts.parameters.iter().any(|it| it.name.starts_with("ssl")) => parameters.push("sslmode=require"),
            None => {}
        }
    }
    Ok(format!("postgresql://{}{}?{}", parts.login(), parts.place, parameters.join("&")))
}
