//! Levenberg and Marquardt's method, for residuals that come from a simulation.

use rayon::prelude::*;

/// A simulation moves in small jumps, as a request joins one step or the next. A wide difference steps over them.
const DIFFERENCE: f64 = 0.08;
const MAX_MOVE: f64 = 1.0;
const DAMPINGS: [f64; 4] = [0.01, 0.1, 1.0, 10.0];
const MIN_GAIN: f64 = 0.002;

pub(crate) fn loss(residuals: &[f64]) -> f64 {
    residuals.iter().map(|residual| residual * residual).sum()
}

/// Moves `point` to where the sum of the squared residuals is least, and gives that sum.
pub(crate) fn minimise(
    point: &mut Vec<f64>,
    rounds: usize,
    residuals: impl Fn(&[f64]) -> Vec<f64> + Sync,
) -> f64 {
    let mut current = residuals(point);
    let mut stalls = 0;
    for round in 0..rounds {
        // Taking the difference on each side in turn keeps it from leaning one way.
        let difference = if round % 2 == 0 { DIFFERENCE } else { -DIFFERENCE };
        let slopes = |position: usize| {
            let mut moved = point.clone();
            moved[position] += difference;
            let changes = residuals(&moved).into_iter().zip(&current);
            Vec::from_iter(changes.map(|(there, here)| (there - here) / difference))
        };
        let columns = (0..point.len()).into_par_iter().map(slopes).collect::<Vec<_>>();
        let attempt = |damping| {
            let moves = damped_step(&columns, &current, damping);
            let moved = Vec::from_iter(
                point.iter().zip(moves).map(|(at, by)| at + by.clamp(-MAX_MOVE, MAX_MOVE)),
            );
            let there = residuals(&moved);
            (loss(&there), moved, there)
        };
        let before = loss(&current);
        let best = DAMPINGS.into_par_iter().map(attempt).min_by(|a, b| a.0.total_cmp(&b.0));
        if let Some((_, moved, there)) = best.filter(|(after, ..)| *after < before) {
            (*point, current) = (moved, there);
        }
        stalls = if loss(&current) > before * (1.0 - MIN_GAIN) { stalls + 1 } else { 0 };
        if stalls == 2 {
            break;
        }
    }
    loss(&current)
}

/// Solves the damped normal equations, whose matrix is positive definite and so needs no pivoting.
fn damped_step(columns: &[Vec<f64>], residuals: &[f64], damping: f64) -> Vec<f64> {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let count = columns.len();
    let equation = |(position, own): (usize, &Vec<f64>)| {
        let mut row = Vec::from_iter(columns.iter().map(|other| dot(own, other)));
        row[position] += damping * (1.0 + row[position].sqrt());
        row.push(-dot(own, residuals));
        row
    };
    let mut rows = Vec::from_iter(columns.iter().enumerate().map(equation));
    for position in 0..count {
        let pivot = rows[position].clone();
        for (_, row) in rows.iter_mut().enumerate().filter(|(other, _)| *other != position) {
            let factor = row[position] / pivot[position];
            row.iter_mut().zip(&pivot).for_each(|(value, of_pivot)| *value -= factor * of_pivot);
        }
    }
    rows.iter().enumerate().map(|(position, row)| row[count] / row[position]).collect()
}

#[test]
fn finds_the_logarithms_of_a_line() {
    let mut point = vec![0.0, 0.0];
    let miss =
        |at: &[f64], x: f64| 100.0 * ((at[0].exp() + at[1].exp() * x) / (20.0 + 0.5 * x)).ln();
    minimise(&mut point, 30, |at| [1.0, 10.0, 100.0].map(|x| miss(at, x)).into());
    assert!(
        (point[0].exp() - 20.0).abs() < 0.01 && (point[1].exp() - 0.5).abs() < 0.001,
        "{point:?}"
    );
}
