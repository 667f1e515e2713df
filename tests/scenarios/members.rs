//! `quorumpi member`, and a cluster that changes its size while it is written to.

use std::thread;

use serde_json::Value;

use crate::harness::{Lab, assert_mentions, until};

impl Lab {
    /// Creates ConfigMaps for as long as `work` takes, none of which may be refused, and names them.
    fn while_writing(&self, prefix: &str, via: &str, work: impl FnOnce() + Send) -> Vec<String> {
        thread::scope(|scope| {
            let (working, mut names) = (scope.spawn(work), Vec::new());
            while names.is_empty() || !working.is_finished() {
                let name = format!("{prefix}-{}", names.len());
                self.kubectl(&format!("{via} create configmap {name}"));
                names.push(name);
            }
            names
        })
    }
}

fn roles(lab: &Lab) -> Vec<(String, String)> {
    let list = lab.run("member list --json").unwrap_or_default();
    let list: Value = serde_json::from_str(&list).unwrap_or_default();
    let members = list["members"].as_array().into_iter().flatten();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    members
        .map(|m| (text(&m["name"]), text(&m["role"])))
        .collect()
}

#[test]
fn a_cluster_grows_from_one_member_to_five_and_back_while_writes_go_on() {
    let lab = Lab::up("--control-planes 1 --workers 0");
    // cp2 is the last to be left, so a client of its own API sees every change but the first.
    let first = lab.while_writing("first", &lab.via("cp1"), || {
        drop(lab.must("add control-plane"))
    });
    let rest = lab.while_writing("rest", &lab.via("cp2"), || {
        for _ in 3..=5 {
            lab.must("add control-plane");
        }
        assert_eq!(
            roles(&lab)
                .iter()
                .filter(|(_, role)| role != "learner")
                .count(),
            5
        );
        assert_mentions(&lab.must_run("member transfer cp5"), &["cp5 leads"]);
        for board in ["cp5", "cp4", "cp1", "cp3"] {
            let via = if board == "cp3" {
                lab.via(board)
            } else {
                String::new()
            };
            let said = lab.must_run(&format!("member remove {board} --yes {via}"));
            assert_mentions(&said, &[&format!("{board} is removed")]);
        }
    });
    assert_eq!(roles(&lab), [("cp2".into(), "leader".into())]);
    let refusal = lab.run("member remove cp2 --yes").unwrap_err();
    assert_mentions(&refusal, &["cp2 is the only voter"]);

    lab.must("down");
    lab.must("up");
    let held = lab.kubectl("get configmaps -o name");
    for name in first.iter().chain(&rest) {
        assert_mentions(&held, &[&format!("configmap/{name}\n")]);
    }
    lab.must("reflash cp1 --yes");
    assert_eq!(roles(&lab).len(), 2);
}

#[test]
fn the_list_shows_who_is_behind_and_changes_that_would_lose_the_quorum_are_refused() {
    let lab = Lab::up("--workers 0");
    lab.must_run("member transfer cp1");
    lab.must("unplug cp3 cable");
    lab.kubectl("create configmap missed");
    let list = || serde_json::from_str::<Value>(&lab.must_run("member list --json")).unwrap();
    let list = until("cp3 to be missed", list, |list| {
        list["members"][2]["reachable"] == false
    });
    let (leader, absent) = (&list["members"][0], &list["members"][2]);
    assert_eq!(leader["role"], "leader");
    assert!(absent["lag"].as_u64() > Some(0), "{list:#}");
    assert!(
        absent["logIndex"].as_u64() < leader["logIndex"].as_u64(),
        "{list:#}"
    );
    assert!(
        absent["lastContactMillis"].as_u64() >= Some(1500),
        "{list:#}"
    );
    let heading = ["ROLE", "TERM", "LOG INDEX", "LAG", "LAST CONTACT"];
    assert_mentions(&lab.must_run("member list"), &heading);

    for (words, why) in [
        (
            "member remove cp2 --yes",
            "1 of 2 members would be reachable",
        ),
        ("member remove cp3", "add --yes"),
        ("member remove cp9 --yes", "the members are cp1, cp2, cp3"),
        ("member transfer cp3", "cp3 does not answer"),
        ("recover cp1 --yes", "the cluster has a quorum"),
    ] {
        assert_mentions(&lab.run(words).unwrap_err(), &[why, "exit status: 1"]);
    }
    assert_eq!(roles(&lab).len(), 3);
}

#[test]
fn a_user_who_may_only_read_can_list_members_and_nothing_more() {
    let lab = Lab::up("--control-planes 1 --workers 0");
    lab.kubectl("create clusterrole reader --verb=get --non-resource-url=*");
    lab.kubectl("create clusterrolebinding reader --clusterrole=reader --user=ada");
    lab.kubectl("--as=ada get --raw /quorumpi/v1/members");
    for route in [
        "backup",
        "restore",
        "members/cp1/transfer",
        "members/cp1/recover",
    ] {
        let post = format!("--as=ada create -f /dev/null --raw /quorumpi/v1/{route}");
        assert_mentions(&lab.try_kubectl(&post).unwrap_err(), &["cannot post path"]);
    }
    let refusal = lab.try_kubectl("--as=ada delete --raw /quorumpi/v1/members/cp1");
    assert_mentions(&refusal.unwrap_err(), &["cannot delete path"]);
    let refusal = lab.try_kubectl("get --raw /quorumpi/v1/backup");
    assert_mentions(&refusal.unwrap_err(), &["MethodNotAllowed"]);
}
