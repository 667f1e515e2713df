//! What the lab hands one guest at each boot: a cpio archive that follows the image's initramfs.
//!
//! QEMU loads it straight into memory, which is quick even on a Pi, and needs no second disk. Its
//! `/init` is `guest/boot.sh`. That copies `seed/card` to a new card, and `seed/run` to `/run`.

use std::{collections::BTreeSet, fs, path::Path, time::UNIX_EPOCH};

use anyhow::{Context, Result};

use super::{BUTTON_SOCKET, Machines, Model, PIN_FILE, Part, image, sha256};
use crate::lab::{
    folder::{Entry, Folder},
    plan::{Board, INTERFACE, LAN_PREFIX_LEN},
    provision::{CA_FILES, CONFIG_FILE},
};

/// Units that would only slow the boot, or wake an idle guest.
const MASKED: &str = "getty@.service serial-getty@.service getty.target
    multi-user.target.wants/systemd-logind.service
    apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer fstrim.timer
    e2scrub_reap.service ldconfig.service systemd-hwdb-update.service systemd-sysusers.service
    systemd-journal-catalog-update.service systemd-journal-flush.service systemd-firstboot.service
    systemd-update-done.service systemd-update-utmp.service systemd-update-utmp-runlevel.service
    systemd-pstore.service systemd-binfmt.service systemd-network-generator.service
    systemd-networkd-wait-online.service systemd-tmpfiles-clean.timer modprobe@.service
    kmod-static-nodes.service systemd-modules-load.service systemd-remount-fs.service
    dev-hugepages.mount dev-mqueue.mount sys-kernel-debug.mount sys-kernel-tracing.mount
    sys-kernel-config.mount sys-fs-fuse-connections.mount proc-sys-fs-binfmt_misc.automount
    systemd-tmpfiles-setup.service systemd-tmpfiles-setup-dev.service systemd-random-seed.service
    systemd-user-sessions.service systemd-ask-password-console.path systemd-ask-password-wall.path";
/// What only Ansible needs. A guest that comes with the package is given its address as it boots.
const MASKED_UNLESS_BLANK: &str = "ssh.service systemd-logind.service
    dbus.service dbus.socket systemd-networkd.service
    systemd-networkd.socket systemd-udevd.service systemd-udevd-control.socket
    systemd-udevd-kernel.socket systemd-udev-trigger.service";
const ONLY_NETWORK_DEVICES: &str =
    "[Service]\nExecStart=\nExecStart=udevadm trigger --action=add --subsystem-match=net\n";
/// As on Raspberry Pi OS, the journal spares the card.
const JOURNAL: &str = "[Journal]\nStorage=volatile\nRuntimeMaxUse=16M\nReadKMsg=no\nAudit=\n";
/// Raspberry Pi OS has /dev/gpiomem, so the package does not grant this.
const DEV_MEM: &str = "[Service]\nDeviceAllow=/dev/mem rw\nCapabilityBoundingSet=CAP_SYS_RAWIO\n";

/// The kernel's command line on a new card. A stock Pi has its memory cgroup off.
pub fn first_cmdline(machines: &Machines) -> String {
    let fault = if machines.blank {
        " cgroup_disable=memory"
    } else {
        ""
    };
    format!("root=LABEL=rootfs rootfstype=ext4 rootwait quiet{fault}")
}

/// The whole initrd for a boot with `cmdline`.
pub fn initrd(
    folder: &Folder,
    machines: &Machines,
    board: &Board,
    cmdline: &str,
) -> Result<Vec<u8>> {
    let mut seed = Archive::after(read(&folder.path(Entry::Qemu).join(image::INITRAMFS))?);
    seed.add("init", 0o755, include_bytes!("guest/boot.sh"));
    seed.text("seed/cmdline.txt", cmdline);
    add_system(&mut seed, machines, board);
    add_agent(&mut seed, machines, board);
    if machines.blank {
        let key = read(&folder.path(Entry::SshPublicKey))?;
        seed.add("seed/card/root/.ssh/authorized_keys", 0o600, &key);
        seed.text(
            "seed/run/systemd/system/ssh.service.d/host-key.conf",
            include_str!("guest/host-key.conf"),
        );
        let drop_in = "seed/run/systemd/system/systemd-udev-trigger.service.d/network.conf";
        seed.text(drop_in, ONLY_NETWORK_DEVICES);
    } else {
        add_product(&mut seed, folder, board)?;
    }
    Ok(seed.finish())
}

fn add_system(seed: &mut Archive, machines: &Machines, board: &Board) {
    let (drivers, card) = match machines.model(&board.name) {
        Model::Virt => ("virt", "/dev/vda"),
        Model::Raspi3b => ("pi", "/dev/mmcblk0"),
    };
    let address = format!("{}/{LAN_PREFIX_LEN}", board.address);
    let (hostname, unused, early_address) = if machines.blank {
        ("raspberrypi", "", "")
    } else {
        (&*board.name, MASKED_UNLESS_BLANK, &*address)
    };
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let settings = format!(
        "MACHINE={drivers} CARD={card} ADDRESS={early_address} POWERED_AT={now}\nMASKED='{MASKED} {unused}'\n"
    );
    seed.text("seed/settings", &settings);
    seed.text("seed/run/systemd/journald.conf.d/lab.conf", JOURNAL);

    let mut card = |path: &str, text: String| seed.text(&format!("seed/card/{path}"), &text);
    card("boot/firmware/cmdline.txt", first_cmdline(machines) + "\n");
    card("etc/hostname", format!("{hostname}\n"));
    card(
        "etc/hosts",
        format!("127.0.0.1\tlocalhost\n127.0.1.1\t{hostname}\n"),
    );
    card(
        "etc/systemd/network/80-wired.network",
        format!("[Match]\nName={INTERFACE}\n\n[Network]\nAddress={address}\n"),
    );
}

