//! Telling the firmware, and the chronicle, what this member knows.

use std::time::Instant;

use quorumpi_api::{
    clock::Uptime,
    signal::{Leadership, Quorum, REPEAT, Report, Sender},
};
use quorumpi_store::{Status, Store, Timers};

use crate::chronicler::Chronicler;

/// Works the report out at every tick. A leader sends it whenever its deadline has moved on.
pub(crate) async fn run(
    firmware: &Sender,
    store: &Store,
    timers: Timers,
    active: impl Fn() -> bool,
) {
    let mut sent: Option<(_, Instant)> = None;
    let mut chronicler = Chronicler::default();
    loop {
        let status = store.status();
        chronicler.observe(&status);
        let active = active();
        let gist = (status.leading_until, report(&status, None, active));
        if sent
            .as_ref()
            .is_none_or(|(last, when)| *last != gist || when.elapsed() >= REPEAT)
        {
            firmware.send(report(&status, status.leading_until, active));
            sent = Some((gist, Instant::now()));
        }
        timers.next_tick().await;
    }
}

fn report(status: &Status, leading_until: Option<Instant>, active: bool) -> Report {
    let leadership = match leading_until {
        // The clocks are read in this order so that a pause between them shortens the deadline.
        Some(until) => Leadership::Leading {
            until: Uptime::now() + (until - Instant::now()),
        },
        None if status.campaigning => Leadership::Campaigning,
        None => Leadership::Following,
    };
    let quorum = if !status.has_majority() {
        Quorum::Lost
    } else if status.reachable() == status.members.len() {
        Quorum::Full
    } else {
        Quorum::Degraded
    };
    Report::ControlPlane {
        leadership,
        quorum,
        active,
        disk_failed: status.failure.is_some(),
    }
}
