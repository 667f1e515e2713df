//! The `RuntimeDefault` seccomp profile: the system calls that a container may not make.
//!
//! Most calls that could harm the board already need a capability. Refusing them sooner keeps a
//! container from reaching the kernel's code for them at all, and so from reaching its bugs.
//!
//! Left out: containerd lists what is allowed, so it also refuses calls newer than its list.

use nix::{libc, sched::CloneFlags};
use oci_spec::runtime::{Capabilities, Capability, LinuxSeccomp};
use serde_json::{Value, json};

/// The calls that no container needs.
const NEVER: &str = "add_key io_uring_enter io_uring_register io_uring_setup kexec_file_load \
    kexec_load keyctl migrate_pages move_pages pivot_root request_key swapoff swapon sysfs uselib \
    userfaultfd ustat vm86 vm86old";
/// The calls that only a container with a certain capability may make.
const GUARDED: &[(Capability, &str)] = &[
    (Capability::DacReadSearch, "open_by_handle_at"),
    (
        Capability::SysAdmin,
        "fanotify_init fsconfig fsmount fsopen fspick lookup_dcookie mount mount_setattr \
         move_mount open_tree quotactl quotactl_fd setdomainname sethostname setns umount umount2 \
         unshare",
    ),
    (Capability::SysBoot, "reboot"),
    (Capability::SysChroot, "chroot"),
    (
        Capability::SysModule,
        "delete_module finit_module init_module",
    ),
    (Capability::SysPacct, "acct"),
    (Capability::SysPtrace, "kcmp pidfd_getfd process_madvise"),
    (Capability::SysRawio, "ioperm iopl"),
    (
        Capability::SysTime,
        "clock_settime clock_settime64 settimeofday stime",
    ),
    (Capability::SysTtyConfig, "vhangup"),
];
/// The same, for the capabilities that were split off `SYS_ADMIN`. Either will do.
const SPLIT_OFF: [(Capability, &str); 3] = [
    (Capability::Bpf, "bpf"),
    (Capability::Perfmon, "perf_event_open"),
    (Capability::Syslog, "syslog"),
];
/// With one of these flags, `clone` does what `unshare` does.
const NEW_NAMESPACES: [CloneFlags; 7] = [
    CloneFlags::CLONE_NEWCGROUP,
    CloneFlags::CLONE_NEWIPC,
    CloneFlags::CLONE_NEWNET,
    CloneFlags::CLONE_NEWNS,
    CloneFlags::CLONE_NEWPID,
    CloneFlags::CLONE_NEWUSER,
    CloneFlags::CLONE_NEWUTS,
];
/// A board also runs the 32-bit programs of its family, whose calls have other numbers.
const ARCHITECTURES: [&str; 2] = match cfg!(target_arch = "x86_64") {
    true => ["SCMP_ARCH_X86_64", "SCMP_ARCH_X86"],
    false => ["SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"],
};

/// The profile for a container that has these capabilities.
pub fn profile(held: &Capabilities) -> serde_json::Result<LinuxSeccomp> {
    let is_admin = held.contains(&Capability::SysAdmin);
    let guarded = GUARDED.iter().chain(SPLIT_OFF.iter().filter(|_| !is_admin));
    let unearned = guarded.filter(|(needed, _)| !held.contains(needed));
    let names = unearned.map(|(_, names)| *names).chain([NEVER]);
    let names = Vec::from_iter(names.flat_map(str::split_whitespace));
    let mut rules = vec![refusal(&names, libc::EPERM, json!([]))];
    if !is_admin {
        rules.extend(NEW_NAMESPACES.map(|flag| {
            let (op, bit) = ("SCMP_CMP_MASKED_EQ", flag.bits());
            let has_flag = json!([{"index": 0, "op": op, "value": bit, "valueTwo": bit}]);
            refusal(&["clone"], libc::EPERM, has_flag)
        }));
        // Its flags are where no filter can read them. Told this, a C library falls back on `clone`.
        rules.push(refusal(&["clone3"], libc::ENOSYS, json!([])));
    }
    serde_json::from_value(json!({
        "defaultAction": "SCMP_ACT_ALLOW",
        "architectures": ARCHITECTURES,
        "syscalls": rules,
    }))
}

fn refusal(names: &[&str], errno: i32, conditions: Value) -> Value {
    json!({"names": names, "action": "SCMP_ACT_ERRNO", "errnoRet": errno, "args": conditions})
}
