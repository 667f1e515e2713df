//! Gives each Service a cluster IP and node ports that no other has.
//!
//! There is no table of what is in use: the Services themselves are the record. So deleting one
//! frees what it had, and a power cut leaves nothing to repair. That two servers never give out the
//! same address is the work of [`turn`](super::turn), which asks [`clashes`] just before the write.
//!
//! The low end of each range is given out last, so that a user who picks from it finds it free.

use std::{collections::HashSet, net::Ipv4Addr, ops::RangeInclusive};

use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use quorumpi_api::service::{
    API_ADDRESS, API_SERVICE, DNS_ADDRESS, DNS_SERVICE, NODE_PORTS, RANGE,
};

use crate::{
    call::Call,
    error::{ApiError, Result},
    kinds::{SERVICES, service},
    object::{Object, peek},
    validation::Problems,
};

/// How many addresses, and how many node ports, are given out last.
const LOW_ADDRESSES: u32 = 256;
const LOW_PORTS: u32 = 86;
/// The addresses that are kept for one Service each, even while that is missing.
const RESERVED: [(Ipv4Addr, (&str, &str)); 2] =
    [(API_ADDRESS, API_SERVICE), (DNS_ADDRESS, DNS_SERVICE)];

/// What only one Service can have.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
enum Holding {
    Address(Ipv4Addr),
    Port(i32),
}

/// A reserved address is not among them, since nobody competes for it.
fn holdings(spec: &ServiceSpec) -> impl Iterator<Item = Holding> {
    let address = spec.cluster_ip.as_ref().and_then(|text| text.parse().ok());
    let address = address.filter(|address| RESERVED.iter().all(|(kept, _)| kept != address));
    let ports = spec.ports.iter().flatten().filter_map(|it| it.node_port);
    let ports = ports.chain(spec.health_check_node_port).map(Holding::Port);
    ports.chain(address.map(Holding::Address))
}

fn held_by(object: &Object) -> Result<HashSet<Holding>> {
    let service: Service = object.to_typed()?;
    Ok(service.spec.iter().flat_map(holdings).collect())
}

/// What the Services other than `object` have.
fn taken(call: &Call, object: &Object) -> Result<HashSet<Holding>> {
    let own = SERVICES.key(&call.route.namespace, object.name());
    let entries = call.server.store.local().list(&SERVICES.prefix("")).entries;
    let mut taken = HashSet::new();
    for entry in entries.iter().filter(|entry| entry.key != own) {
        let spec = peek::<ServiceSpec>(&entry.value, "spec")?;
        taken.extend(spec.iter().flat_map(holdings));
    }
    Ok(taken)
}

/// Whether this is a Service that has something which `old` had not.
pub fn takes_more(call: &Call, object: &Object, old: Option<&Object>) -> Result<bool> {
    if !call.route.resource.is(&SERVICES) {
        return Ok(false);
    }
    let before = old.map(held_by).transpose()?.unwrap_or_default();
    Ok(!held_by(object)?.is_subset(&before))
}

/// Whether this is a Service that has something which another has.
pub fn clashes(call: &Call, object: &Object) -> Result<bool> {
    Ok(call.route.resource.is(&SERVICES) && !held_by(object)?.is_disjoint(&taken(call, object)?))
}

