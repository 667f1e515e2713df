//! OpenShift's Routes. One that names no host is given `NAME-NAMESPACE` under the cluster's domain.
//!
//! Left out: re-encryption, which is refused, since plain HTTP to the pods is less than it asks for.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use quorumpi_api::route::{DEFAULT_WEIGHT, DOMAIN, Route, RouteSpec, RouteTarget, RouteTls};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use super::{
    Admission,
    Column::{self, Plain},
    Kind, Selectable, cell, ingress,
};
use crate::validation::{NameRule, Problems};

const GENERATED_ANNOTATION: &str = "openshift.io/host.generated";
const MAX_ALTERNATES: usize = 3;
const MAX_WEIGHT: i64 = 256;
const MAX_LABEL_BYTES: usize = 63;

impl Kind for Route {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Host/Port"),
        Plain("Path"),
        Plain("Services"),
        Plain("Port"),
        Plain("Termination"),
        Plain("Wildcard"),
    ];
    const SELECTABLE: &[Selectable] = &[
        Selectable::text("spec.host"),
        Selectable::text("spec.path"),
        Selectable::text("spec.to.name"),
    ];

    fn complete(&mut self, old: Option<&Self>, _: &Admission) {
        let same = old.filter(|old| old.spec.subdomain == self.spec.subdomain);
        if let Some(old) = same.filter(|_| self.spec.host.is_empty()) {
            self.spec.host.clone_from(&old.spec.host);
        } else if self.spec.host.is_empty() {
            let name = self.name_any().replace('.', "-");
            let own = format!("{name}-{}", self.namespace().unwrap_or_default());
            self.spec.host = format!("{}.{DOMAIN}", self.spec.subdomain.as_ref().unwrap_or(&own));
            self.annotations_mut()
                .insert(GENERATED_ANNOTATION.into(), "true".into());
        }
        let spec = &mut self.spec;
        spec.wildcard_policy.get_or_insert_with(|| "None".into());
        for backend in std::iter::once(&mut spec.to).chain(&mut spec.alternate_backends) {
            if backend.kind.is_empty() {
                backend.kind = "Service".into();
            }
            backend.weight.get_or_insert(DEFAULT_WEIGHT);
        }
        if let Some(tls) = spec.tls.as_mut().filter(|tls| tls.termination.is_empty()) {
            let is_edge = tls.destination_ca_certificate.is_none();
            tls.termination = if is_edge { "edge" } else { "reencrypt" }.into();
        }
    }

    fn validate(&self, old: Option<&Self>, admission: &mut Admission) {
        let spec = &self.spec;
        ingress::warn_of_annotations(self, admission);
        if spec.http_headers.is_some() {
            admission.unheeded("spec.httpHeaders");
        }
        let problems = &mut admission.problems;
        problems.name("spec.host", Some(&spec.host), NameRule::Subdomain);
        if spec.host.split('.').any(|it| it.len() > MAX_LABEL_BYTES) {
            let rule = "each part must be no more than 63 characters; name a shorter host";
            problems.invalid("spec.host", &spec.host, rule);
        }
        if spec.path.as_ref().is_some_and(|it| !it.starts_with('/')) {
            problems.invalid("spec.path", &spec.path, "path must begin with /");
        }
        check_backends(spec, problems);
        let (field, policy) = ("spec.wildcardPolicy", &spec.wildcard_policy);
        problems.one_of(field, policy.as_deref(), &["None", "Subdomain"]);
        if let Some(old) = old {
            problems.immutable(field, policy, &old.spec.wildcard_policy);
        }
        if let Some(tls) = &spec.tls {
            check_tls(tls, spec, problems);
        }
    }

    fn cells(&self, _: Timestamp) -> Vec<String> {
        let spec = &self.spec;
        let refusal = self.admission().filter(|_| !self.is_admitted());
        let port = match spec.port.as_ref().map(|port| &port.target_port) {
            Some(IntOrString::Int(number)) => number.to_string(),
            Some(IntOrString::String(name)) => name.clone(),
            None => "<all>".into(),
        };
        let termination = spec.tls.as_ref().map(|tls| {
            let insecure = tls.insecure_edge_termination_policy.as_ref();
            let insecure = insecure.map(|policy| format!("/{policy}"));
            format!("{}{}", tls.termination, insecure.unwrap_or_default())
        });
        vec![
            cell::name(&self.metadata),
            (refusal.and_then(|it| it.reason.clone())).unwrap_or_else(|| spec.host.clone()),
            spec.path.clone().unwrap_or_default(),
            shares(self),
            port,
            termination.unwrap_or_default(),
            spec.wildcard_policy.clone().unwrap_or_default(),
        ]
    }
}

