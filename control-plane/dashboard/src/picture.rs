//! One event of the feed. `page/picture.d.ts` describes the same to the script.

use std::net::Ipv4Addr;

use quorumpi_api::{
    chronicle::{self, millis},
    sight::{Objects, Sight, Tenure},
};
use serde::Serialize;

use crate::{
    Cords, Knock, Leds, Site,
    gather::{Heard, Known},
    timeline::Timeline,
    verdict::Verdict,
};

/// What anyone who is let in may see.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Picture<'a> {
    /// The board, unless it is a lab.
    served_by: Option<&'a str>,
    /// Where else the page can turn.
    mirrors: Vec<Ipv4Addr>,
    verdict: Verdict,
    /// The member on whose word the verdict rests.
    witness: Option<&'a str>,
    leases: &'a [Tenure],
    boards: Vec<Board<'a>>,
    timeline: Option<Timeline>,
    /// What takes a token.
    private: Option<Private<'a>>,
}

#[derive(Serialize)]
struct Private<'a> {
    objects: Option<Aged<&'a Objects>>,
    /// The latest is first.
    requests: Vec<&'a Knock>,
}

#[derive(Default, Serialize)]
struct Board<'a> {
    name: &'a str,
    address: Option<Ipv4Addr>,
    member: bool,
    /// Its Node's readiness, as the witness knows it.
    ready: Option<bool>,
    cords: Option<Cords>,
    leds: Option<Aged<&'a Leds>>,
    sight: Option<Aged<Sight>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Aged<T> {
    value: T,
    age_millis: u64,
    stale: bool,
}

fn aged<H, T>(heard: &Heard<H>, value: T) -> Aged<T> {
    Aged {
        value,
        age_millis: millis(heard.at.elapsed()),
        stale: !heard.is_fresh(),
    }
}

impl<'a> Picture<'a> {
    pub fn of(known: &'a Known, site: &'a dyn Site) -> Self {
        let witness = known.witness().filter(|it| it.is_fresh());
        let witness = witness.map(|it| &it.what);
        // The leader knows how much of each lease is left.
        let leader = witness.and_then(|it| known.sights.get(it.leader.as_ref()?));
        let leader = leader.filter(|it| it.is_fresh()).map(|it| &it.what);
        let boards = boards(known);
        let leds = boards.iter().flat_map(|it| &it.leds).filter(|it| !it.stale);
        let members = known.members.iter().map(|it| it.address);
        let floating = site.floating_address();
        Self {
            served_by: site.board(),
            mirrors: floating.map_or(Vec::new(), |it| members.chain([it]).collect()),
            verdict: Verdict::of(witness, leds.map(|it| it.value)),
            witness: witness.map(|it| &*it.board),
            leases: leader.or(witness).map_or(&[], |it| &it.leases),
            timeline: timeline(known),
            private: None,
            boards,
        }
    }

    /// Adds what takes a token.
    pub fn with_objects(mut self, known: &'a Known) -> Self {
        let objects = known.objects.as_ref().map(|heard| {
            let (objects, had_quorum) = &heard.what;
            let mut objects = aged(heard, objects);
            // Without a quorum a member goes on answering, but learns nothing more.
            if !had_quorum || known.witness().is_some_and(|it| !it.what.quorum) {
                objects.stale = true;
                objects.age_millis = objects.age_millis.max(cut_off_for(known));
            }
            objects
        });
        let requests = known.knocks.iter().collect();
        self.private = Some(Private { objects, requests });
        self
    }
}

/// How long ago the witness last heard a majority.
fn cut_off_for(known: &Known) -> u64 {
    let members = known.witness().into_iter().flat_map(|it| &it.what.members);
    let mut silences = Vec::from_iter(members.filter(|it| it.voter).map(|it| it.silent_millis));
    silences.sort_unstable();
    silences
        .get(silences.len() / 2)
        .copied()
        .unwrap_or_default()
}

fn boards(known: &Known) -> Vec<Board<'_>> {
    let nodes = known.witness().map_or(&[][..], |it| &it.what.nodes);
    let board = |name, address, member| Board {
        name,
        address,
        member,
        ready: nodes.iter().find(|it| it.name == name).map(|it| it.ready),
        leds: known.leds.get(name).map(|it| aged(it, &it.what)),
        cords: None,
        sight: known.sights.get(name).map(|heard| {
            let own_part = Sight {
                nodes: Vec::new(),
                moments: Vec::new(),
                ..heard.what.clone()
            };
            aged(heard, own_part)
        }),
    };
    if let Some(bench) = &known.bench {
        let boards = bench.what.boards.iter().map(|it| Board {
            cords: Some(it.cords),
            leds: Some(aged(bench, &it.leds)),
            ..board(&*it.name, Some(it.address), it.is_member)
        });
        return boards.collect();
    }
    let members = known.members.iter();
    let workers = nodes
        .iter()
        .filter(|node| members.clone().all(|it| it.name != node.name));
    let workers = workers.map(|it| board(&*it.name, it.address, false));
    let members = members
        .clone()
        .map(|it| board(&*it.name, Some(it.address), true));
    members.chain(workers).collect()
}

fn timeline(known: &Known) -> Option<Timeline> {
    let mut notes = Vec::new();
    for (author, heard) in &known.sights {
        let moments = heard.what.moments.iter().take(2 * chronicle::REMEMBERED);
        notes.extend(moments.map(|it| (&**author, it.later(heard.at.elapsed()))));
    }
    if let Some(bench) = &known.bench {
        let moments = bench.what.moments.iter();
        notes.extend(moments.map(|it| ("", it.later(bench.at.elapsed()))));
    }
    Timeline::of(&notes)
}
