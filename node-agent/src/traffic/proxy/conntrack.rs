//! Makes the kernel forget flows that lead where the rules no longer do.
//!
//! The kernel picks a flow's target once. A TCP connection that has been answered ends by itself,
//! and may finish with a pod that is leaving. But UDP has no end: a client that keeps sending would
//! be sent to a dead pod for ever. Nor would a TCP client that is still knocking at an unplugged
//! board try another. Once such a flow is forgotten, its next packet meets the rules afresh.

use std::{
    collections::HashSet,
    io,
    net::{IpAddr, SocketAddrV4},
    time::Duration,
};

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload,
};
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
    conntrack::{self, ConntrackAttribute, ConntrackMessage, IPTuple, ProtoTuple, Status, Tuple},
};
use rtnetlink::sys::{Socket, SocketAddr, protocols::NETLINK_NETFILTER};

use super::plan::{Frontend, Plan, Protocol};
use crate::failure::{Failure, Purpose, if_present};

/// How long a connection must stay unanswered to count as knocking in vain.
const HANDSHAKE: Duration = Duration::from_millis(200);

/// One entry of the kernel's table.
#[derive(Clone, Copy, Debug)]
pub struct Flow {
    pub source: SocketAddrV4,
    pub frontend: Frontend,
    /// Where its packets really go.
    pub target: SocketAddrV4,
    pub is_answered: bool,
}

impl Flow {
    /// Whether it should be forgotten, now that the plan has changed.
    pub fn is_stale(&self, before: &Plan, after: &Plan) -> bool {
        if self.frontend.0 != Protocol::Udp && self.is_answered {
            return false;
        }
        let Some(steering) = after.frontends.get(&self.frontend) else {
            return before.frontends.contains_key(&self.frontend);
        };
        let special = steering.special.iter().flat_map(|(_, targets)| targets);
        !special.chain(&steering.targets).any(|t| *t == self.target)
    }
}

/// Forgets the flows that are stale. This blocks.
pub fn clear(is_stale: impl Fn(&Flow) -> bool) -> Result<(), Failure> {
    let work = || {
        let socket = Socket::new(NETLINK_NETFILTER)?;
        socket.connect(&SocketAddr::new(0, 0))?;
        let mut stale = list(&socket, &is_stale)?;
        // A handshake that is merely under way looks the same, and would be cut off from its answer.
        if stale
            .iter()
            .any(|(flow, _)| flow.frontend.0 != Protocol::Udp)
        {
            std::thread::sleep(HANDSHAKE);
            let earlier = std::mem::replace(&mut stale, list(&socket, &is_stale)?);
            let earlier = HashSet::<_>::from_iter(earlier.iter().map(|(flow, _)| flow.source));
            stale.retain(|(flow, _)| {
                flow.frontend.0 == Protocol::Udp || earlier.contains(&flow.source)
            });
        }
        // One may have ended by itself meanwhile.
        let forget = |entry| ask(&socket, ConntrackMessage::Delete(entry), NLM_F_ACK, drop);
        stale
            .into_iter()
            .try_for_each(|(_, entry)| if_present(forget(entry)).map(drop))
    };
    work().to("clear stale flows, which needs the kernel's `nf_conntrack_netlink` module")
}

/// The flows that are `wanted`, each with what names it to the kernel.
fn list(
    socket: &Socket,
    wanted: impl Fn(&Flow) -> bool,
) -> io::Result<Vec<(Flow, Vec<ConntrackAttribute>)>> {
    let mut found = Vec::new();
    ask(
        socket,
        ConntrackMessage::Get(vec![]),
        NLM_F_DUMP,
        |mut entry| {
            if let Some(flow) = flow(&entry).filter(&wanted) {
                entry.retain(|part| matches!(part, ConntrackAttribute::CtaTupleOrig(_)));
                found.push((flow, entry));
            }
        },
    )?;
    Ok(found)
}

/// Sends a request, and gives `each` the entries of the answer.
fn ask(
    socket: &Socket,
    request: ConntrackMessage,
    flags: u16,
    mut each: impl FnMut(Vec<ConntrackAttribute>),
) -> io::Result<()> {
    let family = NetfilterHeader::new(NetfilterProtoFamily::IPv4, 0, 0);
    let request = NetfilterMessage::new(family, request);
    let mut message = NetlinkMessage::new(NetlinkHeader::default(), request.into());
    message.header.flags = NLM_F_REQUEST | flags;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);
    socket.send(&bytes, 0)?;
    loop {
        let (bytes, _) = socket.recv_from_full()?;
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let message = NetlinkMessage::<NetfilterMessage>::deserialize(rest);
            let message = message.map_err(|error| io::Error::other(error.to_string()))?;
            let length = (message.header.length as usize).next_multiple_of(4);
            rest = rest.get(length..).unwrap_or_default();
            match message.payload {
                NetlinkPayload::InnerMessage(NetfilterMessage {
                    inner: NetfilterMessageInner::Conntrack(ConntrackMessage::New(entry)),
                    ..
                }) => each(entry),
                NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                NetlinkPayload::Error(_) | NetlinkPayload::Done(_) => return Ok(()),
                _ => {}
            }
        }
    }
}

fn flow(entry: &[ConntrackAttribute]) -> Option<Flow> {
    let (mut asked, mut reply, mut is_answered) = (None, None, false);
    for part in entry {
        match part {
            ConntrackAttribute::CtaTupleOrig(tuple) => asked = ends(tuple),
            ConntrackAttribute::CtaTupleReply(tuple) => reply = ends(tuple),
            ConntrackAttribute::CtaStatus(status) => {
                is_answered = status.contains(Status::SeenReply);
            }
            _ => {}
        }
    }
    let ((protocol, source, frontend), (_, target, _)) = (asked?, reply?);
    Some(Flow {
        source,
        frontend: (protocol, frontend),
        target,
        is_answered,
    })
}

/// The protocol, source and destination of one direction.
fn ends(tuple: &[Tuple]) -> Option<(Protocol, SocketAddrV4, SocketAddrV4)> {
    let (mut protocol, mut addresses, mut ports) = (None, [None; 2], [None; 2]);
    for part in tuple {
        match part {
            Tuple::Ip(fields) => fields.iter().for_each(|field| match field {
                IPTuple::SourceAddress(IpAddr::V4(address)) => addresses[0] = Some(*address),
                IPTuple::DestinationAddress(IpAddr::V4(address)) => addresses[1] = Some(*address),
                _ => {}
            }),
            Tuple::Proto(fields) => fields.iter().for_each(|field| match field {
                ProtoTuple::Protocol(conntrack::Protocol::Tcp) => protocol = Some(Protocol::Tcp),
                ProtoTuple::Protocol(conntrack::Protocol::Udp) => protocol = Some(Protocol::Udp),
                ProtoTuple::Protocol(conntrack::Protocol::Sctp) => protocol = Some(Protocol::Sctp),
                ProtoTuple::SourcePort(port) => ports[0] = Some(*port),
                ProtoTuple::DestinationPort(port) => ports[1] = Some(*port),
                _ => {}
            }),
            _ => {}
        }
    }
    let end = |side: usize| Some(SocketAddrV4::new(addresses[side]?, ports[side]?));
    Some((protocol?, end(0)?, end(1)?))
}
