//! One student does their worst, and the cluster does not notice.

use std::{fs, process::Stdio};

use super::doors;
use crate::harness::{Lab, assert_mentions, manager};

/// The seconds for which the flood lasts.
const SECONDS: u8 = 10;

#[test]
fn a_student_can_neither_get_in_elsewhere_nor_flood_the_others_out() {
    let lab = Lab::up("");
    lab.until_kubectl_says("get configmap -n kube-system", &["kube-root-ca.crt"]);
    let (_, token) = lab.student("team1");
    doors::are_shut(&lab, &token);

    let before = lab.healthy();
    let entries = String::from_iter((0..5_000).map(|n| format!("  key{n}: value\n")));
    fs::write(
        lab.path("heavy.yaml"),
        format!("metadata: {{generateName: a}}\ndata:\n{entries}"),
    )
    .unwrap();
    let flood = |address: &str| {
        let mut curl = lab.quorumpi(&format!("lab exec -- timeout {SECONDS} curl --insecure --silent --noproxy * --parallel --parallel-max 240"));
        curl.args([
            "--header",
            &format!("Authorization: Bearer {token}"),
            "--header",
            "Content-Type: application/yaml",
        ]);
        curl.arg("--data-binary")
            .arg(format!("@{}", lab.path("heavy.yaml").display()));
        curl.arg(format!(
            "https://{address}:6443/api/v1/namespaces/team1/configmaps?dryRun=All&n=[1-2000]"
        ));
        curl.stdout(fs::File::create(lab.path(address)).unwrap())
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    };
    let addresses = ["10.76.0.11", "10.76.0.12", "10.76.0.13"];
    let floods = addresses.map(flood);
    let mut written = 0;
    for mut flood in floods {
        while flood.try_wait().unwrap().is_none() {
            written += 1;
            lab.kubectl(&format!("create configmap meanwhile-{written}"));
        }
    }
    let answers = addresses
        .map(|address| fs::read_to_string(lab.path(address)).unwrap())
        .concat();
    assert!(
        answers.contains("key4999") && answers.contains("TooManyRequests"),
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