/// Checks what a valid Service asks for, and chooses what it leaves open.
pub fn allocate(call: &Call, object: Object) -> Result<Object> {
    if !call.route.resource.is(&SERVICES) || call.route.subresource.is_some() {
        return Ok(object);
    }
    let (mut taken, mut new) = (taken(call, &object)?, object.to_typed::<Service>()?);
    let (spec, mut problems) = (new.spec.get_or_insert_default(), Problems::default());
    let own = (call.route.namespace.as_str(), object.name());
    check_address(spec, own, &taken, &mut problems);
    check_ports(spec, &taken, &mut problems);
    problems.into_result("", SERVICES.kind, object.name())?;
    taken.extend(holdings(spec));
    taken.extend(RESERVED.map(|(address, _)| Holding::Address(address)));

    if spec.cluster_ip.is_none() && !service::is(spec, "ExternalName") {
        let range = RANGE.network().to_bits() + 1..=RANGE.broadcast().to_bits() - 1;
        let is_free = |bits| !taken.contains(&Holding::Address(Ipv4Addr::from_bits(bits)));
        let bits = choose(range, LOW_ADDRESSES, is_free).ok_or_else(|| full("serviceIP"))?;
        let address = Ipv4Addr::from_bits(bits).to_string();
        (spec.cluster_ips, spec.cluster_ip) = (Some(vec![address.clone()]), Some(address));
    }
    let mut next_port = || {
        let range = u32::from(*NODE_PORTS.start())..=u32::from(*NODE_PORTS.end());
        let is_free = |number: u32| !taken.contains(&Holding::Port(number.cast_signed()));
        let number = choose(range, LOW_PORTS, is_free).ok_or_else(|| full("nodePort"))?;
        taken.insert(Holding::Port(number.cast_signed()));
        Result::<_>::Ok(number.cast_signed())
    };
    if service::needs_node_ports(spec) {
        let ports = spec.ports.as_deref_mut().unwrap_or_default();
        for index in 0..ports.len() {
            // One number under two protocols, as DNS has, gets one node port.
            let mut twins = ports.iter().filter(|it| it.port == ports[index].port);
            let twin = twins.find_map(|twin| twin.node_port).filter(|number| {
                let mut users = ports.iter().filter(|it| it.node_port == Some(*number));
                users.all(|it| it.protocol != ports[index].protocol)
            });
            let number = ports[index].node_port.or(twin);
            ports[index].node_port = Some(number.map_or_else(&mut next_port, Ok)?);
        }
    }
    if service::needs_health_port(spec) && spec.health_check_node_port.is_none() {
        spec.health_check_node_port = Some(next_port()?);
    }
    Object::from_typed(&new)
}

fn check_address(
    spec: &ServiceSpec,
    own: (&str, &str),
    taken: &HashSet<Holding>,
    problems: &mut Problems,
) {
    let Some(Ok(address)) = spec.cluster_ip.as_deref().map(str::parse::<Ipv4Addr>) else {
        return;
    };
    let is_anothers = |(kept, owner): &(_, _)| *kept == address && *owner != own;
    let why =
        if !RANGE.contains(&address) || [RANGE.network(), RANGE.broadcast()].contains(&address) {
            format!("the provided IP is not in the valid range. The range of valid IPs is {RANGE}")
        } else if taken.contains(&Holding::Address(address)) || RESERVED.iter().any(is_anothers) {
            "provided IP is already allocated".into()
        } else {
            return;
        };
    let rule = format!("failed to allocate IP {address}: {why}");
    problems.invalid("spec.clusterIPs", [address], rule);
}

fn check_ports(spec: &ServiceSpec, taken: &HashSet<Holding>, problems: &mut Problems) {
    let ports = spec.ports.iter().flatten().enumerate();
    let ports = ports.map(|(index, it)| (format!("spec.ports[{index}].nodePort"), it.node_port));
    let health = (
        "spec.healthCheckNodePort".into(),
        spec.health_check_node_port,
    );
    for (field, number) in ports.chain([health]) {
        let Some(number) = number else { continue };
        if !u16::try_from(number).is_ok_and(|number| NODE_PORTS.contains(&number)) {
            let (first, last) = NODE_PORTS.into_inner();
            let rule = format!(
                "provided port is not in the valid range. The range of valid ports is {first}-{last}"
            );
            problems.invalid(field, number, rule);
        } else if taken.contains(&Holding::Port(number)) {
            problems.invalid(field, number, "provided port is already allocated");
        }
    }
}

/// The first free number from a random place on, and only then one of the `low` first. With chance
/// in it, what a deleted Service had is seldom given to the next, whose clients might confuse them.
fn choose(range: RangeInclusive<u32>, low: u32, is_free: impl Fn(u32) -> bool) -> Option<u32> {
    let (first, last) = range.into_inner();
    let start = fastrand::u32(first + low..=last);
    let mut order = (start..=last).chain((first..start).rev());
    order.find(|number| is_free(*number))
}

fn full(what: &str) -> ApiError {
    ApiError::internal(format!(
        "failed to allocate a {what}: range is full; delete a Service"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_low_end_goes_last_and_a_full_range_gives_nothing() {
        let mut given = Vec::new();
        while let Some(number) = choose(10..=29, 5, |number| !given.contains(&number)) {
            given.push(number);
        }
        assert_eq!(given[15..], [14, 13, 12, 11, 10]);
    }
}
