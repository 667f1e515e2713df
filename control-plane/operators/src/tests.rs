//! The rollout's decisions, against boards that obey at once or not at all.

use jiff::Timestamp;
use quorumpi_api::{
    alert::{Alert, Name},
    board::{Failure, Report},
    platform::*,
    release::Release,
};
use serde_json::json;

use crate::{
    preflight::gap,
    repair::cure::{self, Cure},
    rollout,
    seen::{Board, Seen},
};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

struct World {
    seen: Seen,
    spec: ConfigurationSpec,
    status: VersionStatus,
    rounds: u32,
}

fn release(version: &str, digit: &str) -> Release {
    Release {
        version: version.into(),
        image: format!("sha256:{}", digit.repeat(64)),
    }
}

impl World {
    /// Three members, of which cp3 leads, and two workers.
    fn new() -> Self {
        let member =
            |name| json!({"name": name, "address": "", "reachable": true, "silentMillis": 0});
        let account = json!({
            "seenBy": "cp1", "quorum": true, "summary": "", "leader": "cp3", "term": 1, "revision": 1,
            "members": (["cp1", "cp2", "cp3"].map(member)), "leases": [], "nodes": [], "alerts": [],
        });
        let board = |name: &str| Board {
            name: name.into(),
            is_member: name.starts_with("cp"),
            is_ready: true,
            architecture: "arm64".into(),
            report: Some(Report {
                version: "0.1.0".into(),
                timing: "fast".into(),
                ..Report::default()
            }),
        };
        let mut world = Self {
            seen: Seen {
                account: serde_json::from_value(account).unwrap(),
                boards: ["cp1", "cp2", "cp3", "w1", "w2"].map(board).into(),
            },
            spec: ConfigurationSpec::default(),
            status: VersionStatus::default(),
            rounds: 0,
        };
        assert_eq!(world.round(), "");
        world
    }

    /// Decides once, and says what is happening.
    fn round(&mut self) -> String {
        self.rounds += 1;
        let decision = rollout::decide(
            &self.status,
            &self.spec,
            &self.seen,
            &self.rounds.to_string(),
            NOW,
        );
        self.status = decision.status;
        let leader = &mut self.seen.account.view.leader;
        *leader = decision.new_leader.or(leader.take());
        decision.progress.news
    }

    fn board(&mut self, name: &str) -> &mut Board {
        self.seen
            .boards
            .iter_mut()
            .find(|it| it.name == name)
            .unwrap()
    }

    /// Goes on until nothing happens, and gives the boards that had turns. It fails on `bad`.
    fn run(&mut self, bad: &str) -> String {
        let mut order = Vec::new();
        while !matches!(self.round().split(' ').next(), Some("" | "waiting")) {
            let Some(Turn {
                id, board, setup, ..
            }) = self.status.turn.clone()
            else {
                continue;
            };
            assert_ne!(self.seen.account.view.leader.as_ref(), Some(&board));
            let report = self.board(&board).report.as_mut().unwrap();
            if board == bad {
                report.failure = Some(Failure {
                    turn: id,
                    setup,
                    why: "it crashed".into(),
                });
            } else {
                report.version = setup.release_or_package().version;
                report.timing = setup.timing.clone().unwrap_or("fast".into());
                report.setup = setup;
            }
            order.push(board);
            assert!(order.len() < 20, "{order:?}");
        }
        order.join(" ")
    }

    fn history(&self) -> String {
        let updates = self.status.history.iter();
        Vec::from_iter(updates.map(|it| format!("{} {}", it.release.version, it.state))).join(", ")
    }

    fn take_down(&mut self, member: &str) {
        self.seen.account.firing = vec![Alert::new(Name::MemberDown, member, "")];
    }
}

