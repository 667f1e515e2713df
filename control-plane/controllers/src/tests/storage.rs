//! Claims and volumes.

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod},
    storage::v1::StorageClass,
};
use kube::api::DeleteParams;
use quorumpi_api::volume::{CLAIM_PROTECTION, NO_PROVISIONER, PROVISIONER, SELECTED_NODE};
use serde_json::{Value, json};

use super::{
    name, web,
    world::{World, id},
};
use crate::plan::Premise;

type Claim = PersistentVolumeClaim;

/// A node `a`, and the classes `local`, which makes volumes, and `manual`, which does not.
fn cluster(seed: u64) -> World {
    let mut world = World::new(seed);
    world.apply::<Node>(
        "a",
        json!({"metadata": {"labels": {"kubernetes.io/hostname": "a"}}}),
    );
    for (name, provisioner) in [("local", PROVISIONER), ("manual", NO_PROVISIONER)] {
        let class = json!({"provisioner": provisioner, "reclaimPolicy": "Delete", "volumeBindingMode": "WaitForFirstConsumer"});
        world.apply::<StorageClass>(name, class);
    }
    world
}

fn claim(class: &str, size: &str) -> Value {
    let resources = json!({"requests": {"storage": size}});
    json!({"spec": {"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": resources}})
}

fn volume(class: &str, size: &str) -> Value {
    json!({"spec": {"storageClassName": class, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}}})
}

fn select(world: &mut World, claim: &str, node: &str) {
    world.apply::<Claim>(
        claim,
        json!({"metadata": {"annotations": {SELECTED_NODE: node}}}),
    );
    world.settle();
}

fn phase<K: k8s_openapi::Resource>(world: &mut World, name: &str) -> Value {
    world.settle();
    world.get::<K>(name)["status"]["phase"].take()
}

#[track_caller]
fn assert_told(world: &mut World, words: &str) {
    world.settle();
    assert!(world.events.concat().contains(words), "{:#?}", world.events);
}

#[test]
fn no_volume_goes_to_two_claims_whenever_the_power_fails() {
    for seed in 0..20 {
        let mut world = cluster(seed);
        for size in ["1Gi", "3Gi", "5Gi"] {
            world.apply::<PersistentVolume>(&size.to_lowercase(), volume("", size));
        }
        for name in ["x", "y", "z"] {
            world.apply::<Claim>(name, claim("", "2Gi"));
        }
        (0..40).for_each(|_| world.stumble());
        world.settle();
        let mut bound = world.all::<Claim>();
        bound.retain(|claim| claim["status"]["phase"] == "Bound");
        assert_eq!(bound.len(), 2, "seed {seed}");
        for claim in bound {
            let volume =
                world.get::<PersistentVolume>(claim["spec"]["volumeName"].as_str().unwrap());
            assert_eq!(volume["spec"]["claimRef"]["uid"], claim["metadata"]["uid"]);
            assert_eq!(volume["spec"]["capacity"], claim["status"]["capacity"]);
            assert_eq!(volume["status"]["phase"], "Bound");
        }
        assert_eq!(phase::<PersistentVolume>(&mut world, "1gi"), "Available");
    }
}

#[test]
fn a_released_volume_goes_to_nobody_until_a_person_frees_it() {
    let mut world = cluster(0);
    world.apply::<PersistentVolume>("large", volume("", "9Gi"));
    world.apply::<PersistentVolume>("small", volume("", "1Gi"));
    world.apply::<Claim>("data", claim("", "1Gi"));
    assert_eq!(phase::<PersistentVolume>(&mut world, "small"), "Bound");
    world.delete::<PersistentVolume>("large", DeleteParams::default());
    world.delete::<Claim>("data", DeleteParams::default());
    let plan = world.plan(
        "persistentvolume-controller",
        &id::<PersistentVolume>("small"),
        None,
    );
    assert!(matches!(plan.premises[..], [Premise::Gone(_, Some(_))]));

    world.apply::<Claim>("data", claim("", "1Gi"));
    assert_eq!(phase::<PersistentVolume>(&mut world, "small"), "Released");
    assert_told(&mut world, "FailedBinding");
    world.apply::<PersistentVolume>(
        "small",
        json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}),
    );
    assert_eq!(phase::<PersistentVolume>(&mut world, "small"), "Failed");
    world.apply::<PersistentVolume>("small", json!({"spec": {"claimRef": null}}));
    assert_eq!(phase::<Claim>(&mut world, "data"), "Bound");
    world.delete::<PersistentVolume>("small", DeleteParams::default());
    assert_eq!(phase::<Claim>(&mut world, "data"), "Lost");
}

