//! The twelve steps: in order whatever the clocks say, unknown once lost, and stuck with a reason.

use serde_json::Value;

use crate::{
    harness::{Lab, assert_mentions, manager, until},
    operators::alerts::with_a_settable_clock,
};

fn steps(lab: &Lab, words: &str) -> Vec<Value> {
    let json = lab
        .run(&format!("trace {words} --json"))
        .unwrap_or_default();
    let trace: Value = serde_json::from_str(&json).unwrap_or_default();
    trace["steps"].as_array().cloned().unwrap_or_default()
}

#[track_caller]
fn until_stuck(lab: &Lab, name: &str, at: usize, why: &str) {
    let is_there = |steps: &Vec<Value>| {
        steps
            .get(at - 1)
            .is_some_and(|it| it["state"] == "stuck" && it["reason"].to_string().contains(why))
    };
    until(
        &format!("{name} to stop at {at}"),
        || steps(lab, &format!("deployment/{name}")),
        is_there,
    );
}

#[test]
fn a_deployment_is_followed_to_its_container_across_boards_whose_clocks_disagree() {
    let lab = with_a_settable_clock();
    lab.must("up --workers 1");
    let (active, _) = manager(&lab.healthy()).unwrap();
    let ahead = &lab.members(&[&active, &lab.leader(&[])])[0];
    lab.between_runs(ahead, "touch /run/skew");
    let via = lab.via(ahead);
    lab.until_alert(&via, "clock");
    lab.kubectl(&format!(
        "{via} create deployment web --image=quorumpi/hello:v1"
    ));
    let pod = &lab.ready_pods(1)[0];
    // A later write is no part of that pod's story.
    lab.kubectl(r#"patch deployment web -p {"spec":{"revisionHistoryLimit":3}}"#);
    let is_whole =
        |steps: &Vec<Value>| steps.len() == 12 && steps.iter().all(|it| it["state"] == "done");
    let all = until("twelve steps", || steps(&lab, "deployment/web"), is_whole);
    for (step, board) in [
        (1, ahead),
        (2, ahead),
        (3, &active),
        (7, &active),
        (11, &pod.node),
        (12, &pod.node),
    ] {
        assert_eq!(
            (&all[step - 1]["step"], &all[step - 1]["board"]),
            (&step.into(), &board.as_str().into())
        );
    }
    let time = |step: &Value| {
        step["time"]
            .as_str()
            .unwrap()
            .parse::<k8s_openapi::jiff::Timestamp>()
            .unwrap()
    };
    assert!(
        all.is_sorted_by_key(time) && all.is_sorted_by_key(|it| it["revision"].as_u64().unwrap()),
        "{all:#?}"
    );
    let span = time(&all[11]).duration_since(time(&all[0]));
    assert!(span.is_positive() && span.as_hours() == 0, "{all:#?}");
    assert_mentions(
        &lab.must_run("trace deploy/web"),
        &[
            "the agent notices",
            &format!("it chooses a node ({}: ", pod.node),
        ],
    );

    lab.must(&format!("unplug {ahead} power"));
    let lost = until(
        "a trace",
        || steps(&lab, "deployment/web"),
        |it| it.len() == 12,
    );
    assert!(
        lost[..2]
            .iter()
            .all(|it| it["state"] == "unknown" && it["time"].is_null()),
        "{lost:#?}"
    );
    assert_eq!(lost[11]["state"], "done");

    lab.kubectl("create deployment absent --image=quorumpi/hello:v9");
    until_stuck(&lab, "absent", 12, "quorumpi/hello:v9");
    lab.kubectl("set resources deployment absent --requests=cpu=1000");
    until_stuck(&lab, "absent", 9, "Insufficient cpu");
    lab.kubectl("create quota none --hard=pods=0");
    lab.kubectl("create deployment refused --image=quorumpi/hello:v1");
    until_stuck(&lab, "refused", 6, "quota");

    let (student, _) = lab.student("team1");
    let refusal = lab.run(&format!("trace deployment/web -n default {student}"));
    assert_mentions(&refusal.unwrap_err(), &["forbidden"]);
}