/// The Services, each with its share of the requests if there are several.
fn shares(route: &Route) -> String {
    if route.spec.alternate_backends.is_empty() {
        return route.spec.to.name.clone();
    }
    let weight = |backend: &RouteTarget| backend.weight.unwrap_or(DEFAULT_WEIGHT);
    let total = route.backends().map(weight).sum::<i32>().max(1);
    let share = |it: &RouteTarget| format!("{}({}%)", it.name, weight(it) * 100 / total);
    cell::list(route.backends().map(share))
}

fn check_backends(spec: &RouteSpec, problems: &mut Problems) {
    if spec.alternate_backends.len() > MAX_ALTERNATES {
        let why = format!("cannot specify more than {MAX_ALTERNATES} alternate backends");
        problems.forbidden("spec.alternateBackends", why);
    }
    let others = spec.alternate_backends.iter().enumerate();
    let others = others.map(|(index, it)| (format!("spec.alternateBackends[{index}]"), it));
    for (path, backend) in std::iter::once(("spec.to".into(), &spec.to)).chain(others) {
        problems.one_of(format!("{path}.kind"), Some(&backend.kind), &["Service"]);
        problems.name(format!("{path}.name"), Some(&backend.name), NameRule::Label);
        problems.between(format!("{path}.weight"), backend.weight, 0, MAX_WEIGHT);
    }
    let field = "spec.port.targetPort";
    match spec.port.as_ref().map(|port| &port.target_port) {
        Some(IntOrString::Int(number)) => problems.between(field, Some(*number), 1, 65535),
        Some(IntOrString::String(name)) => problems.name(field, Some(name), NameRule::Label),
        None => {}
    }
}

fn check_tls(tls: &RouteTls, spec: &RouteSpec, problems: &mut Problems) {
    let insecure = tls.insecure_edge_termination_policy.as_deref();
    let allowed: &[&str] = match tls.termination.as_str() {
        "reencrypt" => {
            let why = "quorumpi does not support reencrypt; use edge, or passthrough to keep the \
                traffic encrypted as far as the pod";
            return problems.forbidden("spec.tls.termination", why);
        }
        "passthrough" => {
            for (field, is_set) in [
                ("spec.path", spec.path.is_some()),
                ("spec.tls.certificate", tls.certificate.is_some()),
                ("spec.tls.key", tls.key.is_some()),
                ("spec.tls.caCertificate", tls.ca_certificate.is_some()),
                (
                    "spec.tls.externalCertificate",
                    tls.external_certificate.is_some(),
                ),
            ] {
                if is_set {
                    problems.forbidden(field, "passthrough termination does not support it");
                }
            }
            &["None", "Redirect"]
        }
        other => {
            let known = &["edge", "passthrough"];
            problems.one_of("spec.tls.termination", Some(other), known);
            check_certificate(tls, problems);
            &["Allow", "None", "Redirect"]
        }
    };
    problems.one_of("spec.tls.insecureEdgeTerminationPolicy", insecure, allowed);
    if tls.destination_ca_certificate.is_some() {
        let why = "only reencrypt termination has a use for it";
        problems.forbidden("spec.tls.destinationCACertificate", why);
    }
}

/// A refusal never repeats the key.
fn check_certificate(tls: &RouteTls, problems: &mut Problems) {
    if let Some(secret) = &tls.external_certificate {
        let field = "spec.tls.externalCertificate.name";
        problems.name(field, Some(&secret.name), NameRule::Subdomain);
        if tls.certificate.is_some() {
            problems.forbidden(field, "cannot be set together with `certificate`");
        }
    }
    match (&tls.certificate, &tls.key) {
        (Some(certificate), Some(key)) => {
            if CertificateDer::from_pem_slice(certificate.as_bytes()).is_err() {
                let rule = "must be a certificate in PEM";
                problems.invalid("spec.tls.certificate", "redacted", rule);
            }
            if PrivateKeyDer::from_pem_slice(key.as_bytes()).is_err() {
                problems.invalid("spec.tls.key", "redacted", "must be a private key in PEM");
            }
        }
        (Some(_), None) => problems.required("spec.tls.key", "a certificate needs its key"),
        (None, Some(_)) => problems.required("spec.tls.certificate", "a key needs its certificate"),
        (None, None) => {}
    }
}
