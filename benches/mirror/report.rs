//! The table of results.

use std::collections::BTreeSet;

use crate::cases::Case;
use crate::measure::{Measure, Sample, Target};
use crate::server::Contender;

pub struct Outcome {
    pub case: Case,
    pub samples: Vec<(Contender, Sample)>,
}

/// How one measure stands against its target.
#[derive(Default)]
struct Verdict {
    ratio: String,
    target: String,
    met: Option<bool>,
}

impl Outcome {
    fn measures(&self) -> BTreeSet<Measure> {
        self.samples.iter().flat_map(|(_, sample)| sample.keys().copied()).collect()
    }

    fn value(&self, contender: Contender, measure: Measure) -> Option<f64> {
        let samples = self.samples.iter().filter(|(whose, _)| *whose == contender);
        measure.summarise(samples.filter_map(|(_, sample)| sample.get(&measure).copied()).collect())
    }

    /// Nothing, if there is no target or its peer was left out.
    fn verdict(&self, measure: Measure) -> Option<Verdict> {
        let &(_, target) = self.case.targets.iter().find(|(whose, _)| *whose == measure)?;
        let ours = self.value(Contender::Layerhaul, measure)?;
        let speedup = |peer| Some(measure.speedup(ours, self.value(peer, measure)?));
        let (ratio, target, met) = match target {
            Target::AsFast(least, peer) => {
                let ratio = speedup(peer)?;
                (format!("{ratio:.2}× as fast as {peer}"), format!("≥ {least}×"), Some(ratio >= least))
            }
            Target::AsFastAsEither([(least, peer), (other_least, other)]) => {
                let (ratio, other_ratio) = (speedup(peer)?, speedup(other)?);
                (
                    format!("{ratio:.2}× as fast as {peer}, {other_ratio:.2}× as {other}"),
                    format!("≥ {least}×, or ≥ {other_least}×"),
                    Some(ratio >= least || other_ratio >= other_least),
                )
            }
            Target::AsCostly(most, peer) => {
                let ratio = ours / self.value(peer, measure)?;
                (format!("{ratio:.2}× that of {peer}"), format!("≤ {most}×"), Some(ratio <= most))
            }
            Target::AtMost(most) => {
                (String::new(), format!("≤ {}", measure.format(most)), Some(ours <= most))
            }
            Target::AtLeast(least) => {
                (String::new(), format!("≥ {}", measure.format(least)), Some(ours >= least))
            }
            Target::Beside(peer) => {
                (format!("{:.2}× as fast as {peer}", speedup(peer)?), String::new(), None)
            }
        };
        Some(Verdict { ratio, target, met })
    }
}

pub fn print(outcomes: &[Outcome]) {
    let contenders: BTreeSet<_> =
        outcomes.iter().flat_map(|outcome| &outcome.samples).map(|&(contender, _)| contender).collect();
    let names: Vec<_> = contenders.iter().map(Contender::to_string).collect();
    println!("\n| Case | Measure | {} | Ratio | Target | Result |", names.join(" | "));
    println!("{}|", "|---".repeat(names.len() + 5));

    let (mut targets, mut missed) = (0, 0);
    for outcome in outcomes {
        let mut title = format!("`{}`: {}", outcome.case.name, outcome.case.description);
        for measure in outcome.measures() {
            let cell = |&contender| outcome.value(contender, measure).map(|value| measure.format(value));
            let values: Vec<_> = contenders.iter().map(cell).map(Option::unwrap_or_default).collect();
            let Verdict { ratio, target, met } = outcome.verdict(measure).unwrap_or_default();
            let result = met.map_or("", |met| if met { "met" } else { "**missed**" });
            let (title, name, values) = (std::mem::take(&mut title), measure.name(), values.join(" | "));
            println!("| {title} | {name} | {values} | {ratio} | {target} | {result} |");
            targets += usize::from(met.is_some());
            missed += usize::from(met == Some(false));
        }
    }
    println!("\n{missed} of {targets} targets missed.");
    println!("First byte, bytes fetched and heap are the worst of the rounds; the rest are medians.");
}
