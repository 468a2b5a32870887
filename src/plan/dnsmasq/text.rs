//! Decides whether users' text is safe in dnsmasq's files, where a comma starts a field and a line break a setting.

use std::net::IpAddr;

/// dnsmasq reads a longer line in pieces, and takes each piece for a line.
const LONGEST: usize = 255;

/// Whether it is a DNS name, with or without dots, that dnsmasq cannot take for an address.
pub(super) fn is_dns_name(text: &str) -> bool {
    let name = text.strip_suffix('.').unwrap_or(text);
    text.len() <= LONGEST
        && name.split('.').all(|label| is_word(label) && label.len() < 64)
        && name.parse::<IpAddr>().is_err()
}

/// Splits an option's name, such as `tag:!ipxe,bootfile-name`, into its conditions (with their commas) and the name.
pub(super) fn option_name(text: &str) -> Option<(&str, &str)> {
    let (conditions, name) = text.split_at(text.rfind(',').map_or(0, |comma| comma + 1));
    let is_tag = |field: &str| field.strip_prefix("tag:").is_some_and(|tag| is_word(tag.trim_start_matches('!')));
    (text.len() <= LONGEST && is_word(name) && conditions.split_terminator(',').all(is_tag))
        .then_some((conditions, name))
}

/// Commas are allowed: after an option's name, dnsmasq takes them as parts of its value.
pub(super) fn is_option_value(text: &str) -> bool {
    text.len() <= LONGEST && !text.chars().any(|c| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'))
}

pub(super) fn is_client_id(text: &str) -> bool {
    text.len() <= LONGEST && text.split([':', '.']).all(is_word)
}

/// A bounded, escaped excerpt for a log line.
pub(super) fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(64).collect::<String>())
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'))
}

/// An address as dnsmasq's lists have it.
pub(super) fn literal(address: IpAddr) -> String {
    if address.is_ipv4() { address.to_string() } else { format!("[{address}]") }
}
