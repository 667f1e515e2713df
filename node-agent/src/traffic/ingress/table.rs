//! Ingresses and Routes as one list of rules, of which a request takes the first that matches.
//!
//! A whole host comes before a wildcard, and that before no host. Then a longer path comes before a
//! shorter one, an exact path before a prefix, and a default backend last. Age settles the rest.

use std::{cmp::Reverse, net::SocketAddrV4, sync::Arc};

use k8s_openapi::{
    api::{
        core::v1::ServicePort,
        networking::v1::{Ingress, IngressBackend},
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::ResourceExt;
use quorumpi_api::{
    cache::Key,
    route::{DEFAULT_WEIGHT, Route},
};

use super::sites::Sites;
use crate::traffic::known::{Known, Listing, targets};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scheme {
    Http,
    Https,
}

/// The hosts that a rule or a certificate is for, the most particular first.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Host {
    Exact(String),
    /// Any one label before this domain.
    Under(String),
    Any,
}

impl Host {
    /// From an Ingress's spelling.
    pub fn new(pattern: &str) -> Self {
        match pattern.strip_prefix("*.") {
            Some(domain) => Self::Under(domain.into()),
            None if pattern.is_empty() => Self::Any,
            None => Self::Exact(pattern.into()),
        }
    }

    pub fn of_route(route: &Route) -> Self {
        let spec = &route.spec;
        match (spec.wildcard_policy.as_deref(), spec.host.split_once('.')) {
            (Some("Subdomain"), Some((_, domain))) => Self::Under(domain.into()),
            _ => Self::Exact(spec.host.clone()),
        }
    }

    pub fn matches(&self, host: &str) -> bool {
        match self {
            Self::Exact(own) => host.eq_ignore_ascii_case(own),
            Self::Under(own) => host
                .split_once('.')
                .is_some_and(|(_, domain)| domain.eq_ignore_ascii_case(own)),
            Self::Any => true,
        }
    }
}

#[derive(Debug, PartialEq)]
enum Path {
    Exact(String),
    /// This and all under it, by whole segments. It has no slash at its end.
    Prefix(String),
    Default,
}

impl Path {
    fn prefix(path: &str) -> Self {
        Self::Prefix(path.trim_end_matches('/').into())
    }

    fn matches(&self, path: &str) -> bool {
        match self {
            Self::Exact(own) => path == own,
            Self::Prefix(own) => path
                .strip_prefix(own)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/')),
            Self::Default => true,
        }
    }

    fn rank(&self) -> Reverse<Option<(usize, bool)>> {
        Reverse(match self {
            Self::Exact(path) => Some((path.len(), true)),
            Self::Prefix(path) => Some((path.len(), false)),
            Self::Default => None,
        })
    }
}

/// What a rule does with one of the two schemes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Handling {
    Relay,
    /// Sends the client to HTTPS.
    Redirect,
    /// Passes the encrypted bytes on, so it never sees a request.
    Passthrough,
    Ignore,
}

#[derive(Debug)]
pub struct Rule {
    host: Host,
    path: Path,
    http: Handling,
    https: Handling,
    backends: Vec<Backend>,
}

#[derive(Debug)]
struct Backend {
    weight: u32,
    targets: Vec<SocketAddrV4>,
}

impl Rule {
    pub fn handling(&self, scheme: Scheme) -> Handling {
        match scheme {
            Scheme::Http => self.http,
            Scheme::Https => self.https,
        }
    }

    /// Draws a Service by weight from those that have pods, and gives its pods in the order to try.
    pub fn choose(&self) -> Vec<SocketAddrV4> {
        let open = self.backends.iter().filter(|it| !it.targets.is_empty());
        let total: u32 = open.clone().map(|backend| backend.weight).sum();
        let mut lot = fastrand::u32(0..total.max(1));
        for backend in open {
            if lot < backend.weight {
                let mut targets = backend.targets.clone();
                fastrand::shuffle(&mut targets);
                return targets;
            }
            lot -= backend.weight;
        }
        Vec::new()
    }
}

#[derive(Debug, Default)]
pub struct Table(Vec<Arc<Rule>>);

impl Table {
    pub fn new(sites: &Sites, known: &Known) -> Self {
        let mut rules = Vec::new();
        for ingress in &sites.ingresses {
            let born = &ingress.metadata.creation_timestamp;
            rules.extend(of_ingress(ingress, known).into_iter().map(|r| (r, born)));
        }
        for route in &sites.routes {
            rules.push((of_route(route, known), &route.metadata.creation_timestamp));
        }
        rules.sort_by_cached_key(|(rule, born)| (rule.host.clone(), rule.path.rank(), *born));
        Self(rules.into_iter().map(|(rule, _)| Arc::new(rule)).collect())
    }

