//! Who is asking, and may they?
//!
//! A user is known by a client certificate or a service account's [`token`]. What they may do is
//! decided by [`rbac`], and for agents narrowed further by [`node`]. A request with no credentials
//! gets nothing here, whatever any role says.
//!
//! Left out: only a node certificate can be revoked, through the [`roll`].

mod needs;
pub mod node;
pub mod rbac;
pub mod review;
pub mod roll;
pub mod token;

use std::{collections::BTreeMap, sync::Arc};

use http::{HeaderMap, header::AUTHORIZATION, request::Parts};
use quorumpi_api::{
    pki::{Facts, NODES_GROUP},
    student,
};
use serde_json::{Value, json};

use self::{rbac::Action, token::Bearer};
use crate::{
    CONTROLLER_MANAGER_USER, OPERATORS_USER, SCHEDULER_USER, Server,
    call::lossy,
    error::{ApiError, Result},
    kinds::{NAMESPACES, PROJECTS, TOKEN_REVIEWS},
    route::Route,
};

/// The group that may do anything, so that no mistake in a role can lock everyone out.
pub const MASTERS_GROUP: &str = "system:masters";
const SERVER_USER: &str = "system:apiserver";
const AUTHENTICATED_GROUP: &str = "system:authenticated";
const SERVICE_ACCOUNT_PREFIX: &str = "system:serviceaccount:";

/// An authenticated user.
#[derive(Clone, Debug)]
pub struct User {
    pub name: String,
    pub groups: Vec<String>,
    /// The hash of the key in its certificate, if it is known by one.
    key_hash: Option<String>,
    /// What its token is bound to, if it is known by one.
    bearer: Option<Arc<Bearer>>,
    uid: Option<String>,
    extra: BTreeMap<String, Vec<String>>,
}

impl User {
    pub fn new(name: &str, groups: impl IntoIterator<Item = String>) -> Self {
        let groups = groups
            .into_iter()
            .filter(|group| group != AUTHENTICATED_GROUP)
            .chain([AUTHENTICATED_GROUP.into()]);
        Self {
            name: name.into(),
            groups: groups.collect(),
            key_hash: None,
            bearer: None,
            uid: None,
            extra: BTreeMap::new(),
        }
    }

    /// The user as whom the API server writes what it makes itself.
    pub fn the_server() -> Self {
        Self::new(SERVER_USER, [MASTERS_GROUP.into()])
    }

    /// Upstream's name for the part of the cluster that this user is, if it is one.
    pub fn own_part(&self) -> Option<&'static str> {
        match &*self.name {
            SERVER_USER => Some("kube-apiserver"),
            OPERATORS_USER => Some("quorumpi-operators"),
            SCHEDULER_USER => Some("kube-scheduler"),
            CONTROLLER_MANAGER_USER => Some("kube-controller-manager"),
            _ => self.is_in(NODES_GROUP).then_some("kubelet"),
        }
    }

    /// Whose share of the server it draws on. A namespace's accounts have one between them, since
    /// whoever has one of those can often make more.
    pub fn share_name(&self) -> String {
        match self.as_service_account() {
            Some((namespace, _)) if namespace != student::NAMESPACE => {
                format!("{SERVICE_ACCOUNT_PREFIX}{namespace}")
            }
            _ => self.name.clone(),
        }
    }

    /// The user as a `UserInfo`.
    fn info(&self) -> Value {
        let mut info = json!({"username": self.name, "groups": self.groups});
        if let Some(uid) = &self.uid {
            info["uid"] = json!(uid);
        }
        if !self.extra.is_empty() {
            info["extra"] = json!(self.extra);
        }
        info
    }

    /// The user of a verified certificate: its common name, with its organisations as groups.
    pub fn from_certificate(der: &[u8]) -> Option<Self> {
        let facts = Facts::from_der(der)?;
        Some(Self {
            key_hash: Some(facts.key_hash),
            ..Self::new(&facts.user, facts.groups)
        })
    }

    fn service_account(namespace: &str, name: &str) -> Self {
        let groups = [
            "system:serviceaccounts".into(),
            format!("system:serviceaccounts:{namespace}"),
        ];
        Self::new(
            &format!("{SERVICE_ACCOUNT_PREFIX}{namespace}:{name}"),
            groups,
        )
    }

    /// The namespace and name of the service account that this user is.
    fn as_service_account(&self) -> Option<(&str, &str)> {
        self.name
            .strip_prefix(SERVICE_ACCOUNT_PREFIX)?
            .split_once(':')
    }

    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|own| own == group)
    }
}

