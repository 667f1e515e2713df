//! Notes, for the dashboard's timeline, what this member sees of the others and of elections.

use std::collections::BTreeMap;

use quorumpi_api::chronicle::{What, note, note_past};
use quorumpi_store::{Status, Store};

/// Compares each status with the one before.
#[derive(Default)]
pub(crate) struct Chronicler {
    /// Whether each member that has ever answered still does.
    answers: BTreeMap<String, bool>,
    /// The same for the quorum.
    has_quorum: Option<bool>,
}

impl Chronicler {
    pub fn observe(&mut self, status: &Status) {
        for member in &status.members {
            let name = &member.name;
            match (self.answers.get(name), member.reachable) {
                (Some(true), false) => note_past(What::Silent, name, "", member.silent_for),
                (Some(false), true) => note(What::Heard, name, ""),
                (None, true) => {}
                _ => continue,
            }
            self.answers.insert(name.clone(), member.reachable);
        }
        let has_quorum = status.no_quorum.is_none();
        match self.has_quorum.replace(has_quorum) {
            Some(true) if !has_quorum => note(What::QuorumLost, &status.name, ""),
            Some(false) if has_quorum => note(What::QuorumBack, &status.name, ""),
            _ => {}
        }
    }
}

/// Notes each election that this member wins, for ever.
pub(crate) async fn elections(store: &Store) {
    let (mut term, mut noted) = (0, None);
    loop {
        term = store.leader_after(term).await;
        let (status, stood) = (store.status(), store.last_stood());
        let is_new = std::mem::replace(&mut noted, stood) != stood;
        if status.leader.as_ref() != Some(&status.name) {
            continue;
        }
        let (board, detail) = (&status.name, &term.to_string());
        // One that was handed the leadership did not stand for it.
        if let Some(stood) = stood.filter(|_| is_new) {
            note_past(What::Election, board, detail, stood.elapsed());
        }
        note(What::Leader, board, detail);
        // A new leader answers no read until a majority has stored an entry of its own term.
        if store.read().await.is_ok() && store.status().term == term {
            note(What::Committed, board, detail);
        }
    }
}
