//! Making a cluster by hand, and what goes wrong between a board and its cluster.

use std::{fs, time::Duration};

use crate::harness::{
    HELLO, Lab, Pod, Signal, assert_mentions, run, signal, throughout, until, until_ok,
};

const CONFIG: &str = "/etc/quorumpi/board.toml";

impl Lab {
    fn token(&self, flags: &str) -> String {
        run(&mut self.quorumpi(&format!("token create {flags}"))).unwrap()
    }

    /// Runs `quorumpi join` on a board, with `token` on its standard input.
    fn join(&self, board: &str, token: &str, flags: &str) -> Result<String, String> {
        fs::write(self.path("token"), token).unwrap();
        let words = format!("lab exec --board {board} -- quorumpi join --token-file - {flags}");
        run(self
            .quorumpi(&words)
            .stdin(fs::File::open(self.path("token")).unwrap()))
    }

    /// Gives a board a second card, with no keys and its configuration edited by `sed`. Returns the
    /// flag that names it.
    fn second_card(&self, board: &str, edit: &str) -> String {
        let script = format!(
            "rm -rf /run/card && sed -e 's,/etc/quorumpi/pki,/run/card,' -e '{edit}' {CONFIG} > /run/card.toml"
        );
        self.shell(board, &script).unwrap();
        "--config /run/card.toml".into()
    }

    /// Waits until a node is Ready at this address, as `kubectl get nodes -o wide` shows it.
    #[track_caller]
    fn until_ready_at(&self, node: &str, address: &str) {
        let row = || {
            self.try_kubectl(&format!("get node {node} -o wide"))
                .unwrap_or_default()
        };
        let ready = |row: &String| row.contains(" Ready ") && row.contains(&format!(" {address} "));
        until(&format!("{node} to be Ready at {address}"), row, ready);
    }

    /// Does what DHCP does when it has forgotten a board.
    fn lease_anew(&self, board: &str, old: &str, new: &str) {
        let script = format!("ip addr flush dev eth0 && ip addr add {new}/24 dev eth0");
        self.shell(board, &script).unwrap();
        let complaint = format!("eth0 has the address {new}, but board.toml says {old}");
        self.until_logged(board, &complaint);
        let doctor = || self.shell(board, "quorumpi doctor").unwrap_err();
        assert_mentions(&doctor(), &[&complaint, "quorumpi join"]);

        self.shell(board, &format!("sed -i 's/\"{old}\"/\"{new}\"/' {CONFIG}"))
            .unwrap();
        let complaint = format!("node.crt is for {old}, but board.toml says {new}");
        self.until_logged(board, &complaint);
        assert_mentions(&doctor(), &[&complaint]);
    }

    fn fetch(&self, board: &str, pod: &Pod) -> Result<String, String> {
        self.shell(
            board,
            &format!("curl -sf --noproxy '*' -m 2 http://{}:8080/", pod.address),
        )
    }
}

#[test]
fn a_bad_token_is_refused_at_once_with_the_reason() {
    let lab = Lab::up("--control-planes 1 --workers 1");
    let card = lab.second_card("worker1", "");
    let refuses = |token: &str, words: &str| {
        let refusal = lab.join("worker1", token, &card).unwrap_err();
        assert_mentions(&refusal, &[words, "exit status: 1"]);
        assert!(!refusal.contains(&token[7..23]), "{refusal}");
        assert_eq!(
            lab.shell("worker1", "ls /run/card 2>/dev/null; true")
                .unwrap(),
            ""
        );
    };
    let (good, other_role) = (lab.token(""), lab.token("--role control-plane"));
    refuses(&good[..60], "not a join token");
    refuses(
        &format!("{}{}", &good[..24], "0".repeat(64)),
        "the token was not sent",
    );
    refuses(&other_role, "is for a control-plane board");
    refuses(&lab.token("--board worker7"), "is for the board worker7");

    let brief = lab.token("--ttl 1s");
    let list = || run(&mut lab.quorumpi("token list")).unwrap();
    let listed = until("a token to expire", list, |list| list.contains("expired"));
    assert_mentions(&listed, &[&good[..6], "control-plane", "worker7"]);
    refuses(&brief, "expired at");
    run(&mut lab.quorumpi(&format!("token delete {}", &good[..6]))).unwrap();
    refuses(&good, "was deleted");

    let token = lab.token("");
    assert!(!list().contains(&brief[..6]));
    let slow = lab.second_card("worker1", "s/\"fast\"/\"slow\"/");
    let refusal = lab.join("worker1", &token, &slow).unwrap_err();
    assert_mentions(
        &refusal,
        &["cluster.timing is slow on worker1, but fast in the cluster"],
    );

    let card = lab.second_card("worker1", "");
    lab.must("unplug cp1 cable");
    let timed_out = lab.join("worker1", &token, &format!("{card} --timeout 1s"));
    assert_mentions(&timed_out.unwrap_err(), &["could not join in 1s"]);
    lab.must("plug cp1 cable");
    assert_mentions(
        &lab.join("worker1", &token, &card).unwrap(),
        &["has joined"],
    );
    assert_mentions(
        &lab.join("worker1", &token, &card).unwrap(),
        &["already joined"],
    );
    let shown = lab.must("logs cp1") + &listed;
    assert!(
        [good, other_role, token]
            .iter()
            .all(|token| !shown.contains(&token[7..23]))
    );
}

