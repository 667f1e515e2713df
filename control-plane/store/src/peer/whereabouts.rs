//! Where another member may be found.
//!
//! A member proves its name by TLS, so any address is safe to try: the one that it gave when it
//! last called, the one in this member's configuration, and the one in the log.

use std::net::{IpAddr, SocketAddr};

use tokio::time::Instant;

use crate::QUORUM_TIMEOUT;

#[derive(Default)]
pub(crate) struct Whereabouts {
    /// Where it last answered.
    pub found: Option<SocketAddr>,
    pub announced: Option<SocketAddr>,
    pub configured: Option<SocketAddr>,
    pub logged: Option<SocketAddr>,
    /// Where its latest ping came from.
    pub called: Option<(IpAddr, Instant)>,
}

impl Whereabouts {
    /// The addresses to try, the likeliest first. A board that moves keeps its configured port.
    pub fn candidates(&self) -> Vec<SocketAddr> {
        let mut candidates = Vec::new();
        let known = [self.found, self.announced, self.configured, self.logged];
        for mut address in known.into_iter().flatten() {
            address.set_port(self.configured.unwrap_or(address).port());
            if !candidates.contains(&address) {
                candidates.push(address);
            }
        }
        candidates
    }

    pub fn likeliest(&self) -> Option<SocketAddr> {
        self.candidates().first().copied()
    }

    /// The address from which it is calling, if it is not known to listen there.
    pub fn stray(&self) -> Option<IpAddr> {
        let (from, when) = self.called?;
        let known = self.candidates().iter().any(|address| address.ip() == from);
        (!known && when.elapsed() < QUORUM_TIMEOUT).then_some(from)
    }
}