fn add_agent(seed: &mut Archive, machines: &Machines, board: &Board) {
    let (port, pin_file) = match machines.model(&board.name) {
        Model::Virt => ("/dev/vport0p1", PIN_FILE),
        Model::Raspi3b => {
            let drop_in = "seed/run/systemd/system/quorumpi-firmware.service.d/dev-mem.conf";
            seed.text(drop_in, DEV_MEM);
            ("/dev/ttyAMA0", "")
        }
    };
    let mut environment =
        format!("PORT={port}\nPIN_FILE={pin_file}\nBUTTON_SOCKET={BUTTON_SOCKET}\n");
    if !machines.blank {
        environment += "KUBECONFIG=/run/lab/kubeconfig\n";
    }
    seed.text("seed/run/lab/agent.env", &environment);
    seed.text("seed/run/lab/agent.py", include_str!("guest/agent.py"));
    seed.text(
        "seed/run/systemd/system/lab-agent.service",
        include_str!("guest/lab-agent.service"),
    );
}

/// The package, and the files that the lab has provisioned for `/etc/quorumpi`.
fn add_product(seed: &mut Archive, folder: &Folder, board: &Board) -> Result<()> {
    let package = read(&Part::Package.path(folder))?;
    seed.add("seed/package.deb", 0o644, &package);
    seed.text("seed/run/lab/package.sha256", &sha256(&package));
    seed.text("seed/run/lab/package.sh", include_str!("guest/package.sh"));
    seed.text(
        "seed/run/systemd/system/lab-package.service",
        include_str!("guest/lab-package.service"),
    );
    let kubeconfig = read(&folder.path(Entry::LanKubeconfig))?;
    seed.add("seed/run/lab/kubeconfig", 0o600, &kubeconfig);
    let etc = folder.board_config(&board.name);
    seed.add("seed/board.toml", 0o644, &read(&etc.join(CONFIG_FILE))?);
    // The agent pulls only if the system trusts some authority, and the image has no ca-certificates.
    let authority = read(&folder.path(Entry::Pki).join(CA_FILES.0))?;
    seed.add(
        "seed/card/etc/ssl/certs/ca-certificates.crt",
        0o644,
        &authority,
    );
    // A lab that is made from a backup has prepared its members' stores.
    let store = folder.board_disk(&board.name).join("store");
    if store.exists() {
        add_secrets(seed, &store, "seed/card/var/lib/quorumpi/store")?;
    }
    add_secrets(seed, &etc, "seed/card/etc/quorumpi")
}

fn add_secrets(seed: &mut Archive, dir: &Path, inside: &str) -> Result<()> {
    for entry in fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))? {
        let entry = entry?;
        let inside = format!("{inside}/{}", entry.file_name().display());
        if entry.file_type()?.is_dir() {
            add_secrets(seed, &entry.path(), &inside)?;
        } else if entry.file_name() != CONFIG_FILE {
            seed.add(&inside, 0o600, &read(&entry.path())?);
        }
    }
    Ok(())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// A cpio archive in the "newc" format, of files that belong to root.
struct Archive {
    bytes: Vec<u8>,
    folders: BTreeSet<String>,
}

impl Archive {
    /// An archive that follows another, as the kernel allows.
    fn after(bytes: Vec<u8>) -> Self {
        let folders = BTreeSet::new();
        Self { bytes, folders }
    }

    fn text(&mut self, path: &str, text: &str) {
        self.add(path, 0o644, text.as_bytes());
    }

    fn add(&mut self, path: &str, mode: u32, data: &[u8]) {
        const FOLDER: u32 = 0o040_000;
        const FILE: u32 = 0o100_000;
        for (end, _) in path.match_indices('/') {
            let folder = &path[..end];
            let private = ["/root", "/.ssh", "/pki"]
                .iter()
                .any(|name| folder.ends_with(name));
            if self.folders.insert(folder.into()) {
                self.entry(folder, FOLDER | if private { 0o700 } else { 0o755 }, &[]);
            }
        }
        self.entry(path, FILE | mode, data);
    }

    fn finish(mut self) -> Vec<u8> {
        self.entry("TRAILER!!!", 0, &[]);
        self.bytes
    }

    fn entry(&mut self, name: &str, mode: u32, data: &[u8]) {
        let (size, name_size) = (data.len(), name.len() + 1);
        // The inode, mode, owner, group, links, time, size, four device numbers, name size and sum.
        let fields = [0, mode as usize, 0, 0, 1, 0, size, 0, 0, 0, 0, name_size, 0];
        let fields: String = fields.iter().map(|field| format!("{field:08x}")).collect();
        for part in [format!("070701{fields}{name}\0").as_bytes(), data] {
            self.bytes.extend(part);
            self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        }
    }
}
