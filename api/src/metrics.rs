//! Prometheus metrics. A daemon keeps its counters for the whole process, and a [`Page`] adds what is
//! read when it is asked for.

use std::fs;

use prometheus::{GaugeVec, HistogramOpts, Opts, Registry, TextEncoder, core::Collector};
pub use prometheus::{HistogramVec, IntCounterVec};

/// The media type of a page.
pub const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// The upper bounds of every histogram's buckets, in seconds.
const BUCKETS: [f64; 8] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0];
/// The unit of processor time in `/proc`, on every kernel.
const TICKS_PER_SECOND: f64 = 100.0;

/// Starts a counter. It belongs in a `static`, since a name can be taken only once.
pub fn counter(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    let counter = IntCounterVec::new(Opts::new(name, help), labels);
    enrol(prometheus::default_registry(), counter)
}

/// Starts a histogram of seconds, likewise.
pub fn histogram(name: &str, help: &str, labels: &[&str]) -> HistogramVec {
    let options = HistogramOpts::new(name, help).buckets(BUCKETS.into());
    enrol(
        prometheus::default_registry(),
        HistogramVec::new(options, labels),
    )
}

fn enrol<C: Collector + Clone + 'static>(registry: &Registry, made: prometheus::Result<C>) -> C {
    let enrolled = made.and_then(|it| registry.register(Box::new(it.clone())).map(|()| it));
    enrolled.expect("metrics' names are constants, well formed and distinct")
}

/// One answer to Prometheus.
#[derive(Debug)]
pub struct Page(Registry);

impl Page {
    /// A page with the figures that every daemon gives.
    pub fn new(version: &str) -> Self {
        let page = Self(Registry::new());
        let help = "The version that this daemon runs.";
        page.gauges("quorumpi_build_info", help, ["version"], [([version], 1.0)]);
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        if let Some(kibibytes) = numbers(resident.unwrap_or_default()).next() {
            let help = "Memory in use, in bytes.";
            page.gauge("process_resident_memory_bytes", help, kibibytes * 1024.0);
        }
        let stat = fs::read_to_string("/proc/self/stat").unwrap_or_default();
        // The eleventh and twelfth numbers after the name are the user's and the kernel's time.
        let ticks = numbers(stat.rsplit(')').next().unwrap_or_default()).skip(10);
        let help = "Processor time used, in seconds.";
        let used = prometheus::Counter::new("process_cpu_seconds_total", help);
        enrol(&page.0, used).inc_by(ticks.take(2).sum::<f64>() / TICKS_PER_SECOND);
        if let Ok(files) = fs::read_dir("/proc/self/fd") {
            let help = "File descriptors in use.";
            page.gauge("process_open_fds", help, files.count() as f64);
        }
        page
    }

    /// Adds a figure.
    pub fn gauge(&self, name: &str, help: &str, value: f64) {
        self.gauges::<0, &str>(name, help, [], [([], value)]);
    }

    /// Adds a figure for each set of label values.
    pub fn gauges<const N: usize, S: AsRef<str> + std::fmt::Debug>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        rows: impl IntoIterator<Item = ([S; N], f64)>,
    ) {
        let gauges = enrol(&self.0, GaugeVec::new(Opts::new(name, help), &labels));
        for (values, figure) in rows {
            gauges.with_label_values(&values).set(figure);
        }
    }

    /// The page, with the process's counters, in Prometheus's text format.
    pub fn text(&self) -> String {
        let mut families = self.0.gather();
        families.extend(prometheus::gather());
        let text = TextEncoder::new().encode_to_string(&families);
        text.expect("a registry gathers only families that have a name and a figure")
    }
}

fn numbers(text: &str) -> impl Iterator<Item = f64> {
    text.split_whitespace().filter_map(|word| word.parse().ok())
}
