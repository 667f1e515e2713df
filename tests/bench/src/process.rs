//! Running programs, and weighing those that run.

use std::{env, fs, path::PathBuf, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use nix::{time::ClockId, unistd::Pid};

/// The path in an environment variable.
pub fn named_by(variable: &str) -> Result<PathBuf> {
    let path = env::var_os(variable).map(PathBuf::from);
    path.with_context(|| format!("{variable} is not set; run this with `make bench`"))
}

/// Runs a program to its successful end, and gives its output.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("cannot run {command:?}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed: {errors}");
    Ok(String::from_utf8(output.stdout)?)
}

/// The sum of one number from one file in `/proc`, over some processes.
fn sum(pids: &[i32], file: &str, label: &str) -> Result<f64> {
    let read = |pid| {
        let text = fs::read_to_string(format!("/proc/{pid}/{file}"))?;
        let rest = text.lines().find_map(|line| line.strip_prefix(label));
        let number = rest.and_then(|rest| rest.split_whitespace().next());
        Ok(number.context(label.to_owned())?.parse::<f64>()?)
    };
    pids.iter().map(read).sum()
}

/// Which of a process's memory is counted.
#[derive(Clone, Copy)]
pub enum Memory {
    /// All that is resident, code included.
    Resident,
    /// The part of that which is no file's, and which the kernel cannot take back.
    Anonymous,
    /// The most that was ever resident.
    Peak,
}

pub fn megabytes(pids: &[i32], memory: Memory) -> Result<f64> {
    let label = match memory {
        Memory::Resident => "VmRSS:",
        Memory::Anonymous => "RssAnon:",
        Memory::Peak => "VmHWM:",
    };
    Ok(sum(pids, "status", label)? * 1024.0 / 1e6)
}

/// How many bytes they have sent towards a disk.
pub fn bytes_written(pids: &[i32]) -> Result<f64> {
    sum(pids, "io", "write_bytes:")
}

pub fn cpu_time(pids: &[i32]) -> Result<Duration> {
    let read = |pid: &i32| {
        Ok(Duration::from(
            ClockId::pid_cpu_clock_id(Pid::from_raw(*pid))?.now()?,
        ))
    };
    pids.iter().map(read).sum()
}

/// The processes or threads in a folder of `/proc` that have this name.
pub fn named(folder: &str, name: &str) -> Result<Vec<i32>> {
    let ids = fs::read_dir(folder)?.filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
    let has_name = |id: &i32| {
        fs::read_to_string(format!("{folder}/{id}/comm")).is_ok_and(|it| it.trim_end() == name)
    };
    Ok(ids.filter(has_name).collect())
}

/// A process that ends with its owner.
pub struct Child(pub std::process::Child);

impl Drop for Child {
    fn drop(&mut self) {
        // It may have ended by itself.
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
