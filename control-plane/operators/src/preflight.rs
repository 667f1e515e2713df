//! Whether an upgrade may start, and what it would do.
//!
//! `quorumpi upgrade check` shows these findings. The operators make them again when they are asked
//! to start, so no way of asking goes around them.

use std::cmp::Ordering;

use k8s_openapi::api::{core::v1::Node, policy::v1::PodDisruptionBudget};
use kube::{Api, Client};
use quorumpi_api::{
    alert::{Name, tame},
    cache::Key,
    lease,
    operations::PREFIX,
    platform::{ClusterVersion, VERSION_NAME, VersionStatus},
    release::{Manifest, Release, SPARE_BYTES, Stocks, parse_version},
    status::Account,
};

use crate::seen::{Board, Seen};

/// The fewest members of which one can restart while the rest are a majority.
const SAFE_MEMBERS: usize = 3;

/// How a check came out.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Verdict {
    /// Nothing is amiss.
    Pass,
    /// Something is worth knowing, and the upgrade may start.
    Warn,
    /// It may not.
    Fail,
}

/// One thing that a check has found.
#[derive(Clone, Debug)]
pub struct Finding {
    /// The check.
    pub topic: &'static str,
    /// How it came out.
    pub verdict: Verdict,
    /// Why.
    pub message: String,
}

/// What the checks look at.
#[derive(Debug)]
pub struct Facts {
    pub(crate) seen: Seen,
    pub(crate) budgets: Vec<PodDisruptionBudget>,
    /// The cluster's version.
    pub status: VersionStatus,
    /// What each board has on its card.
    pub stocks: Stocks,
}

type Remarks = Vec<(Verdict, String)>;

impl Facts {
    /// Asks the cluster.
    pub async fn gather(client: &Client) -> kube::Result<Self> {
        let (all, api) = (
            Default::default(),
            Api::<ClusterVersion>::all(client.clone()),
        );
        let status = api.get(VERSION_NAME).await?.status;
        let nodes = Api::<Node>::all(client.clone()).list(&all).await?;
        let stocks = http::Request::get(format!("{PREFIX}releases")).body(Vec::new());
        Ok(Self {
            stocks: client
                .request(stocks.map_err(kube::Error::HttpError)?)
                .await?,
            budgets: Api::all(client.clone()).list(&all).await?.items,
            seen: Seen::new(Account::ask(client).await?, &nodes),
            status,
        })
    }

    /// Makes every check.
    pub fn check(&self, release: &Release, manifest: &Manifest) -> Vec<Finding> {
        let (version, architecture) = (&manifest.version, &manifest.architecture);
        #[rustfmt::skip]
        let checks = [
            ("health", self.health(), "every member and node is in touch, and the leases are held".into()),
            ("alerts", self.alerts(), "none fires".into()),
            ("version", self.versions(release), format!("{version} may follow what the boards run")),
            ("formats", self.formats(manifest), "the new release and the old read what the other writes".into()),
            ("architecture", self.architectures(manifest), format!("every board is {architecture}")),
            ("disk space", self.space(release, manifest), format!("every board has room for {} MiB", manifest.bytes() >> 20)),
            ("disruption budgets", self.budgets(), "none is at its limit".to_owned()),
        ];
        let findings = checks.into_iter().flat_map(|(topic, mut remarks, fine)| {
            remarks.dedup();
            remarks.extend(remarks.is_empty().then_some((Verdict::Pass, fine)));
            remarks.into_iter().map(move |(verdict, message)| Finding {
                topic,
                verdict,
                message: tame(&message),
            })
        });
        findings.collect()
    }

    /// The steps that an upgrade would take now.
    pub fn plan(&self, release: &Release) -> Vec<String> {
        let mut steps = vec!["save a backup on every member".to_owned()];
        let view = &self.seen.account.view;
        for Board {
            name, is_member, ..
        } in self.to_update(release)
        {
            let role = match (is_member, view.leader.as_ref() == Some(name)) {
                (false, _) => "the worker",
                (true, false) => "the follower",
                (true, true) if view.members.len() == 1 => "the only member,",
                (true, true) => {
                    steps.push(format!("hand leadership over from {name}"));
                    "the former leader,"
                }
            };
            steps.push(format!(
                "update {role} {name}, and wait until it is healthy"
            ));
        }
        steps
    }

    /// The boards that need a release, answer, and do not have it on their cards.
    pub fn lacking(&self, release: &Release) -> Vec<&str> {
        let lacks = |board: &&str| {
            let stock = self.stocks.get(*board).and_then(|it| it.as_ref().ok());
            release.digest().is_some()
                && stock.is_some_and(|it| !it.releases.contains_key(&release.image))
        };
        self.to_update(release)
            .map(|it| &*it.name)
            .filter(lacks)
            .collect()
    }

    /// A release's manifest, if some board has it.
    pub(crate) fn manifest(&self, release: &Release) -> Option<&Manifest> {
        let mut stocks = self.stocks.values().flatten();
        stocks.find_map(|stock| stock.releases.get(&release.image))
    }

    fn to_update(&self, release: &Release) -> impl Iterator<Item = &Board> {
        self.seen
            .boards
            .iter()
            .filter(|it| it.runs_other_than(release))
    }

