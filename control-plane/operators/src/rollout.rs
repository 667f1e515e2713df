//! Takes a release, or else the cluster's settings, to one board at a time.
//!
//! The ClusterVersion's `turn` names the one board that may restart. That board's agent tries the new
//! setup, and its report then says that it runs it, or that it went back. Only that ends a member's
//! turn: while its power is out the turn stays its own, and nothing else happens.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use quorumpi_api::{
    alert::{Name, tame},
    board::Report,
    platform::*,
    release::Release,
    setup::Setup,
};

use crate::seen::{Board, Seen, common};

/// How far things have got.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// What is being taken to the boards, such as "version 0.2.0".
    pub change: Option<String>,
    /// The boards that have yet to take it, in order.
    pub pending: Vec<String>,
    /// The one that is taking it.
    pub turn: Option<String>,
    /// What is happening, or being waited for.
    pub news: String,
    /// Whether the turn is for the settings, and not for a release.
    pub is_setting: bool,
    /// The boards that have yet to take the settings.
    pub unconfigured: Vec<String>,
    /// Why one of them could not.
    pub misconfigured: Option<String>,
}

/// What should be done now.
#[derive(Debug)]
pub struct Decision {
    pub status: VersionStatus,
    pub progress: Progress,
    /// A member that must be made the leader before the next turn.
    pub new_leader: Option<String>,
}

/// `id` must differ from that of every earlier turn.
pub fn decide(
    old: &VersionStatus,
    spec: &ConfigurationSpec,
    seen: &Seen,
    id: &str,
    now: Timestamp,
) -> Decision {
    let mut status = old.clone();
    end_turn(&mut status, seen, now);
    keep_history(&mut status, seen, now);

    let target = status.under_way().map(|update| update.release.clone());
    let is_trying = |it: &Report| it.on_trial && target.is_none();
    let unconfigured = seen
        .reports()
        .filter(|(_, it)| lacks_settings(it, spec) || is_trying(it));
    let mut progress = Progress {
        unconfigured: unconfigured.map(|(it, _)| it.name.clone()).collect(),
        misconfigured: misconfigured(seen, spec),
        ..Progress::default()
    };
    if let Some(target) = &target {
        progress.change = Some(format!("version {}", target.version));
        progress.pending = Vec::from_iter(pending(seen, target).map(|it| it.name.clone()));
    } else if progress.misconfigured.is_none() && !progress.unconfigured.is_empty() {
        progress.change = Some("the new settings".into());
        progress.pending.clone_from(&progress.unconfigured);
    }

    let mut new_leader = None;
    if status.turn.is_none() {
        let is_forward = target.is_some() && target.as_ref() != status.last_completed();
        match next(seen, &progress.pending, is_forward) {
            None => {}
            Some(Err(awaited)) => progress.news = format!("waiting for {awaited}"),
            Some(Ok((board, report))) => match successor(seen, board) {
                Some(member) => {
                    progress.news = format!("handing leadership from {} to {member}", board.name);
                    new_leader = Some(member);
                }
                None => {
                    status.turn = Some(Turn {
                        id: id.into(),
                        board: board.name.clone(),
                        setup: setup_for(report, target.as_ref(), spec),
                        trial_seconds: spec.trial_seconds.unwrap_or(DEFAULT_TRIAL_SECONDS),
                    });
                }
            },
        }
    }
    if let Some(Turn { board, .. }) = &status.turn {
        progress.news = format!("updating {board}");
        progress.turn = Some(board.clone());
        progress.is_setting = target.is_none();
    }
    describe(&mut status, &progress, seen, now);
    Decision {
        status,
        progress,
        new_leader,
    }
}

/// Begins a move to `release`, and gives up any that is under way.
pub fn begin(status: &mut VersionStatus, release: Release, now: Timestamp) {
    give_up(status, now);
    status.desired = release.clone();
    let update = Update {
        release,
        state: PARTIAL.into(),
        started_time: Some(Time(now)),
        completion_time: None,
    };
    status.history.insert(0, update);
    // Without its last completed update, a cluster would not know where to go back to.
    if status.history.len() > MAX_HISTORY {
        let needed = status.history.iter().position(|it| it.state == COMPLETED);
        status
            .history
            .remove(MAX_HISTORY - usize::from(needed == Some(MAX_HISTORY)));
    }
}

