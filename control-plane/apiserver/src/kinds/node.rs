//! Nodes: one for each board.

use std::collections::HashSet;

use ipnet::IpNet;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Taint};
use quorumpi_api::taint;

use super::{
    Admission,
    Column::{self, Plain, Wide},
    Kind, Selectable, cell,
};

/// What a taint can do to pods that do not tolerate it.
pub const TAINT_EFFECTS: &[&str] = &[
    taint::NO_SCHEDULE,
    taint::PREFER_NO_SCHEDULE,
    taint::NO_EXECUTE,
];

impl Kind for Node {
    const COLUMNS: &[Column] = &[
        Plain("Name"),
        Plain("Status"),
        Plain("Roles"),
        Plain("Age"),
        Plain("Version"),
        Wide("Internal-IP"),
        Wide("External-IP"),
        Wide("OS-Image"),
        Wide("Kernel-Version"),
        Wide("Container-Runtime"),
    ];
    const SELECTABLE: &[Selectable] = &[Selectable::flag("spec.unschedulable")];

    fn complete(&mut self, old: Option<&Self>, _: &Admission) {
        let unproven = old.is_none() && readiness(self) != Some(true);
        let spec = self.spec.get_or_insert_default();
        // Otherwise a pod could be sent to the node before the node controller has seen it.
        let closed = taint::new(taint::NOT_READY, taint::NO_SCHEDULE);
        let same = |taint: &Taint| taint.key == closed.key && taint.effect == closed.effect;
        if unproven && !spec.taints.iter().flatten().any(same) {
            spec.taints.get_or_insert_default().push(closed);
        }
        // The singular field is the older, and wins where the two disagree.
        let first = spec.pod_cidrs.iter().flatten().next().cloned();
        match &spec.pod_cidr {
            Some(range) if first.as_ref() != Some(range) => {
                spec.pod_cidrs = Some(vec![range.clone()])
            }
            _ => spec.pod_cidr = first,
        }
        let status = self.status.get_or_insert_default();
        if status.allocatable.is_none() {
            status.allocatable.clone_from(&status.capacity);
        }
    }

    fn validate(&self, old: Option<&Self>, Admission { problems, .. }: &mut Admission) {
        for (name, amount) in self
            .status
            .iter()
            .flat_map(|status| &status.capacity)
            .flatten()
        {
            if amount.0.starts_with('-') {
                problems.invalid(
                    format!("status.capacity.{name}"),
                    amount,
                    "must be greater than or equal to 0",
                );
            }
        }
        let Some(spec) = &self.spec else { return };
        let mut seen = HashSet::new();
        for (index, taint) in spec.taints.iter().flatten().enumerate() {
            let path = format!("spec.taints[{index}]");
            problems.label_key(format!("{path}.key"), &taint.key);
            problems.label_value(
                format!("{path}.value"),
                taint.value.as_deref().unwrap_or_default(),
            );
            problems.one_of(format!("{path}.effect"), Some(&taint.effect), TAINT_EFFECTS);
            if !seen.insert((&taint.key, &taint.effect)) {
                problems.duplicate(path, taint);
            }
        }
        for (index, range) in spec.pod_cidrs.iter().flatten().enumerate() {
            if range.parse::<IpNet>().is_err() {
                let rule = "must be an address range such as 10.244.1.0/24";
                problems.invalid(format!("spec.podCIDRs[{index}]"), range, rule);
            }
        }
        let before = old.and_then(|old| old.spec.as_ref()?.pod_cidrs.as_ref());
        if before.is_some() && before != spec.pod_cidrs.as_ref() {
            problems.forbidden(
                "spec.podCIDRs",
                "a node's pod range cannot change once it is set",
            );
        }
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let ready =
            readiness(self).map_or("Unknown", |ready| if ready { "Ready" } else { "NotReady" });
        let cordoned = self.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true);
        let labels = self.metadata.labels.iter().flatten();
        let roles = labels.filter_map(|(key, _)| key.strip_prefix("node-role.kubernetes.io/"));
        let info = self
            .status
            .as_ref()
            .and_then(|s| s.node_info.clone())
            .unwrap_or_default();
        let or_unknown = |text: String| {
            if text.is_empty() {
                "<unknown>".into()
            } else {
                text
            }
        };
        vec![
            cell::name(&self.metadata),
            format!(
                "{ready}{}",
                if cordoned { ",SchedulingDisabled" } else { "" }
            ),
            cell::or_none(Some(&Vec::from_iter(roles).join(","))),
            cell::age(&self.metadata, now),
            info.kubelet_version,
            cell::or_none(address(self, "InternalIP")),
            cell::or_none(address(self, "ExternalIP")),
            or_unknown(info.os_image),
            or_unknown(info.kernel_version),
            or_unknown(info.container_runtime_version),
        ]
    }
}

/// Whether the node's Ready condition is true, if it has one.
pub fn readiness(node: &Node) -> Option<bool> {
    let mut conditions = node.status.as_ref()?.conditions.as_ref()?.iter();
    Some(
        conditions
            .find(|condition| condition.type_ == "Ready")?
            .status
            == "True",
    )
}

/// The node's first address of a type.
pub fn address<'a>(node: &'a Node, of_type: &str) -> Option<&'a str> {
    let mut addresses = node.status.as_ref()?.addresses.as_ref()?.iter();
    Some(&addresses.find(|address| address.type_ == of_type)?.address)
}
