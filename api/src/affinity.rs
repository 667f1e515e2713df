//! Node affinity: which nodes a pod's `nodeSelector` and `nodeAffinity` allow.
//!
//! A pod's required *terms* are alternatives. Within one term, every expression must hold.

use k8s_openapi::api::core::v1::{
    Node, NodeAffinity, NodeSelectorRequirement, NodeSelectorTerm, PodSpec,
};
use kube::ResourceExt;

/// The one field of a node, besides its labels, that a term can test.
pub const NAME_FIELD: &str = "metadata.name";

/// A pod's node affinity.
pub fn of(spec: &PodSpec) -> Option<&NodeAffinity> {
    spec.affinity.as_ref()?.node_affinity.as_ref()
}

/// The terms of which a node must match one, if the pod has any.
pub fn required_terms(spec: &PodSpec) -> Option<&[NodeSelectorTerm]> {
    let required = &of(spec)?.required_during_scheduling_ignored_during_execution;
    Some(&required.as_ref()?.node_selector_terms)
}

/// Whether a node meets a pod's selector and its required affinity.
pub fn allows(spec: &PodSpec, node: &Node) -> bool {
    let mut wanted = spec.node_selector.iter().flatten();
    wanted.all(|(key, value)| node.labels().get(key) == Some(value))
        && required_terms(spec).is_none_or(|terms| terms.iter().any(|term| matches(term, node)))
}

/// Whether a node matches a term. An empty term matches none.
pub fn matches(term: &NodeSelectorTerm, node: &Node) -> bool {
    let labels = term.match_expressions.iter().flatten();
    let labels = labels.map(|test| holds(test, node.labels().get(&test.key)));
    let fields = term.match_fields.iter().flatten();
    let fields = fields.map(|test| holds(test, node.metadata.name.as_ref()));
    let all = labels.chain(fields).reduce(|a, b| a && b);
    all.unwrap_or(false)
}

/// The nodes to which a pod's terms confine it by name, as those of a DaemonSet's pods do.
pub fn named_nodes<'a>(spec: &'a PodSpec) -> Option<Vec<&'a str>> {
    let names = |term: &'a NodeSelectorTerm| {
        let mut tests = term.match_fields.iter().flatten();
        let test = tests.find(|test| test.key == NAME_FIELD && test.operator == "In")?;
        test.values.as_deref()
    };
    let lists: Vec<&[String]> = required_terms(spec)?
        .iter()
        .map(names)
        .collect::<Option<_>>()?;
    Some(lists.into_iter().flatten().map(String::as_str).collect())
}

fn holds(test: &NodeSelectorRequirement, label: Option<&String>) -> bool {
    let values = test.values.as_deref().unwrap_or_default();
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let numbers = number(label).zip(number(values.first()));
    match test.operator.as_str() {
        "In" => label.is_some_and(|label| values.contains(label)),
        "NotIn" => !label.is_some_and(|label| values.contains(label)),
        "Exists" => label.is_some(),
        "DoesNotExist" => label.is_none(),
        "Gt" => numbers.is_some_and(|(label, bound)| label > bound),
        "Lt" => numbers.is_some_and(|(label, bound)| label < bound),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn each_operator_tests_a_nodes_labels() {
        let node = json!({"metadata": {"name": "a", "labels": {"zone": "east", "cores": "4"}}});
        let node = from_value(node).unwrap();
        for (key, operator, value, expected) in [
            ("zone", "In", "east", true),
            ("rack", "In", "east", false),
            ("zone", "NotIn", "east", false),
            ("rack", "NotIn", "east", true),
            ("zone", "Exists", "", true),
            ("zone", "DoesNotExist", "", false),
            ("cores", "Gt", "3", true),
            ("cores", "Lt", "4", false),
            ("zone", "Lt", "4", false),
        ] {
            let test = json!({"key": key, "operator": operator, "values": [value]});
            let term = from_value(json!({"matchExpressions": [test]})).unwrap();
            assert_eq!(matches(&term, &node), expected, "{test}");
        }
        assert!(!matches(&NodeSelectorTerm::default(), &node));
    }
}
