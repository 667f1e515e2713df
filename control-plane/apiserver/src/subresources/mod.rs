//! Subresources: further routes under an object, each with rights of its own.
//!
//! They let a role allow one narrow thing. The scheduler may bind a pod without being able to edit
//! it, and an autoscaler may resize a Deployment without being able to change its image.

mod binding;
mod claim;
mod eviction;
mod log;
pub mod placement;
mod scale;
mod session;
mod token;

use crate::{
    call::Call,
    error::Result,
    output::Response,
    route::Verb,
    verbs::{read, write},
};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Subresource {
    Attach,
    Binding,
    Claim,
    Eviction,
    Exec,
    Finalize,
    Log,
    Placement,
    PortForward,
    Scale,
    Status,
    Token,
}

impl Subresource {
    pub fn name(self) -> &'static str {
        match self {
            Self::Attach => "attach",
            Self::Binding => "binding",
            Self::Claim => quorumpi_api::lease::CLAIM_SUBRESOURCE,
            Self::Eviction => "eviction",
            Self::Exec => "exec",
            Self::Finalize => "finalize",
            Self::Log => "log",
            Self::Placement => quorumpi_api::placement::SUBRESOURCE,
            Self::PortForward => "portforward",
            Self::Scale => "scale",
            Self::Status => "status",
            Self::Token => "token",
        }
    }

    /// Whether it is a connection into a pod, which takes the right to `create` however it is asked for.
    pub fn is_session(self) -> bool {
        matches!(self, Self::Attach | Self::Exec | Self::PortForward)
    }

    pub fn verbs(self) -> &'static [Verb] {
        match self {
            Self::Attach | Self::Exec | Self::PortForward => &[Verb::Create, Verb::Get],
            Self::Binding | Self::Claim | Self::Eviction | Self::Token => &[Verb::Create],
            Self::Finalize => &[Verb::Update],
            Self::Log | Self::Placement => &[Verb::Get],
            Self::Scale | Self::Status => &[Verb::Get, Verb::Patch, Verb::Update],
        }
    }

    /// The group and kind of its body, where that is not its parent's.
    pub fn own_kind(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Attach => Some(("", "PodAttachOptions")),
            Self::Exec => Some(("", "PodExecOptions")),
            Self::PortForward => Some(("", "PodPortForwardOptions")),
            Self::Binding => Some(("", "Binding")),
            Self::Eviction => Some(("policy", "Eviction")),
            Self::Scale => Some(("autoscaling", "Scale")),
            Self::Token => Some(("authentication.k8s.io", "TokenRequest")),
            Self::Claim | Self::Finalize | Self::Log | Self::Placement | Self::Status => None,
        }
    }

    pub async fn perform(self, call: &Call) -> Result<Response> {
        match self {
            Self::Attach | Self::Exec | Self::PortForward => session::open(call, self).await,
            Self::Binding => binding::bind(call).await,
            Self::Claim => claim::claim(call).await,
            Self::Eviction => eviction::evict(call).await,
            Self::Log => log::stream(call).await,
            Self::Placement => placement::explain(call).await,
            Self::Scale => scale::scale(call).await,
            Self::Status if call.route.verb == Verb::Get => read::get(call).await,
            Self::Status | Self::Finalize => write::update(call).await,
            Self::Token => token::issue(call),
        }
    }
}
