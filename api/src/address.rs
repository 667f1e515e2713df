//! Whether a board is at the address that its configuration and certificates say.
//!
//! A board with no address at all is only waiting for its cable or for DHCP. One with *another*
//! address will never be found where the cluster looks for it. Its daemons then stop and say so,
//! and whatever restarts them picks up the cure.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use nix::{errno::Errno, ifaddrs::getifaddrs};
use socket2::{Domain, Socket, Type};
use tokio::net::TcpListener;

use crate::{
    config::BoardConfig,
    pki::{self, Credential, NODE_USER_PREFIX},
};

/// How often a running daemon looks again.
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// How many looks in a row must find another address. An interface that is being set up can have
/// one for a moment.
const STRIKES: u32 = 3;

/// Why a board cannot go on as it is.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error(
        "{interface} has the address {actual}, but board.toml says {configured}; either give the \
         board {configured} again (a static address, or a DHCP reservation), or put {actual} in \
         board.toml and {cure}"
    )]
    Moved {
        interface: String,
        actual: Ipv4Addr,
        configured: Ipv4Addr,
        cure: &'static str,
    },
    #[error(
        "{file} is for {certified}, but board.toml says {configured}; either put board.toml back \
         as it was, or {cure}"
    )]
    Certificate {
        file: &'static str,
        certified: String,
        configured: String,
        cure: &'static str,
    },
    #[error("the board has new certificates; stopping, to be restarted with them")]
    Replaced,
    #[error(transparent)]
    Pki(#[from] pki::Error),
    #[error("cannot list the network interfaces: {0}")]
    Interfaces(#[from] Errno),
}

const WITH_TOKEN: &str =
    "run `quorumpi join --token-file FILE` with a new token from `quorumpi token create`";

/// How a board gets certificates for a new address. A member holds the CA, and needs no token.
fn cure(config: &BoardConfig) -> &'static str {
    match config.is_member() {
        true => "run `quorumpi join`, which keeps this member's store",
        false => WITH_TOKEN,
    }
}

/// Listens on an address that the board may not have yet. The floating address comes and goes, and
/// a board that boots with its cable out may lack its own.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    socket.set_freebind_v4(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    TcpListener::from_std(socket.into())
}

/// The MAC address of an interface, if there is such an interface.
pub fn hardware_address(interface: &str) -> Option<String> {
    let mut own = getifaddrs().ok()?.filter(|i| i.interface_name == interface);
    let bytes = own.find_map(|i| i.address?.as_link_addr()?.addr())?;
    Some(bytes.map(|byte| format!("{byte:02x}")).join(":"))
}

/// Whether one of this board's interfaces has an address just now.
pub fn is_here(address: Ipv4Addr) -> bool {
    let mut all = getifaddrs().into_iter().flatten();
    all.any(|i| i.address.and_then(|it| Some(it.as_sockaddr_in()?.ip())) == Some(address))
}

/// Says whether the board has its address yet, and fails if its interface has another instead.
pub fn is_assigned(config: &BoardConfig) -> Result<bool, Error> {
    let all =
        getifaddrs()?.filter_map(|i| Some((i.interface_name, i.address?.as_sockaddr_in()?.ip())));
    judge(config, &Vec::from_iter(all))
}

fn judge(config: &BoardConfig, present: &[(String, Ipv4Addr)]) -> Result<bool, Error> {
    if present
        .iter()
        .any(|(_, address)| *address == config.address)
    {
        return Ok(true);
    }
    // A board gives itself a link-local address while it waits for DHCP.
    let other = present.iter().find(|(interface, address)| {
        *interface == config.interface
            && *address != config.cluster.floating_address
            && !address.is_link_local()
    });
    other.map_or(Ok(false), |&(_, actual)| {
        Err(Error::Moved {
            interface: config.interface.clone(),
            actual,
            configured: config.address,
            cure: cure(config),
        })
    })
}

/// Fails unless the board has the certificates of its role, for its name and address.
pub fn check_certificates(config: &BoardConfig) -> Result<(), Error> {
    let member = config.is_member().then_some(Credential::Member);
    for credential in [Credential::Node].into_iter().chain(member) {
        let (facts, (file, _)) = (config.pki().facts(credential)?, credential.files());
        let mismatch = |certified: String, configured: String, cure| Error::Certificate {
            file,
            certified,
            configured,
            cure,
        };
        if let Some(name) = facts.user.strip_prefix(NODE_USER_PREFIX)
            && name != config.name
        {
            return Err(mismatch(name.into(), config.name.clone(), WITH_TOKEN));
        }
        if let Some(first) = facts.addresses.first()
            && !facts.addresses.contains(&config.address)
        {
            let configured = config.address.to_string();
            return Err(mismatch(first.to_string(), configured, cure(config)));
        }
    }
    Ok(())
}

/// Checks a daemon's board as it starts. The future that it returns ends when the board has moved
/// to another address, or been given other certificates.
pub fn watch(config: &BoardConfig) -> Result<impl Future<Output = Error> + Send + use<>, Error> {
    let (config, (file, _)) = (config.clone(), Credential::Node.files());
    let loaded = config.pki().text(file)?;
    check_certificates(&config)?;
    if !is_assigned(&config)? {
        let (interface, address) = (&config.interface, config.address);
        tracing::info!("waiting for {interface} to get the address {address}; is its cable in?");
    }
    Ok(async move {
        let mut strikes = 0;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            if config.pki().text(file).is_ok_and(|now| now != loaded) {
                return Error::Replaced;
            }
            match is_assigned(&config) {
                Err(moved @ Error::Moved { .. }) if strikes + 1 == STRIKES => return moved,
                Err(Error::Moved { .. }) => strikes += 1,
                _ => strikes = 0,
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_address_on_the_boards_own_interface_is_a_fault() {
        let config = r#"
            name = "worker1"
            address = "10.76.0.21"
            interface = "eth0"
            cluster.floating_address = "10.76.0.10"
            cluster.pod_range = "10.244.0.0/16"
            cluster.members = [{ name = "cp1", address = "10.76.0.11" }]"#;
        let config = toml::from_str(config).unwrap();
        let with = |present: &[(&str, &str)]| {
            let present = present
                .iter()
                .map(|(i, a)| (i.to_string(), a.parse().unwrap()));
            judge(&config, &Vec::from_iter(present)).map_err(|error| error.to_string())
        };
        assert_eq!(
            with(&[("eth0", "10.76.0.99"), ("eth0", "10.76.0.21")]),
            Ok(true)
        );
        let waiting = [
            ("wlan0", "192.168.1.5"),
            ("eth0", "169.254.3.4"),
            ("eth0", "10.76.0.10"),
        ];
        assert_eq!(with(&waiting), Ok(false));
        let moved = with(&[("eth0", "10.76.0.99")]).unwrap_err();
        assert!(
            moved.starts_with("eth0 has the address 10.76.0.99, but board.toml says 10.76.0.21")
        );
    }
}
