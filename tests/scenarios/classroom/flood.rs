//! One student does their worst, and the cluster does not notice.

use std::{fs, process::Stdio};

use super::doors;
use crate::harness::{Lab, assert_mentions, manager};

#[test]
fn a_student_can_neither_get_in_elsewhere_nor_flood_the_others_out() {
    let lab = Lab::up("");
    lab.until_kubectl_says("get configmap -n kube-system", &["kube-root-ca.crt"]);
    let (_, token) = lab.student("team1");
    doors::are_shut(&lab, &token);

    let before = lab.healthy();
    let entries = String::from_iter((0..2_000).map(|n| format!("  key{n}: value\n")));
    fs::write(
        lab.path("heavy.yaml"),
        format!("metadata: {{generateName: a}}\ndata:\n{entries}"),
    )
    .unwrap();
    // The leader carries every heartbeat. More requests are sent at once than a share has room for.
    let leader = lab.board(&lab.leader(&[])).address;
    let url =
        format!("https://{leader}:6443/api/v1/namespaces/team1/configmaps?dryRun=All&n=[1-400]");
    let mut flood = lab
        .quorumpi("lab exec -- curl --insecure --silent --noproxy * --max-time 120 --parallel --parallel-max 240")
        // Over HTTP/2, curl 7.88 can stop reading a connection once an upload on it has been refused.
        .args(["--http1.1", "--parallel-immediate"])
        .args(["--header", &format!("Authorization: Bearer {token}")])
        .args(["--header", "Content-Type: application/yaml", "--data-binary"])
        .args([format!("@{}", lab.path("heavy.yaml").display()), url])
        .stdout(fs::File::create(lab.path("answers")).unwrap())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut written = 0;
    while flood.try_wait().unwrap().is_none() {
        written += 1;
        lab.kubectl(&format!("create configmap meanwhile-{written}"));
    }
    let answers = fs::read_to_string(lab.path("answers")).unwrap();
    assert!(
        answers.contains("key1999") && answers.contains("TooManyRequests"),
        "{answers:.500}"
    );
    let after = lab.healthy();
    assert_eq!(
        (&after["term"], manager(&after)),
        (&before["term"], manager(&before))
    );
    assert!(before["term"].is_u64(), "{before}");
    let events = lab.kubectl("get events --all-namespaces");
    assert_mentions(&events, &["victim"]);
    assert!(!events.contains("NodeNotReady"), "{events}");
}
