//! Which proxy leads to the server, by the rules of Go's `net/http`. No I/O.

use http::Uri;
use ipnet::IpNet;
use ociseed_base::Problem;
use std::net::IpAddr;

/// `stated` is the kubeconfig's `proxy-url`, which no variable overrules.
pub fn choose(
    stated: Option<&str>,
    server: &Uri,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, Problem> {
    let either_case = |name: &str| {
        [name.into(), name.to_lowercase()].iter().find_map(|name| variable(name).filter(|text| !text.is_empty()))
    };
    let (name, usual_port) =
        if server.scheme_str() == Some("https") { ("HTTPS_PROXY", 443) } else { ("HTTP_PROXY", 80) };
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let port = server.port_u16().unwrap_or(usual_port);
    let exceptions = either_case("NO_PROXY").unwrap_or_default();
    let is_direct = host == "localhost"
        || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
        || exceptions.to_lowercase().split(',').any(|entry| covers(entry.trim(), &host, port));

    let (name, text) = match (stated, either_case(name)) {
        (Some(text), _) => ("proxy-url", text.into()),
        (None, Some(text)) if !is_direct => (name, text),
        _ => return Ok(None),
    };
    let url = if text.contains("://") { text.replacen("socks5h://", "socks5://", 1) } else { format!("http://{text}") };
    // The text may hold a password.
    url.parse().map(Some).map_err(|_| Problem::new(format!("{name} is not a URL")).hint("write it as http://HOST:PORT"))
}

/// Whether one entry of `NO_PROXY` names this server.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    let address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    // The colons of a bare IPv6 address separate no port.
    let (name, stated_port) = match entry.rsplit_once(':') {
        Some(parts) if entry.parse::<IpAddr>().is_err() => parts,
        _ => (entry, ""),
    };
    let is_named = match (address, name.strip_prefix("*.").or(name.strip_prefix('.'))) {
        (Some(address), _) => name.trim_matches(['[', ']']).parse() == Ok(address),
        (None, Some(parent)) => host.ends_with(&format!(".{parent}")),
        (None, None) => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
    };
    entry == "*" || (is_named && (stated_port.is_empty() || stated_port.parse() == Ok(port)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_names_a_network_an_address_or_a_domain() {
        for (entry, host, expected) in [
            ("10.0.0.0/8", "10.1.2.3", true),
            ("10.0.0.0/8", "a.io", false),
            ("10.1.2.3:6443", "10.1.2.3", true),
            ("10.1.2.3:443", "10.1.2.3", false),
            ("fd00::1", "fd00:0::1", true),
            ("[fd00::1]:6443", "fd00::1", true),
            ("2.3", "10.1.2.3", false),
            ("a.io", "api.a.io", true),
            ("a.io", "pa.io", false),
            (".a.io", "a.io", false),
            ("*.a.io:6443", "api.a.io", true),
            ("", "a.io.", false),
            ("*", "10.1.2.3", true),
        ] {
            assert_eq!(covers(entry, host, 6443), expected, "{entry} {host}");
        }
    }
}
