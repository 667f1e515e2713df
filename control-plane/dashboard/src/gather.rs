//! Asks the boards how they are, each in a task of its own, so that a silent one delays no other.

use std::{
    collections::{BTreeMap, VecDeque},
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesOrdered};
use parking_lot::Mutex;
use quorumpi_api::{
    chronicle::{self, What},
    config::{AGENT_PORT, API_PORT, Member},
    sight::{self, OBJECTS_PATH, Objects, Sight},
    task::Task,
};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use crate::{Bench, Knock, Leds, Site, line::Line};

/// The time between two questions to a board, and between two pictures.
pub const TICK: Duration = Duration::from_millis(200);
/// What is older than this is stale.
pub const FRESH: Duration = Duration::from_millis(1200);
/// How long a board has to answer.
const PATIENCE: Duration = Duration::from_secs(2);
/// How often the objects are read while no revision changes. Alerts change without one.
const OBJECTS_AT_REST: Duration = Duration::from_millis(600);
/// How many requests to the demo are shown.
const KNOCKS: usize = 75;

/// Something that a board said, and when.
#[derive(Clone, Debug)]
pub struct Heard<T> {
    pub what: T,
    pub at: Instant,
}

impl<T> Heard<T> {
    fn now(what: T) -> Self {
        let at = Instant::now();
        Self { what, at }
    }

    pub fn is_fresh(&self) -> bool {
        self.at.elapsed() < FRESH
    }
}

/// The last that was heard from everywhere.
#[derive(Default)]
pub struct Known {
    pub members: Vec<Member>,
    pub sights: BTreeMap<String, Heard<Sight>>,
    pub leds: BTreeMap<String, Heard<Leds>>,
    /// With whether their member had a quorum.
    pub objects: Option<Heard<(Objects, bool)>>,
    pub bench: Option<Heard<Bench>>,
    pub knocks: VecDeque<Knock>,
}

impl Known {
    /// The member to believe: one that answers, has a quorum, and knows the latest term.
    pub fn witness(&self) -> Option<&Heard<Sight>> {
        self.sights.values().max_by_key(|heard| {
            let Sight {
                quorum,
                term,
                members,
                ..
            } = &heard.what;
            let in_touch = members.iter().filter(|it| it.reachable).count();
            (
                heard.is_fresh().then_some((*quorum, *term, in_touch)),
                heard.at,
            )
        })
    }

    /// The witness, and where it serves the API.
    pub fn witness_api(&self) -> Option<(String, SocketAddr)> {
        let name = &self.witness()?.what.board;
        let member = self.members.iter().find(|it| it.name == *name)?;
        Some((member.name.clone(), member.api()))
    }
}

/// The tasks that keep a [`Known`] up to date. They end when this is dropped.
pub struct Gatherer {
    site: Arc<dyn Site>,
    known: Arc<Mutex<Known>>,
    askers: BTreeMap<(String, SocketAddr), Task>,
    _others: [Task; 3],
}

impl Gatherer {
    pub fn start(site: Arc<dyn Site>, known: Arc<Mutex<Known>>) -> Self {
        known.lock().knocks.clear();
        let mut gatherer = Self {
            _others: [
                Task::spawn(objects(site.clone(), known.clone())),
                Task::spawn(bench(site.clone(), known.clone())),
                Task::spawn(knocks(site.clone(), known.clone())),
            ],
            askers: BTreeMap::new(),
            site,
            known,
        };
        gatherer.follow_the_boards();
        gatherer
    }

    /// Starts asking the boards that are new, and forgets those that have left the cluster.
    pub fn follow_the_boards(&mut self) {
        let members = self.site.members();
        let mut wanted = Vec::from_iter(members.iter().map(|it| (it.name.clone(), it.api())));
        let mut known = self.known.lock();
        known
            .sights
            .retain(|name, _| members.iter().any(|it| it.name == *name));
        known.members = members;
        // A lab reads its LEDs from the pins.
        if let Some(witness) = known.witness().filter(|_| self.site.lab().is_none()) {
            let agent = |name: &str, at: Ipv4Addr| (name.to_owned(), (at, AGENT_PORT).into());
            let nodes = witness.what.nodes.iter();
            wanted.extend(nodes.filter_map(|node| Some(agent(&node.name, node.address?))));
        }
        known
            .leds
            .retain(|name, _| wanted.iter().any(|it| it.0 == *name));
        drop(known);
        self.askers.retain(|place, _| wanted.contains(place));
        for place in wanted {
            self.askers.entry(place).or_insert_with_key(|(board, at)| {
                let line = Line::new(self.site.clone(), board, *at, PATIENCE);
                match at.port() {
                    API_PORT => Task::spawn(sights(line, board.clone(), self.known.clone())),
                    _ => Task::spawn(leds(line, board.clone(), self.known.clone())),
                }
            });
        }
    }
}

