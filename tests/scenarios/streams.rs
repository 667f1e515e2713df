//! Logs, shells and forwarded ports, with kubectl and real containers.

mod bench;
mod client;
mod logs;
mod ports;
mod rootless;
mod shells;

use std::{fs, thread};

use serde_json::{Value, json};

use crate::harness::{Lab, Signal, assert_mentions, program, run, signal, until};
use client::Client;

/// A container that runs `script`, with further fields.
fn container(name: &str, script: &str, mut fields: Value) -> Value {
    (fields["name"], fields["image"]) = (json!(name), json!("busybox"));
    fields["command"] = json!(["sh", "-c", script]);
    fields
}

fn pod(name: &str, main: Value, mut spec: Value) -> Value {
    (spec["containers"], spec["terminationGracePeriodSeconds"]) = (json!([main]), json!(1));
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

/// A pod that only reaps what its commands leave behind.
fn idle(name: &str, fields: Value) -> Value {
    let script = "while :; do sleep 9999 & wait; done";
    pod(name, container("main", script, fields), json!({}))
}

/// Bytes that no text conversion would leave alone.
fn noise(count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

impl Lab {
    /// Creates pods, and waits until each has begun to run.
    fn start_pods(&self, pods: &[Value]) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": pods});
        let mut kubectl = Client::piped(self.kubectl_command("create -f -"));
        kubectl.write(list.to_string());
        kubectl.succeed();
        for name in pods.iter().map(|pod| pod["metadata"]["name"].as_str()) {
            let words = format!("get pod {} -o jsonpath={{.status.phase}}", name.unwrap());
            self.until_kubectl_says(&words, &["Running"]);
        }
    }

    /// `kubectl exec WORDS -- sh -c SCRIPT`
    fn in_pod(&self, words: &str, script: &str) -> std::process::Command {
        let mut command = self.kubectl_command(&format!("exec {words} -- sh -c"));
        command.arg(script);
        command
    }

    /// What on the worker belongs to a command whose line has `mark`.
    fn remains_of(&self, pod: &str, mark: &str) -> String {
        let uid = self.kubectl(&format!("get pod {pod} -o jsonpath={{.metadata.uid}}"));
        let (first, rest) = mark.split_at(1);
        let script = format!(
            "cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' ' | \
             grep -aoE '[{first}]{rest}|{uid}/containers/main/[c]ommand-'; \
             cd /run/quorumpi/agent/pods/{uid}/containers/main && ls | grep '^command-'; \
             ls /proc/$(cat pid)/root/dev/pts | grep -v ptmx; true"
        );
        self.shell("worker1", &script).unwrap()
    }
}

#[test]
fn logs_shells_and_ports_work_through_every_api_server_and_for_nobody_else() {
    let lab = Lab::new();
    // As `nohup`, or a shell's background job, would start it.
    let deaf = "trap '' HUP INT QUIT TERM TSTP; exec \"$0\" \"$@\"";
    let up = "lab up --control-planes 2 --workers 1 --timing upstream";
    let mut shell = lab.command("sh");
    shell.args(["-c", deaf]).arg(program("quorumpi"));
    run(shell.args(up.split(' '))).unwrap();

    let checks: [fn(&Lab); 4] = [
        logs::check,
        ports::check,
        shells::check,
        shells::check_attach,
    ];
    thread::scope(|threads| {
        for check in checks {
            let lab = &lab;
            threads.spawn(move || check(lab));
        }
    });
    for board in ["cp1", "cp2"] {
        let via = lab.via(board);
        assert_eq!(
            lab.kubectl(&format!("exec {via} shell -- hostname")),
            "shell\n"
        );
        assert_eq!(
            lab.kubectl(&format!("logs {via} story -c first")),
            "prologue\n"
        );
    }
    each_subresource_needs_its_own_right(&lab);
    an_agent_answers_only_the_api_servers(&lab);
    a_client_that_reads_nothing_does_not_keep_its_pod_alive(&lab);
    a_new_agent_ends_the_commands_of_the_last(&lab);
}

fn each_subresource_needs_its_own_right(lab: &Lab) {
    let all = "pods/log,pods/exec,pods/attach,pods/portforward";
    lab.kubectl(&format!(
        "create role reader --verb=get --resource=pods,{all}"
    ));
    lab.kubectl("create rolebinding reader --role=reader --user=ada");
    lab.kubectl("--as=ada logs shell");
    for (words, resource) in [
        ("exec shell -- true", "pods/exec"),
        ("attach shell", "pods/attach"),
        ("port-forward shell :80", "pods/portforward"),
    ] {
        let refusal = lab.try_kubectl(&format!("--as=ada {words}")).unwrap_err();
        assert_mentions(&refusal, &["cannot create resource", resource]);
    }
    lab.kubectl("create role runner --verb=create --resource=pods/exec");
    lab.kubectl("create rolebinding runner --role=runner --user=ada");
    lab.kubectl("--as=ada exec shell -- true");
    assert!(lab.try_kubectl("--as=ada attach shell").is_err());
    for (role, may_exec) in [("view", false), ("edit", true)] {
        lab.kubectl(&format!(
            "create rolebinding {role} --clusterrole={role} --user={role}"
        ));
        lab.kubectl(&format!("--as={role} logs shell"));
        let outcome = lab.try_kubectl(&format!("--as={role} exec shell -- true"));
        assert_eq!(outcome.is_ok(), may_exec, "{outcome:?}");
    }
}

fn an_agent_answers_only_the_api_servers(lab: &Lab) {
    for (file, field) in [("admin.crt", "certificate"), ("admin.key", "key")] {
        let field = format!("{{.users[0].user.client-{field}-data}}");
        let mut decode = lab.command("base64");
        decode.arg("-d");
        let mut decode = Client::piped(decode);
        decode.write(lab.kubectl(&format!("config view --raw -o jsonpath={field}")));
        fs::write(lab.path(file), decode.succeed()).unwrap();
    }
    let pki = lab.path("lab/boards/cp1/etc/pki");
    let address = lab.board("worker1").address;
    let uid = lab.kubectl("get pod shell -o jsonpath={.metadata.uid}");
    let ask = |path: &str, holder: Option<&std::path::PathBuf>| {
        let holder = holder.map(|it| format!("--cert {0}.crt --key {0}.key", it.display()));
        let (ca, holder) = (pki.join("ca.crt"), holder.unwrap_or_default());
        let options = format!("--cacert {} {holder} -w %{{http_code}}", ca.display());
        lab.curl(&format!("{options} https://{address}:10250{path}"))
    };
    let log = "/containerLogs/default/story/first";
    assert_eq!(
        ask(log, Some(&pki.join("member"))).unwrap(),
        "prologue\n200"
    );
    for path in [log, &format!("/exec/{uid}/main?command=true&stdout=true")] {
        for holder in [lab.path("admin"), pki.join("node")] {
            let refusal = ask(path, Some(&holder)).unwrap();
            assert_mentions(&refusal, &["answers only the API servers", "403"]);
        }
        let refusal = ask(path, None).unwrap_err();
        assert!(refusal.starts_with("000"), "{refusal}");
    }
}

fn a_client_that_reads_nothing_does_not_keep_its_pod_alive(lab: &Lab) {
    lab.start_pods(&[idle("flooded", json!({}))]);
    let _client = Client::unread(lab.in_pod("flooded", "echo $$ > /tmp/pid; exec cat /dev/zero"));
    let written = || run(&mut lab.in_pod("flooded", "grep wchar /proc/$(cat /tmp/pid)/io"));
    let stalled = |(before, after): &(Result<_, _>, _)| before.is_ok() && before == after;
    until("the flood to stall", || (written(), written()), stalled)
        .0
        .unwrap();
    lab.kubectl("delete pod flooded --timeout=90s");
}

fn a_new_agent_ends_the_commands_of_the_last(lab: &Lab) {
    let mut client = Client::on_terminal(lab.in_pod("-it shell", "echo begun; sleep 4343"));
    client.expect("begun");
    signal(lab.board("worker1").pids[0], Signal::SIGKILL);
    client.finish();
    until(
        "no remains",
        || lab.remains_of("shell", "sleep 4343"),
        String::is_empty,
    );
    lab.until_kubectl_says("exec shell -- hostname", &["shell\n"]);
}
