use super::*;
use crate::{
    Config,
    roster::tests::{founders, node},
};

const MS: Duration = Duration::from_millis(1);

/// Member 1 of three.
fn contacts(now: Instant) -> Contacts {
    among(founders(3), now)
}

fn among(roster: Roster, now: Instant) -> Contacts {
    Contacts::new(1, roster, Config::single("unused".as_ref()).timers, now)
}

fn pong(id: MemberId, follows: MemberId) -> Pong {
    Pong {
        term: 5,
        follows: Some(follows),
        leading: id == follows,
        led: true,
        applied: 0,
        serving: true,
        warm: true,
        ..Pong::default()
    }
}

#[test]
fn a_dead_leader_is_given_up_sooner_than_a_slow_one() {
    let start = Instant::now();
    let mut contacts = contacts(start);
    contacts.heard(2, pong(2, 2), start, start);
    assert_eq!(contacts.live_leader(5, start + MS * 1900), Some((2, 5)));
    assert_eq!(contacts.live_leader(5, start + MS * 2100), None);
    contacts.found_dead(2, start);
    assert_eq!(contacts.live_leader(5, start + MS * 100), Some((2, 5)));
    assert_eq!(contacts.live_leader(5, start + MS * 200), None);
}

#[test]
fn a_leader_of_an_earlier_term_is_not_followed() {
    let now = Instant::now();
    let mut contacts = contacts(now);
    contacts.heard(2, pong(2, 2), now, now);
    assert_eq!(contacts.live_leader(6, now), None);
}

#[test]
fn a_confirmation_dates_from_when_a_follower_was_asked() {
    let asked = Instant::now();
    let now = asked + MS * 500;
    let mut contacts = contacts(asked);
    contacts.heard(3, pong(3, 2), now, now);
    assert_eq!(contacts.confirmed_at(5, now), None);
    contacts.heard(2, pong(2, 1), asked, now);
    assert_eq!(contacts.confirmed_at(5, now), Some(asked));
}

#[test]
fn a_leader_is_confirmed_by_the_voters_of_the_present_roster_only() {
    let now = Instant::now();
    let mut contacts = among(founders(2).with_node(3, node(3)), now);
    contacts.heard(3, pong(3, 1), now, now);
    assert_eq!(contacts.confirmed_at(5, now), None, "by a learner");
    contacts.follow(founders(3), now);
    assert_eq!(contacts.confirmed_at(5, now), Some(now));
    contacts.follow(founders(2), now);
    assert_eq!(contacts.confirmed_at(5, now), None, "by a former member");
}

#[test]
fn silent_learners_cost_no_quorum_and_either_half_of_a_joint_configuration_does() {
    let (start, mut roster) = (Instant::now(), founders(3));
    let now = start + QUORUM_TIMEOUT;
    roster.voters = vec![[1].into()];
    assert_eq!(among(roster.clone(), start).no_quorum(now), None);
    roster.voters.push([1, 2].into());
    let verdict = among(roster, start).no_quorum(now).unwrap().to_string();
    assert!(
        verdict.contains("1 of 2 members reachable (cp2 silent"),
        "{verdict}"
    );
}

const TODAY: u64 = 20_000;
const NEXT_YEAR: u64 = TODAY + 365;

/// Member 1's cluster time, given the clock and the log's time of each member that answers.
/// All are in days since 1970, and member 1's come first.
fn day(roster: Roster, members: &[(u64, u64)]) -> u64 {
    let (now, day) = (Instant::now(), |n: u64| Duration::from_secs(n * 86_400));
    let mut contacts = among(roster, now);
    for (id, (clock, logged)) in (1..).zip(members) {
        let pong = Pong {
            clock: day(*clock),
            logged_time: day(*logged),
            ..Pong::default()
        };
        contacts.heard(id, pong, now, now);
    }
    let own = |days: u64| SystemTime::UNIX_EPOCH + day(days);
    let time = contacts.time(own(members[0].0), own(members[0].1), now);
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap()
        .as_secs()
        / 86_400
}

#[test]
fn one_wrong_clock_does_not_set_the_time() {
    assert_eq!(
        day(founders(3), &[(0, 0), (TODAY, 0), (NEXT_YEAR, 0)]),
        TODAY
    );
}

#[test]
fn clocks_that_are_ahead_do_not_set_the_time_when_others_are_off() {
    assert_eq!(day(founders(3), &[(NEXT_YEAR, TODAY)]), TODAY);
    assert_eq!(
        day(founders(5), &[(NEXT_YEAR, 0), (NEXT_YEAR, 0), (TODAY, 0)]),
        TODAY
    );
}

#[test]
fn a_second_members_wrong_clock_moves_the_time_for_neither_as_learner_or_voter() {
    let (settled, pair) = ((TODAY, TODAY), founders(2));
    for wrong in [0, NEXT_YEAR] {
        // The newcomer has just read the last write, made long ago.
        let newcomer = (wrong, TODAY - 30);
        for roster in [pair.clone(), pair.clone().without(2).with_node(2, node(2))] {
            assert_eq!(day(roster, &[settled, newcomer]), TODAY);
        }
        for roster in [pair.clone(), pair.clone().without(1).with_node(1, node(1))] {
            assert_eq!(day(roster, &[newcomer, settled]), TODAY);
        }
    }
}

#[test]
fn time_runs_on_when_every_clock_reads_1970() {
    let (start, epoch) = (Instant::now(), SystemTime::UNIX_EPOCH);
    let mut contacts = among(founders(2), start);
    let pong = Pong {
        logged_time: MS * 9000,
        ..Pong::default()
    };
    contacts.heard(2, pong, start, start);
    assert_eq!(
        contacts.time(epoch, epoch, start + MS * 5000),
        epoch + MS * 14_000
    );
}

#[test]
fn two_that_come_back_together_try_the_third_before_they_act() {
    let start = Instant::now();
    let mut contacts = contacts(start);
    contacts.found_dead(3, start);
    let now = start + MS * 10;
    contacts.heard(2, pong(2, 2), now, now);
    assert!(!contacts.has_called_the_roll(now));
    assert!(contacts.has_called_the_roll(now + ROLL_CALL));
    contacts.found_dead(3, now);
    assert!(contacts.has_called_the_roll(now));
}