fn give_up(status: &mut VersionStatus, now: Timestamp) {
    if let Some(latest) = status.history.first_mut() {
        latest.completion_time.get_or_insert(Time(now));
    }
}

fn pending<'a>(seen: &'a Seen, target: &Release) -> impl Iterator<Item = &'a Board> {
    let is_trying = |board: &Board| board.report.as_ref().is_some_and(|it| it.on_trial);
    seen.boards
        .iter()
        .filter(move |it| it.runs_other_than(target) || is_trying(it))
}

fn end_turn(status: &mut VersionStatus, seen: &Seen, now: Timestamp) {
    let Some(turn) = status.turn.take() else {
        return;
    };
    let Some((board, report)) = seen.reports().find(|(it, _)| it.name == turn.board) else {
        return;
    };
    let failure = report.failure.as_ref().filter(|it| it.turn == turn.id);
    if report.on_trial || (failure.is_none() && report.setup != turn.setup) {
        // A worker that has gone is no danger to the quorum, so others need not wait for it.
        status.turn = (board.is_member || board.is_ready).then_some(turn);
        return;
    }
    let target = status.under_way().map(|update| update.release.clone());
    let tried = turn.setup.release_or_package();
    if let Some((failure, target)) = failure.zip(target.filter(|it| it.image == tried.image)) {
        let (version, why) = (&target.version, tame(&failure.why));
        let message = format!(
            "{version} failed on {}, which went back by itself: {why}",
            board.name
        );
        status
            .conditions
            .set(FAILING, true, ("BoardFailed", &message), now);
        match status
            .last_completed()
            .filter(|origin| **origin != target)
            .cloned()
        {
            Some(origin) => begin(status, origin, now),
            None => give_up(status, now),
        }
    }
}

/// Completes the update under way, or notes a version that came by way of packages.
fn keep_history(status: &mut VersionStatus, seen: &Seen, now: Timestamp) {
    let release = |report: &Report| Release {
        version: tame(&report.version),
        image: report.setup.release_or_package().image,
    };
    if let Some(update) = status.under_way() {
        if status.turn.is_some() || pending(seen, &update.release).next().is_some() {
            return;
        }
    } else {
        let shared = common(seen.reports().map(|(_, it)| &it.version));
        let is_news = match status.history.first() {
            Some(latest) => shared
                .is_some_and(|it| latest.state != COMPLETED || tame(it) != latest.release.version),
            None => true,
        };
        match seen.reports().next().filter(|_| is_news) {
            Some((_, report)) => begin(status, release(report), now),
            None => return,
        }
    }
    give_up(status, now);
    status.history[0].state = COMPLETED.into();
}

fn lacks_settings(report: &Report, spec: &ConfigurationSpec) -> bool {
    let lacks_timing = match &spec.timing {
        Some(timing) => report.timing != *timing,
        None => report.setup.timing.is_some(),
    };
    let level = spec.log_level.as_deref().unwrap_or(DEFAULT_LOG_LEVEL);
    lacks_timing || report.setup.log_level() != level
}

/// Why a board went back from the settings that are wanted. They are not tried again.
fn misconfigured(seen: &Seen, spec: &ConfigurationSpec) -> Option<String> {
    seen.reports().find_map(|(board, report)| {
        let failure = report.failure.as_ref();
        let failure = failure.filter(|it| it.setup == setup_for(report, None, spec))?;
        let why = format!(
            "the settings failed on {}, which went back: {}",
            board.name,
            tame(&failure.why)
        );
        lacks_settings(report, spec).then_some(why)
    })
}

