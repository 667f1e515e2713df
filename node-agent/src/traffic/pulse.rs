//! How the kernel knows whether the agent is there to answer.
//!
//! The agent sends itself an empty datagram three times a second. A rule swallows it, and notes
//! the fact in a set whose entries expire. DNS and ingress lead to this agent only while that set
//! has an entry, and otherwise to other boards. So nothing has to notice that the agent has crashed
//! or hangs, and a stopping one can say so with a datagram that is not empty.
//!
//! If a pulse ever arrives, the rule is gone: someone has flushed the ruleset.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddrV4},
    time::Duration,
};

use socket2::SockRef;
use tokio::{net::UdpSocket, time::sleep};

use super::{PULSE_PORT, listener};
use crate::failure::Failure;

/// The time between pulses.
const EVERY: Duration = Duration::from_millis(300);
/// How long one counts for.
pub const LASTS: Duration = Duration::from_secs(1);
/// Both ends of a pulse, so that only the holder of this port can send one.
const ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, PULSE_PORT);

/// Says goodbye when it is dropped.
pub struct Pulse(UdpSocket);

impl Pulse {
    pub fn open() -> Result<Self, Failure> {
        listener::udp(ADDRESS).map(Self)
    }

    /// Sends pulses for ever.
    pub async fn keep_up(&self) -> Infallible {
        loop {
            self.send(b"");
            sleep(EVERY).await;
        }
    }

    /// Starts over, for rules that have just been installed.
    pub fn renew(&self) {
        while self.0.try_recv(&mut [0]).is_ok() {}
        self.send(b"");
    }

    /// Waits for a pulse that no rule has swallowed.
    pub async fn escaped(&self) {
        while !matches!(self.0.recv_from(&mut [0]).await, Ok((_, from)) if from == ADDRESS.into()) {
        }
    }

    fn send(&self, word: &[u8]) {
        if let Err(error) = SockRef::from(&self.0).send_to(word, &ADDRESS.into()) {
            tracing::debug!("cannot send a pulse: {error}");
        }
    }
}

impl Drop for Pulse {
    fn drop(&mut self) {
        self.send(b"goodbye");
    }
}
