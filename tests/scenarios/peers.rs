//! The clients that people bring, unchanged: `make test-peers` fetches them, and names their folder
//! in `PEERS_BIN`.

use std::{env, fs, path::PathBuf, process::Command};

use crate::harness::{HELLO, Lab, assert_mentions, run, until};

pub fn peer(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("PEERS_BIN").expect("run these tests with `make test-peers`"))
        .join(name)
}

impl Lab {
    /// `line` is a client's name and its arguments. It runs in the test's own folder.
    fn try_drive(&self, line: &str) -> Result<String, String> {
        let mut words = line.split_whitespace();
        run(self
            .command(peer(words.next().unwrap()))
            .args(words)
            .current_dir(self.path("")))
    }

    #[track_caller]
    fn drive(&self, line: &str, parts: &[&str]) -> String {
        let text = self
            .try_drive(line)
            .unwrap_or_else(|error| panic!("{line}: {error}"));
        assert_mentions(&text, parts);
        text
    }
}

#[test]
#[ignore = "needs the clients; run `make test-peers`"]
fn helm_installs_upgrades_rolls_back_and_uninstalls_its_own_chart() {
    let lab = Lab::up("--control-planes 1 --workers 1");
    let values = "--wait --timeout 90s --set image.repository=quorumpi/hello,service.port=8080,ingress.enabled=true";
    let serves = |version: &str| {
        let image =
            lab.kubectl("get deployment web-chart -o jsonpath={..image},{.status.updatedReplicas}");
        assert_eq!(image, format!("quorumpi/hello:{version},1"));
        assert_mentions(
            &lab.greeting(&lab.ready_pods(1)[0]).unwrap(),
            &[&format!("hello {version}")],
        );
    };
    lab.drive("helm create chart", &[]);
    lab.drive(
        &format!("helm install web chart {values},image.tag=v1"),
        &["STATUS: deployed"],
    );
    serves("v1");
    assert_mentions(
        &lab.kubectl("get deployment web-chart -o jsonpath={.metadata.managedFields[0]}"),
        &["helm", "Apply"],
    );
    lab.drive(
        &format!("helm upgrade web chart {values},image.tag=v2"),
        &["REVISION: 2"],
    );
    serves("v2");
    lab.drive("helm rollback web 1 --wait --timeout 90s", &["success"]);
    serves("v1");
    lab.drive("helm uninstall web --wait --timeout 90s", &["uninstalled"]);
    assert_eq!(lab.kubectl("get deployments,ingresses,secrets -o name"), "");
    lab.ready_pods(0);
}

#[test]
#[ignore = "needs the clients; run `make test-peers`"]
fn oc_k9s_and_python_work_as_they_do_anywhere() {
    let lab = Lab::up("--control-planes 1 --workers 2");
    oc_as_an_administrator(&lab);
    k9s(&lab);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/peers/client.py");
    let seen = run(lab.command(peer("python")).arg(script).env("NO_PROXY", "*")).unwrap();
    assert_mentions(
        &seen,
        &[
            "page default kube-node-lease\n",
            "pod hello-",
            "node worker1",
            "ADDED seen\nMODIFIED seen\nDELETED seen",
        ],
    );
    oc_as_a_student(&lab);
}

fn oc_as_an_administrator(lab: &Lab) {
    lab.drive("oc whoami", &["admin"]);
    lab.until_all_is_well();
    lab.drive("oc get clusteroperators", &["AVAILABLE", "kube-apiserver"]);
    lab.drive("oc get clusterversion", &["Cluster version is 0.1.0"]);
    lab.drive("oc adm upgrade", &["Cluster version is 0.1.0"]);
    lab.drive(
        "oc new-project shop --display-name=Shop",
        &["Now using project \"shop\""],
    );
    lab.drive("oc projects", &["* shop - Shop", "kube-system"]);
    lab.drive(
        &format!("oc apply -f {HELLO}"),
        &["deployment.apps/hello created"],
    );
    lab.drive(
        "oc rollout status deployment/hello --timeout=90s",
        &["successfully"],
    );
    lab.drive(
        "oc expose service hello",
        &["route.route.openshift.io/hello exposed"],
    );
    lab.drive(
        "oc get all",
        &[
            "pod/hello-",
            "service/hello",
            "route.route.openshift.io/hello",
        ],
    );
    lab.drive(
        "oc status",
        &["In project Shop (shop)", "svc/hello", "deployment/hello"],
    );
    lab.drive("oc rollout restart deployment/hello", &["restarted"]);
    lab.drive(
        "oc rollout status deployment/hello --timeout=90s",
        &["successfully"],
    );
    lab.drive("oc rollout history deployment/hello", &["REVISION", "2"]);
    lab.drive("oc adm cordon worker1", &["cordoned"]);
    lab.drive("oc adm drain worker1 --timeout=90s", &["drained"]);
    lab.drive("oc adm top nodes", &["CPU", "worker2"]);
    until(
        "readings",
        || lab.try_drive("oc adm top pods"),
        |text| text.as_ref().is_ok_and(|text| text.contains("hello-")),
    )
    .unwrap();
    lab.drive("oc project default", &["Now using project \"default\""]);
    lab.drive("oc get projects", &["DISPLAY NAME", "Shop"]);
}

