//! One connection's client: whose share it draws on, and whether it is doing anything.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use axum::body::{Body, HttpBody};
use http::{Method, Request, header::AUTHORIZATION};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use quorumpi_api::lease::CLAIM_SUBRESOURCE;
use tokio::{sync::watch, time::sleep};

use crate::{
    Server,
    auth::{self, User},
    error::Result,
    limits::IDLE_TIMEOUT,
    output::Response,
    router,
    share::{Purpose, Share, pace},
};

pub struct Visitor {
    server: Arc<Server>,
    /// That of the last user who was seen on the connection.
    share: Mutex<Arc<Share>>,
    requests_begun: AtomicU64,
    /// Each request that is under way holds a receiver.
    under_way: watch::Sender<()>,
}

impl Visitor {
    pub fn new(server: Arc<Server>) -> Self {
        Self {
            share: Mutex::new(server.shares.of_strangers(Purpose::Handshake)),
            server,
            requests_begun: AtomicU64::new(0),
            under_way: watch::Sender::new(()),
        }
    }

    pub fn share(&self) -> Arc<Share> {
        self.share.lock().clone()
    }

    /// Notes who is there, and returns that user's share.
    pub fn is(&self, user: Option<&User>, otherwise: Purpose) -> Arc<Share> {
        let shares = &self.server.shares;
        let share = user.map_or_else(|| shares.of_strangers(otherwise), |user| shares.of(user));
        *self.share.lock() = share.clone();
        share
    }

    /// Waits until there has been no request for [`IDLE_TIMEOUT`].
    pub async fn idle(&self) {
        let mut last = None;
        loop {
            self.under_way.closed().await;
            let begun = Some(self.requests_begun.load(Ordering::Relaxed));
            if std::mem::replace(&mut last, begun) == begun {
                return;
            }
            sleep(IDLE_TIMEOUT).await;
        }
    }

    /// Answers a request within its user's share. `peer` is whom the connection's certificate names.
    pub async fn answer(&self, peer: Option<User>, request: Request<Body>) -> Response {
        let under_way = self.under_way.subscribe();
        self.requests_begun.fetch_add(1, Ordering::Relaxed);
        let response = self.serve(peer, request).await;
        holding(under_way, response.unwrap_or_else(router::refuse))
    }

    async fn serve(&self, mut user: Option<User>, mut request: Request<Body>) -> Result<Response> {
        let server = self.server.clone();
        if user.is_none() && request.headers().contains_key(AUTHORIZATION) {
            let (server, headers) = (server.clone(), request.headers().clone());
            // A bad token is refused later, since a path such as `/healthz` takes no notice of it.
            let identify = async move { auth::bearer(&server, &headers).ok().flatten() };
            user = pace(Some(self.share()), identify).await;
        }
        let purpose = if request.method() == Method::GET {
            Purpose::Reading
        } else {
            Purpose::Joining
        };
        let share = self.is(user.as_ref(), purpose);
        // An agent's heartbeat waits in no queue.
        let is_urgent = user.as_ref().and_then(User::own_part).is_some()
            && request.uri().path().rsplit('/').next() == Some(CLAIM_SUBRESOURCE);
        let mut place = if is_urgent {
            None
        } else {
            Some(share.request().await?)
        };
        request.extensions_mut().insert(share.clone());
        let response = pace(Some(share.clone()), router::answer(server, user, request)).await;
        if response.body().size_hint().exact().is_none() {
            place = Some(share.watch()?);
        }
        Ok(holding(place, response))
    }
}

/// Keeps something until the client has taken the whole reply, or has gone.
fn holding(held: impl Send + 'static, response: Response) -> Response {
    response.map(|body| {
        Body::new(body.map_err(move |error| {
            let _ = &held;
            error
        }))
    })
}