/// A turn changes the release or the settings, never both, so a failure has one cause.
fn setup_for(report: &Report, target: Option<&Release>, spec: &ConfigurationSpec) -> Setup {
    match target {
        Some(target) => Setup {
            release: target.digest().map(|_| target.clone()),
            ..report.setup.clone()
        },
        None => Setup {
            release: report.setup.release.clone(),
            timing: spec.timing.clone(),
            log_level: spec.log_level.clone(),
        },
    }
}

/// The board whose turn it should be, or the one that must be healthy first.
///
/// An upgrade needs every board healthy. A way back, or a setting, may be the very cure for one that
/// is not, so it needs only that no *other* member is down.
fn next<'a>(
    seen: &'a Seen,
    pending: &[String],
    is_forward: bool,
) -> Option<Result<(&'a Board, &'a Report), String>> {
    let down = Vec::from_iter(seen.alerts(Name::MemberDown).map(|alert| &alert.board));
    let waiting = Vec::from_iter(seen.reports().filter(|(it, _)| pending.contains(&it.name)));
    let sick = waiting
        .iter()
        .find(|(it, _)| it.is_ready && down.contains(&&it.name));
    let in_order = waiting.iter().find(|(it, _)| it.is_member || it.is_ready);
    let &(board, report) = sick.or(in_order).or(waiting.first())?;

    let learners = seen.account.view.members.iter().filter(|it| !it.voter);
    let mut absent = down.into_iter().chain(learners.map(|it| &it.name));
    if let Some(member) = absent.find(|name| is_forward || **name != board.name) {
        return Some(Err(format!("member {member} to be in touch")));
    }
    let mut needed = seen
        .reports()
        .filter(|(it, _)| is_forward || it.name == board.name);
    if let Some((unready, _)) = needed.find(|(it, _)| !it.is_ready) {
        return Some(Err(format!("node {} to be ready", unready.name)));
    }
    let mut others = seen
        .reports()
        .filter(|(it, _)| it.is_ready && it.name != board.name);
    if let Some((busy, _)) = others.find(|(_, report)| report.on_trial) {
        return Some(Err(format!("{} to finish its trial", busy.name)));
    }
    Some(Ok((board, report)))
}

/// Who should lead while `board` restarts, if it leads now.
fn successor(seen: &Seen, board: &Board) -> Option<String> {
    let view = &seen.account.view;
    view.leader
        .as_ref()
        .filter(|leader| **leader == board.name)?;
    let other = view.members.iter().find(|it| it.name != board.name);
    other.map(|member| member.name.clone())
}

fn describe(status: &mut VersionStatus, progress: &Progress, seen: &Seen, now: Timestamp) {
    let Some(current) = status.last_completed().map(|it| it.version.clone()) else {
        return;
    };
    let moving = status.under_way().map(|update| {
        let all = seen.reports().count();
        let (version, done) = (&update.release.version, all - progress.pending.len());
        format!(
            "Working towards {version}: {done} of {all} boards done, {}",
            progress.news
        )
    });
    let mut set = |type_, holds, why: (&str, &str)| status.conditions.set(type_, holds, why, now);
    set(
        AVAILABLE,
        true,
        ("AsExpected", &format!("Done applying {current}")),
    );
    match moving {
        Some(news) => set(PROGRESSING, true, ("RollingOut", &news)),
        None => set(
            PROGRESSING,
            false,
            ("AsExpected", &format!("Cluster version is {current}")),
        ),
    }
    let alerts = seen.account.firing.iter();
    let mut alerts = alerts.filter(|it| progress.turn.as_ref() != Some(&it.board));
    match alerts.find(|it| it.name.stops_upgrades()) {
        Some(alert) => set(
            UPGRADEABLE,
            false,
            (
                &alert.name.to_string(),
                "`quorumpi status` has an alert that stops upgrades",
            ),
        ),
        None => set(UPGRADEABLE, true, ("AsExpected", "")),
    }
    if status.conditions.get(FAILING).is_none() {
        status
            .conditions
            .set(FAILING, false, ("AsExpected", ""), now);
    }
}
