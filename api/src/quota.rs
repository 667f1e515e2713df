//! What an object counts for against a ResourceQuota. The API server refuses by these rules, and
//! the quota's controller reports by them.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    PersistentVolumeClaim, Pod, PodSpec, ResourceQuota, ResourceQuotaSpec, Service,
};

use crate::{
    pod,
    quantity::Amount,
    resources::{self, Amounts},
    volume,
};

/// The scopes by which a quota can pick pods.
pub const SCOPES: &[&str] = &[
    "BestEffort",
    "CrossNamespacePodAffinity",
    "NotBestEffort",
    "NotTerminating",
    "PriorityClass",
    "Terminating",
];
/// The resources that may be named without `count/`.
const COUNTED_BY_NAME: [&str; 6] = [
    "configmaps",
    "persistentvolumeclaims",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "services",
];

/// A quota's limits.
pub fn hard(quota: &ResourceQuota) -> Amounts {
    resources::parse(quota.spec.as_ref().and_then(|spec| spec.hard.as_ref()))
}

/// What so many objects other than pods count for. A quota with a scope is about pods alone.
pub fn of_objects(quota: &ResourceQuota, group: &str, plural: &str, count: usize) -> Amounts {
    if has_scopes(quota) {
        return Amounts::new();
    }
    let mut names = vec![
        format!("count/{plural}.{group}")
            .trim_end_matches('.')
            .to_owned(),
    ];
    names.extend((group.is_empty() && COUNTED_BY_NAME.contains(&plural)).then(|| plural.into()));
    names.into_iter().map(|name| (name, whole(count))).collect()
}

/// What a Service counts for, besides being one.
pub fn of_service(quota: &ResourceQuota, service: &Service) -> Amounts {
    let Some(spec) = service.spec.as_ref().filter(|_| !has_scopes(quota)) else {
        return Amounts::new();
    };
    let node_ports = spec.ports.iter().flatten().filter_map(|it| it.node_port);
    let balancers = usize::from(spec.type_.as_deref() == Some("LoadBalancer"));
    Amounts::from([
        ("services.loadbalancers".into(), whole(balancers)),
        ("services.nodeports".into(), whole(node_ports.count())),
    ])
}

/// What a claim counts for, besides being one.
pub fn of_claim(quota: &ResourceQuota, claim: &PersistentVolumeClaim) -> Amounts {
    if has_scopes(quota) {
        return Amounts::new();
    }
    let (class, size) = (volume::class_name(claim), volume::request(claim));
    let of_class = |name| format!("{class}.storageclass.storage.k8s.io/{name}");
    Amounts::from([
        ("requests.storage".into(), size),
        (of_class("requests.storage"), size),
        (of_class("persistentvolumeclaims"), whole(1)),
    ])
}

fn has_scopes(quota: &ResourceQuota) -> bool {
    quota.spec.iter().flat_map(scopes).next().is_some()
}

fn whole(count: usize) -> Amount {
    let count = i64::try_from(count).unwrap_or(i64::MAX);
    Amount::from_milli(count.saturating_mul(1000))
}

/// What a pod counts for. One that has finished uses nothing. Nor does one that has outstayed its
/// grace period, so that the pods of a dead node do not keep out their replacements.
pub fn of_pod(quota: &ResourceQuota, pod: &Pod, now: Timestamp) -> Amounts {
    let Some(spec) = pod.spec.as_ref().filter(|_| covers(quota, pod)) else {
        return Amounts::new();
    };
    let one = Amount::from_milli(1000);
    let mut usage = Amounts::from([("count/pods".into(), one)]);
    let deadline = pod.metadata.deletion_timestamp.as_ref();
    if pod::has_finished(pod) || deadline.is_some_and(|deadline| deadline.0 <= now) {
        return usage;
    }
    usage.insert("pods".into(), one);
    for (name, amount) in resources::peak(spec, resources::requests) {
        usage.insert(format!("requests.{name}"), amount);
        usage.extend((!name.contains('/')).then_some((name, amount)));
    }
    let limits = resources::peak(spec, resources::limits).into_iter();
    usage.extend(limits.map(|(name, amount)| (format!("limits.{name}"), amount)));
    usage
}

/// Whether a pod is within all of a quota's scopes.
pub fn covers(quota: &ResourceQuota, pod: &Pod) -> bool {
    let (Some(quota), Some(spec)) = (&quota.spec, &pod.spec) else {
        return false;
    };
    let class = pod.status.as_ref().and_then(|s| s.qos_class.as_deref());
    let priority = spec.priority_class_name.as_ref();
    scopes(quota).all(|scope| match scope {
        ("Terminating", ..) => spec.active_deadline_seconds.is_some(),
        ("NotTerminating", ..) => spec.active_deadline_seconds.is_none(),
        ("BestEffort", ..) => class == Some("BestEffort"),
        ("NotBestEffort", ..) => class != Some("BestEffort"),
        ("CrossNamespacePodAffinity", ..) => looks_at_other_namespaces(spec),
        ("PriorityClass", "Exists", _) => priority.is_some(),
        ("PriorityClass", "DoesNotExist", _) => priority.is_none(),
        ("PriorityClass", operator, names) => {
            priority.is_some_and(|name| names.contains(name)) == (operator == "In")
        }
        _ => false,
    })
}

/// Each scope's name, operator and values, from both of the places where it can be written.
fn scopes(spec: &ResourceQuotaSpec) -> impl Iterator<Item = (&str, &str, &[String])> {
    let plain = spec.scopes.iter().flatten();
    let selected = spec
        .scope_selector
        .iter()
        .flat_map(|s| &s.match_expressions);
    let selected = selected.flatten().map(|test| {
        let values = test.values.as_deref().unwrap_or_default();
        (&*test.scope_name, &*test.operator, values)
    });
    plain
        .map(|name| (&**name, "Exists", &[][..]))
        .chain(selected)
}

fn looks_at_other_namespaces(spec: &PodSpec) -> bool {
    let mut terms = pod::affinity_terms(spec);
    terms.any(|wish| wish.term.namespaces.is_some() || wish.term.namespace_selector.is_some())
}
