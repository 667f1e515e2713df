//! Keeps a pod's volumes in step with the pod and its supplies, for as long as it is here.

use std::{sync::Arc, time::Duration};

use futures::future::OptionFuture;
use k8s_openapi::api::core::v1::Pod;
use quorumpi_api::clock::Uptime;
use tokio::{sync::watch, time::sleep};

use super::{Assignment, supplies::Supplies, volumes, watches::Subscription};
use crate::{Agent, failure::Purpose, layout::PodFiles};

/// The pause after a failure, such as a `hostPath` that does not exist yet.
const RETRY: Duration = Duration::from_secs(5);

/// What a pod's containers are started with, once its volumes are ready; or why they are not.
pub type Provision = Result<Arc<Supplies>, String>;

/// Runs until nobody listens. It is never cancelled, so nothing is mounted behind the back of
/// whoever has waited for it to end.
pub async fn keep(
    agent: Arc<Agent>,
    (mut pod, files): (Arc<Pod>, PodFiles),
    mut assignment: watch::Receiver<Assignment>,
    provided: watch::Sender<Option<Provision>>,
) {
    let tell = |news: Provision| {
        provided.send_if_modified(|told| {
            told.replace(news.clone())
                .is_none_or(|old| old != news || old.is_err())
        });
    };
    let mut known = Supplies::load(&files.supplies()).map(Arc::new);
    let mut subscription = None;
    loop {
        let mut failure = None;
        if let Some(supplies) = &known {
            let outcome = provide(&agent, &pod, &files, supplies).await;
            failure = outcome.clone().err();
            tell(outcome);
        }
        if subscription.is_none() {
            let attempt = Subscription::new(&agent, &pod);
            subscription = attempt
                .map_err(|why| tell(Err(failure.insert(why).clone())))
                .ok();
        }
        let news = async { news(&agent, &pod, subscription.as_ref()?, known.as_deref()).await };
        tokio::select! {
            () = provided.closed() => return,
            Some(supplies) = news => known = Some(Arc::new(supplies)),
            Some(newer) = relabelled(&mut assignment, &pod) => pod = newer,
            () = sleep(RETRY), if failure.is_some() => {}
        }
    }
}

/// The pod's supplies, once they differ from those that are `known`.
async fn news(
    agent: &Arc<Agent>,
    pod: &Arc<Pod>,
    subscription: &Subscription,
    known: Option<&Supplies>,
) -> Option<Supplies> {
    loop {
        let tokens = known.map(|known| known.tokens.clone()).unwrap_or_default();
        // A task of its own, since cancelling a request would cost the client its watches.
        let tokens = tokio::spawn(tokens.renewed(agent.clone(), pod.clone()));
        let mut supplies = subscription.supplies().await;
        supplies.tokens = tokens.await.ok()?;
        if known != Some(&supplies) {
            return Some(supplies);
        }
        let renewal = supplies
            .tokens
            .due()
            .map(|at| sleep(at.since(Uptime::now())));
        tokio::select! {
            () = subscription.changed.notified() => {}
            Some(()) = OptionFuture::from(renewal) => {}
        }
    }
}

/// The pod, once its labels or annotations differ. A volume may show them.
async fn relabelled(assignment: &mut watch::Receiver<Assignment>, pod: &Pod) -> Option<Arc<Pod>> {
    loop {
        if let Assignment::Bound(now) = &*assignment.borrow_and_update()
            && (&now.metadata.labels, &now.metadata.annotations)
                != (&pod.metadata.labels, &pod.metadata.annotations)
        {
            return Some(now.clone());
        }
        assignment.changed().await.ok()?;
    }
}

async fn provide(
    agent: &Agent,
    pod: &Arc<Pod>,
    files: &PodFiles,
    supplies: &Arc<Supplies>,
) -> Provision {
    let (pod, files, supplies, board) = (pod.clone(), files.clone(), supplies.clone(), agent.facts);
    let work = tokio::task::spawn_blocking(move || {
        supplies
            .save(&files.supplies())
            .map_err(|failure| failure.to_string())?;
        volumes::set_up(&pod, &files, &supplies, board).map(|()| supplies)
    });
    work.await
        .to("set up the pod's volumes")
        .map_err(|failure| failure.to_string())?
}
