//! A bounded set of connections, in which nobody can keep the others out.
//!
//! A newcomer is always let in. If there is no room, whoever has the most loses their oldest.

use std::collections::HashMap;

use tokio::task::{AbortHandle, JoinSet};

/// Says whose a connection is. The answer may change, as it does when a client has authenticated.
type Owner = Box<dyn Fn() -> usize + Send + Sync>;

/// Tasks that each serve one connection. They all end when this is dropped.
pub struct Crowd {
    limit: usize,
    tasks: JoinSet<()>,
    /// The oldest is first.
    seats: Vec<(AbortHandle, Owner)>,
}

impl Crowd {
    /// Room for `limit` connections.
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            tasks: JoinSet::new(),
            seats: Vec::new(),
        }
    }

    /// Starts serving a connection. Those with the same number from `owner` count as one client's.
    pub fn admit(
        &mut self,
        owner: impl Fn() -> usize + Send + Sync + 'static,
        serve: impl Future<Output = ()> + Send + 'static,
    ) {
        self.seats.retain(|(task, _)| !task.is_finished());
        if self.seats.len() >= self.limit {
            let (owners, mut counts) = (
                Vec::from_iter(self.seats.iter().map(|seat| seat.1())),
                HashMap::new(),
            );
            owners
                .iter()
                .for_each(|owner| *counts.entry(owner).or_insert(0) += 1);
            let most = counts.values().max();
            if let Some(oldest) = owners.iter().position(|owner| counts.get(owner) == most) {
                self.seats.remove(oldest).0.abort();
            }
        }
        self.seats.push((self.tasks.spawn(serve), Box::new(owner)));
    }

    /// Closes every connection.
    pub fn disperse(&mut self) {
        self.tasks.abort_all();
    }

    /// Clears away the tasks that end, for ever. Cancelling this loses nothing.
    pub async fn tidy(&mut self) {
        while let Some(ended) = self.tasks.join_next().await {
            if let Some(error) = ended.err().filter(|error| error.is_panic()) {
                tracing::error!(%error, "a connection's task failed");
            }
        }
        std::future::pending().await
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_newcomer_takes_the_oldest_place_of_whoever_has_the_most() {
        let (mut crowd, mut lines) = (Crowd::new(3), Vec::new());
        for owner in [1, 2, 2, 3] {
            let (line, held) = oneshot::channel::<()>();
            crowd.admit(move || owner, async { drop(held.await) });
            lines.push(line);
        }
        lines[1].closed().await;
        assert_eq!(lines.iter().filter(|line| line.is_closed()).count(), 1);
    }
}
