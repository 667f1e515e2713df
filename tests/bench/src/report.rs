//! The results as two tables: the comparison with its targets, and the rest.

use crate::figures::{Figure, RATE, Results, Subject};

pub const LEADER: &str = "Leader's cable pulled: longest wait between writes";
pub const CONTROLLER: &str = "Controller's cable pulled, until a new pod is bound";
pub const MEMORY: &str = "Idle memory of the active board";
pub const ANONYMOUS: &str = "The anonymous part of that memory";
pub const CPU: &str = "Idle CPU of the active board";
pub const DISK: &str = "Idle disk writes of the active board";
pub const DEPLOYMENT: &str = "A Deployment of 500, until all are bound";
pub const WRITES: &str = "ConfigMaps of 1 KB created";
pub const COLD_START: &str = "Cold start, until a pod is bound";

/// What ours must reach.
pub struct Target {
    /// Our median over the better of upstream's two: at least this for a rate, and else at most.
    ratio: Option<f64>,
    /// What our worst sample must stay under.
    ceiling: Option<f64>,
}

const fn target(ratio: Option<f64>, ceiling: Option<f64>) -> Target {
    Target { ratio, ceiling }
}

pub const TARGETS: [(&str, Target); 8] = [
    (LEADER, target(Some(0.75), Some(0.5))),
    (CONTROLLER, target(Some(1.0 / 3.0), None)),
    (MEMORY, target(Some(1.0 / 15.0), None)),
    (CPU, target(Some(0.25), None)),
    (DISK, target(None, Some(10.0))),
    (DEPLOYMENT, target(Some(1.0 / 8.0), None)),
    (WRITES, target(Some(10.0), None)),
    (COLD_START, target(Some(0.25), None)),
];

pub const SUBJECTS: [Subject; 3] = [Subject::Stock, Subject::Tuned, Subject::Ours];

/// A number to about three figures.
pub fn show(number: f64) -> String {
    let places = match number {
        _ if number >= 100.0 || number.fract() == 0.0 => 0,
        10.0.. => 1,
        0.1.. => 2,
        _ => 3,
    };
    format!("{number:.places$}")
}

/// One row's figures, in the order of [`SUBJECTS`].
pub fn row<'a>(results: &'a Results, name: &str) -> Option<[&'a Figure; 3]> {
    let [stock, tuned, ours] = SUBJECTS.map(|subject| results.get(subject, name));
    Some([stock?, tuned?, ours?])
}

fn ratio([stock, tuned, ours]: [&Figure; 3]) -> f64 {
    let better = if ours.unit == RATE {
        f64::max
    } else {
        f64::min
    };
    ours.median() / better(stock.median(), tuned.median())
}

impl Target {
    fn judge(&self, row @ [.., ours]: [&Figure; 3]) -> String {
        let (mut wanted, mut holds) = (Vec::new(), true);
        if let Some(limit) = self.ratio {
            let is_rate = ours.unit == RATE;
            wanted.push(format!(
                "{} {}",
                if is_rate { "≥" } else { "≤" },
                show(limit)
            ));
            holds &= if is_rate {
                ratio(row) >= limit
            } else {
                ratio(row) <= limit
            };
        }
        if let Some(limit) = self.ceiling {
            wanted.push(format!("worst < {}", show(limit)));
            holds &= ours.worst() < limit;
        }
        format!(
            "{}: {}",
            wanted.join(", "),
            if holds { "met" } else { "**missed**" }
        )
    }
}

fn cell(figure: &Figure) -> String {
    match figure.samples.len() {
        1 => show(figure.median()),
        _ => format!("{} ({})", show(figure.median()), show(figure.worst())),
    }
}

fn heading(Figure { name, unit, .. }: &Figure) -> String {
    if unit.is_empty() {
        name.clone()
    } else {
        format!("{name}, {unit}")
    }
}

pub fn tables(results: &Results) -> String {
    let ours = results.figures.get(&Subject::Ours).into_iter().flatten();
    let names = TARGETS.iter().map(|(name, _)| *name);
    let others = ours
        .map(|it| &*it.name)
        .filter(|name| TARGETS.iter().all(|it| it.0 != *name));
    let mut text = format!(
        "\nOn {}. Each cell is the median, and the worst in brackets.\n\n",
        results.machine
    );
    text += "| work | samples | stock | tuned | quorumpi | ratio | target |\n|---|---|---|---|---|---|---|\n";
    for row @ [.., ours] in names.chain(others).filter_map(|name| row(results, name)) {
        let target = TARGETS.iter().find(|(name, _)| *name == ours.name);
        let verdict = target
            .map(|(_, target)| target.judge(row))
            .unwrap_or_default();
        let (samples, cells, ratio) = (
            ours.samples.len(),
            row.map(cell).join(" | "),
            show(ratio(row)),
        );
        text += &format!(
            "| {} | {samples} | {cells} | {ratio} | {verdict} |\n",
            heading(ours)
        );
    }
    for (subject, figures) in &results.figures {
        let mut rest = figures
            .iter()
            .filter(|it| row(results, &it.name).is_none())
            .peekable();
        if rest.peek().is_some() {
            text += &format!("\n| {subject:?} alone | samples | result |\n|---|---|---|\n");
        }
        for figure in rest {
            text += &format!(
                "| {} | {} | {} |\n",
                heading(figure),
                figure.samples.len(),
                cell(figure)
            );
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(name: &str, unit: &str, samples: [&[f64]; 3]) -> String {
        let mut results = Results::new().unwrap();
        for (subject, samples) in SUBJECTS.into_iter().zip(samples) {
            let (name, unit, samples) = (name.into(), unit.into(), samples.to_vec());
            results.add(
                subject,
                Figure {
                    name,
                    unit,
                    samples,
                },
            );
        }
        let text = tables(&results);
        text.lines()
            .last()
            .unwrap()
            .rsplit(": ")
            .next()
            .unwrap()
            .into()
    }

    #[test]
    fn a_target_is_held_against_the_better_rival_and_against_our_worst() {
        assert_eq!(
            verdict(LEADER, "s", [&[1.2], &[0.3], &[0.1, 0.2, 0.4]]),
            "met |"
        );
        assert_eq!(
            verdict(LEADER, "s", [&[1.2], &[0.2], &[0.1, 0.2, 0.4]]),
            "**missed** |"
        );
        assert_eq!(
            verdict(LEADER, "s", [&[1.2], &[0.3], &[0.1, 0.2, 0.6]]),
            "**missed** |"
        );
        assert_eq!(
            verdict(WRITES, RATE, [&[700.0], &[900.0], &[9000.0]]),
            "met |"
        );
        assert_eq!(
            verdict(WRITES, RATE, [&[700.0], &[900.0], &[8000.0]]),
            "**missed** |"
        );
    }
}