    /// The rule for a request.
    pub fn find(&self, scheme: Scheme, host: &str, path: &str) -> Option<Arc<Rule>> {
        let takes = |rule: &&Arc<Rule>| {
            matches!(rule.handling(scheme), Handling::Relay | Handling::Redirect)
                && rule.host.matches(host)
                && rule.path.matches(path)
        };
        self.0.iter().find(takes).cloned()
    }

    /// The rule for a whole TLS connection, if the host's pods decrypt for themselves.
    pub fn passthrough(&self, host: &str) -> Option<Arc<Rule>> {
        let takes = |rule: &&Arc<Rule>| rule.https != Handling::Ignore && rule.host.matches(host);
        let first = self.0.iter().find(takes)?;
        (first.https == Handling::Passthrough).then(|| first.clone())
    }
}

fn of_ingress(ingress: &Ingress, known: &Known) -> Vec<Rule> {
    let Some(spec) = &ingress.spec else {
        return Vec::new();
    };
    let backend = |backend: &IngressBackend| {
        let service = backend.service.as_ref()?;
        let listing = known.listing(&Key::new(&ingress.namespace()?, &service.name))?;
        let wanted = service.port.as_ref()?;
        let mut ports = tcp_ports(listing);
        let port = ports.find(|port| match wanted.name.as_deref() {
            None | Some("") => Some(port.port) == wanted.number,
            name => port.name.as_deref() == name,
        })?;
        Some(Backend {
            weight: 1,
            targets: targets(listing.endpoints(), port),
        })
    };
    let rule = |host: &Host, path, to| Rule {
        host: host.clone(),
        path,
        http: Handling::Relay,
        https: Handling::Relay,
        backends: Vec::from_iter(backend(to)),
    };
    let (mut rules, mut hosts) = (Vec::new(), vec![Host::Any]);
    for entry in spec.rules.iter().flatten() {
        let host = Host::new(entry.host.as_deref().unwrap_or_default());
        for path in entry.http.iter().flat_map(|http| &http.paths) {
            let text = path.path.as_deref().unwrap_or_default();
            let pattern = match path.path_type.as_str() {
                "Exact" => Path::Exact(text.into()),
                _ => Path::prefix(text),
            };
            rules.push(rule(&host, pattern, &path.backend));
        }
        hosts.push(host);
    }
    if let Some(default) = &spec.default_backend {
        rules.extend(hosts.iter().map(|host| rule(host, Path::Default, default)));
    }
    rules
}

fn of_route(route: &Route, known: &Known) -> Rule {
    let spec = &route.spec;
    let backends = route.backends().filter_map(|backend| {
        let listing = known.listing(&Key::new(&route.namespace()?, &backend.name))?;
        let mut ports = tcp_ports(listing);
        let port = match spec.port.as_ref().map(|port| &port.target_port) {
            None => ports.next(),
            Some(IntOrString::String(name)) => ports.find(|port| port.name.as_ref() == Some(name)),
            Some(IntOrString::Int(number)) => ports.find(|port| {
                let mut listening = listing.endpoints().filter_map(|pod| pod.at(port));
                listening.any(|at| i32::from(at.port()) == *number)
            }),
        };
        Some(Backend {
            weight: backend.weight.unwrap_or(DEFAULT_WEIGHT).clamp(0, 256) as u32,
            targets: targets(listing.endpoints(), port?),
        })
    });
    let (http, https) = match &spec.tls {
        None => (Handling::Relay, Handling::Ignore),
        Some(tls) => (
            match tls.insecure_edge_termination_policy.as_deref() {
                Some("Allow") if tls.termination == "edge" => Handling::Relay,
                Some("Redirect") => Handling::Redirect,
                _ => Handling::Ignore,
            },
            match tls.termination.as_str() {
                "edge" => Handling::Relay,
                "passthrough" => Handling::Passthrough,
                _ => Handling::Ignore,
            },
        ),
    };
    Rule {
        host: Host::of_route(route),
        path: Path::prefix(spec.path.as_deref().unwrap_or_default()),
        backends: backends.collect(),
        http,
        https,
    }
}

fn tcp_ports(listing: &Listing) -> impl Iterator<Item = &ServicePort> {
    let is_tcp = |port: &&ServicePort| port.protocol.as_deref().unwrap_or("TCP") == "TCP";
    listing.ports().filter(is_tcp)
}
