//! Who may ask, and from which page.
//!
//! | attack | what stops it |
//! |---|---|
//! | another site's page sends a request | The token goes in a header, never in a cookie; and a foreign `Origin` is refused |
//! | another site's name is pointed at this address | The `Host` must be an address, `localhost` or a member's name |
//! | another site frames the page, or a name holds markup | The content security policy; and the script makes only text nodes |

use std::net::Ipv4Addr;

use http::{HeaderMap, HeaderName, header, uri::Authority};
use quorumpi_api::config::Member;

/// Checks a request's `Host` and `Origin`. The page of one board may call on another.
pub fn check(
    headers: &HeaderMap,
    members: &[Member],
    floating: Option<Ipv4Addr>,
) -> Result<(), &'static str> {
    let text = |name: HeaderName| headers.get(name).map(|it| it.to_str().unwrap_or_default());
    let is_members_name = |host: &str| {
        let name = host.strip_suffix(".local").unwrap_or(host);
        members.iter().any(|it| it.name.eq_ignore_ascii_case(name))
    };
    let own = text(header::HOST).and_then(|it| it.parse::<Authority>().ok());
    let is_ours = |host: &str| {
        host.parse::<Ipv4Addr>().is_ok() || host == "localhost" || is_members_name(host)
    };
    let own = own.filter(|it| is_ours(it.host()));
    let own =
        own.ok_or("the dashboard answers only to an IP address, localhost or a board's name")?;
    let Some(origin) = text(header::ORIGIN) else {
        return Ok(());
    };
    let is_mirror = |origin: &Authority| {
        let mut addresses = members.iter().map(|it| it.address).chain(floating);
        let is_board =
            addresses.any(|it| origin.host().parse() == Ok(it)) || is_members_name(origin.host());
        floating.is_some() && is_board && origin.port_u16() == own.port_u16()
    };
    match origin.split_once("://").and_then(|it| it.1.parse().ok()) {
        Some(origin) if origin == own || is_mirror(&origin) => Ok(()),
        _ => Err("the dashboard takes no requests from other sites' pages"),
    }
}

/// The bearer token of a request.
pub fn token(headers: &HeaderMap) -> Option<&str> {
    let value = headers
        .get(header::AUTHORIZATION)?
        .to_str()
        .unwrap_or_default();
    Some(value.strip_prefix("Bearer ").unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_names_and_pages_pass() {
        let members = [Member {
            name: "cp1".into(),
            address: Ipv4Addr::new(10, 76, 0, 11),
        }];
        for (host, origin, passes) in [
            ("127.0.0.1:4000", None, true),
            ("localhost:4000", Some("http://localhost:4000"), true),
            ("10.76.0.12:6480", Some("http://10.76.0.11:6480"), true),
            ("10.76.0.12:6480", Some("http://cp1.local:6480"), true),
            ("rebound.example:4000", None, false),
            ("cp1.example:6480", None, false),
            ("", None, false),
            ("localhost:4000", Some("http://localhost:4001"), false),
            ("localhost:4000", Some("null"), false),
            ("10.76.0.12:6480", Some("http://10.76.0.99:6480"), false),
            // A student's own page, behind the cluster's ingress.
            ("10.76.0.12:6480", Some("http://10.76.0.11"), false),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert(header::HOST, host.parse().unwrap());
            headers.extend(origin.map(|it| (header::ORIGIN, it.parse().unwrap())));
            let verdict = check(&headers, &members, Some(Ipv4Addr::new(10, 76, 0, 10)));
            assert_eq!(verdict.is_ok(), passes, "{host} from {origin:?}");
        }
    }
}
