//! What can be wrong with a board itself: its card, its power, its heat and its daemons.

use std::{fs, path::PathBuf, time::Duration};

use quorumpi_api::{
    alert::{Alert, Name},
    config::BoardConfig,
    release::{CONTROL_PLANE, FIRMWARE, NODE_AGENT},
    setup::Start,
};
use tokio::time::Instant;

use crate::node::disk_bytes;

/// A disk is nearly full with less than this share free, in percent, and less than this many bytes.
const LOW_PERCENT: u64 = 10;
const LOW_BYTES: u64 = 1 << 30;
/// A Pi slows itself down from the first of these temperatures. Its alert clears below the second.
const HOT_CELSIUS: f64 = 80.0;
const COOL_CELSIUS: f64 = 75.0;
/// A weak supply dips again and again, so its alert outlasts each dip by this long.
const DIP_MEMORY: Duration = Duration::from_secs(20);

/// One look at the board. What has no sensor is absent.
#[derive(Clone, Debug, Default)]
pub struct Readings {
    pub celsius: Option<f64>,
    pub under_voltage: Option<bool>,
    /// The free and the total bytes of the fullest disk that holds its data.
    pub disk: Option<(u64, u64)>,
    crashing: Vec<&'static str>,
}

pub fn read(config: &BoardConfig) -> Readings {
    let (paths, data) = (&config.paths, &config.paths.data);
    let disks = [data.clone(), data.join("store")].map(|path| disk_bytes(&path).ok());
    let disks = disks.into_iter().flatten().map(|it| (it.free, it.total));
    let is_crashing =
        |program: &&str| Start::latest(paths, program).is_some_and(|it| it.is_crash_looping());
    Readings {
        celsius: sensor("thermal", ("type", "cpu-thermal"), "temp").map(|milli| milli / 1000.0),
        under_voltage: sensor("hwmon", ("name", "rpi_volt"), "in0_lcrit_alarm").map(|it| it != 0.0),
        disk: disks.min_by_key(|&(free, total)| (!is_low(free, total), free)),
        crashing: [CONTROL_PLANE, NODE_AGENT, FIRMWARE]
            .into_iter()
            .filter(is_crashing)
            .collect(),
    }
}

/// A figure of the device in `class` that has the given label.
fn sensor(class: &str, (label, wanted): (&str, &str), figure: &str) -> Option<f64> {
    let text = |path: PathBuf| fs::read_to_string(path).unwrap_or_default();
    let mut devices = fs::read_dir(format!("/sys/class/{class}")).ok()?.flatten();
    let device = devices.find(|it| text(it.path().join(label)).trim() == wanted)?;
    text(device.path().join(figure))
        .trim()
        .parse::<i32>()
        .ok()
        .map(f64::from)
}

fn is_low(free: u64, total: u64) -> bool {
    free < LOW_BYTES.min(total / 100 * LOW_PERCENT)
}

/// What is remembered between looks, so that a reading near a limit does not flap.
#[derive(Default)]
pub struct Sensors {
    is_hot: bool,
    last_dip: Option<Instant>,
}

impl Sensors {
    pub fn alerts(
        &mut self,
        board: &str,
        readings: &Readings,
        network_faults: &[String],
    ) -> Vec<Alert> {
        let limit = if self.is_hot {
            COOL_CELSIUS
        } else {
            HOT_CELSIUS
        };
        self.is_hot = readings.celsius.is_some_and(|celsius| celsius >= limit);
        if readings.under_voltage == Some(true) {
            self.last_dip = Some(Instant::now());
        }
        let mut alerts = Vec::new();
        let mut raise =
            |name, what: &str| alerts.push(Alert::new(name, board, format!("{board}{what}")));
        if self.last_dip.is_some_and(|dip| dip.elapsed() < DIP_MEMORY) {
            raise(
                Name::UnderVoltage,
                "'s voltage is too low; give it a stronger supply or a shorter lead",
            );
        }
        if self.is_hot {
            raise(
                Name::HighTemperature,
                &format!(" has reached {HOT_CELSIUS} °C, and slows itself down; cool it"),
            );
        }
        if readings
            .disk
            .is_some_and(|(free, total)| is_low(free, total))
        {
            raise(
                Name::DiskNearlyFull,
                "'s disk is nearly full; delete images, volumes or backups",
            );
        }
        for program in &readings.crashing {
            raise(
                Name::DaemonCrashLooping,
                &format!("'s {program} keeps crashing; its log says why"),
            );
        }
        for fault in network_faults {
            raise(
                Name::NetworkBroken,
                &format!("'s network is broken: {fault}"),
            );
        }
        alerts
    }
}