    fn health(&self) -> Remarks {
        let (seen, mut faults) = (&self.seen, Vec::new());
        if let Some(update) = self.status.under_way() {
            let version = &update.release.version;
            faults.push(format!(
                "the move to {version} is under way; wait for it, or roll it back"
            ));
        } else if let Some(turn) = &self.status.turn {
            faults.push(format!(
                "{} is taking new settings; wait for it",
                turn.board
            ));
        }
        let down = seen
            .alerts(Name::MemberDown)
            .chain(seen.alerts(Name::NodeNotReady));
        faults.extend(down.map(|alert| alert.message.clone()));
        for member in &seen.account.view.members {
            if !member.voter {
                faults.push(format!("member {} is still catching up", member.name));
            } else if seen.board(&member.name).is_none() {
                faults.push(format!(
                    "member {} has no Node; start its agent",
                    member.name
                ));
            }
        }
        for name in [lease::SCHEDULER, lease::CONTROLLER_MANAGER] {
            let is_free = seen.holder(name).is_none();
            faults.extend(is_free.then(|| format!("no board holds the lease {name}")));
        }
        let mut remarks = Vec::from_iter(faults.into_iter().map(|why| (Verdict::Fail, why)));
        if seen.account.view.members.len() < SAFE_MEMBERS {
            let why = "with fewer than three members, writes stop while one restarts";
            remarks.push((Verdict::Warn, why.into()));
        }
        remarks
    }

    fn alerts(&self) -> Remarks {
        let alerts = self.seen.account.firing.iter();
        let remarks = alerts.map(|alert| match alert.name.stops_upgrades() {
            true => (Verdict::Fail, format!("{}: {}", alert.name, alert.message)),
            false => (Verdict::Warn, format!("{}: {}", alert.name, alert.message)),
        });
        remarks.collect()
    }

    fn versions(&self, release: &Release) -> Remarks {
        let (target, mut faults) = (&release.version, Vec::new());
        for Board { name, report, .. } in &self.seen.boards {
            faults.extend(match report {
                None => Some(format!(
                    "{name}'s release cannot take bundles; install the new package on it"
                )),
                Some(_) if self.status.previous() == Some(release) => None,
                Some(report) => gap(&report.version, target),
            });
        }
        if self.seen.reports().all(|(_, it)| it.version == *target) && faults.is_empty() {
            faults.push(format!("every board runs {target} already"));
        }
        faults.into_iter().map(|why| (Verdict::Fail, why)).collect()
    }

    fn formats(
        &self,
        Manifest {
            version, formats, ..
        }: &Manifest,
    ) -> Remarks {
        let mut faults = Vec::new();
        for (_, report) in self.seen.reports() {
            for (name, &old) in &report.formats {
                let running = &report.version;
                faults.extend(match formats.get(name) {
                    Some(&new) if new.reads(old) && old.reads(new) => None,
                    Some(&new) if new.reads(old) => Some(format!(
                        "{version} writes {name} format {}, which {running} cannot read; upgrade first \
                         to a release that reads it",
                        new.writes
                    )),
                    _ => Some(format!(
                        "{running} writes {name} format {}, which {version} cannot read",
                        old.writes
                    )),
                });
            }
        }
        faults.sort();
        faults.into_iter().map(|why| (Verdict::Fail, why)).collect()
    }

    fn architectures(&self, Manifest { architecture, .. }: &Manifest) -> Remarks {
        let others = self
            .seen
            .boards
            .iter()
            .filter(|it| it.architecture != *architecture);
        let why = |it: &Board| {
            format!(
                "the bundle is for {architecture}, and {} is {}",
                it.name, it.architecture
            )
        };
        others.map(|board| (Verdict::Fail, why(board))).collect()
    }

    fn space(&self, release: &Release, manifest: &Manifest) -> Remarks {
        let needed = manifest.bytes() + SPARE_BYTES;
        let fault = |Board { name, .. }: &Board| match self.stocks.get(name) {
            Some(Ok(it)) if it.free_bytes >= needed || it.releases.contains_key(&release.image) => {
                None
            }
            Some(Ok(it)) => Some(format!(
                "{name} has {} MiB free, and needs {}",
                it.free_bytes >> 20,
                needed >> 20
            )),
            Some(Err(why)) => Some(format!("cannot ask {name}: {why}")),
            None => Some(format!("{name} has only just joined; try again")),
        };
        let faults = self.to_update(release).filter_map(fault);
        faults.map(|why| (Verdict::Fail, why)).collect()
    }

    /// An upgrade evicts nothing, but a board that failed to come back would take its pods with it.
    fn budgets(&self) -> Remarks {
        let remark = |budget: &PodDisruptionBudget| {
            let (name, status) = (Key::of(budget), budget.status.as_ref()?);
            let (have, want) = (status.current_healthy, status.desired_healthy);
            if have < want {
                Some((
                    Verdict::Fail,
                    format!("{name} has {have} healthy pods, and needs {want}"),
                ))
            } else if status.disruptions_allowed == 0 && status.expected_pods > 0 {
                Some((
                    Verdict::Warn,
                    format!("{name} allows no disruption; the upgrade evicts no pod"),
                ))
            } else {
                None
            }
        };
        self.budgets.iter().filter_map(remark).collect()
    }
}

/// Why one version may not follow another, if it is not the same, the next minor or the next major.
pub(crate) fn gap(running: &str, target: &str) -> Option<String> {
    let (from, to) = match (parse_version(running), parse_version(target)) {
        (Ok(from), Ok(to)) => (from, to),
        (Err(why), _) | (_, Err(why)) => return Some(why),
    };
    if to.cmp_precedence(&from) == Ordering::Less {
        return Some(format!(
            "{to} is older than {from}; `quorumpi upgrade rollback` goes back"
        ));
    }
    let is_next = match to.major - from.major {
        0 => to.minor - from.minor <= 1,
        steps => steps == 1 && to.minor == 0,
    };
    (!is_next).then(|| format!("{to} is too far from {from}; go one minor version at a time"))
}