#[test]
fn a_failure_on_a_later_board_takes_the_earlier_ones_back() {
    let mut world = World::new();
    rollout::begin(&mut world.status, release("0.2.0", "a"), NOW);
    assert_eq!(world.run("w1"), "cp1 cp2 cp3 w1 cp1 cp2 cp3");
    assert_eq!(
        world.history(),
        "0.1.0 Completed, 0.2.0 Partial, 0.1.0 Completed"
    );
    let failing = world.status.conditions.when(FAILING, true).unwrap();
    assert!(failing.message.starts_with("0.2.0 failed on w1"));
    assert_eq!(world.status.previous(), None);
}

#[test]
fn a_way_back_that_fails_too_is_given_up() {
    let mut world = World::new();
    rollout::begin(&mut world.status, release("0.2.0", "a"), NOW);
    world.round();
    let turn = world.status.turn.clone().unwrap();
    let report = world.board("cp1").report.as_mut().unwrap();
    (report.setup, report.version) = (turn.setup, "0.2.0".into());
    let origin = world.status.previous().unwrap().clone();
    rollout::begin(&mut world.status, origin.clone(), NOW);
    assert_eq!(world.run("cp1"), "cp1");
    assert_eq!(world.status.under_way(), None);
    assert_eq!(world.status.previous(), Some(&origin));
}

#[test]
fn no_member_gets_a_turn_while_another_is_down_or_has_one() {
    let mut world = World::new();
    rollout::begin(&mut world.status, release("0.2.0", "a"), NOW);
    world.take_down("cp2");
    assert_eq!(world.round(), "waiting for member cp2 to be in touch");
    world.seen.account.firing.clear();
    assert_eq!(world.round(), "updating cp1");
    let turn = world.status.turn.clone();
    world.take_down("cp1");
    world.board("cp1").is_ready = false;
    world.round();
    assert_eq!(world.status.turn, turn);
}

#[test]
fn settings_pass_a_dead_worker_by_and_are_not_tried_again_once_they_fail() {
    let mut world = World::new();
    world.board("w1").is_ready = false;
    world.spec.timing = Some("slow".into());
    assert_eq!(world.run(""), "cp1 cp2 cp3 w2");
    assert_eq!(world.round(), "waiting for node w1 to be ready");
    world.board("w1").is_ready = true;
    world.spec.timing = Some("upstream".into());
    assert_eq!(world.run("cp2"), "cp1 cp2");
    world.spec.timing = None;
    assert_eq!(world.run(""), "cp1 cp2 cp3 w2");
    assert_eq!(world.history(), "0.1.0 Completed");
}

#[test]
fn the_history_is_bounded_and_keeps_the_way_back() {
    let mut world = World::new();
    for _ in 0..2 * MAX_HISTORY {
        rollout::begin(&mut world.status, release("0.2.0", "a"), NOW);
    }
    assert_eq!(world.status.history.len(), MAX_HISTORY);
    assert_eq!(world.status.previous().unwrap().version, "0.1.0");
}

#[test]
fn only_neighbouring_versions_follow_each_other() {
    for next in ["1.4.2+abc", "1.4.9", "1.5.3", "2.0.1"] {
        assert_eq!(gap("1.4.2+xyz", next), None);
    }
    for next in [
        "1.4.1",
        "1.4.2-rc.1",
        "0.9.0",
        "1.6.0",
        "2.1.0",
        "3.0.0",
        "new",
    ] {
        assert!(gap("1.4.2", next).is_some(), "{next}");
    }
}

#[test]
fn a_role_gets_its_rules_back_and_keeps_an_administrators() {
    let role = |rules| json!({"metadata": {"name": "r"}, "rules": rules});
    let cure = |found| cure::of(&role(json!([1, 2])), Some(found), false);
    assert_eq!(cure(role(json!([2, 3, 1]))), Cure::None);
    assert_eq!(
        cure(role(json!([3, 2]))),
        Cure::Update(role(json!([3, 2, 1])))
    );
    let mut own = role(json!([]));
    own["metadata"]["annotations"] =
        json!({"rbac.authorization.kubernetes.io/autoupdate": "false"});
    assert_eq!(cure(own), Cure::Leave);
}
