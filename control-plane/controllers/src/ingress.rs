//! Says in each Ingress that the agents serve where it is reached: at the floating address.

use std::net::Ipv4Addr;

use k8s_openapi::api::networking::v1::{
    Ingress, IngressClass, IngressLoadBalancerIngress, IngressLoadBalancerStatus, IngressStatus,
};
use quorumpi_api::{
    cache::Key,
    service::{INGRESS_CONTROLLER, class_of},
};

use crate::{
    controller::{Controller, Observed, Trigger, Wake},
    kind::{Id, Kind},
    plan::{Plan, Write},
};

/// Holds the floating address.
pub struct Ingresses(pub Ipv4Addr);

impl Controller for Ingresses {
    fn name(&self) -> &'static str {
        "ingress-controller"
    }

    fn trigger(&self) -> Trigger {
        |change| {
            if change.is::<IngressClass>() {
                return vec![Wake::Every(Kind::of::<Ingress>(), String::new())];
            }
            Vec::from_iter(change.is::<Ingress>().then(|| change.itself()))
        }
    }

    fn decide(&mut self, id: &Id, seen: &Observed) -> Plan {
        let Some(ingress) = seen.cluster.get::<Ingress>(&id.key) else {
            return Plan::default();
        };
        let is_served = class_of(ingress).is_none_or(|name| {
            let class = seen.cluster.get::<IngressClass>(&Key::global(name));
            let controller = class.and_then(|class| class.spec.as_ref()?.controller.as_deref());
            controller == Some(INGRESS_CONTROLLER)
        });
        let own = vec![IngressLoadBalancerIngress {
            ip: Some(self.0.to_string()),
            ..IngressLoadBalancerIngress::default()
        }];
        // Any other address in an Ingress of another class is that class's controller's.
        let status = ingress.status.as_ref();
        let shown = status.and_then(|it| it.load_balancer.as_ref()?.ingress.as_ref());
        if is_served == (shown == Some(&own)) {
            return Plan::default();
        }
        let mut ingress = ingress.clone();
        ingress.status = Some(IngressStatus {
            load_balancer: Some(IngressLoadBalancerStatus {
                ingress: is_served.then_some(own),
            }),
        });
        Plan::of([Write::UpdateStatus(ingress.into())])
    }
}
