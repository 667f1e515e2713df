//! One board, and the process on it.
//!
//! Each process has a tokio runtime of its own, with a paused clock, and takes its turn for one step
//! of time. To pause it is to skip its turns, and to kill it is to drop the runtime.

use std::{
    sync::{Arc, LazyLock, OnceLock},
    time::{Duration, SystemTime},
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, PKCS_ED25519};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig, client::Resumption, pki_types::PrivateKeyDer,
    server::WebPkiClientVerifier,
};
use tokio::{
    runtime::{Builder, Runtime},
    task::JoinHandle,
    time::{Instant, advance, sleep_until},
};

use super::{
    card::Card,
    clients,
    host::{HERE, Here},
    ledger::Shared,
    network::{self, BOARDS, address_of, now},
};
use crate::{Config, Peer, Start, Store, Tls, identity::Identity};

/// The longest that a healthy card takes to sync, in milliseconds.
const SYNC_MILLIS: u64 = 8;

pub struct Board {
    pub number: usize,
    pub card: Card,
    /// It stays off until then. `Duration::MAX` is a board that is still in its box.
    pub off_until: Duration,
    pub paused_until: Duration,
    pub full_until: Duration,
    /// The longest that a sync takes, in milliseconds, and until when.
    pub slow: (u64, Duration),
    founders: usize,
    process: Option<Process>,
}

struct Process {
    store: Arc<OnceLock<Store>>,
    main: JoinHandle<()>,
    runtime: Runtime,
    here: Here,
    /// When it started, in the world's time.
    started: Duration,
}

pub fn peer(number: usize) -> Peer {
    Peer {
        name: format!("cp{}", number + 1),
        address: address_of(number),
    }
}

impl Board {
    /// One of the first `founders`, or else a spare that only joins.
    pub fn new(number: usize, founders: usize) -> Self {
        let (card, is_spare) = (Card::default(), number >= founders);
        if is_spare {
            let blank = Identity::blank(&peer(number).name, Some(Start::Join));
            blank.save(&card).unwrap();
        }
        Self {
            number,
            card,
            off_until: if is_spare { Duration::MAX } else { now() },
            paused_until: now(),
            full_until: now(),
            slow: (0, now()),
            founders,
            process: None,
        }
    }

    /// Runs the process up to the world's time, starting it if need be.
    pub fn take_turn(&mut self, step: Duration, ledger: &Shared) {
        if self.full_until <= now() {
            self.card.set_room(None);
        }
        if self
            .process
            .as_ref()
            .is_some_and(|it| it.main.is_finished())
        {
            self.kill();
        }
        if self.process.is_none() && self.off_until <= now() {
            self.start(ledger);
        }
        let Some(process) = self.process.as_mut().filter(|_| self.paused_until <= now()) else {
            return;
        };
        process.here.sync_millis = match self.slow {
            (millis, until) if now() < until => millis,
            _ => SYNC_MILLIS,
        };
        HERE.set(Some(process.here));
        let end = process.here.booted + (now() - process.started);
        process.runtime.block_on(async {
            let missed = (end - Instant::now()).saturating_sub(step);
            if !missed.is_zero() {
                advance(missed).await;
            }
            sleep_until(end).await;
        });
    }

    fn start(&mut self, ledger: &Shared) {
        network::with(|network| network.powered[self.number] = true);
        let runtime = runtime();
        let config = Config {
            name: peer(self.number).name,
            members: (0..self.founders.max(self.number + 1)).map(peer).collect(),
            tls: Some(TLS[self.number].clone()),
            history_events: 100,
            snapshot_every: 64,
            ..Config::single("card".as_ref())
        };
        let (card, ledger) = (Arc::new(self.card.clone()), ledger.clone());
        let store = Arc::new(OnceLock::new());
        let opened = store.clone();
        let main = runtime.spawn(async move {
            let store = Store::open_on(config, card).await.unwrap();
            opened.get_or_init(|| store.clone());
            clients::start(&store, &ledger);
            store.until_mended().await;
        });
        // Boards have no clock battery.
        let years = Duration::from_secs(365 * 86_400) * fastrand::choice([0, 56, 57]).unwrap();
        let here = Here {
            board: self.number,
            booted: runtime.block_on(async { Instant::now() }),
            date: SystemTime::UNIX_EPOCH + years + now(),
            sync_millis: SYNC_MILLIS,
        };
        self.process = Some(Process {
            store,
            main,
            runtime,
            here,
            started: now(),
        });
    }

    /// Kills the process, whose kernel then closes its connections.
    pub fn kill(&mut self) {
        if let Some(process) = self.process.take() {
            HERE.set(Some(process.here));
        }
        self.card.interrupt();
        self.paused_until = now();
    }

    pub fn cut_power(&mut self) {
        network::with(|network| network.powered[self.number] = false);
        self.kill();
    }

    /// Looks at the store from inside its process, if that runs.
    pub fn look<T>(&self, look: impl FnOnce(&Store) -> T) -> Option<T> {
        let process = self
            .process
            .as_ref()
            .filter(|_| self.paused_until <= now())?;
        HERE.set(Some(process.here));
        let _inside = process.runtime.enter();
        process.store.get().map(look)
    }
}

/// `select!` and tokio's channels draw random numbers too, and only an unstable call seeds them.
fn runtime() -> Runtime {
    let mut builder = Builder::new_current_thread();
    #[cfg(tokio_unstable)]
    {
        use tokio::runtime::{RngSeed, UnhandledPanic};
        builder.rng_seed(RngSeed::from_bytes(&fastrand::u64(..).to_le_bytes()));
        builder.unhandled_panic(UnhandledPanic::ShutdownRuntime);
    }
    builder.enable_time().start_paused(true).build().unwrap()
}

/// Ed25519 signatures have a fixed length, and without resumption no run depends on an earlier one.
static TLS: LazyLock<[Tls; BOARDS]> = LazyLock::new(|| {
    let new_key = || KeyPair::generate_for(&PKCS_ED25519).unwrap();
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::self_signed(params, new_key()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(ca.der().clone()).unwrap();
    #[allow(deprecated)] // The product uses ring too.
    let mut ring = rustls::crypto::ring::default_provider();
    ring.kx_groups
        .retain(|group| group.name() == rustls::NamedGroup::X25519);
    let ring = Arc::new(ring);
    std::array::from_fn(|number| {
        let (key, name) = (new_key(), format!("{}.test", peer(number).name));
        let certificate = CertificateParams::new([name]).unwrap().signed_by(&key, &ca);
        let chain = vec![certificate.unwrap().der().clone()];
        let key = || PrivateKeyDer::try_from(key.serialize_der()).unwrap();
        let callers =
            WebPkiClientVerifier::builder_with_provider(roots.clone().into(), ring.clone());
        let client = ClientConfig::builder_with_provider(ring.clone());
        let client = client.with_safe_default_protocol_versions().unwrap();
        let client = client.with_root_certificates(roots.clone());
        let mut client = client.with_client_auth_cert(chain.clone(), key()).unwrap();
        client.resumption = Resumption::disabled();
        let server = ServerConfig::builder_with_provider(ring.clone());
        let server = server.with_safe_default_protocol_versions().unwrap();
        let server = server.with_client_cert_verifier(callers.build().unwrap());
        Tls {
            client,
            server: server.with_single_cert(chain, key()).unwrap(),
            domain: "test".into(),
        }
    })
});
