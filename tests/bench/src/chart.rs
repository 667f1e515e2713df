//! The comparison as a picture: a panel of three bars for each row, each on its own linear scale.

use crate::{
    figures::{RATE, Results},
    report::{self, TARGETS},
};

const PANEL: (usize, usize) = (430, 112);
const LONGEST_BAR: f64 = 215.0;
const BARS: [(&str, &str); 3] = [
    ("stock", "#a8b0ba"),
    ("tuned", "#6e7884"),
    ("quorumpi", "#1a7f37"),
];

/// An SVG, if every row has been measured.
pub fn draw(results: &Results) -> Option<String> {
    let (width, height) = (2 * PANEL.0, TARGETS.len().div_ceil(2) * PANEL.1 + 40);
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         font-family=\"sans-serif\" font-size=\"13\">\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n"
    );
    let text = |x: f64, y: usize, style: &str, words: &str| {
        format!("<text x=\"{x:.0}\" y=\"{y}\"{style}>{words}</text>\n")
    };
    for (place, (name, _)) in TARGETS.iter().enumerate() {
        let (left, top) = ((place % 2 * PANEL.0 + 16) as f64, place / 2 * PANEL.1 + 26);
        let row = report::row(results, name)?;
        let most = row
            .iter()
            .map(|figure| figure.median())
            .fold(f64::MIN_POSITIVE, f64::max);
        let hint = if row[0].unit == RATE {
            " (more is better)"
        } else {
            ""
        };
        svg += &text(left, top, " font-weight=\"bold\"", &format!("{name}{hint}"));
        for (line, (figure, (who, colour))) in row.into_iter().zip(BARS).enumerate() {
            let (x, y) = (left + 72.0, top + 10 + 22 * line);
            let length = (LONGEST_BAR * figure.median() / most).max(1.0);
            svg += &text(left, y + 13, "", who);
            svg += &format!(
                "<rect x=\"{x}\" y=\"{y}\" width=\"{length:.1}\" height=\"17\" fill=\"{colour}\"/>\n"
            );
            let value = format!("{} {}", report::show(figure.median()), figure.unit);
            svg += &text(x + length + 6.0, y + 13, "", &value);
        }
    }
    let note = "Medians from one machine, which is no Raspberry Pi. Stock and tuned are Kubernetes 1.34 with etcd.";
    Some(svg + &text(16.0, height - 12, " fill=\"#57606a\"", note) + "</svg>\n")
}
