//! Rolling upgrades: under load, with plugs pulled, and with bundles that are wrong.

mod bundle;
mod load;

use std::{env, fs, time::Duration};

use serde_json::Value;

use crate::harness::{Lab, assert_mentions, dist, run, throughout, until, until_ok};

const NEXT: &str = "0.1.1";
const SOURCE: &str = env!("CARGO_PKG_VERSION");

impl Lab {
    /// The ClusterVersion's status, or null while no member answers.
    pub fn version(&self) -> Value {
        let json =
            self.try_kubectl("get --raw /apis/config.openshift.io/v1/clusterversions/version");
        serde_json::from_str::<Value>(&json.unwrap_or_default()).unwrap_or_default()["status"]
            .take()
    }

    /// The boards that have been told to take `what`, in order.
    pub fn turns(&self, what: &str) -> Vec<String> {
        let events = self
            .kubectl("get events --field-selector reason=UpdatingBoard -o custom-columns=:message");
        let boards = events
            .lines()
            .filter_map(|line| line.strip_suffix(&format!(" is told to take {what}")));
        boards.map(String::from).collect()
    }

    /// Checks that every daemon is a process of `version`.
    fn assert_runs(&self, version: &str) {
        let wanted = format!("quorumpi_build_info{{version=\"{version}\"}} 1");
        for board in self.boards() {
            let agent = format!("/api/v1/nodes/{}/proxy/metrics", board.name);
            let mut pages = vec![format!("{agent}/firmware"), agent];
            pages.extend(
                (board.role == "control-plane")
                    .then(|| format!("/metrics {}", self.via(&board.name))),
            );
            for page in pages {
                assert_mentions(&self.kubectl(&format!("get --raw {page}")), &[&wanted]);
            }
            for pid in board.pids {
                let program = fs::read_link(format!("/proc/{pid}/exe")).unwrap();
                assert_eq!(
                    program.starts_with("/var/lib/quorumpi/releases"),
                    version != SOURCE,
                    "{program:?}"
                );
            }
        }
    }

    fn operators_board(&self) -> String {
        let holder =
            "-n kube-system get lease quorumpi-operators -o jsonpath={.spec.holderIdentity}";
        let holder = until_ok("the lease", || self.try_kubectl(holder));
        holder.split('_').next().unwrap().into()
    }

    fn until_turn(&self) -> String {
        let status = until("a turn", || self.version(), |it| it["turn"].is_object());
        status["turn"]["board"].as_str().unwrap().into()
    }

    /// Checks for a while that no other member restarts while `absent` is away.
    fn assert_waits_for(&self, absent: &str) {
        let others =
            || Vec::from_iter(self.members(&[absent]).iter().map(|it| self.board(it).pids));
        let before = others();
        throughout(Duration::from_secs(4), || assert_eq!(others(), before));
        until_ok("a write", || {
            self.try_kubectl("annotate --overwrite namespace default alive=yes")
        });
    }
}

#[test]
fn an_upgrade_under_load_loses_no_write_fails_no_call_and_restarts_no_container() {
    let lab = Lab::up("");
    let bundle = lab.preloaded(NEXT);
    let mut leader = String::new();
    let tally = lab.under_load(20, || {
        leader = lab.healthy()["leader"].as_str().unwrap().into();
        let said = lab.must_run(&format!("upgrade start {bundle}"));
        let handover = format!("hand leadership over from {leader}");
        assert_mentions(
            &said,
            &[&handover, "4 of 5 boards done", "Cluster version is 0.1.1"],
        );
    });
    // `make soak` judges the longest pause, with a release build and an idle machine.
    println!("{tally:?}");
    let order = [
        lab.members(&[&leader]),
        vec![leader, "worker1".into(), "worker2".into()],
    ];
    assert_eq!(lab.turns("version 0.1.1"), order.concat());
    lab.assert_runs(NEXT);
    assert_eq!(
        lab.kubectl("get co -o jsonpath={..versions[0].version}"),
        [NEXT; 9].join(" ")
    );
    for member in lab.members(&[]) {
        lab.on(
            &member,
            "quorumpi backup verify /var/lib/quorumpi/backups/before-upgrade.backup",
        );
    }
    // That backup saw the upgrade asked for, and must not ask for it again.
    let before = lab.version();
    let backup = lab.path("lab/boards/cp1/disk/backups/before-upgrade.backup");
    lab.must_run(&format!("backup restore {} --yes", backup.display()));
    lab.healthy();
    assert_eq!(lab.version()["history"], before["history"]);
    assert_mentions(
        &lab.run(&format!("upgrade check {bundle}")).unwrap_err(),
        &["runs 0.1.1 already"],
    );
}

