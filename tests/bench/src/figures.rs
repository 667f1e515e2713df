//! What has been measured.

use std::{collections::BTreeMap, fs, thread};

use anyhow::Result;
use serde::{Deserialize, Serialize};

/// Whose cluster it is.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    /// quorumpi's lab
    Ours,
    /// Kubernetes with its default timers and rate limits
    Stock,
    /// Kubernetes with short timers and no client rate limits
    Tuned,
}

/// Some samples of one quantity.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Figure {
    pub name: String,
    pub unit: String,
    pub samples: Vec<f64>,
}

/// The unit of which more is better.
pub const RATE: &str = "a second";

/// Hands one sample to the process that gathers them.
pub fn record(name: &str, unit: &str, sample: f64) {
    let figure = serde_json::json!({"name": name, "unit": unit, "samples": [sample]});
    println!("{figure}");
}

/// The sample that this share of them do not exceed.
pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let place = (share * sorted.len().saturating_sub(1) as f64).round();
    sorted.get(place as usize).copied().unwrap_or(f64::NAN)
}

impl Figure {
    pub fn median(&self) -> f64 {
        quantile(&self.samples, 0.5)
    }

    pub fn worst(&self) -> f64 {
        quantile(&self.samples, if self.unit == RATE { 0.0 } else { 1.0 })
    }
}

/// One run.
#[derive(Serialize)]
pub struct Results {
    pub machine: String,
    pub figures: BTreeMap<Subject, Vec<Figure>>,
}

impl Results {
    pub fn new() -> Result<Self> {
        let about = fs::read_to_string("/proc/cpuinfo")?;
        let model = about.lines().find(|line| line.starts_with("model name"));
        let model = model.and_then(|line| line.split(": ").nth(1));
        let cores = thread::available_parallelism()?;
        Ok(Self {
            machine: format!(
                "{cores} cores of {}",
                model.unwrap_or(std::env::consts::ARCH)
            ),
            figures: BTreeMap::new(),
        })
    }

    pub fn add(&mut self, subject: Subject, new: Figure) {
        let figures = self.figures.entry(subject).or_default();
        match figures.iter_mut().find(|known| known.name == new.name) {
            Some(known) => known.samples.extend(new.samples),
            None => figures.push(new),
        }
    }

    pub fn get(&self, subject: Subject, name: &str) -> Option<&Figure> {
        self.figures
            .get(&subject)?
            .iter()
            .find(|it| it.name == name)
    }
}
