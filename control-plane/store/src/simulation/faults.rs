//! What goes wrong. Each fault ends by itself, and several may overlap.

use std::time::Duration;

use super::{
    board::peer,
    network::{self, BOARDS, now},
    world::World,
};
use crate::Store;

/// Does one thing to a board, which is as likely to be the leader as not.
pub fn strike(world: &mut World) {
    let in_use = world.boards.iter().filter(|b| b.off_until != Duration::MAX);
    let in_use: Vec<_> = in_use.map(|board| board.number).collect();
    let any = || in_use[fastrand::usize(..in_use.len())];
    let victim = world.leader().filter(|_| fastrand::bool());
    let victim = victim.unwrap_or_else(any);
    let longest = fastrand::choice([100, 800, 4000]).unwrap();
    let until = now() + Duration::from_millis(fastrand::u64(..longest));
    let board = &mut world.boards[victim];
    let kind = match fastrand::u8(..20) {
        0 | 1 => {
            board.cut_power();
            board.off_until = until;
            "power cuts"
        }
        2 => {
            board.kill();
            board.off_until = until;
            "killed daemons"
        }
        3 => {
            for &number in &in_use {
                world.boards[number].cut_power();
                world.boards[number].off_until = now() + (until - now()) / fastrand::u32(1..4);
            }
            "power cuts to all"
        }
        4 | 5 => {
            board.paused_until = until;
            "pauses"
        }
        6 | 7 => {
            board.slow = (fastrand::choice([50, 300, 2000]).unwrap(), until);
            "slow disks"
        }
        8 => {
            board.card.set_room(Some(fastrand::u32(..6)));
            board.full_until = until;
            "full disks"
        }
        9..=15 => network::with(|network| upset(network, victim, any(), until)),
        16 => {
            world.order(any(), async move |store: Store| {
                drop(store.transfer_leadership(Some(&peer(victim).name)).await);
            });
            "handovers"
        }
        _ if world.resizes => resize(world, victim, any(), in_use.len()),
        _ if world.is_whole() => {
            let board = &mut world.boards[victim];
            world.damaged = board.look(|store| store.member.id()).flatten();
            board.cut_power();
            board.off_until = until;
            let damage = board.card.spoil();
            world.tell(format!("on {}, {damage}", peer(victim).name));
            "damaged cards"
        }
        _ => return,
    };
    world.count(kind);
    world.tell(format!("{kind}: {}, until {until:.3?}", peer(victim).name));
}

fn upset(
    network: &mut network::Network,
    victim: usize,
    other: usize,
    until: Duration,
) -> &'static str {
    let sides: [bool; BOARDS] = std::array::from_fn(|_| fastrand::bool());
    let (kind, is_cut): (_, &dyn Fn(usize, usize) -> bool) = match fastrand::u8(..8) {
        0 | 1 => ("pulled cables", &|from, to| from == victim || to == victim),
        2 => ("partitions", &|from, to| sides[from] != sides[to]),
        3 => ("one-way cuts", &|from, _| from == victim),
        4 => ("one-way cuts", &|_, to| to == victim),
        5 => ("one-way cuts", &|from, to| (from, to) == (victim, other)),
        6 => {
            network.loss = (fastrand::u8(1..30), until);
            return "spells of loss";
        }
        _ => {
            network.delay = (fastrand::u64(10..400), until);
            return "spells of delay";
        }
    };
    for (from, row) in network.cut_until.iter_mut().enumerate() {
        for (_, cut) in row
            .iter_mut()
            .enumerate()
            .filter(|(to, _)| is_cut(from, *to))
        {
            *cut = until;
        }
    }
    kind
}

/// Asks the member `via` to take the next spare board in, or to remove `victim`.
fn resize(world: &mut World, victim: usize, via: usize, spare: usize) -> &'static str {
    if spare < BOARDS && fastrand::u8(..3) > 0 {
        world.boards[spare].off_until = now();
        world.order(via, async move |store: Store| {
            drop(store.admit(peer(spare)).await)
        });
        return "admissions";
    }
    world.order(via, async move |store: Store| {
        drop(store.remove(&peer(victim).name).await);
    });
    "removals"
}