#[test]
fn a_second_board_of_the_same_name_is_refused_until_the_first_is_removed() {
    let lab = Lab::up("--control-planes 1 --workers 2");
    let token = lab.token("");
    let twin = lab.second_card("worker2", "s/\"worker2\"/\"worker1\"/");
    let refusal = lab.join("worker2", &token, &twin).unwrap_err();
    let advice = "kubectl delete node worker1";
    assert_mentions(
        &refusal,
        &["already called worker1", "10.76.0.21", "10.76.0.22", advice],
    );
    let renamed = lab.second_card("worker2", "s/\"worker2\"/\"worker3\"/");
    let refusal = lab.join("worker2", &token, &renamed).unwrap_err();
    assert_mentions(
        &refusal,
        &["10.76.0.22 is the address of the board worker2"],
    );

    // worker1 dies, and worker2's hardware takes its name.
    lab.must("unplug worker1 power");
    let become_worker1 = format!(
        "sed -i 's/^name = \"worker2\"/name = \"worker1\"/' {CONFIG} && rm -r /etc/quorumpi/pki"
    );
    lab.shell("worker2", &become_worker1).unwrap();
    lab.must("unplug worker2 power");
    lab.kubectl("delete node worker1 worker2");
    lab.must("plug worker2 power");
    lab.join("worker2", &token, "").unwrap();
    lab.until_ready_at("worker1", "10.76.0.22");
    lab.must("plug worker1 power");
    lab.until_logged("worker1", "a board has since joined as worker1");
    lab.until_ready_at("worker1", "10.76.0.22");
}

#[test]
fn a_removed_board_stops_its_pods_and_comes_back_only_with_a_token() {
    let lab = Lab::up("--control-planes 1 --workers 1 --timing slow");
    let pod_range = || lab.kubectl("get node worker1 -o jsonpath={.spec.podCIDR}");
    let (before, range, token) = (lab.hello(), pod_range(), lab.token(""));

    // With a blank card and the same hardware, it keeps its Node and runs its pods again.
    lab.must("unplug worker1 power");
    blank(&lab, "worker1");
    lab.must("plug worker1 power");
    lab.join("worker1", &token, "").unwrap();
    for pod in &before {
        until_ok("a container", || lab.container_pid(pod));
    }
    until_ok("the pods' answers", || {
        lab.ready_pods(3)
            .iter()
            .try_for_each(|pod| lab.greeting(pod).map(drop))
    });
    assert_eq!(pod_range(), range);

    lab.kubectl("delete node worker1");
    lab.until_logged("worker1", "the Node worker1 was deleted");
    for pod in &before {
        until(
            "its container to stop",
            || lab.container_pid(pod),
            Result::is_err,
        )
        .unwrap_err();
    }
    lab.until_leds("worker1", &[("fault", "on"), ("pod1", "off")]);
    assert!(lab.try_kubectl("get node worker1").is_err());
    assert_mentions(&lab.join("worker1", &token, "").unwrap(), &["has joined"]);
    lab.until_ready_at("worker1", "10.76.0.21");
    lab.ready_pods(3);
}

/// Empties the keys and disk of a board that has no power.
fn blank(lab: &Lab, board: &str) {
    let card = lab.path(&format!("lab/boards/{board}"));
    fs::remove_dir_all(card.join("etc/pki")).unwrap();
    fs::remove_dir_all(card.join("disk")).unwrap();
    fs::create_dir(card.join("disk")).unwrap();
}

#[test]
fn a_worker_with_a_new_address_names_both_and_joins_again() {
    let lab = Lab::up("--control-planes 1 --workers 1");
    lab.lease_anew("worker1", "10.76.0.21", "10.76.0.99");
    let refusal = lab.shell("worker1", "quorumpi join").unwrap_err();
    assert_mentions(&refusal, &["quorumpi token create"]);
    lab.join("worker1", &lab.token(""), "").unwrap();
    lab.until_ready_at("worker1", "10.76.0.99");
    let pod = &lab.hello()[0];
    until_ok("the route to its pods", || lab.fetch("cp1", pod));
    lab.kubectl(&format!("logs {}", pod.name));
}

#[test]
fn a_member_with_a_new_address_keeps_its_store() {
    for members in [1, 3] {
        let lab = Lab::up(&format!("--control-planes {members} --workers 1"));
        lab.kubectl("create configmap kept");
        lab.lease_anew("cp1", "10.76.0.11", "10.76.0.99");
        assert_mentions(
            &lab.shell("cp1", "quorumpi join").unwrap(),
            &["keeps its store"],
        );
        lab.until_ready_at("cp1", "10.76.0.99");
        let status = lab.healthy();
        assert_eq!(status["members"][0]["address"], "10.76.0.99");
        if members == 3 {
            lab.must("unplug cp2 power");
        }
        until_ok("a write that needs cp1", || {
            lab.try_kubectl("label --overwrite configmap kept a=b")
        });
    }
}

