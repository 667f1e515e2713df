use jiff::Timestamp;
use quorumpi_api::trace::{Mark, State, Trace};
use serde_json::{Value, json};

use super::{
    chain::Chain,
    steps::{self, Found},
};

fn object<K: serde::de::DeserializeOwned>(
    uid: &str,
    generation: i64,
    mut rest: Value,
) -> Option<K> {
    rest["metadata"] = json!({"name": uid, "uid": uid, "generation": generation});
    Some(serde_json::from_value(rest).unwrap())
}

/// A Deployment and a ReplicaSet that have each been written three times, and a pod.
fn chain(node: Option<&str>, status: Value) -> Chain {
    let spec = json!({"containers": [], "nodeName": node, "schedulerName": "other"});
    Chain {
        deployment: object("d", 3, json!({})),
        set: object("s", 3, json!({})),
        pod: object("p", 1, json!({"spec": spec, "status": status})),
    }
}

fn in_state(state: Value) -> Chain {
    let container = json!({"name": "web", "state": state});
    chain(Some("worker1"), json!({"containerStatuses": [container]}))
}

fn mark(step: u8, generation: i64, second: i64) -> Found {
    let uid = ["d", "s", "p"][usize::from(step > 3) + usize::from(step > 5)];
    Found {
        board: "cp1".into(),
        time: Timestamp::from_second(second).unwrap(),
        mark: Mark {
            step,
            uid: uid.into(),
            generation,
            cause: Some(2),
            ..Mark::default()
        },
    }
}

fn seconds(trace: &Trace) -> Vec<Option<i64>> {
    let times = trace.steps.iter().map(|step| step.time);
    times.map(|time| time.map(Timestamp::as_second)).collect()
}

#[test]
fn the_writes_that_led_to_the_pod_are_told_from_earlier_and_later_ones() {
    let write = |generation| {
        (1..=5).map(move |step| mark(step, generation, generation * 100 + i64::from(step)))
    };
    let mut marks = Vec::from_iter((1..=3).flat_map(write));
    marks.extend((6..=12).map(|step| mark(step, 1, 200 + i64::from(step))));
    let running = in_state(json!({"running": {}}));
    let trace = steps::of(&running, &marks, None);
    assert_eq!(seconds(&trace), Vec::from_iter((201..=212).map(Some)));

    // With step 6 goes the knowledge of which write it was, and no other is passed off for it.
    marks.retain(|it| it.mark.step != 6);
    let trace = steps::of(&running, &marks, None);
    assert!(
        trace.steps[..6]
            .iter()
            .all(|it| it.state == State::Unknown && it.time.is_none())
    );
    assert!(trace.steps[6..].iter().all(|it| it.state == State::Done));
}

#[test]
fn no_step_is_later_than_its_effect() {
    let marks = [mark(6, 1, 10), mark(7, 1, 30), mark(9, 1, 20)];
    let trace = steps::of(&in_state(json!({"running": {}})), &marks, None);
    assert_eq!(seconds(&trace)[5..9], [Some(10), Some(20), None, Some(20)]);
}

#[test]
fn a_stuck_pod_shows_where_and_why() {
    let full =
        json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": "no room"}]});
    for (chain, at, why) in [
        (chain(None, json!({})), 8, "\"other\" has not looked"),
        (chain(None, full), 9, "no room"),
        (chain(Some("worker1"), json!({})), 11, "agent on worker1"),
        (
            in_state(json!({"waiting": {"reason": "ErrImagePull"}})),
            12,
            "web: ErrImagePull",
        ),
    ] {
        let steps = steps::of(&chain, &[], None).steps;
        assert_eq!(steps[at - 1].state, State::Stuck, "{why}");
        assert!(
            steps[at - 1].reason.as_ref().unwrap().contains(why),
            "{steps:?}"
        );
        assert!(steps[at..].iter().all(|it| it.state == State::Waiting));
    }
}
