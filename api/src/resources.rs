//! What a whole pod requests, or is limited to.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Container, PodSpec},
    apimachinery::pkg::api::resource::Quantity,
};

use crate::quantity::Amount;

/// Amounts by the name of their resource.
pub type Amounts = BTreeMap<String, Amount>;

/// Parses quantities. The API server admits no malformed one, so there is none to pass over.
pub fn parse(quantities: Option<&BTreeMap<String, Quantity>>) -> Amounts {
    let parse = |(name, text): (&String, &Quantity)| Some((name.clone(), text.try_into().ok()?));
    quantities.into_iter().flatten().filter_map(parse).collect()
}

/// A container's requests.
pub fn requests(container: &Container) -> Amounts {
    parse(
        container
            .resources
            .as_ref()
            .and_then(|r| r.requests.as_ref()),
    )
}

/// A container's limits.
pub fn limits(container: &Container) -> Amounts {
    parse(container.resources.as_ref().and_then(|r| r.limits.as_ref()))
}

/// Adds each of `more` to `sum`.
pub fn add(sum: &mut Amounts, more: &Amounts) {
    for (name, amount) in more {
        let own = sum.entry(name.clone()).or_default();
        *own = *own + *amount;
    }
}

fn raise(peak: &mut Amounts, to: &Amounts) {
    for (name, amount) in to {
        let own = peak.entry(name.clone()).or_default();
        if *amount > *own {
            *own = *amount;
        }
    }
}

/// The most that a pod needs at any one time, given what each container needs. Init containers run
/// one after another and before the others, except for sidecars, which stay once they have started.
pub fn peak(spec: &PodSpec, needs: impl Fn(&Container) -> Amounts) -> Amounts {
    let (mut running, mut peak) = (Amounts::new(), Amounts::new());
    for init in spec.init_containers.iter().flatten() {
        let mut meanwhile = needs(init);
        for (name, amount) in &mut meanwhile {
            *amount = *amount + running.get(name).copied().unwrap_or_default();
        }
        raise(&mut peak, &meanwhile);
        if init.restart_policy.as_deref() == Some("Always") {
            running.extend(meanwhile);
        }
    }
    for container in &spec.containers {
        add(&mut running, &needs(container));
    }
    raise(&mut peak, &running);
    // The field's contents are not validated, since only a pod from an earlier release can have it.
    let mut overhead = parse(spec.overhead.as_ref());
    overhead
        .retain(|name, amount| ["cpu", "memory"].contains(&name.as_str()) && amount.milli() > 0);
    add(&mut peak, &overhead);
    peak
}
