//! One leader, one active lease holder, and LEDs that tell the truth about both.

use std::time::Duration;

use serde_json::Value;

use crate::harness::{Lab, Signal, assert_mentions, manager, run, signal, throughout, until};

#[test]
fn two_leader_leds_are_never_on_together() {
    let lab = Lab::up("--workers 0");
    for pull in 0..20 {
        let cord = if pull % 4 == 3 { "power" } else { "cable" };
        let leader = lab.leader(&[]);
        lab.must(&format!("unplug {leader} {cord}"));
        let successor = lab.leader(&[&leader]);
        lab.must(&format!("plug {leader} {cord}"));
        lab.until_leds(&successor, &[("quorum", "on")]);
        lab.until_leds(&leader, &[("quorum", "on")]);
    }
    assert!(lab.leader_handovers() >= 20);
}

#[test]
fn a_replugged_follower_leaves_the_leader_in_place() {
    let lab = Lab::up("--workers 0");
    let leader = lab.leader(&[]);
    let before = lab.healthy();
    for follower in lab.members(&[&leader]) {
        for cord in ["cable", "power"] {
            lab.must(&format!("unplug {follower} {cord}"));
            lab.until_leds(&leader, &[("quorum", "blink")]);
            if cord == "cable" {
                lab.until_leds(&follower, &[("leader", "blink"), ("fault", "on")]);
            }
            lab.must(&format!("plug {follower} {cord}"));
            lab.until_leds(&follower, &[("quorum", "on"), ("leader", "off")]);
            let after = lab.healthy();
            assert_eq!(
                (&after["leader"], &after["term"]),
                (&before["leader"], &before["term"])
            );
        }
    }
}

#[test]
fn a_holder_that_was_paused_has_its_writes_rejected_and_stands_by() {
    let lab = Lab::up("--workers 0");
    lab.hello();
    let (holder, epoch) = manager(&lab.healthy()).unwrap();
    let board = lab.board(&holder);
    lab.kubectl("create serviceaccount writer");
    lab.kubectl("create rolebinding writer --clusterrole=edit --serviceaccount=default:writer");
    let token = lab.kubectl("create token writer");
    // The same write that the holder's client makes, through its own API server, with its fence.
    let fenced_write = |name: &str| {
        let mut curl = lab.quorumpi("lab exec -- curl -sSk --noproxy * --oauth2-bearer");
        curl.arg(token.trim())
            .args([
                "-H",
                &format!("x-quorumpi-fence: kube-system/kube-controller-manager={epoch}"),
            ])
            .args([
                "--json",
                &format!(r#"{{"metadata": {{"name": "{name}"}}}}"#),
            ])
            .arg(format!(
                "https://{}:6443/api/v1/namespaces/default/configmaps",
                board.address
            ));
        serde_json::from_str::<Value>(&run(&mut curl).unwrap()).unwrap()
    };
    assert_eq!(fenced_write("in-time")["kind"], "ConfigMap");

    let other = lab.via(&lab.members(&[&holder])[0]);
    signal(board.pids[0], Signal::SIGSTOP);
    let taken =
        |now: &Option<(String, u64)>| now.as_ref().is_some_and(|(board, _)| *board != holder);
    let (successor, new_epoch) =
        until("a new holder", || manager(&lab.status(&other)), taken).unwrap();
    assert!(new_epoch > epoch);
    lab.kubectl(&format!("{other} scale deployment hello --replicas=5"));
    signal(board.pids[0], Signal::SIGCONT);

    let answer = until(
        "a verdict",
        || fenced_write("too-late"),
        |answer| answer["code"] != 503,
    );
    assert_eq!(answer["code"], 409, "{answer}");
    assert_mentions(
        answer["message"].as_str().unwrap(),
        &["no longer holds the lease"],
    );
    lab.healthy();
    assert_mentions(
        &lab.try_kubectl("get configmap too-late").unwrap_err(),
        &["NotFound"],
    );

    lab.until_leds(&holder, &[("active", "off"), ("quorum", "on")]);
    assert_eq!(
        lab.board(&holder).pids[0],
        board.pids[0],
        "it must stand by, not exit"
    );
    let elections = "get events -n kube-system --field-selector reason=LeaderElection";
    let announced = |events: &String| events.contains(&format!("{successor}_"));
    until("the election's Event", || lab.kubectl(elections), announced);
    lab.ready_pods(5);
    let surplus = lab.kubectl("get events --field-selector reason=SuccessfulDelete -o name");
    assert_eq!(surplus, "", "a pod too many was made");
}

#[test]
fn a_killed_daemon_shows_as_fault_blinking_until_it_is_back() {
    let lab = Lab::up("--workers 1");
    for name in [lab.leader(&[]), "worker1".into()] {
        lab.until_leds(&name, &[("fault", "off")]);
        let board = lab.board(&name);
        let blinks = || board.lit("fault", "blink").len();
        let before = blinks();
        signal(board.pids[0], Signal::SIGKILL);
        until("fault to blink", blinks, |now| *now > before);
        lab.until_leds(
            &name,
            &[("fault", "off"), ("quorum", "on"), ("alive", "blink")],
        );
        assert_ne!(lab.board(&name).pids[0], board.pids[0]);
    }
}

#[test]
fn an_idle_cluster_writes_nothing_while_its_leases_stay_fresh() {
    let lab = Lab::up("");
    lab.hello();
    lab.kubectl("rollout status deployment/hello");
    let renewed =
        || lab.kubectl("get lease -n kube-node-lease worker1 -o jsonpath={.spec.renewTime}");
    let next_renewal = || {
        let last = renewed();
        until("a renewal", renewed, |now| *now != last);
    };
    // Events trail the changes that they tell of.
    let revision = || lab.healthy()["revision"].as_u64().unwrap();
    let calm = || {
        let before = revision();
        (0..3).for_each(|_| next_renewal());
        (before, revision())
    };
    let (settled, _) = until("calm", calm, |(before, after)| before == after);

    let disks = || {
        let files = "find /var/lib/quorumpi -type f -printf '%p %s %T@\\n'";
        ["cp1", "cp2", "cp3", "worker1"].map(|board| lab.shell(board, files).unwrap())
    };
    let before = disks();
    throughout(Duration::from_secs(8), next_renewal);
    assert_eq!(revision(), settled);
    assert_eq!(disks(), before);
}

#[test]
fn the_slower_profiles_fail_over_too_and_set_their_own_timers() {
    for (profile, lease, toleration) in [("upstream", "15", "300 300"), ("slow", "10", "15 15")] {
        let lab = Lab::up(&format!("--workers 0 --timing {profile}"));
        let period =
            "get lease -n kube-system kube-scheduler -o jsonpath={.spec.leaseDurationSeconds}";
        assert_eq!(lab.kubectl(period), lease);
        let pod = "run idle --image=busybox --dry-run=server -o jsonpath={..tolerationSeconds}";
        assert_eq!(lab.kubectl(pod), toleration);

        let leader = lab.leader(&[]);
        lab.must(&format!("unplug {leader} cable"));
        let successor = lab.leader(&[&leader]);
        lab.kubectl("create configmap after-failover");
        lab.must(&format!("unplug {successor} cable"));
        let explains =
            |answer: &Result<_, String>| answer.as_ref().is_err_and(|e| e.contains("no quorum"));
        until("the reason", || lab.try_kubectl("get pods"), explains).unwrap_err();
    }
}
