//! The cluster's own names, as Kubernetes' DNS specification lays them out.
//!
//! | name, before `.cluster.local` | record |
//! |---|---|
//! | `web.shop.svc` | the cluster IP; if headless, each ready pod; if an ExternalName, that alias |
//! | `web-0.web.shop.svc` | one pod, by its host name or else by its address with dashes |
//! | `_http._tcp.web.shop.svc` | the port, and the name at which it is found |
//! | `10-244-1-2.shop.pod` | that address |
//!
//! Addresses lead back to those names, and every name under the Routes' domain leads to ingress.

use std::{collections::HashMap, net::Ipv4Addr};

use hickory_proto::{
    op::{Message, Query, ResponseCode},
    rr::{
        Name, RData, Record, RecordType,
        rdata::{CNAME, PTR, SOA, SRV, TXT},
    },
};
use ipnet::{IpNet, Ipv4Net};
use k8s_openapi::api::core::v1::ServicePort;
use quorumpi_api::{
    cache::Key,
    config::ClusterConfig,
    route,
    service::{DOMAIN, RANGE},
};

use crate::traffic::known::{Endpoint, Known, Listing, port_number};

/// How many seconds a client may keep an answer, or the lack of one.
const TTL: u32 = 5;
/// How many aliases in a row are followed.
const MAX_ALIASES: usize = 8;
/// The version of the specification.
const VERSION: &str = "1.1.0";

/// What the zone makes of a question.
#[derive(Debug)]
pub enum Verdict {
    /// The response is complete.
    Settled(ResponseCode),
    /// This name, which was asked for or is an alias's target, is not the cluster's.
    Elsewhere(Name),
}

pub struct Zone {
    /// By name, in lower case and with the final dot. It is empty until something is known.
    records: HashMap<String, Vec<RData>>,
    pods: Ipv4Net,
    ingress: Ipv4Addr,
}

impl Zone {
    /// The zone of an agent that has heard nothing yet, and so denies nothing.
    pub fn unknown(cluster: &ClusterConfig) -> Self {
        Self {
            records: HashMap::new(),
            pods: cluster.pod_range,
            ingress: cluster.floating_address,
        }
    }

    pub fn new(cluster: &ClusterConfig, known: &Known) -> Self {
        let mut zone = Self::unknown(cluster);
        if let Ok(version) = TXT::try_from(VERSION.to_owned()) {
            zone.add(&format!("dns-version.{DOMAIN}."), RData::TXT(version));
        }
        if let Some(origin) = origin() {
            zone.add(&format!("{DOMAIN}."), origin.data);
        }
        for listing in &known.listings {
            zone.add_service(listing);
        }
        zone
    }

    fn add_service(&mut self, listing: &Listing) -> Option<()> {
        let (key, spec) = (Key::of(&*listing.service), listing.service.spec.as_ref()?);
        let name = format!("{}.{}.svc.{DOMAIN}.", key.name, key.namespace);
        if spec.type_.as_deref() == Some("ExternalName") {
            let mut target = Name::from_ascii(spec.external_name.as_ref()?).ok()?;
            target.set_fqdn(true);
            self.add(&name, RData::CNAME(CNAME(target)));
            return Some(());
        }
        let cluster_ip = listing.cluster_ip();
        if let Some(address) = cluster_ip {
            self.add_host(&name, address);
            for port in listing.ports() {
                self.add_port(&name, port, port_number(port.port), &name);
            }
        }
        for endpoint in listing.endpoints().filter(Endpoint::is_ready) {
            let dashed = endpoint.address.to_string().replace('.', "-");
            let host = endpoint.facts.hostname.as_ref().unwrap_or(&dashed);
            let host = format!("{host}.{name}");
            self.add_host(&host, endpoint.address);
            if cluster_ip.is_none() {
                self.add(&name, RData::A(endpoint.address.into()));
                for port in listing.ports() {
                    self.add_port(&name, port, endpoint.at(port).map(|at| at.port()), &host);
                }
            }
        }
        Some(())
    }

    fn add_host(&mut self, name: &str, address: Ipv4Addr) {
        self.add(name, RData::A(address.into()));
        if let Ok(name) = Name::from_ascii(name) {
            let reverse = Name::from(address).to_ascii();
            self.add(&reverse, RData::PTR(PTR(name)));
        }
    }

