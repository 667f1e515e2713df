//! What the platform owns is put back.

use crate::harness::{Lab, assert_mentions, until};

#[test]
fn built_in_objects_rules_and_routes_are_put_back_with_an_event() {
    let lab = Lab::up("--control-planes 1 --workers 1");
    lab.until_all_is_well();
    let events = lab.kubectl("get events -A");
    assert!(!events.contains("Restored"), "{events}");
    objects_return(&lab);
    an_administrators_choices_stay(&lab);
    rules_and_routes_return(&lab);
    lab.until_all_is_well();
}

fn objects_return(lab: &Lab) {
    let (dns, class) = ("-n kube-system service kube-dns", "storageclass local-path");
    let not_default =
        r#"{"metadata":{"annotations":{"storageclass.kubernetes.io/is-default-class":"false"}}}"#;
    for (object, field, edit) in [
        ("clusterrole system:node", "rules", r#"{"rules":[]}"#),
        (
            "clusterrole view",
            "aggregationRule",
            r#"{"aggregationRule":null}"#,
        ),
        (
            "clusterrolebinding system:discovery",
            "subjects",
            r#"{"subjects":[]}"#,
        ),
        (
            "service kubernetes",
            "spec",
            r#"{"spec":{"type":"NodePort","selector":{"a":"b"}}}"#,
        ),
        (dns, "spec", r#"{"spec":{"ports":[{"port":54}]}}"#),
        (class, "metadata.annotations", not_default),
    ] {
        let look = || lab.try_kubectl(&format!("get {object} -o jsonpath={{.{field}}}"));
        let (whole, name) = (look(), object.rsplit(' ').next().unwrap());
        for (harm, command) in [
            ("edited", format!("patch {object} --type merge -p {edit}")),
            ("deleted", format!("delete {object} --wait=false")),
        ] {
            lab.kubectl(&command);
            lab.until_kubectl_says(
                "get events -A",
                &[&format!("{name} was {harm}, and has been put back")],
            );
            assert_eq!(look(), whole, "{object}");
        }
    }
    lab.kubectl("delete clusterversion,clusterconfig,clusteroperators --all --wait=false");
    lab.until_kubectl_says(
        "get clusterversion,clusterconfig",
        &["Cluster version is", "fast"],
    );
}

fn an_administrators_choices_stay(lab: &Lab) {
    let mark = "storageclass.kubernetes.io/is-default-class";
    let own = format!(
        r#"{{"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "provisioner": "x",
        "metadata": {{"name": "own", "annotations": {{"{mark}": "true"}}}}}}"#
    );
    lab.apply(&own).unwrap();
    lab.kubectl("delete storageclass local-path --wait=false");
    lab.until_kubectl_says("get storageclass", &["local-path  ", "own (default)"]);
    lab.kubectl("delete storageclass own");
    lab.until_kubectl_says("get storageclass", &["local-path (default)"]);
}

fn rules_and_routes_return(lab: &Lab) {
    let on_worker = |script: &str| lab.shell("worker1", &format!("PATH=$PATH:/usr/sbin; {script}"));
    let rules = || on_worker("nft list table ip quorumpi | grep -v 'elements ='");
    let routes = || on_worker("busybox ip route | cut -d' ' -f1-3");
    let count = |reason: &str| {
        let counts = lab.kubectl(&format!(
            "get events --field-selector reason={reason} -o jsonpath={{..count}}"
        ));
        counts
            .split_whitespace()
            .map(|it| it.parse::<u32>().unwrap())
            .sum::<u32>()
    };
    let is_whole = |now: &Result<String, String>| {
        now.as_ref()
            .is_ok_and(|it| it.contains("dport 443") && it.contains("dport 53"))
    };
    let whole = until("both Services' rules", rules, is_whole);
    for (done, harm) in (1..).zip([
        "nft flush ruleset",
        "nft flush chain ip quorumpi steer",
        "nft insert rule ip quorumpi forward drop",
        "nft 'add chain ip quorumpi wall { type filter hook forward priority 5; policy drop; }'",
    ]) {
        on_worker(harm).unwrap();
        until(harm, || count("RulesRestored"), |now| *now == done);
        assert_eq!(rules(), whole, "{harm}");
    }
    // Another table is none of the agent's business.
    on_worker("nft add table ip guests").unwrap();

    let whole = routes();
    let ranges = lab.kubectl("get nodes -o jsonpath={..podCIDR}");
    let (other, own) = ranges.split_once(' ').unwrap();
    let harms = [
        format!("del {other}"),
        format!("replace {other} via 10.76.0.99"),
        format!("del {own}"),
        "del 10.96.0.0/16".into(),
    ];
    for (done, harm) in (1..).zip(harms) {
        on_worker(&format!("busybox ip route {harm}")).unwrap();
        until(&harm, || count("RoutesRestored"), |now| *now == done);
        assert_eq!(routes(), whole, "{harm}");
    }
    assert_eq!(count("RulesRestored"), 4);
    assert_mentions(&on_worker("nft list tables").unwrap(), &["guests"]);
}