fn oc_as_a_student(lab: &Lab) {
    let given = lab.must_run("student add team1");
    let value = |field: &str| {
        given
            .lines()
            .find_map(|line| line.trim().strip_prefix(field))
            .unwrap()
            .trim_matches('"')
    };
    fs::write(
        lab.path("ca.crt"),
        lab.kubectl(r"get configmap kube-root-ca.crt -o jsonpath={.data.ca\.crt}"),
    )
    .unwrap();
    let oc = "oc --kubeconfig student.yaml";
    let login = format!(
        "{oc} login {} --certificate-authority ca.crt --token",
        value("server: ")
    );
    assert_mentions(
        &lab.try_drive(&format!("{login} nonsense")).unwrap_err(),
        &["token"],
    );
    lab.drive(
        &format!("{login} {}", value("token: ")),
        &["Logged into", "Using project \"team1\""],
    );
    lab.drive(&format!("{oc} whoami"), &["team1"]);
    lab.drive(&format!("{oc} status"), &["In project team1"]);
    lab.drive(&format!("{oc} get all"), &[]);
    for refused in ["project shop", "new-project mine"] {
        assert!(
            lab.try_drive(&format!("{oc} {refused}")).is_err(),
            "{refused}"
        );
    }
}

/// A tmux server of the test's own, which ends with the test.
struct Terminal<'a>(&'a Lab);

impl Terminal<'_> {
    fn tmux(&self, words: &[&str]) -> Command {
        let mut command = self.0.command("tmux");
        command.arg("-S").arg(self.0.path("tmux")).args(words);
        command
    }

    #[track_caller]
    fn until_it_shows(&self, parts: &[&str]) {
        let screen = || run(&mut self.tmux(&["capture-pane", "-p"])).unwrap();
        until(&format!("{parts:?}"), screen, |screen| {
            parts.iter().all(|part| screen.contains(part))
        });
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        drop(run(&mut self.tmux(&["kill-server"])));
    }
}

fn k9s(lab: &Lab) {
    lab.kubectl(
        "run talker --image=busybox -- sh -c echo${IFS}$((6*7))-spoken;exec${IFS}sleep${IFS}600",
    );
    lab.ready_pods(1);
    // Otherwise it would ask its makers' site for a newer version.
    fs::create_dir_all(lab.path(".config/k9s")).unwrap();
    fs::write(
        lab.path(".config/k9s/config.yaml"),
        "k9s:\n  skipLatestRevCheck: true\n",
    )
    .unwrap();
    let terminal = Terminal(lab);
    let mut start = terminal.tmux(&["new-session", "-d", "-x", "200", "-y", "50"]);
    start
        .arg(peer("k9s"))
        .args([
            "--splashless",
            "--command",
            "pods",
            "--namespace",
            "default",
            "--logFile",
        ])
        .arg(lab.path("k9s.log"));
    run(start.env("K9S_CONFIG_DIR", lab.path(".config/k9s"))).unwrap();
    terminal.until_it_shows(&["talker", "1/1", "Running"]);
    run(&mut terminal.tmux(&["send-keys", "l"])).unwrap();
    terminal.until_it_shows(&["Logs(", "42-spoken"]);
}

#[test]
#[ignore = "needs the clients; run `make test-peers`"]
fn prometheus_scrapes_every_daemon_and_fires_an_alert() {
    crate::operators::monitoring::with_prometheus();
}