#[test]
fn an_upgrade_outlasts_power_cuts_and_can_be_rolled_back() {
    let lab = Lab::up("--workers 0");
    let bundle = lab.preloaded(NEXT);
    lab.healthy();
    lab.must_run(&format!("upgrade start {bundle} --no-wait"));

    let first = lab.until_turn();
    lab.until_logged(&first, "restarting the daemons on trial");
    lab.must(&format!("unplug {first} power"));
    assert!(!lab.releases(&first).join("setup.json").exists());
    lab.assert_waits_for(&first);
    assert_eq!(lab.version()["turn"]["board"], *first);

    // With the director dark too there is no quorum. The first board then returns to a turn that is
    // still its own, and must not take it while the director is away.
    let director = until(
        "another director",
        || lab.operators_board(),
        |it| *it != first,
    );
    lab.must(&format!("unplug {director} power"));
    lab.must(&format!("plug {first} power"));
    until(
        "a new director",
        || lab.operators_board(),
        |it| *it != director,
    );
    lab.until_leds(&first, &[("quorum", "blink")]);
    lab.assert_waits_for(&director);
    lab.must(&format!("plug {director} power"));

    lab.until_alert("", "different versions: 0.1.0 on");
    lab.until_kubectl_says("get co store", &["has yet to take version 0.1.1"]);
    assert_mentions(
        &lab.must_run("upgrade status --wait"),
        &["Cluster version is 0.1.1"],
    );
    lab.healthy();
    lab.must(&format!("unplug {first} power"));
    lab.must(&format!("plug {first} power"));
    lab.until_leds(&first, &[("quorum", "on"), ("fault", "off")]);
    lab.healthy();
    lab.assert_runs(NEXT);

    assert_mentions(
        &lab.must_run("upgrade rollback"),
        &["Cluster version is 0.1.0"],
    );
    lab.healthy();
    lab.assert_runs(SOURCE);
}