    fn add_port(&mut self, service: &str, port: &ServicePort, number: Option<u16>, host: &str) {
        let (Some(number), Ok(host)) = (number, Name::from_ascii(host)) else {
            return;
        };
        let record = RData::SRV(SRV::new(0, 100, number, host));
        if let Some(name) = port.name.as_ref().filter(|name| !name.is_empty()) {
            let protocol = port.protocol.as_deref().unwrap_or("TCP").to_lowercase();
            self.add(&format!("_{name}._{protocol}.{service}"), record.clone());
        }
        self.add(service, record);
    }

    /// The names above a record exist too, with nothing in them.
    fn add(&mut self, name: &str, record: RData) {
        let records = self.records.entry(name.into()).or_default();
        if !records.contains(&record) {
            records.push(record);
        }
        let above = name.match_indices('.').map(|(dot, _)| &name[dot + 1..]);
        for parent in above.filter(|parent| under(parent, DOMAIN).is_some()) {
            self.records.entry(parent.into()).or_default();
        }
    }

    /// Puts what the zone has for `query` in `response`.
    pub fn look_up(&self, query: &Query, response: &mut Message) -> Verdict {
        let mut name = query.name.clone();
        for _ in 0..MAX_ALIASES {
            let text = name.to_lowercase().to_ascii();
            let Some(mut found) = self.find(&text) else {
                return match self.owns(&name, &text) {
                    true if self.records.is_empty() => Verdict::Settled(ResponseCode::ServFail),
                    true => settle(response, ResponseCode::NXDomain),
                    false => Verdict::Elsewhere(name),
                };
            };
            if let [RData::CNAME(CNAME(target))] = &found[..]
                && !matches!(query.query_type, RecordType::CNAME | RecordType::ANY)
            {
                let alias = std::mem::replace(&mut name, target.clone());
                response.add_answer(Record::from_rdata(alias, TTL, found.remove(0)));
                continue;
            }
            found.retain(|data| [data.record_type(), RecordType::ANY].contains(&query.query_type));
            // Most clients take the first address, so this is what spreads them over the pods.
            fastrand::shuffle(&mut found);
            for data in found {
                if let RData::SRV(SRV { target, .. }) = &data {
                    let hosts = self.find(&target.to_ascii()).into_iter().flatten();
                    let hosts = hosts.filter(|data| data.record_type() == RecordType::A);
                    response
                        .add_additionals(hosts.map(|a| Record::from_rdata(target.clone(), TTL, a)));
                }
                response.add_answer(Record::from_rdata(name.clone(), TTL, data));
            }
            return settle(response, ResponseCode::NoError);
        }
        response.answers.clear();
        Verdict::Settled(ResponseCode::ServFail)
    }

    fn find(&self, name: &str) -> Option<Vec<RData>> {
        let pod = under(name, DOMAIN).and_then(|rest| {
            let (dashed, namespace) = rest.strip_suffix(".pod")?.split_once('.')?;
            let address = dashed.replace('-', ".").parse::<Ipv4Addr>().ok();
            address.filter(|_| !namespace.contains('.'))
        });
        match pod.or(under(name, route::DOMAIN).map(|_| self.ingress)) {
            Some(address) => Some(vec![RData::A(address.into())]),
            None => self.records.get(name).cloned(),
        }
    }

    /// Whether nobody else could know the name. That goes for a full name of ours with the board's
    /// search domain after it, which clients try first: a board without internet would fail them.
    fn owns(&self, name: &Name, text: &str) -> bool {
        let is_ours = |domain| text.contains(&format!(".{domain}."));
        match name.parse_arpa_name() {
            Ok(IpNet::V4(range)) => RANGE.contains(&range) || self.pods.contains(&range),
            _ => is_ours(DOMAIN) || is_ours(route::DOMAIN),
        }
    }
}

/// What comes before `domain` in a name under it.
fn under<'a>(name: &'a str, domain: &str) -> Option<&'a str> {
    let rest = name.strip_suffix('.')?.strip_suffix(domain)?;
    rest.strip_suffix('.')
}

/// The zone's first record. In an empty answer, it tells a client how long to believe that.
fn origin() -> Option<Record> {
    let name = |prefix| Name::from_ascii(format!("{prefix}{DOMAIN}.")).ok();
    let facts = SOA::new(
        name("ns.dns.")?,
        name("hostmaster.")?,
        1,
        7200,
        1800,
        86400,
        TTL,
    );
    Some(Record::from_rdata(name("")?, TTL, RData::SOA(facts)))
}

fn settle(response: &mut Message, code: ResponseCode) -> Verdict {
    response.metadata.authoritative = true;
    if response.answers.is_empty() {
        response.add_authorities(origin());
    }
    Verdict::Settled(code)
}