async fn sights(mut line: Line, board: String, known: Arc<Mutex<Known>>) {
    loop {
        if let Some(sight) = line.read(sight::PATH).await {
            known.lock().sights.insert(board.clone(), Heard::now(sight));
        }
        sleep(TICK).await;
    }
}

/// No member pings a worker, so on real boards this is also what notices that one has gone.
async fn leds(mut line: Line, board: String, known: Arc<Mutex<Known>>) {
    let (mut last_answer, mut is_missed) = (None::<Instant>, false);
    loop {
        let answer = line.get("/metrics/firmware").await;
        let is_worker = || known.lock().members.iter().all(|it| it.name != board);
        if let Ok(page) = answer {
            if std::mem::take(&mut is_missed) {
                chronicle::note(What::Heard, &board, "");
            }
            last_answer = Some(Instant::now());
            if page.status().is_success() {
                let leds = Heard::now(read_leds(&String::from_utf8_lossy(page.body())));
                known.lock().leds.insert(board.clone(), leds);
            }
        } else if let Some(then) = last_answer.take().filter(|_| is_worker()) {
            chronicle::note_past(What::Silent, &board, "", then.elapsed());
            is_missed = true;
        }
        sleep(TICK).await;
    }
}

/// Finds the lines such as `quorumpi_led{led="fault",state="off"} 1` in the firmware's metrics.
fn read_leds(page: &str) -> Leds {
    const MAX_LEDS: usize = 16;
    let led = |line: &str| {
        let (led, rest) = line
            .strip_prefix("quorumpi_led{led=\"")?
            .split_once("\",state=\"")?;
        let state = ["on", "off", "blink"]
            .into_iter()
            .find(|it| rest.starts_with(it))?;
        Some((led[..led.floor_char_boundary(16)].into(), state.into()))
    };
    page.lines().filter_map(led).take(MAX_LEDS).collect()
}

async fn objects(site: Arc<dyn Site>, known: Arc<Mutex<Known>>) {
    let (mut lines, mut last) = (BTreeMap::new(), None);
    loop {
        let next = {
            let known = known.lock();
            let state = known.witness().map(|it| (it.what.revision, it.what.quorum));
            let is_recent = known
                .objects
                .iter()
                .any(|it| it.at.elapsed() < OBJECTS_AT_REST);
            known
                .witness_api()
                .zip(state)
                .filter(|_| state != last || !is_recent)
        };
        if let Some((place, state)) = next {
            let line = lines.entry(place);
            let line = line
                .or_insert_with_key(|(board, at)| Line::new(site.clone(), board, *at, PATIENCE));
            // A witness that has just been unplugged is not waited for once there is another.
            tokio::select! {
                Some(objects) = line.read(OBJECTS_PATH) => {
                    known.lock().objects = Some(Heard::now((objects, state.1)));
                    last = Some(state);
                }
                () = sleep(FRESH) => {}
            }
        }
        sleep(TICK / 2).await;
    }
}

async fn bench(site: Arc<dyn Site>, known: Arc<Mutex<Known>>) {
    while let Some(lab) = site.lab() {
        match lab.bench().await {
            Ok(bench) => known.lock().bench = Some(Heard::now(bench)),
            Err(error) => tracing::debug!(error, "cannot look at the boards"),
        }
        sleep(TICK).await;
    }
}

/// Requests go out at a steady pace, so that the width of a gap in the strip is its length in time.
async fn knocks(site: Arc<dyn Site>, known: Arc<Mutex<Known>>) {
    let Some(lab) = site.lab() else { return };
    let (mut pace, mut under_way) = (interval(TICK), FuturesOrdered::new());
    pace.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        tokio::select! {
            _ = pace.tick() => under_way.push_back(lab.knock()),
            Some(outcome) = under_way.next() => {
                let knocks = &mut known.lock().knocks;
                // A request that got nowhere says nothing of a demo that has never answered.
                match outcome.filter(|knock| knock.ok || !knocks.is_empty()) {
                    Some(knock) => knocks.push_front(knock),
                    None => knocks.clear(),
                }
                knocks.truncate(KNOCKS);
            }
        }
    }
}