#[test]
fn a_volume_is_made_on_the_selected_node_and_released_only_after_the_last_pod() {
    let mut world = cluster(0);
    world.apply::<Claim>("data", claim("local", "1Gi"));
    world.apply::<Claim>(
        "data",
        json!({"metadata": {"finalizers": [CLAIM_PROTECTION]}}),
    );
    assert_told(&mut world, "WaitForFirstConsumer");
    select(&mut world, "data", "gone");
    assert!(world.all::<PersistentVolume>().is_empty());
    assert!(world.get::<Claim>("data")["metadata"]["annotations"][SELECTED_NODE].is_null());
    select(&mut world, "data", "a");
    assert_eq!(phase::<Claim>(&mut world, "data"), "Bound");
    let [made] = &world.all::<PersistentVolume>()[..] else {
        panic!("not one volume");
    };
    let term = &made["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0];
    assert_eq!(term["matchExpressions"][0]["values"], json!(["a"]));

    let volumes = json!([{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]);
    world.apply::<Pod>(
        "p",
        json!({"spec": {"nodeName": "a", "containers": [], "volumes": volumes}}),
    );
    world.delete::<Claim>("data", DeleteParams::default());
    assert_eq!(phase::<PersistentVolume>(&mut world, name(made)), "Bound");
    world.delete::<Pod>("p", DeleteParams::default().grace_period(0));
    world.settle();
    let spent = serde_json::from_value(world.get::<PersistentVolume>(name(made))).unwrap();
    assert!(quorumpi_api::references::is_spent(&spent), "{spent:?}");
}

#[test]
fn a_claim_that_gets_no_volume_is_told_why() {
    let mut world = cluster(0);
    world.apply::<Claim>("shared", claim("local", "1Gi"));
    world.apply::<Claim>(
        "shared",
        json!({"spec": {"accessModes": ["ReadWriteMany"]}}),
    );
    select(&mut world, "shared", "a");
    assert_told(&mut world, "supports only ReadWriteOnce");
    world.apply::<Claim>("cloud", claim("gp3", "1Gi"));
    assert_told(&mut world, r#"storageclass.storage.k8s.io "gp3" not found"#);
    world.apply::<PersistentVolume>("disk", volume("manual", "1Gi"));
    world.apply::<Claim>("greedy", claim("manual", "2Gi"));
    world.apply::<Claim>("greedy", json!({"spec": {"volumeName": "disk"}}));
    assert_told(&mut world, "requested PV is too small");

    for name in ["winner", "loser"] {
        world.apply::<Claim>(name, claim("manual", "1Gi"));
        select(&mut world, name, "a");
    }
    assert_eq!(phase::<Claim>(&mut world, "winner"), "Bound");
    assert!(world.get::<Claim>("loser")["metadata"]["annotations"][SELECTED_NODE].is_null());
}

#[test]
fn a_stateful_sets_claims_go_only_when_its_policy_says_so() {
    for (when_scaled, when_deleted, after_scaling, at_last) in [
        ("Retain", "Retain", 2, 2),
        ("Delete", "Retain", 1, 1),
        ("Retain", "Delete", 2, 0),
        ("Delete", "Delete", 1, 0),
    ] {
        let (mut world, mut spec, mut template) = (cluster(0), web(2, "v1"), claim("local", "1Gi"));
        template["metadata"] = json!({"name": "data"});
        spec["volumeClaimTemplates"] = json!([template]);
        spec["persistentVolumeClaimRetentionPolicy"] = json!({"whenDeleted": "Delete"});
        world.apply::<StatefulSet>("db", json!({"spec": spec}));
        world.run();
        let volume = world.get::<Pod>("db-1")["spec"]["volumes"][0].take();
        assert_eq!(volume["persistentVolumeClaim"]["claimName"], "data-db-1");
        let uid = world.get::<Claim>("data-db-1")["metadata"]["uid"].take();
        world.delete::<Pod>("db-1", DeleteParams::default());
        world.run();
        assert_eq!(world.get::<Claim>("data-db-1")["metadata"]["uid"], uid);

        let policy = |fields| json!({"spec": {"persistentVolumeClaimRetentionPolicy": fields}});
        world.apply::<StatefulSet>("db", policy(json!({"whenScaled": when_scaled})));
        world.apply::<StatefulSet>("db", json!({"spec": {"replicas": 1}}));
        world.run();
        assert_eq!(world.all::<Claim>().len(), after_scaling);
        world.apply::<StatefulSet>("db", policy(json!({"whenDeleted": when_deleted})));
        world.run();
        world.delete::<StatefulSet>("db", DeleteParams::default());
        world.run();
        assert_eq!(
            world.all::<Claim>().len(),
            at_last,
            "{when_scaled} {when_deleted}"
        );
    }
}
