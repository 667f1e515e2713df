//! Writes a plan as a script for `nft`.
//!
//! A Service with three pods becomes three rules, of which the first takes a third of the new
//! connections, the second half of the rest, and the last all that are left:
//!
//! ```text
//! ip daddr 10.96.1.1 tcp dport 80 numgen random mod 3 0 … dnat to 10.244.1.2:8080
//! ip daddr 10.96.1.1 tcp dport 80 numgen random mod 2 0 … dnat to 10.244.1.3:8080
//! ip daddr 10.96.1.1 tcp dport 80 … dnat to 10.244.2.2:8080
//! ```
//!
//! Only this node can undo the rewriting, so replies must come back through it. A pod's do anyway.
//! Any other client, and a pod that is sent to itself, is *masqueraded*: given the node's address.
//!
//! The chains and sets never change, so a script only has to flush and refill the chains. The sets
//! keep what the kernel has put in them.
//!
//! Left out: maps. Rules are tried in turn, which is plain to read and quick for a few hundred.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    net::SocketAddrV4,
};

use ipnet::Ipv4Net;
use quorumpi_api::service::{DNS_ADDRESS, RANGE};

use super::plan::{Condition, Frontend, Plan, Steering};
use crate::{
    network::BRIDGE,
    traffic::{DNS_PORT, PULSE_PORT, pulse},
};

/// The bit of a packet's mark which says that its target may be on another node. It is kube-proxy's.
const MAY_LEAVE: u32 = 0x4000;
/// How many pairs of a client and its pod a node remembers.
const MAX_AFFINITIES: u32 = 65535;
/// The longest comment that nftables takes.
const COMMENT_BYTES: usize = 127;
/// The one key of the set `awake`, which every packet has.
const ANYONE: &str = "ip saddr & 0.0.0.0";

/// What a script begins with, to be rid of chains and policies that someone else has put in the table.
pub const ERASE: &str = "add table ip quorumpi\ndelete table ip quorumpi\n";

/// The script that replaces the rules with the plan's.
pub fn render(plan: &Plan, pods: Ipv4Net) -> String {
    let pods = pods.trunc();
    let (mut steer, mut refuse) = (Vec::new(), Vec::new());
    for (frontend, steering) in &plan.frontends {
        steer.extend(rules(*frontend, steering, pods));
        if steering.targets.is_empty() && !RANGE.contains(frontend.1.ip()) {
            refuse.push(format!("{} goto refused", matching(*frontend)));
        }
    }
    let own = plan.own_targets.iter();
    let hairpins =
        own.map(|pod| format!("ct status dnat ip saddr {pod} ip daddr {pod} masquerade"));
    let boards = String::from_iter(plan.boards.iter().map(|b| format!(" ip saddr != {b}")));
    let [steer, refuse, hairpins] = [steer, refuse, hairpins.collect()].map(|r| r.join("\n    "));
    let pulse = format!(r#"iifname "lo" udp sport {PULSE_PORT} udp dport {PULSE_PORT}"#);
    let lasts = pulse::LASTS.as_millis();
    format!(
        r#"table ip quorumpi {{
  set awake {{ type ipv4_addr; flags dynamic, timeout; size 16; }}
  set affinity {{ type ipv4_addr . mark; flags dynamic, timeout; size {MAX_AFFINITIES}; }}
}}
flush table ip quorumpi
table ip quorumpi {{
  chain steer {{
    {steer}
  }}
  chain refused {{
    meta l4proto tcp reject with tcp reset
    reject
  }}
  chain unsteered {{
    ip daddr {RANGE} goto refused
    ct status dnat return
    {refuse}
  }}
  chain arriving {{ type nat hook prerouting priority -100; jump steer; }}
  chain own {{ type nat hook output priority -100; jump steer; }}
  chain leaving {{
    type nat hook postrouting priority 100;
    oifname "lo" return
    {hairpins}
    ip saddr {pods} ip daddr != {pods} oifname != "{BRIDGE}" masquerade
    ip saddr != {pods} meta mark & {MAY_LEAVE:#x} != 0 masquerade
  }}
  chain input {{
    type filter hook input priority 0;
    {pulse} udp length 8 update @awake {{ {ANYONE} timeout {lasts}ms }} drop
    {pulse} delete @awake {{ {ANYONE} }}
    {pulse} drop
    ct state new meta l4proto {{ tcp, udp }} th dport {DNS_PORT} ip saddr != {pods}{boards} goto refused
    ct state new jump unsteered
  }}
  chain forward {{ type filter hook forward priority 0; ct state new jump unsteered; }}
  chain output {{ type filter hook output priority 0; ct state new jump unsteered; }}
}}
"#
    )
}