#[test]
fn a_bad_bundle_is_refused_or_stops_at_the_first_board() {
    let lab = Lab::up("--workers 1");
    let crashing = lab.compile("return raise(SIGSEGV);");
    wrong_bundles_are_refused(&lab, &crashing);
    let bundle = lab.bundle_of(NEXT, &crashing, |_| ());
    the_cluster_can_refuse(&lab, &bundle);
    assert!(
        lab.boards()
            .iter()
            .all(|it| !lab.releases(&it.name).exists())
    );

    let pids = || Vec::from_iter(lab.boards().into_iter().map(|it| (it.name, it.pids)));
    let stops_at_the_first = |bundle: &str, version: &str, why: &str| {
        let (leader, before) = (lab.healthy()["leader"].clone(), pids());
        let first = lab.members(&[leader.as_str().unwrap()]).remove(0);
        let said = lab.run(&format!("upgrade start {bundle}")).unwrap_err();
        let failure = format!("{version} failed on {first}, which went back by itself");
        assert_mentions(&said, &[&failure, why, "Cluster version is 0.1.0"]);
        assert_mentions(&lab.kubectl("get clusterversion"), &[&failure]);
        let restarted = pids().into_iter().filter(|board| !before.contains(board));
        assert_eq!(Vec::from_iter(restarted.map(|it| it.0)), [first]);
        lab.healthy();
        lab.assert_runs(SOURCE);
    };
    stops_at_the_first(&bundle, NEXT, "crashed");
    assert_mentions(
        &lab.run("upgrade rollback").unwrap_err(),
        &["no upgrade to take back"],
    );

    lab.kubectl(r#"patch clusterconfig cluster --type merge -p {"spec":{"trialSeconds":10}}"#);
    let hanging = lab.bundle_of("0.1.2", &lab.compile("return pause();"), |_| ());
    stops_at_the_first(&hanging, "0.1.2", "had not started");
}

fn wrong_bundles_are_refused(lab: &Lab, program: &[u8]) {
    let refused = |bundle: &str, words: &str| {
        for verb in ["check", "start"] {
            assert_mentions(
                &lab.run(&format!("upgrade {verb} {bundle}")).unwrap_err(),
                &[words],
            );
        }
    };
    let bundle = lab.bundle_of(NEXT, program, |_| ());
    let mut bytes = fs::read(&bundle).unwrap();
    bytes[100_000] ^= 1;
    fs::write(&bundle, &bytes).unwrap();
    refused(&bundle, "quorumpi does not have the manifest's checksum");
    bytes[100_000] ^= 1;
    fs::write(&bundle, &bytes[..bytes.len() / 2]).unwrap();
    refused(&bundle, "is damaged");

    let mut foreign = program.to_vec();
    foreign[18..20].copy_from_slice(&40_u16.to_le_bytes());
    refused(
        &lab.bundle_of(NEXT, &foreign, |_| ()),
        "is for arm, and the manifest says",
    );
    refused(
        &lab.bundle_of(NEXT, &foreign, |it| it.architecture = "arm".into()),
        "the bundle is for arm, and cp",
    );
    refused(
        &lab.bundle_of("0.3.0", program, |_| ()),
        "one minor version at a time",
    );
    let hasty = lab.bundle_of(NEXT, program, |it| {
        let store = it.formats.get_mut("store").unwrap();
        (store.reads_to, store.writes) = (4, 4);
    });
    refused(&hasty, "writes store format 4, which 0.1.0 cannot read");
}

fn the_cluster_can_refuse(lab: &Lab, bundle: &str) {
    let start = format!("upgrade start {bundle}");
    let refused = |words: &str| {
        assert_mentions(
            &lab.run(&start).unwrap_err(),
            &[words, "nothing was changed"],
        )
    };
    let follower = lab.members(&[&lab.leader(&[])]).remove(0);
    lab.must(&format!("unplug {follower} cable"));
    lab.until_alert("", &format!("member {follower} has been silent"));
    refused(&format!("member {follower} has been silent"));
    lab.must(&format!("plug {follower} cable"));

    lab.on(
        "worker1",
        "cd /var/lib/quorumpi && mkdir releases && mount -t tmpfs -o size=8m card releases",
    );
    lab.healthy();
    refused("worker1 has 8 MiB free");
    lab.on(
        "worker1",
        "cd /var/lib/quorumpi && umount releases && rmdir releases",
    );

    lab.kubectl("create poddisruptionbudget short --selector=app=none --min-available=1");
    lab.until_kubectl_says("get pdb short -o jsonpath={.status.desiredHealthy}", &["1"]);
    refused("default/short has 0 healthy pods, and needs 1");
    lab.kubectl("delete poddisruptionbudget short");

    // Neither a role that is all-powerful in every namespace, nor a request that skips the command, will do.
    lab.kubectl("create clusterrolebinding ann --clusterrole=admin --user=ann");
    let wish = format!(
        r#"{{"spec":{{"desiredUpdate":{{"version":"{NEXT}","image":"sha256:{:064}"}}}}}}"#,
        0
    );
    let request = format!("patch clusterversion version --type merge -p {wish}");
    let upload = format!(
        "replace --raw /quorumpi/v1/releases/cp1/{:064}/manifest.json -f {bundle}",
        0
    );
    for words in [&request, &upload] {
        assert_mentions(
            &lab.try_kubectl(&format!("{words} --as ann")).unwrap_err(),
            &["orbidden"],
        );
    }
    lab.kubectl(&request);
    lab.until_kubectl_says("get clusterversion version -o yaml", &["0.1.1 is refused"]);
    assert_eq!(lab.version()["history"].as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "needs an earlier commit's programs; `make soak` builds them"]
fn an_earlier_commit_is_upgraded_to_this_one_and_back_without_pausing_writes_for_a_second() {
    let lab = Lab::with_programs(
        env::var_os("QUORUMPI_EARLIER")
            .expect("run this with `make soak`")
            .into(),
    );
    let (bundle, this) = (lab.path("this.tar"), crate::harness::program("quorumpi"));
    run(lab
        .command(this)
        .args(["upgrade", "pack", "--release", NEXT])
        .arg(&bundle))
    .unwrap();
    lab.must("up");
    let tally = lab.under_load(50, || {
        lab.healthy();
        lab.must_run(&format!("upgrade start {}", bundle.display()));
        lab.assert_runs(NEXT);
        lab.must_run("upgrade rollback");
        lab.assert_runs(SOURCE);
    });
    println!("{tally:?}");
    assert!(tally.longest_pause < Duration::from_secs(1));
}

#[test]
#[ignore = "boots five emulated boards; `make test-boards` runs it"]
fn the_playbook_upgrades_guests_under_systemd() {
    // Five guests that also checksum a bundle leave two cores no room for shorter timers.
    let lab = Lab::emulated("--timing slow");
    lab.kubectl(r#"patch clusterconfig cluster --type merge -p {"spec":{"trialSeconds":600}}"#);
    // The guests run the package of the same build, so the bundle is given a later version.
    let (bundle, programs) = (lab.path("next.tar"), dist().join("arm64"));
    let mut pack = lab.command("qemu-aarch64-static");
    run(pack
        .arg(programs.join("quorumpi"))
        .args(["upgrade", "pack", "--release", NEXT])
        .arg(&bundle))
    .unwrap();
    let tally = lab.under_load(1, || {
        lab.healthy();
        let said =
            crate::playbooks::play(&lab, &format!("upgrade.yml -e file={}", bundle.display()));
        assert_mentions(
            &said.unwrap_or_else(|error| panic!("{error}")),
            &["Cluster version is 0.1.1"],
        );
    });
    println!(
        "{} writes, {} calls, longest pause {:?}",
        tally.writes, tally.calls, tally.longest_pause
    );
    lab.assert_runs(NEXT);
}
