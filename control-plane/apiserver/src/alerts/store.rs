//! Alerts about the store's disks, its size, its backups, and members whose states differ.

use std::time::Duration;

use quorumpi_api::alert::{Alert, Name};
use quorumpi_store::{Health, QUOTA_BYTES, Status};

use crate::{Server, operations::schedule};

/// A disk whose sync takes longer than this earns an alert.
const SLOW_SYNC: Duration = Duration::from_secs(2);
/// The share of the quota, in percent, from which there is an alert.
const NEARLY_FULL: usize = 90;

pub fn all(server: &Server, status: &Status) -> Vec<Alert> {
    let state = server.store.local();
    let (mut alerts, mut differing) = (Vec::new(), Vec::new());
    for member in status.members.iter().filter(|member| member.reachable) {
        let (name, health) = (&member.name, server.store.health(&member.name));
        let Health {
            sync_time,
            differs_at,
            ..
        } = health.unwrap_or_default();
        if sync_time > SLOW_SYNC {
            let seconds = sync_time.as_secs_f32();
            let message = format!(
                "member {name}'s disk is slow: a sync takes {seconds:.1} s; replace its card"
            );
            alerts.push(Alert::new(Name::SlowDisk, name, message));
        }
        if let Some(failure) = schedule::failure(&state, name) {
            let message = format!("{name} could not save its scheduled backup: {failure}");
            alerts.push(Alert::new(Name::BackupOverdue, name, message));
        }
        differing.extend(differs_at.map(|revision| (name.as_str(), revision)));
    }
    let divergence = divergence(&status.name, status.reachable(), &differing);
    alerts.extend(divergence.map(|message| Alert::new(Name::MembersDiffer, "", message)));
    if state.bytes() >= QUOTA_BYTES / 100 * NEARLY_FULL {
        let message = format!(
            "the store holds {} of its {} MiB, and takes no new objects once it is full; delete some",
            state.bytes() >> 20,
            QUOTA_BYTES >> 20
        );
        alerts.push(Alert::new(Name::QuotaNearlyFull, "", message));
    }
    alerts
}

/// `differing` are those whose state is not that of `own`, among so many members in touch.
fn divergence(own: &str, in_touch: usize, differing: &[(&str, u64)]) -> Option<String> {
    let revision = differing.iter().map(|(_, revision)| revision).max()?;
    let others = Vec::from_iter(differing.iter().map(|(name, _)| *name)).join(" and ");
    let cure = match (differing.len() * 2).cmp(&in_touch) {
        std::cmp::Ordering::Less => format!("reflash {others}"),
        std::cmp::Ordering::Greater => format!("reflash {own}"),
        std::cmp::Ordering::Equal => {
            "save a backup from each side, and restore the right one".into()
        }
    };
    Some(format!(
        "the state of {own} differs from that of {others} at revision {revision}; {cure}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_minority_is_the_one_to_reflash() {
        assert_eq!(divergence("cp1", 3, &[]), None);
        for (in_touch, differing, cure) in [
            (3, &[("cp2", 7)][..], "reflash cp2"),
            (3, &[("cp2", 7), ("cp3", 7)], "reflash cp1"),
            (2, &[("cp2", 7)], "restore the right one"),
        ] {
            let alert = divergence("cp1", in_touch, differing).unwrap();
            assert!(alert.ends_with(cure), "{alert}");
        }
    }
}
