//! Alerts about members that are absent, or whose clocks are wrong.

use quorumpi_api::alert::{Alert, Name};
use quorumpi_store::{Absence, MemberStatus, Status};

use crate::Server;

/// A clock that is further than this from cluster time earns an alert.
const MAX_SKEW_SECONDS: u64 = 300;

pub fn down(server: &Server, status: &Status) -> Vec<Alert> {
    let down = |member: &MemberStatus| {
        let (name, is_own) = (&member.name, member.name == status.name);
        let is_refusing = !member.serving && status.no_quorum.is_none() && status.failure.is_none();
        let message = match server.store.health(name).and_then(|it| it.fault) {
            Some(fault) if !is_own => format!("member {name} has stopped: {fault}"),
            _ if !member.reachable && !is_own => absence(member),
            _ if member.reachable && is_refusing => {
                format!("member {name} is in touch but takes no requests; its log says why")
            }
            _ => return None,
        };
        Some(Alert::new(Name::MemberDown, name, message))
    };
    status.members.iter().filter_map(down).collect()
}

pub fn skewed(status: &Status) -> impl Iterator<Item = Alert> {
    let members = status.members.iter();
    members.filter_map(|it| Some(Alert::new(Name::ClockSkew, &it.name, skew(it)?)))
}

fn absence(member: &MemberStatus) -> String {
    let (name, address) = (&member.name, member.address.ip());
    match member.absence {
        None => format!(
            "member {name} has been silent for {}s; check its cable and power",
            member.silent_for.as_secs()
        ),
        Some(Absence::NeverArrived) => {
            format!("member {name} is expected at {address} but has never come; start its board")
        }
        Some(Absence::Blank) => format!(
            "member {name} has lost its store; it is taken in again when a majority of the other \
             members is there"
        ),
        Some(Absence::OtherCluster) => format!(
            "member {name} holds another cluster's history, so the two refuse each other; choose \
             the history to keep, and reflash the boards that hold the other"
        ),
        Some(Absence::CallsFrom(actual)) => format!(
            "member {name} calls from {actual} but does not answer at {address}; give its board \
             that address again, or put {actual} in its board.toml and join it again"
        ),
    }
}

fn skew(member: &MemberStatus) -> Option<String> {
    let ahead = member.clock_ahead_seconds?;
    let seconds = ahead.unsigned_abs();
    let (count, unit) = [
        (86_400 * 365, "years"),
        (86_400, "days"),
        (3600, "hours"),
        (60, "minutes"),
    ]
    .into_iter()
    .map(|(length, unit)| (seconds.saturating_add(length / 2) / length, unit))
    .find(|(count, _)| *count > 2)
    .filter(|_| seconds > MAX_SKEW_SECONDS)?;
    Some(format!(
        "member {}'s clock is {count} {unit} {} cluster time; set it with `date -s`, or give the \
         boards a time server",
        member.name,
        if ahead > 0 { "ahead of" } else { "behind" },
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alert_says_how_far_a_clock_is_from_cluster_time() {
        let alert = |seconds| {
            skew(&MemberStatus {
                name: "cp2".into(),
                id: 2,
                voter: true,
                address: ([10, 0, 0, 2], 2380).into(),
                reachable: true,
                serving: true,
                silent_for: std::time::Duration::ZERO,
                absence: None,
                clock_ahead_seconds: Some(seconds),
            })
        };
        assert_eq!(alert(-300), None);
        for (seconds, words) in [
            (420, "7 minutes ahead of"),
            (365 * 86_400 - 1, "365 days ahead of"),
            (-1_798_000_000, "57 years behind"),
        ] {
            let (alert, start) = (
                alert(seconds).unwrap(),
                format!("member cp2's clock is {words}"),
            );
            assert!(alert.starts_with(&start), "{alert}");
        }
    }
}
