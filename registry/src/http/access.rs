//! Who may read a seed in a cluster. It comes from a mounted Secret, with one rule on each line.

use crate::digest::Digest;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// The header in which a relay tells which rules it has.
pub const VERSION_HEADER: &str = "ociseed-access";

#[derive(Default)]
pub struct Access {
    /// Tells the CLI that its change has arrived.
    pub version: String,
    /// Each as in a Basic authorization. There are two while the password changes.
    logins: Vec<String>,
    /// An IPv6 address, and the number of bits at its end that may differ.
    ranges: Vec<(u128, u32)>,
    /// Where some relays take connections from those that cannot reach the seed themselves.
    pub peers: Vec<SocketAddr>,
    /// Those by which a replica is known. There are two while the key changes.
    pub certificates: Vec<Digest>,
    /// Plain HTTP gets in only through a port-forward.
    pub requires_tls: bool,
    /// A runtime may speak TLS to its relay. Others are refused that, since containerd would use it and encrypt twice.
    pub has_tls_on_loopback: bool,
}

impl Access {
    /// `routes` gives the pod's `/proc/net/route`. A line that makes no sense admits nobody.
    pub fn parse(text: &str, routes: &dyn Fn() -> String) -> Self {
        let mut access = Self { version: Self::version_of(text), ..Self::default() };
        for line in text.split('\n') {
            match line.split_once(' ') {
                Some(("login", login)) => access.logins.push(["Basic ", login].concat()),
                // The pod's own node reaches it from there.
                Some(("allow", "gateway")) => access.ranges.extend(gateway(&routes()).map(|own| (bits(own), 0))),
                Some(("allow", text)) => access.ranges.extend(range(text)),
                Some(("peer", address)) => access.peers.extend(address.parse::<SocketAddr>().ok()),
                Some(("certificate", digest)) => access.certificates.extend(digest.parse::<Digest>().ok()),
                Some(("tls", "required")) => access.requires_tls = true,
                Some(("tls", "loopback")) => access.has_tls_on_loopback = true,
                _ => {}
            }
        }
        access
    }

    pub fn version_of(text: &str) -> String {
        Digest::of(text.as_bytes()).hex()[..16].into()
    }

    /// What to add to a request to a replica. That may know only one of two passwords, so it gets both.
    pub fn login_headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        if let Ok(version) = HeaderValue::from_str(&self.version) {
            headers.insert(VERSION_HEADER, version);
        }
        for login in self.logins.iter().filter_map(|login| HeaderValue::from_str(login).ok()) {
            headers.append(AUTHORIZATION, login);
        }
        headers
    }

    /// Shows that we have the password, without giving it away. `None` if we have none.
    pub fn sign(&self, challenge: &[u8]) -> Option<Digest> {
        Some(signature(self.logins.first()?, challenge))
    }

    /// Whether `given` is the hex of what [`Self::sign`] gives to somebody who has one of our passwords.
    pub fn verifies(&self, challenge: &[u8], given: &[u8]) -> bool {
        self.logins.iter().any(|login| is_same(signature(login, challenge).hex().as_bytes(), given))
    }

    pub fn admits(&self, caller: IpAddr, headers: &HeaderMap) -> bool {
        let is_a_login =
            |given: &HeaderValue| self.logins.iter().any(|login| is_same(login.as_bytes(), given.as_bytes()));
        let is_in_range = |(start, free): &(u128, u32)| (start ^ bits(caller)).checked_shr(*free).unwrap_or(0) == 0;
        headers.get_all(AUTHORIZATION).iter().any(is_a_login)
            || is_forwarded(caller)
            || self.ranges.iter().any(is_in_range)
    }
}

/// A port-forward comes from loopback. The API server has checked who opened it, and encrypts it.
pub(super) fn is_forwarded(caller: IpAddr) -> bool {
    [bits(Ipv4Addr::LOCALHOST.into()), 1].contains(&bits(caller))
}

fn signature(login: &str, challenge: &[u8]) -> Digest {
    Digest::of(&[challenge, login.as_bytes()].concat())
}

/// It takes as long wherever the two differ.
fn is_same(one: &[u8], other: &[u8]) -> bool {
    one.len() == other.len()
        && one.iter().zip(other).fold(0, |all, (one, other)| std::hint::black_box(all | (one ^ other))) == 0
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(own) => own.to_ipv6_mapped(),
        IpAddr::V6(own) => own,
    }
    .to_bits()
}

fn range(text: &str) -> Option<(u128, u32)> {
    let (address, prefix) = text.split_once('/')?;
    let address: IpAddr = address.parse().ok()?;
    Some((bits(address), if address.is_ipv4() { 32u32 } else { 128 }.checked_sub(prefix.parse().ok()?)?))
}

fn gateway(routes: &str) -> Option<IpAddr> {
    let mut defaults =
        routes.split('\n').filter_map(|line| line.split_once('\t')?.1.strip_prefix("00000000\t")?.get(..8));
    Some(u32::from_str_radix(defaults.next()?, 16).ok()?.to_ne_bytes().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_password_a_range_or_a_port_forward_gets_in() {
        let routes = "Iface\tDestination\tGateway\neth0\t0002D60A\t00000000\t0001\neth0\t00000000\t0102D60A\t0003\n";
        let rules =
            "login b2xk\nlogin bmV3\nallow gateway\nallow 192.0.2.0/25\nallow fd00::/16\nallow 10.0.0.0/33\nallow\n";
        let access = Access::parse(rules, &|| routes.into());
        for (caller, authorization, expected) in [
            ("10.0.0.1", "", false),
            ("10.0.0.1", "Basic bmV3", true),
            ("10.0.0.1", "Basic b2xk", true),
            ("10.0.0.1", "Basic bmV", false),
            ("10.0.0.1", "Basic ", false),
            ("10.214.2.1", "", true),
            ("10.214.2.2", "", false),
            ("::ffff:192.0.2.127", "", true),
            ("192.0.2.128", "", false),
            ("fd00:1::1", "", true),
            ("fd01::1", "", false),
            ("127.0.0.1", "", true),
            ("::1", "", true),
            ("127.0.0.6", "", false),
        ] {
            let headers = HeaderMap::from_iter([(AUTHORIZATION, authorization.parse().unwrap())]);
            assert_eq!(access.admits(caller.parse().unwrap(), &headers), expected, "{caller} {authorization}");
        }
        assert!(Access::parse("allow ::/0", &String::new).admits([192, 0, 2, 1].into(), &HeaderMap::new()));
    }
}
