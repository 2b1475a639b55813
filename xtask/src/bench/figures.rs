//! Turns a benchmark's samples into figures, and prints each figure beside its target.

use anyhow::Result;

/// The median of `rounds` samples of each variant. The variants take turns, after one round to warm
/// up, so that a change in the machine's speed affects all of them alike.
pub fn interleaved_medians<T>(
    rounds: usize,
    variants: &[T],
    mut sample: impl FnMut(&T) -> Result<f64>,
) -> Result<Vec<f64>> {
    let mut samples = vec![Vec::new(); variants.len()];
    for _ in 0..=rounds {
        for (variant, samples) in variants.iter().zip(&mut samples) {
            samples.push(sample(variant)?);
        }
    }
    Ok(samples.into_iter().map(|samples| percentile(&samples[1..], 50)).collect())
}

/// The sample that `percent` of them do not exceed.
pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100).max(1) - 1]
}

/// Prints a figure.
pub fn print_figure(label: &str, value: f64, unit: &str) {
    println!("  {label:<52}{value:>11.3} {unit}");
}

/// Prints a figure, and whether it meets the target of being `at_most` a value.
pub fn print_with_target(label: &str, value: f64, unit: &str, at_most: f64) {
    let verdict = if value <= at_most { "met" } else { "MISSED" };
    print_figure(label, value, &format!("{unit:<16} target: at most {at_most}, {verdict}"));
}
