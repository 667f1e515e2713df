//! The few system calls that have no safe wrapper here. All of the crate's `unsafe` is in this file.
#![allow(unsafe_code)]

use std::{
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
    ptr,
};

use nix::{
    errno::Errno,
    libc,
    sys::signal::{SigSet, Signal},
};
use tokio::{
    io::{Interest, unix::AsyncFd},
    process::Command,
};

/// Lets tokio wait for a descriptor to turn readable.
pub fn watch(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, under one number, for as long as the `AsyncFd` owns it.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}

/// Opens a *pidfd*: a descriptor that stands for one process, even once its id is given to
/// another, and that turns readable when the process exits.
pub fn pidfd_open(pid: i32) -> Result<OwnedFd, Errno> {
    // SAFETY: the call takes two integers and touches no memory.
    let descriptor = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) })?;
    // SAFETY: the kernel has just opened this descriptor, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor as RawFd) })
}

/// Sends a signal to the process that a pidfd stands for.
pub fn pidfd_signal(pidfd: &OwnedFd, signal: Signal) -> Result<(), Errno> {
    let (pidfd, signal, info) = (
        pidfd.as_raw_fd(),
        signal as i32,
        ptr::null::<libc::siginfo_t>(),
    );
    // SAFETY: the only pointer is null, which asks for the information that `kill` would send.
    let sent = unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd, signal, info, 0) };
    Errno::result(sent).map(drop)
}

/// Lets the program that `command` starts begin with no signal ignored or blocked. Both are
/// inherited, so a lab under `nohup` would otherwise have containers that are deaf to SIGHUP.
pub fn reset_signals(command: &mut Command) {
    const LAST_SIGNAL: i32 = 64;
    const MASK_BYTES: usize = 8;
    let reset = || {
        // The kernel's `struct sigaction`. All zeros is the default action on every architecture.
        let (default, old) = ([0_u64; 4], ptr::null_mut::<u64>());
        for signal in (1..=LAST_SIGNAL).filter(|it| ![libc::SIGKILL, libc::SIGSTOP].contains(it)) {
            // The C library's wrapper refuses the two signals that its own `posix_spawn` ignores.
            // SAFETY: the kernel reads no more than `default` holds, and writes nothing.
            unsafe {
                libc::syscall(
                    libc::SYS_rt_sigaction,
                    signal,
                    default.as_ptr(),
                    old,
                    MASK_BYTES,
                )
            };
        }
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: between fork and exec the closure makes only system calls, and it neither allocates
    // nor locks.
    unsafe { command.pre_exec(reset) };
}

/// Hands a descriptor to the program that `command` starts, and to no other. Returns its number.
pub fn bequeath(command: &mut Command, descriptor: OwnedFd) -> RawFd {
    let number = descriptor.as_raw_fd();
    let keep_across_exec = move || {
        nix::fcntl::fcntl(
            &descriptor,
            nix::fcntl::F_SETFD(nix::fcntl::FdFlag::empty()),
        )?;
        Ok(())
    };
    // SAFETY: between fork and exec the closure makes one `fcntl` call, which is
    // async-signal-safe, and it neither allocates nor locks.
    unsafe { command.pre_exec(keep_across_exec) };
    number
}
