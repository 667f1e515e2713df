//! A DaemonSet's rolling update, a few nodes at a time.
//!
//! With `maxUnavailable`, the old pod goes first and upkeep fills its post. With `maxSurge`, the new
//! pod starts beside the old one, which goes when the new one is available. Either way, an old pod
//! that serves nobody need not wait its turn.

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::util::intstr::IntOrString};
use quorumpi_api::{pod, quantity::portion};

use super::{Fleet, Moves, Post};

impl<'a> Fleet<'a> {
    /// `maxSurge` and `maxUnavailable`, in nodes. Both are zero if pods are renewed only by hand.
    pub(super) fn fences(&self) -> (usize, usize) {
        let strategy = self.spec.update_strategy.clone().unwrap_or_default();
        if strategy.type_.as_deref() == Some("OnDelete") {
            return (0, 0);
        }
        let wanted = self.posts.values().filter(|post| post.is_wanted).count();
        let nodes = |amount: Option<IntOrString>| {
            let nodes = amount.map_or(0, |amount| {
                portion(&amount, wanted.try_into().unwrap_or(0), true)
            });
            usize::try_from(nodes).unwrap_or(0)
        };
        let given = strategy.rolling_update.unwrap_or_default();
        match (nodes(given.max_surge), nodes(given.max_unavailable)) {
            (0, 0) => (0, 1),
            fences => fences,
        }
    }

    /// A post's old pod and its new one.
    fn pair(&self, post: &Post<'a>) -> (Option<&'a Pod>, Option<&'a Pod>) {
        let find = |is_new| {
            post.pods
                .iter()
                .copied()
                .find(|pod| pod::is_active(pod) && self.is_new(pod) == is_new)
        };
        (find(false), find(true))
    }

    pub(super) fn roll(&self) -> Moves<'a> {
        match self.fences() {
            (0, 0) => Moves::default(),
            (0, unavailable) => self.replace(unavailable),
            (surge, _) => self.overlap(surge),
        }
    }

    fn replace(&self, mut room: usize) -> Moves<'a> {
        let (mut moves, mut serving) = (Moves::default(), Vec::new());
        for post in self
            .posts
            .values()
            .filter(|post| post.is_wanted || !post.pods.is_empty())
        {
            match self.pair(post) {
                (None, Some(new)) if self.available.has(new) => {}
                (Some(old), None) if self.available.has(old) => serving.push(old),
                (old, _) => {
                    room = room.saturating_sub(1);
                    moves.delete.extend(old);
                }
            }
        }
        moves.delete.extend(serving.into_iter().take(room));
        moves
    }

    fn overlap(&self, mut room: usize) -> Moves<'a> {
        let (mut moves, mut serving) = (Moves::default(), Vec::new());
        for (node, post) in self.posts.iter().filter(|(_, post)| post.is_wanted) {
            match self.pair(post) {
                (None, _) => {}
                (Some(old), None) if self.available.has(old) => serving.push(*node),
                (Some(_), None) => moves.create.push(node),
                (Some(old), Some(new)) if self.available.has(new) || !pod::is_ready(old) => {
                    moves.delete.push(old)
                }
                (Some(_), Some(_)) => room = room.saturating_sub(1),
            }
        }
        moves.create.extend(serving.into_iter().take(room));
        moves
    }
}
