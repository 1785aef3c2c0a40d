//! Every figure of zonecast beside that of the binary given as `--baseline`.

use crate::results::{Results, median, rounded};
use crate::server::Subject::{Baseline, Zonecast};
use crate::table::{aligned, turn_by_turn, unit};

/// How much worse than the baseline's a figure may be.
const TOLERANCE: f64 = 0.05;

#[derive(Clone, Copy)]
enum Better {
    Lower,
    Higher,
    /// The load that was offered, an estimate, or a figure with a right value of its own.
    Neither,
}

/// The table, or nothing if no baseline was measured.
pub(crate) fn render(results: &Results) -> String {
    if !results.figures.values().any(|samples| samples.contains_key(&Baseline)) {
        return String::new();
    }
    let header = ["Against the baseline", "zonecast", "baseline", "ratio", "mark", ""];
    let mut lines = vec![header.map(String::from)];
    let (mut met, mut missed) = (0, 0);
    for (figure, samples) in &results.figures {
        let (ours, theirs) = (samples.get(&Zonecast), samples.get(&Baseline));
        let ratio = ours.zip(theirs).map(|(ours, theirs)| ratio(ours, theirs));
        let better = better(figure);
        // A figure that only the baseline reached counts as missed.
        let verdict = match theirs.and(is_met(better, ratio)) {
            Some(true) => {
                met += 1;
                "met"
            }
            Some(false) => {
                missed += 1;
                "MISSED"
            }
            None => "",
        };
        let show = |samples: Option<&Vec<f64>>| {
            samples.map_or("none".into(), |samples| rounded(median(samples)) + unit(figure))
        };
        lines.push([
            figure.clone(),
            show(ours),
            show(theirs),
            ratio.map(|ratio| format!("{ratio:.3}×")).unwrap_or_default(),
            match better {
                Better::Lower => format!("≤ {}×", 1.0 + TOLERANCE),
                Better::Higher => format!("≥ {}×", 1.0 - TOLERANCE),
                Better::Neither => String::new(),
            },
            verdict.into(),
        ]);
    }
    let percent = 100.0 * TOLERANCE;
    format!("{}\nAt most {percent}% worse: {met} met, {missed} missed\n", aligned(&lines))
}

fn better(figure: &str) -> Better {
    let has_any = |parts: &[&str]| parts.iter().any(|part| figure.contains(part));
    if has_any(&[".offered_per_s", ".estimated_", "rrl."]) {
        Better::Neither
    } else if has_any(&["_per_s", "answered_share", "signed_share"]) {
        Better::Higher
    } else {
        Better::Lower
    }
}

/// Two zeros, such as of lost queries, are level.
fn ratio(ours: &[f64], theirs: &[f64]) -> f64 {
    let divide = |ours: f64, theirs: f64| if ours == theirs { 1.0 } else { ours / theirs };
    // An infinite ratio would make the median's interpolation NaN.
    median(
        &turn_by_turn(ours, theirs, divide).iter().map(|ratio| ratio.min(1e6)).collect::<Vec<_>>(),
    )
}

fn is_met(better: Better, ratio: Option<f64>) -> Option<bool> {
    match better {
        Better::Lower => Some(ratio.is_some_and(|ratio| ratio <= 1.0 + TOLERANCE)),
        Better::Higher => Some(ratio.is_some_and(|ratio| ratio >= 1.0 - TOLERANCE)),
        Better::Neither => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_may_be_five_percent_worse_in_its_own_direction() {
        for (figure, ours, theirs, verdict) in [
            ("x.cpu_us", Some(104.0), 100.0, "1 met, 0 missed"),
            ("x.cpu_us", Some(106.0), 100.0, "0 met, 1 missed"),
            ("x.cpu_us", None, 100.0, "0 met, 1 missed"),
            ("x.answers_per_s", Some(106.0), 100.0, "1 met, 0 missed"),
            ("x.answers_per_s", Some(94.0), 100.0, "0 met, 1 missed"),
            ("x.lost_queries", Some(0.0), 0.0, "1 met, 0 missed"),
            ("x.lost_queries", Some(1.0), 0.0, "0 met, 1 missed"),
            ("x.offered_per_s", Some(1.0), 100.0, "0 met, 0 missed"),
        ] {
            let samples = ours.map(|ours| (Zonecast, vec![ours])).into_iter();
            let samples = samples.chain([(Baseline, vec![theirs])]).collect();
            let results =
                Results { figures: [(figure.into(), samples)].into(), ..Results::default() };
            assert!(render(&results).contains(verdict), "{}", render(&results));
        }
    }
}
