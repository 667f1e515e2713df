//! Who is shown what, and who may pull a plug.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use serde_json::Value;

use crate::harness::{Lab, assert_mentions, until};

/// The first line of an answer, which for the feed is one picture.
fn first_line(mut curl: Command, words: &str, token: &str) -> String {
    curl.args("--silent --no-buffer --noproxy * --max-time 20".split(' '))
        .args(words.split(' '));
    if !token.is_empty() {
        curl.args(["--header", &format!("Authorization: Bearer {token}")]);
    }
    let mut curl = curl.stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(curl.stdout.take().unwrap()).lines().next();
    curl.kill().unwrap();
    curl.wait().unwrap();
    line.map(Result::unwrap).unwrap_or_default()
}

#[test]
fn objects_and_controls_take_a_token_and_a_boards_page_is_closed_until_opened() {
    let lab = Lab::up("--control-planes 1 --workers 1");
    lab.kubectl("run confidential --image=quorumpi/hello:v2");
    in_the_lab(&lab);
    on_a_board(&lab);
}

fn in_the_lab(lab: &Lab) {
    let status: Value = serde_json::from_str(&lab.must("status --json")).unwrap();
    let (url, token) = status["dashboardLink"]
        .as_str()
        .unwrap()
        .split_once("/#token=")
        .unwrap();
    assert_eq!(status["dashboard"], url);
    let ask =
        |words: &str, token| first_line(Command::new("curl"), &format!("{url}/{words}"), token);
    assert_eq!(ask("", ""), "<!doctype html>");
    until(
        "the pod",
        || ask("feed", token),
        |it| it.contains("confidential"),
    );
    let public = ask("feed", "");
    assert!(
        public.contains(r#""role":"leader""#) && !public.contains("confidential"),
        "{public}"
    );

    let pull = r#"control --data {"do":"cord","board":"cp1","cord":"power","plugged":false}"#;
    for (words, token, refusal) in [
        (pull.into(), "", "needs a token"),
        (pull.into(), "guess", "token is wrong"),
        (
            format!("{pull} --header Origin:http://elsewhere.example"),
            token,
            "other sites",
        ),
        (
            format!("{pull} --header Host:rebound.example"),
            token,
            "only to an IP address",
        ),
        (
            "feed --header Host:rebound.example".into(),
            "",
            "only to an IP address",
        ),
        (
            "trace/default/pods/confidential".into(),
            "",
            "needs a token",
        ),
        (
            "trace/default/pods/..%2f..%2fbackup".into(),
            token,
            "NAMESPACE/PLURAL/NAME",
        ),
        (pull.replace("cp1", "cp9"), token, "no board"),
        ("control --data [".into(), token, "no control"),
    ] {
        assert_mentions(&ask(&words, token), &[refusal]);
    }
    assert!(lab.board("cp1").power);
}

fn on_a_board(lab: &Lab) {
    let ca = lab.path("lab/pki/ca.crt");
    let ask = |url: &str, token| {
        let curl = lab.quorumpi(&format!("lab exec -- curl --cacert {}", ca.display()));
        first_line(curl, url, token)
    };
    let (secure, room) = (
        "https://10.76.0.10:6444/feed",
        "http://10.76.0.11:6480/feed",
    );
    let link = lab.must_run("dashboard");
    let token = link
        .trim()
        .strip_prefix("https://10.76.0.11:6444/#token=")
        .unwrap();
    let (_, students) = lab.student("team1");
    assert_mentions(&ask(secure, ""), &["needs a token"]);
    assert_mentions(&ask(room, ""), &["needs a token"]);
    assert_mentions(&ask(secure, &students), &["token is wrong"]);
    // A board has its LEDs from the firmware, by way of the agents.
    until(
        "the pod and its LED",
        || ask(secure, token),
        |it| it.contains("confidential") && it.contains(r#""pod1":"on""#),
    );
    let control = secure.replace("feed", r#"control --data {"do":"deploy"}"#);
    assert_mentions(&ask(&control, token), &["only a lab"]);
    let with_it = lab.try_kubectl("get pods --as=system:serviceaccount:kube-system:dashboard");
    assert_mentions(&with_it.unwrap_err(), &["Forbidden"]);

    lab.kubectl(r#"patch clusterconfig cluster --type merge -p {"spec":{"openDashboard":true}}"#);
    let public = ask(room, "");
    assert!(
        public.contains(r#""holdsAddress":true"#) && !public.contains("confidential"),
        "{public}"
    );
    assert_mentions(&ask(room, token), &["only over HTTPS"]);
    lab.kubectl("delete serviceaccount dashboard -n kube-system");
    assert_mentions(&ask(secure, token), &["token is wrong"]);
}
