//! The picture of the cluster from which the operators decide.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use quorumpi_api::{
    alert::{Alert, Name},
    board::{Report, is_ready},
    release::Release,
    status::Account,
};

/// A board, as its Node shows it.
#[derive(Clone, Debug)]
pub struct Board {
    pub name: String,
    pub is_member: bool,
    pub is_ready: bool,
    pub architecture: String,
    pub report: Option<Report>,
}

impl Board {
    /// Whether it has a report, and that names another release.
    pub fn runs_other_than(&self, release: &Release) -> bool {
        let own = self.report.as_ref().map(|it| it.setup.release_or_package());
        own.is_some_and(|own| own.image != release.image)
    }
}

#[derive(Clone, Debug)]
pub struct Seen {
    /// A member's account, with the alerts about nodes.
    pub account: Account,
    /// In the order in which they take a change: followers, the leader, and then workers.
    pub boards: Vec<Board>,
}

impl Seen {
    pub fn new<'a>(account: Account, nodes: impl IntoIterator<Item = &'a Node>) -> Self {
        let board = |node: &Node| {
            let info = node.status.as_ref().and_then(|it| it.node_info.as_ref());
            let name = node.name_any();
            Board {
                is_member: account.view.members.iter().any(|it| it.name == name),
                is_ready: is_ready(node),
                architecture: info.map(|it| it.architecture.clone()).unwrap_or_default(),
                report: Report::of(node),
                name,
            }
        };
        let mut boards = Vec::from_iter(nodes.into_iter().map(board));
        let leader = account.view.leader.as_ref();
        boards.sort_by_key(|it| (!it.is_member, Some(&it.name) == leader, it.name.clone()));
        Self { account, boards }
    }

    pub fn board(&self, name: &str) -> Option<&Board> {
        self.boards.iter().find(|board| board.name == name)
    }

    /// The boards that have an agent to take orders, each with its report.
    pub fn reports(&self) -> impl Iterator<Item = (&Board, &Report)> {
        let boards = self.boards.iter();
        boards.filter_map(|board| Some((board, board.report.as_ref()?)))
    }

    pub fn alerts(&self, name: Name) -> impl Iterator<Item = &Alert> {
        self.account.firing.iter().filter(move |it| it.name == name)
    }

    /// The board that holds a lease.
    pub fn holder(&self, lease: &str) -> Option<&str> {
        let mut leases = self.account.view.leases.iter();
        let lease = leases.find(|it| it.name == lease && !it.expired)?;
        lease.holder.split('_').next()
    }
}

/// The one value that all have, if there is one.
pub fn common<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    let first = values.next()?;
    values.all(|other| other == first).then_some(first)
}
