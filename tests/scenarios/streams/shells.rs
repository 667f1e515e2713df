//! `kubectl exec`, `cp`, `attach` and `run`.

use std::fs;

use serde_json::json;

use super::{Client, container, idle, noise, pod};
use crate::harness::{Lab, assert_mentions, run, until};

/// Set to `false`, it has kubectl speak plain SPDY.
const WEBSOCKETS: &str = "KUBECTL_REMOTE_COMMAND_WEBSOCKETS";

pub fn check(lab: &Lab) {
    // Only root's lab has other users.
    let user = if nix::unistd::geteuid().is_root() {
        1000
    } else {
        0
    };
    let fields = json!({
        "env": [{"name": "WORD", "value": "two words"}], "workingDir": "/tmp",
        "securityContext": {"runAsUser": user, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"], "add": ["KILL"]}},
    });
    lab.start_pods(&[idle("shell", fields)]);
    a_command_is_confined_as_its_container_is(lab, user);
    for websockets in ["true", "false"] {
        let in_pod = |words: &str, script: &str| {
            let mut command = lab.in_pod(words, script);
            command.env(WEBSOCKETS, websockets);
            command
        };
        let output = in_pod("shell", "echo out; echo err >&2; exit 7")
            .output()
            .unwrap();
        assert_eq!(
            (output.status.code(), &*output.stdout),
            (Some(7), &b"out\n"[..]),
            "{output:?}"
        );
        assert!(output.stderr.starts_with(b"err\n"), "{output:?}");

        // The pause fills every buffer on the way, for longer than a silent board is waited for.
        let (pause, bytes) = match websockets {
            "true" => (4, noise(40 << 20)),
            _ => (0, noise(1 << 20)),
        };
        let mut echo = Client::piped(in_pod("-i shell", &format!("sleep {pause}; cat")));
        echo.write(&bytes);
        assert!(echo.succeed() == bytes);

        a_terminal_has_a_size_and_signals(Client::on_terminal(in_pod(
            "-it shell",
            "stty size; exec sh",
        )));
    }
    let words = [
        "exec", "shell", "--", "printf", "[%s]", "", "a b&c=%d", "$WORD",
    ];
    assert_eq!(
        run(lab.kubectl_command("").args(words)).unwrap(),
        "[][a b&c=%d][$WORD]"
    );
    let refusal = lab.try_kubectl("exec shell -- nginx").unwrap_err();
    assert_mentions(&refusal, &["\"nginx\": executable file not found"]);
    let mut early = Client::piped(lab.in_pod("-i shell", "head -c 2"));
    early.write(vec![b'y'; 60_000]);
    assert_eq!(early.succeed(), b"yy");
    files_are_copied_both_ways(lab);
    a_dropped_connection_leaves_nothing(lab);
}

fn a_command_is_confined_as_its_container_is(lab: &Lab, user: u32) {
    let describe = |process: &str| {
        let fields = "^(Uid|Gid|Groups|Cap|NoNewPrivs|Seccomp:)";
        let script =
            format!("cd /proc/{process}; grep -E '{fields}' status; cat cgroup oom_score_adj");
        run(&mut lab.in_pod("shell", &script)).unwrap()
    };
    let first = describe("1");
    assert_eq!(describe("$$"), first);
    assert_mentions(
        &first,
        &[
            &format!("Uid:\t{user}\t"),
            "CapBnd:\t0000000000000020",
            "NoNewPrivs:\t1",
        ],
    );
    assert_eq!(
        run(&mut lab.in_pod("shell", "echo $WORD $PWD")).unwrap(),
        "two words /tmp\n"
    );
    let signals = lab.kubectl("exec shell -- grep -E Sig(Ign|Blk) /proc/self/status");
    assert_eq!(
        signals.matches("\t0000000000000000\n").count(),
        2,
        "{signals}"
    );
}

fn a_terminal_has_a_size_and_signals(mut shell: Client) {
    shell.expect("24 80");
    shell.write("echo $TERM on $(tty); until stty size | grep '^50'; do sleep 0.1; done\r");
    shell.expect("xterm on /dev/pts/");
    shell.resize(50, 132);
    shell.expect("50 132");
    shell.write("sh -c 'echo $((6 * 7))nd; exec sleep 9999'\r");
    shell.expect("42nd");
    shell.write("\x03");
    shell.expect("^C");
    shell.write("exit $?\r");
    assert_eq!(shell.finish().0, Some(130));
}

fn files_are_copied_both_ways(lab: &Lab) {
    let (sent, back, bytes) = (lab.path("sent"), lab.path("back"), noise(3 << 20));
    fs::create_dir_all(sent.join("in side")).unwrap();
    fs::write(sent.join("in side/noise"), &bytes).unwrap();
    lab.kubectl(&format!("cp {} shell:/tmp/copy", sent.display()));
    lab.kubectl(&format!("cp shell:copy {}", back.display()));
    assert!(fs::read(back.join("in side/noise")).unwrap() == bytes);
}

fn a_dropped_connection_leaves_nothing(lab: &Lab) {
    let script = "trap '' HUP; sleep 4242 & echo begun; sleep 4242";
    let jobs = format!("set -m; {script}");
    let clients = [
        Client::piped(lab.in_pod("shell", script)),
        Client::on_terminal(lab.in_pod("-it shell", &jobs)),
    ];
    clients
        .iter()
        .for_each(|client| drop(client.expect("begun")));
    let remains = || lab.remains_of("shell", "sleep 4242");
    assert_mentions(&remains(), &["sleep 4242", "command-", "\n0\n"]);
    drop(clients);
    until("no remains", remains, String::is_empty);
}

pub fn check_attach(lab: &Lab) {
    let script = "while read word; do echo got $word; echo $word again >&2; done";
    let mut signals = container("main", "", json!({}));
    signals["command"] = json!(["sleep", "9999"]);
    lab.start_pods(&[
        pod(
            "parrot",
            container("main", script, json!({"stdin": true})),
            json!({}),
        ),
        pod("sleeper", signals, json!({})),
    ]);
    let signals = lab.kubectl("exec sleeper -- grep -E Sig(Ign|Blk) /proc/1/status");
    assert_eq!(
        signals.matches("\t0000000000000000\n").count(),
        2,
        "{signals}"
    );

    // The first client's going leaves the container's input open for the second.
    for (word, websockets) in [("one", "true"), ("two", "false")] {
        let mut command = lab.kubectl_command("attach -i parrot");
        command.env(WEBSOCKETS, websockets);
        let mut client = Client::piped(command);
        client.write(format!("{word}\n"));
        client.expect(&format!("got {word}\n"));
        client.expect(&format!("{word} again\n"));
        client.succeed();
    }
    assert_mentions(&lab.kubectl("logs parrot"), &["got one", "got two"]);

    let run = "run --warnings-as-errors --rm --restart=Never --image=busybox";
    let mut counter = Client::piped(lab.kubectl_command(&format!("{run} -i counter -- wc -c")));
    counter.write(noise(123_456));
    assert_mentions(
        &String::from_utf8_lossy(&counter.succeed()),
        &["123456", "deleted"],
    );

    let mut shell = Client::on_terminal(lab.kubectl_command(&format!("{run} -it visitor -- sh")));
    shell.expect("try pressing enter");
    shell.write("until stty size | grep '^24 80'; do sleep 0.1; done; echo $TERM $((6 * 7))\r");
    shell.expect("xterm 42");
    shell.write("exit 3\r");
    assert_eq!(shell.finish().0, Some(3));
    assert_mentions(
        &lab.try_kubectl("get pod visitor").unwrap_err(),
        &["NotFound"],
    );
}
