//! The firmware's loop: signals in, lights out, and what a press does.

mod devices;
mod monitoring;
#[cfg(test)]
mod tests;

use std::{fs, io, os::unix::net::UnixDatagram, path::Path, time::Duration};

use parking_lot::Mutex;
use quorumpi_api::{clock::Uptime, config::BoardConfig, signal::HAND_OVER};

use crate::{Error, Led, Light, Panel, Press, button::bind, hardware::Machine, led::Lights};
use devices::Devices;

/// The datagram with which a self-test asks for the LEDs and the button.
pub(crate) const STAND_ASIDE: &[u8] = b"stand-aside";
/// The longest signal that is understood.
const MAX_SIGNAL_BYTES: usize = 16 * 1024;
/// The most signals that are read before the LEDs are brought up to date.
const MAX_SIGNALS_AT_ONCE: usize = 64;
/// How long the LEDs acknowledge a long press, if the board is still up by then.
const FAREWELL: Duration = Duration::from_secs(30);

pub(crate) async fn run(
    config: &BoardConfig,
    machine: Machine,
    shutdown: impl Future<Output = ()> + Send,
) -> Result<(), Error> {
    let mut devices = Devices::new(config, machine);
    let shown = Mutex::new(Lights::DARK);
    let outcome = tokio::select! {
        failure = serve(config, &mut devices, &shown) => failure,
        never = monitoring::serve(&config.paths, &shown) => match never {},
        () = shutdown => Ok(()),
    };
    outcome.and(devices.release())
}

async fn serve(
    config: &BoardConfig,
    devices: &mut Devices<'_>,
    shown: &Mutex<Lights>,
) -> Result<(), Error> {
    let failed = |cause| Error::Socket {
        path: config.firmware_socket(),
        cause,
    };
    fs::create_dir_all(&config.paths.run).map_err(failed)?;
    let socket = bind(&config.firmware_socket()).map_err(failed)?;
    let mut panel = Panel::new(config.is_member());
    let mut farewell_until = Uptime(0);
    let mut datagram = vec![0; MAX_SIGNAL_BYTES];
    loop {
        devices.open(Uptime::now())?;
        match devices.read_button()? {
            Some(Press::Short) => ask_to_hand_over(config),
            Some(Press::Long) if ask_to_power_off(config) => {
                farewell_until = Uptime::now() + FAREWELL;
            }
            Some(Press::Long) | None => {}
        }
        let now = Uptime::now();
        let lights = Lights::new(|led| match led {
            // These two are claims that one board makes at a time, so they are never for show.
            Led::Leader | Led::Active => panel.light(led, now),
            _ if now < farewell_until => Light::Blink,
            _ => panel.light(led, now),
        });
        devices.show(lights, now)?;
        *shown.lock() = lights;
        tokio::select! {
            ready = socket.readable() => ready.map_err(failed)?,
            () = devices.due(now, panel.next_change(now)) => {}
        }
        for _ in 0..MAX_SIGNALS_AT_ONCE {
            let length = match socket.try_recv(&mut datagram) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                received => received.map_err(failed)?,
            };
            if &datagram[..length] == STAND_ASIDE {
                tracing::info!("lending the LEDs and the button to a self-test");
                devices.release()?;
                continue;
            }
            match serde_json::from_slice(&datagram[..length]) {
                Ok(signal) => panel.hear(signal, Uptime::now()),
                Err(error) => tracing::warn!(%error, "ignoring a datagram that is not a signal"),
            }
        }
    }
}

fn ask_to_hand_over(config: &BoardConfig) {
    if !config.is_member() {
        return tracing::info!("short press: a worker has no leadership to hand over");
    }
    match tell(&config.control_plane_socket(), HAND_OVER) {
        Ok(()) => tracing::info!("short press: asking the control plane to hand over if it leads"),
        Err(error) => tracing::warn!(%error, "short press: the control plane is not listening"),
    }
}

/// Tells whether the request was made.
fn ask_to_power_off(config: &BoardConfig) -> bool {
    let path = config.power_off_file();
    let made = fs::write(&path, "");
    match &made {
        Ok(()) => tracing::info!("long press: shutting the board down"),
        Err(error) => tracing::error!(%error, "long press: cannot create {}", path.display()),
    }
    made.is_ok()
}

/// Sends one datagram, without waiting for a receiver that has hung.
pub(crate) fn tell(socket: &Path, datagram: &[u8]) -> io::Result<()> {
    let sender = UnixDatagram::unbound()?;
    sender.set_nonblocking(true)?;
    sender.send_to(datagram, socket).map(drop)
}
