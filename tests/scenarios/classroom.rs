//! A cluster with other people on it: students, an operator, and manifests from all sorts of editors.

mod doors;
mod flood;

use std::{
    fs,
    process::{Child, Stdio},
};

use crate::harness::{HELLO, Lab, assert_mentions, program, until};

const OPERATOR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/operator");

impl Lab {
    /// Adds a student, and gives the flag that makes kubectl theirs, and their token.
    pub fn student(&self, name: &str) -> (String, String) {
        let (text, path) = (
            self.must_run(&format!("student add {name}")),
            self.path(&format!("{name}.yaml")),
        );
        fs::write(&path, &text).unwrap();
        (
            format!("--kubeconfig={}", path.display()),
            text.split_once("token: ").unwrap().1.trim().into(),
        )
    }
}

struct Greeter(Child);

impl Drop for Greeter {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn a_student_works_in_one_namespace_until_revoked() {
    let lab = Lab::up("--control-planes 1 --workers 1");
    lab.until_kubectl_says("get configmap -n kube-system", &["kube-root-ca.crt"]);
    assert_mentions(
        &lab.run("student add default").unwrap_err(),
        &["not a student's"],
    );
    let (student, _) = lab.student("team1");
    assert_mentions(
        &lab.kubectl(&format!("{student} auth whoami")),
        &["quorumpi-students:team1", "UID"],
    );
    for (words, complaint) in [
        ("get pods -n default", "Forbidden"),
        (
            "create rolebinding mine --clusterrole=admin --user=me",
            "forbidden",
        ),
        ("run root --image=busybox --privileged", "baseline"),
    ] {
        assert_mentions(
            &lab.try_kubectl(&format!("{student} {words}")).unwrap_err(),
            &[complaint],
        );
    }
    switch_to_server_side_apply(&lab, &student);
    run_the_operator(&lab, &student);
    save_files_in_many_ways(&lab);

    lab.must_run("student revoke team1");
    assert_mentions(&lab.must_run("student list"), &["team1", "revoked"]);
    lab.must_run("student add team1");
    assert_mentions(
        &lab.try_kubectl(&format!("{student} get pods")).unwrap_err(),
        &["logged in"],
    );
    assert_mentions(&lab.kubectl("get deployments -n team1"), &["hello"]);
}

fn switch_to_server_side_apply(lab: &Lab, student: &str) {
    let apply = format!("{student} apply -f {HELLO}");
    lab.kubectl(&apply);
    lab.kubectl(&format!("{apply} --server-side"));
    // `diff` reads the object twice, and would show a status that changed in between.
    let settle = || lab.kubectl("-n team1 rollout status deployment/hello --timeout=90s");
    settle();
    lab.kubectl(&format!("{student} scale deployment hello --replicas=1"));
    settle();
    assert_mentions(
        &lab.try_kubectl(&format!("{student} diff -f {HELLO}"))
            .unwrap_err(),
        &["-  replicas: 1"],
    );
    let conflict = lab
        .try_kubectl(&format!("{apply} --server-side"))
        .unwrap_err();
    assert_mentions(&conflict, &["with subresource \"scale\"", ".spec.replicas"]);
    lab.kubectl(&format!("{apply} --server-side --force-conflicts"));
    settle();
    lab.kubectl(&format!("{student} diff --server-side -f {HELLO}"));
    assert_mentions(
        &lab.kubectl("explain deployment.spec.replicas"),
        &["<integer>"],
    );
    let hook = "{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: a}}";
    assert_mentions(
        &lab.apply(&format!("---\n{hook}")).unwrap_err(),
        &["calls no admission webhooks"],
    );
}

fn run_the_operator(lab: &Lab, student: &str) {
    let define = || lab.kubectl(&format!("apply -f {OPERATOR}/definition.yaml"));
    define();
    lab.kubectl("wait --for=condition=Established crd/greetings.example.com");
    assert_mentions(
        &lab.kubectl("explain greeting.spec.to"),
        &["Who is greeted."],
    );
    lab.until_kubectl_says(
        &format!("{student} auth can-i create greetings.example.com"),
        &["yes"],
    );
    let greet = |flags: &str| lab.kubectl(&format!("{flags} apply -f {OPERATOR}/greeting.yaml"));
    greet(student);

    let start = |name: &str| {
        Greeter(
            lab.command(program("greeter"))
                .arg(name)
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        )
    };
    greet("");
    let one = start("one");
    lab.until_kubectl_says("get hi", &["WRITTEN BY", "world", "one"]);
    let two = start("two");
    drop(one);
    lab.kubectl(r#"patch greeting first --type=merge -p {"spec":{"to":"class"}}"#);
    lab.until_kubectl_says("get configmap first -o yaml", &["Hello, class!"]);
    lab.until_kubectl_says(
        "get lease/greeter greeting/first -o jsonpath={..holderIdentity},{..writtenBy}",
        &["two,two"],
    );
    drop(two);

    lab.kubectl("create namespace brief");
    lab.kubectl("-n brief create quota few --hard=count/greetings.example.com=1");
    greet("-n brief");
    lab.until_kubectl_says("-n brief get quota", &["count/greetings.example.com: 1/1"]);
    lab.kubectl("delete namespace brief --timeout=90s");
    assert_eq!(lab.kubectl("get greetings -A -o name").lines().count(), 2);
    lab.kubectl("delete crd greetings.example.com --timeout=90s");
    until(
        "the ConfigMap to go with its owner",
        || lab.try_kubectl("get configmap first"),
        Result::is_err,
    )
    .unwrap_err();
    define();
    assert_eq!(lab.kubectl("get greetings -A -o name"), "");
}

/// A clean file, and the same as other editors would save it.
fn saved_otherwise(clean: &str) -> [String; 4] {
    [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        format!("# Заметка\n{}\n\n# 完\n", clean.replace('\n', "  # note\n")),
        format!(
            "\u{feff}---\r\n# nothing\r\n---\r\n{}---\r\n",
            clean.replace('\n', "\r\n")
        ),
    ]
}

fn save_files_in_many_ways(lab: &Lab) {
    let manifest = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: words\n  annotations: &all\n    ru: привет\n    ar: مرحبا\ndata:\n  <<: *all\n  zh: 你好\n";
    assert_mentions(&lab.apply(manifest).unwrap(), &["created"]);
    assert_eq!(
        lab.kubectl("get configmap words -o jsonpath={.data.ru},{.data.ar},{.data.zh}"),
        "привет,مرحبا,你好"
    );
    for text in saved_otherwise(manifest) {
        assert_mentions(&lab.apply(&text).unwrap(), &["unchanged"]);
    }
    let (clean, path) = (lab.must("kubeconfig"), lab.path("saved.yaml"));
    for text in saved_otherwise(&clean) {
        fs::write(&path, &text).unwrap();
        assert_mentions(
            &lab.must_run(&format!("student list --kubeconfig {}", path.display())),
            &["team1"],
        );
    }
}
