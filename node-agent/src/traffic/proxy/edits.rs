//! Hears from the kernel of every change to the agent's table of rules, and tells its own from others'.
//!
//! A transaction is announced as one message for each thing that it changed, and then one that says
//! "new generation". Each run of the agent's `nft` is exactly one transaction.

use std::{io, os::fd::AsRawFd};

use netlink_packet_core::NetlinkBuffer;
use nix::{
    errno::Errno,
    libc::{NFNLGRP_NFTABLES, NFT_MSG_NEWGEN},
    sys::socket::{
        AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, socket,
    },
};
use tokio::{io::Interest, net::UdpSocket};

use crate::failure::{Failure, Purpose};

/// How every message about our table begins: four bytes of which the first is the family `ip`, and
/// then an attribute whose value is the table's name.
const FAMILY: u8 = 2;
const TABLE: &[u8] = b"quorumpi\0";
const NAME_AT: usize = 8;
const BUFFER_BYTES: usize = 32 << 10;

/// The socket is netlink's. Tokio only waits for it, as it would for any socket of datagrams.
pub struct Edits(UdpSocket);

impl Edits {
    pub fn listen() -> Result<Self, Failure> {
        let open = || {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let socket = socket(
                AddressFamily::Netlink,
                SockType::Raw,
                flags,
                SockProtocol::NetlinkNetFilter,
            )?;
            bind(
                socket.as_raw_fd(),
                &NetlinkAddr::new(0, 1 << (NFNLGRP_NFTABLES - 1)),
            )?;
            UdpSocket::from_std(socket.into())
        };
        open().map(Self).to("listen for changes to the rules")
    }

    /// Waits until the table is changed. It is for while the agent itself changes nothing.
    pub async fn next(&self) {
        let look = || match self.count() {
            Some(0) => Err(io::ErrorKind::WouldBlock.into()),
            _ => Ok(()),
        };
        if self.0.async_io(Interest::READABLE, look).await.is_err() {
            std::future::pending().await
        }
    }

    /// How many transactions have changed the table since the last count, unless news was lost.
    pub fn count(&self) -> Option<usize> {
        let (mut buffer, mut count, mut is_counted) = (vec![0; BUFFER_BYTES], Some(0), false);
        loop {
            let mut rest = match recv(self.0.as_raw_fd(), &mut buffer, MsgFlags::empty()) {
                Ok(length) => &buffer[..length],
                Err(Errno::ENOBUFS) => {
                    count = None;
                    continue;
                }
                Err(_) => return count,
            };
            while let Ok(message) = NetlinkBuffer::new_checked(rest) {
                let payload = message.payload();
                let name = payload.get(NAME_AT..).unwrap_or_default();
                if i32::from(message.message_type() & 0xff) == NFT_MSG_NEWGEN {
                    is_counted = false;
                } else if !is_counted && payload.first() == Some(&FAMILY) && name.starts_with(TABLE)
                {
                    (count, is_counted) = (count.map(|it| it + 1), true);
                }
                rest = rest
                    .get((message.length() as usize).next_multiple_of(4)..)
                    .unwrap_or_default();
            }
        }
    }
}
