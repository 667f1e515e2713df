//! Prometheus metrics: this daemon's own, and those of any node's agent and firmware.
//!
//! A figure that means what one of Kubernetes' or etcd's does has that one's name.

use std::{sync::LazyLock, time::Instant};

use axum::body::Body;
use http::{HeaderMap, Method, StatusCode, request::Parts};
use quorumpi_api::{
    metrics::{self, HistogramVec, IntCounterVec, MEDIA_TYPE, Page},
    release::SOURCE_VERSION,
};
use quorumpi_store::QUOTA_BYTES;

use crate::{
    Server,
    auth::{User, rbac::Action},
    cluster_view,
    error::{ApiError, Result},
    kinds::{Nature, RESOURCES},
    operations,
    output::{self, Response},
    relay,
    route::{Route, Verb},
};

const LABELS: [&str; 5] = ["verb", "group", "resource", "subresource", "code"];

static REQUESTS: LazyLock<IntCounterVec> =
    LazyLock::new(|| metrics::counter("apiserver_request_total", "Requests answered.", &LABELS));
static DURATIONS: LazyLock<HistogramVec> = LazyLock::new(|| {
    let help = "How long requests take, until their answers begin.";
    metrics::histogram("apiserver_request_duration_seconds", help, &LABELS[..4])
});
static LEADERS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Leaders that this member has seen arrive.";
    metrics::counter("etcd_server_leader_changes_seen_total", help, &[])
});

pub fn count_leader() {
    LEADERS.with_label_values::<&str>(&[]).inc();
}

/// A request for a resource, being timed.
pub struct Request([&'static str; 4], Instant);

impl Request {
    pub fn begin(route: &Route) -> Self {
        let verb = match route.verb {
            Verb::Create => "POST",
            Verb::Delete | Verb::DeleteCollection => "DELETE",
            Verb::Get => "GET",
            Verb::List => "LIST",
            Verb::Patch => "PATCH",
            Verb::Update => "PUT",
            Verb::Watch => "WATCH",
        };
        // Users choose the names of custom kinds, and each name would be kept for ever.
        let (group, resource) = match route.custom {
            Some(_) => ("", "custom"),
            None => (route.resource.group, route.resource.plural),
        };
        let subresource = route.subresource.map_or("", |it| it.name());
        Self([verb, group, resource, subresource], Instant::now())
    }

    pub fn end(self, code: StatusCode) {
        let Self(labels @ [verb, group, resource, subresource], began) = self;
        let all = [verb, group, resource, subresource, code.as_str()];
        REQUESTS.with_label_values(&all).inc();
        if verb != "WATCH" {
            let seconds = began.elapsed().as_secs_f64();
            DURATIONS.with_label_values(&labels).observe(seconds);
        }
    }
}

/// Whose metrics a path asks for.
pub enum Daemon<'a> {
    This,
    /// A node, and the path on its agent.
    OnNode(&'a str, &'a str),
}

impl<'a> Daemon<'a> {
    pub fn at(path: &'a str) -> Option<Self> {
        if path == "/metrics" {
            return Some(Self::This);
        }
        let (node, page) = path.strip_prefix("/api/v1/nodes/")?.split_once("/proxy")?;
        matches!(page, "/metrics" | "/metrics/firmware").then_some(Self::OnNode(node, page))
    }
}

pub async fn answer(
    server: &Server,
    user: &User,
    daemon: Daemon<'_>,
    head: &Parts,
) -> Result<Response> {
    if head.method != Method::GET {
        return Err(ApiError::wrong_method());
    }
    let body = match daemon {
        Daemon::This => {
            operations::authorize(server, user, head).await?;
            Body::from(own_page(server)?)
        }
        Daemon::OnNode(node, page) => {
            authorize_node(server, user, node).await?;
            let (purpose, headers) = ("get metrics from", HeaderMap::new());
            let reply = relay::ask_agent(server, node, purpose, page, headers, StatusCode::OK);
            Body::new(reply.await?.into_body())
        }
    };
    Ok(output::respond(StatusCode::OK, MEDIA_TYPE, body))
}

/// Upstream asks for `nodes/proxy` on this path, and for `nodes/metrics` at the kubelet's own port.
async fn authorize_node(server: &Server, user: &User, node: &str) -> Result<()> {
    if server.store.check_quorum().is_ok() {
        server.store.read().await?;
    }
    let actions = ["metrics", "proxy"].map(|subresource| Action {
        verb: "get",
        resource: "nodes",
        subresource,
        name: node,
        ..Action::default()
    });
    let policy = server.policy.current(&server.store)?;
    match actions.iter().any(|action| policy.allows(user, action)) {
        true => Ok(()),
        false => Err(ApiError::denied(actions[0].refusal(user))),
    }
}

fn own_page(server: &Server) -> Result<String> {
    let page = Page::new(server.version.get().map_or(SOURCE_VERSION, |it| it));
    let (account, state) = (cluster_view::build(server, false)?, server.store.local());
    let (view, flag) = (&account.view, |holds: bool| f64::from(u8::from(holds)));
    let health = server.store.health(&view.seen_by).unwrap_or_default();
    let is_leader = view.leader.as_ref() == Some(&view.seen_by);
    #[rustfmt::skip]
    let figures = [
        ("etcd_server_has_leader", "Whether this member is in touch with a leader.", flag(view.leader.is_some())),
        ("etcd_server_is_leader", "Whether it leads.", flag(is_leader)),
        ("etcd_server_quota_backend_bytes", "The store's quota.", QUOTA_BYTES as f64),
        ("etcd_mvcc_db_total_size_in_use_in_bytes", "The keys and values held.", state.bytes() as f64),
        ("etcd_debugging_mvcc_current_revision", "The latest revision applied.", view.revision as f64),
        ("quorumpi_raft_term", "Its Raft term.", view.term as f64),
        ("quorumpi_raft_applied_index", "The latest log entry applied.", health.applied.unwrap_or(0) as f64),
        ("quorumpi_has_quorum", "Whether it hears a majority.", flag(view.quorum)),
    ];
    for (name, help, figure) in figures {
        page.gauge(name, help, figure);
    }
    let members = view
        .members
        .iter()
        .map(|it| ([&it.name], flag(it.reachable)));
    let help = "Whether a member answers this one.";
    page.gauges("quorumpi_member_reachable", help, ["member"], members);
    let leases = view.leases.iter().map(|lease| {
        let board = lease.holder.split('_').next();
        (
            [&lease.name],
            flag(!lease.expired && board == Some(&view.seen_by)),
        )
    });
    let help = "Whether this board holds a component's lease.";
    page.gauges("leader_election_master_status", help, ["name"], leases);
    let stored = RESOURCES.iter().filter(|it| it.nature == Nature::Stored);
    let stored = stored.filter(|it| it.view.is_none() && it.home == it.group);
    let counts = stored.map(|it| {
        (
            [it.to_string()],
            state.list(&it.prefix("")).entries.len() as f64,
        )
    });
    page.gauges(
        "apiserver_storage_objects",
        "Objects stored.",
        ["resource"],
        counts,
    );
    let alerts = account
        .firing
        .iter()
        .map(|it| ([it.name.to_string(), it.board.clone()], 1.0));
    let help = "The built-in alerts that fire, as this member sees them.";
    page.gauges("quorumpi_alert_firing", help, ["alert", "board"], alerts);
    Ok(page.text())
}
