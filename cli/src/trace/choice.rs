//! Why the scheduler chose a node: each one's score, or the filter that refused it.

use quorumpi_api::placement::Record;

use crate::terminal::Style;

pub fn describe(pod: &str, record: &Record) -> String {
    let choice = match &record.node {
        Some(node) => Style::Green.paint(format!("chose {node}")),
        None => Style::Red.paint("found no node"),
    };
    let Record {
        board,
        time,
        revision,
        ..
    } = record;
    let mut lines = vec![format!(
        "The scheduler on {board} {choice} for {pod}, at {time:.3} and revision {revision}."
    )];
    lines.extend(record.message.clone());
    if !record.victims.is_empty() {
        lines.push(format!(
            "To make room it preempts {}.",
            record.victims.join(", ")
        ));
    }
    let row = |node: &str, score: &str, why: &str| format!("{node:<12} {score:<8} {why}");
    lines.push(format!(
        "\n{}",
        Style::Bold.paint(row("NODE", "SCORE", "WHY"))
    ));
    for ranked in &record.ranked {
        let points = ranked.points.iter().filter(|(_, points)| **points != 0);
        let points = Vec::from_iter(points.map(|(rule, points)| format!("{rule} {points}")));
        lines.push(row(
            &ranked.node,
            &ranked.score.to_string(),
            &points.join(", "),
        ));
    }
    for refused in &record.refused {
        let why = format!("{}: {}", refused.filter, refused.reasons.join(", "));
        lines.push(row(&refused.node, "refused", &why));
    }
    lines.join("\n")
}
