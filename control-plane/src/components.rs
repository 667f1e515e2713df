//! The three parts that run on every control-plane board, and are each active on only one.

use quorumpi_api::{
    cache::Caches, clock::Clock, config::BoardConfig, lease, pki, timing::Autoscaling,
};
use quorumpi_apiserver::{ApiServer, built_in_objects};
use quorumpi_controllers::{Entrance, Settings};

use crate::election::Candidate;

pub(crate) struct Components {
    server: ApiServer,
    clock: Clock,
    scheduler: Candidate,
    manager: Candidate,
    operators: Candidate,
    settings: Settings,
    autoscaling: Autoscaling,
    entrance: Entrance,
}

impl Components {
    pub fn new(config: &BoardConfig, server: ApiServer) -> Result<Self, pki::Error> {
        let clock = Clock::default();
        let candidate = |lease| Candidate::new(lease, config, server.clone(), clock.clone());
        Ok(Self {
            scheduler: candidate(lease::SCHEDULER),
            manager: candidate(lease::CONTROLLER_MANAGER),
            operators: candidate(lease::OPERATORS),
            settings: Settings {
                pod_range: config.cluster.pod_range,
            },
            autoscaling: config.cluster.timing.autoscaling(),
            entrance: Entrance {
                address: config.cluster.floating_address,
                ca: config.pki().text(pki::CA_FILE)?,
            },
            server,
            clock,
        })
    }

    /// Whether the `active` LED should be on.
    pub fn is_active(&self) -> bool {
        self.scheduler.is_active() || self.manager.is_active()
    }

    /// Runs each whenever this board holds its lease, for ever.
    pub async fn run(&self) {
        let Self { server, clock, .. } = self;
        let caches = Caches::lean(server.client(&self.manager.user(), None));
        server.bootstrap().await;
        tokio::join!(
            self.scheduler
                .run(|client| quorumpi_scheduler::run_with_journal(
                    client,
                    caches.clone(),
                    clock.clone(),
                    server.placements()
                )),
            self.manager.run(|client| quorumpi_controllers::run_all(
                client,
                caches.clone(),
                clock.clone(),
                self.settings,
                self.autoscaling,
                self.entrance.clone()
            )),
            self.operators.run(|client| quorumpi_operators::run(
                client,
                caches.clone(),
                clock.clone(),
                built_in_objects()
            )),
        );
    }
}
