//! `kubectl logs` and each of its options.

use serde_json::json;

use super::{Client, container, pod};
use crate::harness::{Lab, assert_mentions, run, until};

/// With conmon's stamps, this many lines of 1,000 bytes fill one file and begin another.
const FLOOD_LINES: usize = 11_000;

fn after(file: &str, script: &str) -> String {
    format!("until [ -e /tmp/{file} ]; do sleep 0.2; done; {script}")
}

pub fn check(lab: &Lab) {
    let story = format!(
        "echo one; sleep 0.1; echo two >&2; {}",
        after("go", "printf thr; sleep 0.2; echo ee")
    );
    let story = format!("{story}; {}", after("end", "exit 1"));
    let helpers = json!({"initContainers": [
        container("first", "echo prologue", json!({})),
        container("side", "echo beside; sleep 9999", json!({"restartPolicy": "Always"})),
    ]});
    let flood =
        format!("awk 'BEGIN {{ for (i = 0; i < {FLOOD_LINES}; i++) printf \"%0999d\\n\", i }}'");
    let flood = format!("echo ready; {}", after("go", &flood));
    lab.start_pods(&[
        pod("story", container("main", &story, json!({})), helpers),
        pod(
            "flood",
            container("main", &flood, json!({})),
            json!({"restartPolicy": "Never"}),
        ),
    ]);
    options(lab);
    refusals(lab);
    let touch = |pod, file| run(&mut lab.in_pod(pod, &format!("touch /tmp/{file}")));

    let mut follower = Client::piped(lab.kubectl_command("logs -f story -c main --tail=1"));
    follower.expect("two\n");
    touch("story", "go").unwrap();
    follower.expect("three\n");
    assert_eq!(lab.kubectl("logs story -c main --tail=1"), "three\n");
    since(lab);
    // The container may end before the command has, so the follower's end is the proof.
    touch("story", "end").ok();
    assert_eq!(follower.succeed(), b"two\nthree\n");
    lab.until_kubectl_says("logs story -c main --previous", &["one\ntwo\nthree\n"]);

    let mut follower = Client::piped(lab.kubectl_command("logs -f flood"));
    follower.expect("ready\n");
    touch("flood", "go").ok();
    let whole = String::from_iter((0..FLOOD_LINES).map(|line| format!("{line:0999}\n")));
    assert!(follower.succeed() == format!("ready\n{whole}").as_bytes());
    let kept = lab.kubectl("logs flood");
    assert!(!kept.is_empty() && kept.len() < 2 << 20 && whole.ends_with(&kept));
}

fn options(lab: &Lab) {
    lab.until_kubectl_says("logs story -c main", &["one\ntwo\n"]);
    for (words, expected) in [
        ("-c first", "prologue\n"),
        ("-c side", "beside\n"),
        ("-c main --tail=0", ""),
        ("-c main --limit-bytes=5", "one\nt"),
        ("-c main --since=1h", "one\ntwo\n"),
        ("-c main --since-time=2200-01-01T00:00:00Z", ""),
    ] {
        assert_eq!(
            lab.kubectl(&format!("logs story {words}")),
            expected,
            "{words}"
        );
    }
}

fn since(lab: &Lab) {
    let stamped = lab.kubectl("logs story -c main --timestamps");
    let lines = Vec::from_iter(stamped.lines().map(|line| line.split_once(' ').unwrap()));
    let [_, _, (time, "three")] = lines[..] else {
        panic!("{stamped}");
    };
    // kubectl would cut the time down to whole seconds.
    let path = "/api/v1/namespaces/default/pods/story/log?container=main";
    assert_eq!(
        lab.kubectl(&format!("get --raw {path}&sinceTime={time}")),
        "three\n"
    );
    let recent = || lab.kubectl("logs story -c main --since=1s");
    until("the lines to age", recent, String::is_empty);
}

fn refusals(lab: &Lab) {
    let raw = "get --raw /api/v1/namespaces/default/pods/story/log?tailLines=-2";
    for (words, expected) in [
        (
            "logs story -c main -p",
            r#"previous terminated container "main" in pod "story" not found"#,
        ),
        (
            "logs story -c other",
            "container other is not valid for pod story",
        ),
        (
            raw,
            "tailLines: Invalid value: -2: must be greater than or equal to 0",
        ),
    ] {
        assert_mentions(&lab.try_kubectl(words).unwrap_err(), &[expected]);
    }
    let stuck = json!({"initContainers": [container("first", "sleep 9999", json!({}))]});
    let stuck = pod("stuck", container("main", "true", json!({})), stuck);
    lab.apply(&stuck.to_string()).unwrap();
    let waiting = r#"container "main" in pod "stuck" is waiting to start: PodInitializing"#;
    lab.until_kubectl_says("logs stuck -c main", &[waiting]);
    let refusal = lab.try_kubectl("exec stuck -c main -- true").unwrap_err();
    assert_mentions(&refusal, &[r#"container not found ("main")"#]);
}
