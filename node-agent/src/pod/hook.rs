//! Lifecycle hooks: something to do just after a container starts, or just before it is stopped.
//!
//! A hook that an agent did not see to its end is run again by the next, so it runs at least once.

use std::{net::Ipv4Addr, time::Duration};

use k8s_openapi::api::core::v1::{Container as Spec, LifecycleHandler, Probe};
use serde::{Deserialize, Serialize};

use super::probe;
use crate::runtime::{ContainerId, Runtime};

/// The longest that a hook may take. The container's end cuts it short too.
const LIMIT: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Hook {
    PostStart,
    PreStop,
}

/// How far a hook has got.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub enum Progress {
    Due,
    #[serde(rename(serialize = "Due"))]
    Running,
    /// Or there is no such hook.
    #[default]
    Done,
}

impl Hook {
    fn handler(self, spec: &Spec) -> Option<&LifecycleHandler> {
        let hooks = spec.lifecycle.as_ref()?;
        match self {
            Self::PostStart => hooks.post_start.as_ref(),
            Self::PreStop => hooks.pre_stop.as_ref(),
        }
    }

    pub fn initial_progress(self, spec: &Spec) -> Progress {
        self.handler(spec).map_or(Progress::Done, |_| Progress::Due)
    }

    pub async fn run(
        self,
        runtime: &Runtime,
        id: &ContainerId,
        spec: &Spec,
        address: Ipv4Addr,
    ) -> Result<(), String> {
        let Some(handler) = self.handler(spec).cloned() else {
            return Ok(());
        };
        if let Some(pause) = handler.sleep {
            let pause = Duration::from_secs(pause.seconds.try_into().unwrap_or(0));
            tokio::time::sleep(pause.min(LIMIT)).await;
            return Ok(());
        }
        let errand = Probe {
            exec: handler.exec,
            http_get: handler.http_get,
            timeout_seconds: LIMIT.as_secs().try_into().ok(),
            ..Probe::default()
        };
        match probe::send(runtime, id, (&errand, spec), address).await {
            // Any answer will do: the request has been delivered.
            Err(why) if why.starts_with(probe::BAD_STATUS) => Ok(()),
            outcome => outcome,
        }
    }
}