/// A further script, which keeps a second memory of DNS flows for while the agent is away.
///
/// The kernel remembers a UDP flow until it has long been quiet, and an agent that has crashed cannot
/// make it forget. So a question from a port that was used before would still go to that agent. In
/// another *zone* it is a new flow, and meets the rules afresh.
pub fn handover() -> String {
    let question = format!("ip daddr {DNS_ADDRESS} udp dport 53");
    format!(
        r"table ip quorumpi {{
  chain handover {{
    {ANYONE} @awake return
    ct original zone set 1
  }}
  chain asking {{ type filter hook prerouting priority -300; {question} jump handover; }}
  chain own_asking {{ type filter hook output priority -300; {question} jump handover; }}
}}
"
    )
}

fn matching((protocol, at): Frontend) -> String {
    format!("ip daddr {} {protocol} dport {}", at.ip(), at.port())
}

fn rules(frontend: Frontend, steering: &Steering, pods: Ipv4Net) -> Vec<String> {
    let mut rules = Vec::new();
    if let Some(sources) = &steering.sources {
        let others = sources
            .iter()
            .map(|s| format!("ip saddr != {} ", s.trunc()));
        rules.push(String::from_iter(others) + "drop");
    }
    if let Some((condition, targets)) = &steering.special {
        let conditions = match condition {
            Condition::Awake => vec![format!("{ANYONE} @awake")],
            Condition::Inside(own) => vec![format!("ip saddr {pods}"), format!("ip saddr {own}")],
        };
        for condition in conditions {
            let choice = choose(steering, targets, false).into_iter();
            rules.extend(choice.map(|rule| format!("{condition} {rule}")));
        }
    }
    rules.extend(choose(steering, &steering.targets, steering.is_local));

    let is_plain = |c: &char| c.is_ascii_alphanumeric() || " -./".contains(*c);
    let owner = String::from_iter(steering.owner.chars().filter(is_plain).take(COMMENT_BYTES));
    let whole = |rule| format!(r#"{} {rule} comment "{owner}""#, matching(frontend));
    rules.into_iter().map(whole).collect()
}

/// The rules that pick one of `targets`.
fn choose(steering: &Steering, targets: &[SocketAddrV4], is_local: bool) -> Vec<String> {
    let go = |target| match is_local {
        true => format!("dnat to {target}"),
        false => format!("meta mark set meta mark | {MAY_LEAVE:#x} dnat to {target}"),
    };
    let chance = |place| match targets.len() - place {
        1 => String::new(),
        left => format!("numgen random mod {left} 0 "),
    };
    let each = targets.iter().enumerate();
    let Some(seconds) = steering.affinity else {
        return each
            .map(|(place, target)| chance(place) + &go(target))
            .collect();
    };
    // The set holds a client with a number for its target, which a rule can only get at by way of
    // the connection's mark.
    let name = |target: &SocketAddrV4| {
        let mut hasher = DefaultHasher::new();
        (&steering.owner, target).hash(&mut hasher);
        format!("ct mark set {:#x}", hasher.finish() as u32)
    };
    let note = format!("update @affinity {{ ip saddr . ct mark timeout {seconds}s }}");
    let returning = targets.iter().map(|target| {
        let (name, go) = (name(target), go(target));
        format!("{name} ip saddr . ct mark @affinity {note} {go}")
    });
    let new = each.map(|(place, to)| format!("{}{} {note} {}", chance(place), name(to), go(to)));
    // When the set is full those rules fail, and a new client is still served.
    let unnoted = targets.last().map(go);
    returning.chain(new).chain(unnoted).collect()
}
