//! Gives a new pod the requests and limits that it left out, and holds it to its namespace's bounds.
//! A claim's size has bounds too.

use k8s_openapi::api::core::v1::{
    Container, LimitRange, LimitRangeItem, PersistentVolumeClaim, Pod,
};
use kube::ResourceExt;
use quorumpi_api::{
    quantity::Amount,
    resources::{self, Amounts},
};

use crate::limits::MAX_REMARKS;

const ANNOTATION: &str = "kubernetes.io/limit-ranger";

fn items<'a>(ranges: &'a [LimitRange], type_: &'a str) -> impl Iterator<Item = &'a LimitRangeItem> {
    let all = ranges
        .iter()
        .flat_map(|range| &range.spec)
        .flat_map(|spec| &spec.limits);
    all.filter(move |item| item.type_ == type_)
}

pub fn complete(pod: &mut Pod, ranges: &[LimitRange]) {
    let (spec, mut said) = (pod.spec.get_or_insert_default(), Vec::new());
    for item in items(ranges, "Container") {
        let init = spec
            .init_containers
            .iter_mut()
            .flatten()
            .map(|c| (c, "init container"));
        for (container, role) in spec
            .containers
            .iter_mut()
            .map(|c| (c, "container"))
            .chain(init)
        {
            for (side, names) in fill(container, item) {
                let line = format!("{} {side} for {role} {}", names.join(", "), container.name);
                said.extend((!names.is_empty()).then_some(line));
            }
        }
    }
    if !said.is_empty() {
        let note = format!("LimitRanger plugin set: {}", said.join("; "));
        pod.annotations_mut().insert(ANNOTATION.into(), note);
    }
}

/// Returns the names of the requests and of the limits that it has set.
fn fill(container: &mut Container, item: &LimitRangeItem) -> [(&'static str, Vec<String>); 2] {
    let own = container.resources.get_or_insert_default();
    // A limit that the user chose stands for the request too.
    let chosen = own.limits.clone().unwrap_or_default();
    [
        ("request", &mut own.requests, &item.default_request),
        ("limit", &mut own.limits, &item.default),
    ]
    .map(|(side, own, defaults)| {
        let mut missing = defaults.clone().unwrap_or_default();
        missing.retain(|name, _| {
            !chosen.contains_key(name) && own.iter().all(|own| !own.contains_key(name))
        });
        let names = Vec::from_iter(missing.keys().cloned());
        if !missing.is_empty() {
            own.get_or_insert_default().extend(missing);
        }
        (side, names)
    })
}

pub fn check(pod: &Pod, ranges: &[LimitRange]) -> Result<(), String> {
    let (Some(spec), mut faults) = (&pod.spec, Vec::new()) else {
        return Ok(());
    };
    for item in items(ranges, "Container") {
        for container in spec
            .containers
            .iter()
            .chain(spec.init_containers.iter().flatten())
        {
            faults.extend(judge(
                item,
                &resources::requests(container),
                &resources::limits(container),
            ));
            faults.truncate(MAX_REMARKS);
        }
    }
    for item in items(ranges, "Pod") {
        let requests = resources::peak(spec, resources::requests);
        faults.extend(judge(
            item,
            &requests,
            &resources::peak(spec, resources::limits),
        ));
    }
    verdict(&faults)
}

pub fn check_claim(claim: &PersistentVolumeClaim, ranges: &[LimitRange]) -> Result<(), String> {
    let wanted = claim.spec.as_ref().and_then(|it| it.resources.as_ref());
    let requests = resources::parse(wanted.and_then(|it| it.requests.as_ref()));
    // Both bounds are on the request, since a claim's limit means nothing.
    let bounds = items(ranges, "PersistentVolumeClaim");
    let faults = bounds.flat_map(|item| judge(item, &requests, &requests));
    let faults = faults.map(|fault| fault.replace("but limit is", "but request is"));
    verdict(&Vec::from_iter(faults))
}

fn verdict(faults: &[String]) -> Result<(), String> {
    match faults {
        [] => Ok(()),
        [only] => Err(only.clone()),
        several => Err(format!("[{}]", several.join(", "))),
    }
}

fn judge(item: &LimitRangeItem, requests: &Amounts, limits: &Amounts) -> Vec<String> {
    let (type_, mut faults) = (&item.type_, Vec::new());
    let (request, limit) = (("request", requests), ("limit", limits));
    for (word, bounds, sides, beyond) in [
        (
            "minimum",
            &item.min,
            [request, limit],
            Amount::lt as fn(&_, &_) -> _,
        ),
        ("maximum", &item.max, [limit, request], Amount::gt),
    ] {
        for (name, bound) in resources::parse(bounds.as_ref()) {
            let rule = format!("{word} {name} usage per {type_} is {bound}");
            let (side, needed) = sides[0];
            let missing =
                (!needed.contains_key(&name)).then(|| format!("{rule}.  No {side} is specified"));
            faults.extend(missing.or_else(|| {
                sides.iter().find_map(|(side, amounts)| {
                    let amount = amounts.get(&name).filter(|amount| beyond(amount, &bound))?;
                    Some(format!("{rule}, but {side} is {amount}"))
                })
            }));
        }
    }
    for (name, most) in resources::parse(item.max_limit_request_ratio.as_ref()) {
        let rule = format!("{name} max limit to request ratio per {type_} is {most}");
        let milli = |amounts: &Amounts| amounts.get(&name).map_or(0, Amount::milli) as f64;
        let ratio = milli(limits) / milli(requests);
        if !ratio.is_normal() {
            faults.push(format!(
                "{rule}, but the request or the limit is missing or 0"
            ));
        } else if ratio * 1000.0 > most.milli() as f64 {
            faults.push(format!("{rule}, but provided ratio is {ratio:.6}"));
        }
    }
    faults
}