#[test]
fn a_board_waits_for_its_address_and_its_routes_come_back_with_it() {
    let lab = Lab::up("--control-planes 1 --workers 2 --timing upstream");
    let pod = lab
        .hello()
        .into_iter()
        .find(|pod| pod.node == "worker2")
        .unwrap();
    let on_board = |script: &str| lab.shell("worker1", script).unwrap();
    let reaches = || drop(until_ok("worker2's pod", || lab.fetch("worker1", &pod)));
    assert_eq!(on_board("ip route show default"), "");
    reaches();

    lab.must("unplug worker1 cable");
    lab.must("plug worker1 cable");
    reaches();
    assert_eq!(
        on_board("ip link set eth0 down && ip route show proto 113"),
        ""
    );
    on_board("ip link set eth0 up");
    reaches();

    // A network manager takes the address away with the carrier. An agent that starts then waits.
    on_board("ip addr flush dev eth0");
    signal(lab.board("worker1").pids[0], Signal::SIGKILL);
    lab.until_logged("worker1", "waiting for eth0 to get the address 10.76.0.21");
    let pids = lab.board("worker1").pids;
    throughout(Duration::from_secs(8), || {
        assert_eq!(lab.board("worker1").pids, pids)
    });
    on_board("ip addr add 10.76.0.21/24 dev eth0");
    reaches();
}

#[test]
fn a_cluster_made_by_hand_keeps_its_worker_when_its_founder_is_unplugged() {
    let lab = Lab::up("--control-planes 3 --workers 1");
    let boards = ["cp1", "cp2", "cp3", "worker1"];
    for board in boards {
        lab.must(&format!("unplug {board} power"));
        blank(&lab, board);
    }
    // The founder and the worker are never told of the other two.
    for board in ["cp1", "worker1"] {
        let path = lab.path(&format!("lab/boards/{board}/etc/board.toml"));
        let text = fs::read_to_string(&path).unwrap();
        let tables = text
            .split("\n\n")
            .filter(|t| !t.contains("\"cp2\"") && !t.contains("\"cp3\""));
        fs::write(path, Vec::from_iter(tables).join("\n\n")).unwrap();
    }
    for board in boards {
        lab.must(&format!("plug {board} power"));
    }
    let on =
        |board, command: &str| lab.shell(board, &format!("env -u KUBECONFIG quorumpi {command}"));
    assert_eq!(on("cp1", "role").unwrap(), "control-plane\n");
    assert_mentions(
        &on("worker1", "role --is control-plane").unwrap_err(),
        &["status: 1"],
    );
    assert_mentions(
        &on("cp1", "role --config /dev/null").unwrap_err(),
        &["status: 255"],
    );
    assert_mentions(&on("worker1", "init").unwrap_err(), &["is a worker"]);
    assert_mentions(&on("cp1", "init").unwrap(), &["founded"]);
    assert_mentions(&on("cp1", "init").unwrap(), &["already"]);
    assert_mentions(
        &on("cp1", "doctor").unwrap_or_else(|report| report),
        &["ok       the board's certificates"],
    );

    let token = until_ok("the founder's API", || on("cp1", "token create"));
    fs::write(lab.path("lab/boards/worker1/etc/join-token"), token).unwrap();
    on("worker1", "join").unwrap();
    assert!(!lab.path("lab/boards/worker1/etc/join-token").exists());
    lab.until_leds("worker1", &[("quorum", "on")]);
    let agent = lab.board("worker1").pids;
    // The lab's own kubeconfig is the former cluster's.
    let forwarded = lab.kubectl("config view -o jsonpath={.clusters[0].cluster.server}");
    let adopt = |board| {
        let kubeconfig = on(board, &format!("kubeconfig --server {forwarded}")).unwrap();
        fs::write(lab.path("lab/kubeconfig"), kubeconfig).unwrap();
    };
    adopt("cp1");
    let token = on("cp1", "token create --role control-plane").unwrap();
    let slow = lab.board("cp2").pids[0];
    signal(slow, Signal::SIGSTOP);
    lab.join("cp2", &token, "").unwrap();
    lab.until_condition(&["store"], "Progressing=True", "cp2 is catching up");
    signal(slow, Signal::SIGCONT);
    lab.join("cp3", &token, "").unwrap();
    let voters = || {
        let status = on("cp3", "status --json").unwrap_or_default();
        status.matches("\"voter\": true").count()
    };
    until("three voters", voters, |voters| *voters == 3);
    lab.until_condition(&["store"], "Progressing=False", "");

    adopt("cp2");
    lab.must("unplug cp1 power");
    until_ok("a write", || {
        lab.try_kubectl(&format!("apply -f {}", HELLO))
    });
    assert!(lab.ready_pods(3).iter().all(|pod| pod.node == "worker1"));
    assert_eq!(lab.board("worker1").pids, agent);
}
