//! One run: faults for a while, then none, until the cluster must have mended.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    board::Board,
    faults,
    ledger::{Shared, Verdict},
    network::{self, BOARDS, board_at, now},
};
use crate::{
    Store,
    raft::MemberId,
    roster::{Holder, Roster},
};

const STEP: Duration = Duration::from_millis(2);
const FAULTS_FOR: Duration = Duration::from_secs(12);
/// The last fault ends within 4 s, and a stuck connection or request within 12 s more.
const MENDED_WITHIN: Duration = Duration::from_secs(40);

pub struct World {
    pub boards: Vec<Board>,
    /// Whether members come and go. If not, cards are damaged instead. Both at once could leave no
    /// majority, through no fault of the store's.
    pub resizes: bool,
    ledger: Shared,
    /// The id of the member whose card was damaged last.
    pub damaged: Option<MemberId>,
    story: Vec<String>,
    tally: Tally,
}

/// How much a run did.
#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub counts: BTreeMap<&'static str, u64>,
    /// The next random number, which any difference between two runs would have changed.
    fingerprint: u64,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        for (what, count) in &other.counts {
            *self.counts.entry(what).or_default() += count;
        }
    }
}

impl World {
    pub fn new() -> Self {
        let resizes = fastrand::bool();
        let sizes = if resizes { [1, 2, 3, 3] } else { [3, 3, 3, 5] };
        let founders = fastrand::choice(sizes).unwrap();
        Self {
            boards: (0..BOARDS).map(|n| Board::new(n, founders)).collect(),
            resizes,
            ledger: Shared::default(),
            damaged: None,
            story: vec![format!("{founders} founders")],
            tally: Tally::default(),
        }
    }

    pub fn run(mut self) -> Result<Tally, String> {
        if let Err(failure) = self.play() {
            let story = self.story.join("\n  ");
            return Err(format!("at {:.3?}, {failure}\n  {story}", now()));
        }
        let ledger = self.ledger.lock();
        let answers = ledger.writes.iter().filter_map(|it| it.answer.as_ref());
        let events = ledger.watches.iter().map(|(.., events)| events.len());
        let counts = [
            (
                "acknowledged writes",
                answers.filter(|it| it.0.is_ok()).count(),
            ),
            ("reads", ledger.reads.len()),
            ("watch events", events.sum()),
            ("leaders", ledger.leaders.len()),
        ];
        let counts = counts.map(|(what, count)| (what, count as u64));
        self.tally.counts.extend(counts);
        self.tally.counts.insert("seconds", now().as_secs());
        self.tally.fingerprint = fastrand::u64(..);
        Ok(self.tally)
    }

    fn play(&mut self) -> Verdict {
        while now() < FAULTS_FOR {
            self.pass(Duration::from_millis(fastrand::u64(..1000)))?;
            faults::strike(self);
        }
        let calm = now();
        let last = loop {
            self.pass(Duration::from_millis(100))?;
            if let Some(leader) = self.leader().filter(|_| self.has_mended(calm)) {
                break self.boards[leader].look(|store| store.local().list(""));
            }
            if now() > calm + MENDED_WITHIN {
                let statuses = self.boards.iter().filter_map(|b| b.look(Store::status));
                return Err(format!("no progress: {:#?}", Vec::from_iter(statuses)));
            }
        };
        self.ledger.lock().audit(&last.unwrap())
    }

    fn pass(&mut self, time: Duration) -> Verdict {
        let end = now() + time;
        while now() < end {
            network::with(|network| network.advance(STEP));
            for board in &mut self.boards {
                board.take_turn(STEP, &self.ledger);
            }
            let mut ledger = self.ledger.lock();
            for board in &self.boards {
                board
                    .look(|store| ledger.inspect(board.number, store))
                    .transpose()?;
            }
        }
        Ok(())
    }

    /// The board that leads, as a majority has just confirmed.
    pub fn leader(&self) -> Option<usize> {
        let leads = |board: &Board| board.look(|store| store.member.listening_term()).flatten();
        let terms = self
            .boards
            .iter()
            .filter_map(|b| Some((leads(b)?, b.number)));
        terms.max().map(|(_, number)| number)
    }

    /// The leader's roster, if that is committed.
    fn roster(&self) -> Option<Arc<Roster>> {
        let committed = |store: &Store| {
            let roster = store.member.contacts().roster.clone();
            (store.member.committed_seat()?.roster.index == roster.index).then_some(roster)
        };
        self.boards[self.leader()?].look(committed)?
    }

    /// Whether a card can be damaged: all boards vote, and the last such one has been replaced.
    pub fn is_whole(&self) -> bool {
        self.roster().is_some_and(|roster| {
            let seated = |id: &MemberId| {
                let node = &roster.nodes[id];
                let board = &self.boards[board_at(node.address.unwrap())];
                board.look(|store| store.member.id()) == Some(Some(*id))
            };
            let is_sound =
                |id: &MemberId| roster.is_voter(*id) && Some(*id) != self.damaged && seated(id);
            roster.nodes.keys().all(is_sound)
        })
    }

    /// Whether every member votes, has made a write that began after `calm`, and is up to date.
    fn has_mended(&self, calm: Duration) -> bool {
        let Some(roster) = self.roster() else {
            return false;
        };
        let ledger = self.ledger.lock();
        roster.nodes.iter().all(|(id, node)| {
            let board = &self.boards[board_at(node.address.unwrap())];
            let seen = board.look(|store| (store.member.id(), store.local().revision()));
            // An admission that was repeated after a removal waits for a blank card.
            if node.holder == Holder::Nobody && matches!(seen, Some((Some(_), _))) {
                return true;
            }
            roster.is_voter(*id)
                && ledger.served.get(id).is_some_and(|began| *began > calm)
                && seen.is_some_and(|seen| seen.0 == Some(*id) && seen.1 >= ledger.floor)
        })
    }

    /// Has a board's process do an administrator's errand, if it runs.
    pub fn order<F>(&self, board: usize, errand: impl FnOnce(Store) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.boards[board].look(|store| drop(tokio::spawn(errand(store.clone()))));
    }

    pub fn count(&mut self, what: &'static str) {
        *self.tally.counts.entry(what).or_default() += 1;
    }

    pub fn tell(&mut self, line: String) {
        tracing::warn!("{line}");
        self.story.push(format!("{:.3?} {line}", now()));
    }
}