/// The user whose token a request has, if it has one. The token's objects may since have gone.
pub fn bearer(server: &Server, headers: &HeaderMap) -> Result<Option<User>> {
    let header = headers.get(AUTHORIZATION).map(lossy);
    match header.as_deref().map(|header| header.split_once(' ')) {
        None => Ok(None),
        Some(Some((scheme, token))) if scheme.eq_ignore_ascii_case("bearer") => {
            token::identify(server, token.trim(), &[token::ISSUER.into()])
                .map(|(user, _)| Some(user))
        }
        Some(_) => Err(ApiError::unauthorized(
            "only bearer tokens and client certificates are accepted",
        )),
    }
}

/// The user as whom a request acts.
pub async fn authenticate(server: &Server, peer: Option<User>, head: &Parts) -> Result<User> {
    let Some(user) = peer.map_or_else(|| bearer(server, &head.headers), |user| Ok(Some(user)))?
    else {
        return Err(ApiError::denied(format!(
            "forbidden: User \"system:anonymous\" cannot {} path {:?}; present a client \
             certificate or a token",
            head.method.as_str().to_lowercase(),
            head.uri.path(),
        )));
    };
    // With a quorum, a deleted account is refused at once, and a new one or a board that has joined
    // again is known at once. Without one, this member's own state must do.
    let is_impersonating = head.headers.contains_key("impersonate-user");
    if user.bearer.is_some() || is_impersonating || check_standing(server, &user).is_err() {
        let caught_up = server.store.read().await;
        if let Err(refusal) = check_standing(server, &user) {
            caught_up?;
            return Err(refusal);
        }
    }
    impersonate(server, user, head)
}

/// Refuses a certificate or a token that this member's state shows to be revoked.
pub fn check_standing(server: &Server, user: &User) -> Result<()> {
    roll::check(&server.store.local(), user)?;
    user.bearer
        .as_ref()
        .map_or(Ok(()), |bearer| bearer.check(server))
}

/// Honours `kubectl --as` and `--as-group`, for those who may use them.
fn impersonate(server: &Server, user: User, head: &Parts) -> Result<User> {
    let groups: Vec<_> = head
        .headers
        .get_all("impersonate-group")
        .iter()
        .map(lossy)
        .collect();
    let name = match head.headers.get("impersonate-user") {
        Some(name) => lossy(name),
        None if groups.is_empty() => return Ok(user),
        None => {
            return Err(ApiError::bad_request(
                "impersonating a group needs a user too; add --as",
            ));
        }
    };
    let policy = server.policy.current(&server.store)?;
    let check = |group, resource: &str, namespace: &str, name: &str| {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let action = Action {
            verb: "impersonate",
            group,
            resource,
            subresource,
            namespace,
            name,
            path: None,
        };
        let allowed = policy.allows(&user, &action).then_some(());
        allowed.ok_or_else(|| ApiError::denied(action.refusal(&user)))
    };
    groups
        .iter()
        .try_for_each(|group| check("", "groups", "", group))?;
    let mut assumed = User::new(&name, groups.iter().cloned());
    match assumed.as_service_account() {
        Some((namespace, name)) => {
            check("", "serviceaccounts", namespace, name)?;
            if groups.is_empty() {
                assumed = User::service_account(namespace, name);
            }
        }
        None => check("", "users", "", &name)?,
    }
    for (header, value) in &head.headers {
        let value = lossy(value);
        if header == "impersonate-uid" {
            check(TOKEN_REVIEWS.group, "uids", "", &value)?;
            assumed.uid = Some(value);
        } else if let Some(key) = header.as_str().strip_prefix("impersonate-extra-") {
            let key = percent_encoding::percent_decode_str(key).decode_utf8_lossy();
            check(
                TOKEN_REVIEWS.group,
                &format!("userextras/{key}"),
                "",
                &value,
            )?;
            assumed.extra.entry(key.into()).or_default().push(value);
        }
    }
    // A watch still ends with the token that opened it.
    Ok(User {
        bearer: user.bearer,
        ..assumed
    })
}

/// Checks, against this member's state, that `user` may take `route`.
pub fn authorize(server: &Server, user: &User, route: &Route) -> Result<()> {
    check_standing(server, user)?;
    if needs::allows(&server.store, user, route)? {
        return Ok(());
    }
    let is_namespace = route.resource.is(&NAMESPACES) || route.resource.is(&PROJECTS);
    let action = Action {
        verb: route.verb.name(),
        group: route.resource.group,
        resource: route.resource.plural,
        subresource: route
            .subresource
            .map_or("", |subresource| subresource.name()),
        // A namespace counts as inside itself, so that a role bound there can reach it.
        namespace: if is_namespace {
            &route.name
        } else {
            &route.namespace
        },
        name: &route.name,
        path: None,
    };
    if !server.policy.current(&server.store)?.allows(user, &action) {
        return Err(ApiError::forbidden(
            route.resource,
            &route.name,
            action.refusal(user),
        ));
    }
    node::check_route(user, route)
}
