//! A curve's fit as residuals for the minimiser.
//!
//! The unknowns are the parameters, or the logarithms of those with log-normal priors, and then the free
//! abscissae. The measurements are the points, and then one for each unknown that has a prior or is an
//! abscissa.

use super::abscissae::Abscissae;
use super::covariance::Covariance;
use super::parameter::Parameter;
use super::term::{Slope, Term};
use crate::analysis::numerics::least_squares::Residuals;
use crate::observable::dot;

pub(super) struct Unknowns {
    pub parameters: Vec<Parameter>,
    pub are_logarithms: Vec<bool>,
    pub abscissae: Abscissae,
    /// The unknown that each measurement after the points is of.
    pub measured: Vec<usize>,
}

impl Unknowns {
    pub fn len(&self) -> usize {
        self.parameters.len() + self.abscissae.free.len()
    }

    pub fn parameter_values(&self, unknowns: &[f64]) -> Vec<f64> {
        let values = unknowns.iter().zip(&self.are_logarithms);
        values
            .map(|(unknown, is_logarithm)| if *is_logarithm { unknown.exp() } else { *unknown })
            .collect()
    }

    /// A parameter's slope by its unknown.
    pub fn slope(&self, unknowns: &[f64], parameter: usize) -> f64 {
        if self.are_logarithms[parameter] { unknowns[parameter].exp() } else { 1.0 }
    }

    /// What the model is a function of.
    fn inputs(&self, unknowns: &[f64]) -> Vec<f64> {
        let mut inputs = self.parameter_values(unknowns);
        inputs.extend(self.abscissae.values(&unknowns[self.parameters.len()..]));
        inputs
    }
}

#[derive(Clone, Copy)]
pub(super) struct Problem<'a> {
    pub model: &'a Term,
    pub unknowns: &'a Unknowns,
    pub covariance: &'a Covariance,
    pub measurements: &'a [f64],
}

impl Problem<'_> {
    /// Shows `visit` each part of the slope of an unweighted residual, after the numbers of the residual and of
    /// the unknown.
    fn visit_slopes(&self, unknowns: &[f64], mut visit: impl FnMut(usize, usize, f64)) {
        let Unknowns { parameters, abscissae, measured, .. } = self.unknowns;
        let factors =
            Vec::from_iter((0..parameters.len()).map(|at| self.unknowns.slope(unknowns, at)));
        for Slope { row, input, size } in self.model.slopes(&self.unknowns.inputs(unknowns)) {
            match input.checked_sub(parameters.len()) {
                None => visit(row, input, size * factors[input]),
                Some(abscissa) => {
                    for (free, factor) in &abscissae.slopes[abscissa] {
                        visit(row, parameters.len() + free, size * factor);
                    }
                }
            }
        }
        let rows = self.measurements.len() - measured.len()..;
        rows.zip(measured).for_each(|(row, unknown)| visit(row, *unknown, 1.0));
    }

    /// The weighted residuals times their second derivatives, summed, from differences of the exact `slopes`.
    pub fn curvature(&self, minimum: &[f64], slopes: &[Vec<f64>]) -> Vec<Vec<f64>> {
        let factors = self.covariance.by_measurements(&self.at(minimum));
        let row = |(moved, slopes): (usize, &Vec<f64>)| {
            let (step, mut row) = (1e-3 / dot(slopes, slopes).sqrt(), vec![0.0; minimum.len()]);
            for side in [1.0, -1.0] {
                let mut unknowns = minimum.to_vec();
                unknowns[moved] += side * step;
                self.visit_slopes(&unknowns, |residual, unknown, slope| {
                    row[unknown] += side * factors[residual] * slope;
                });
            }
            row.into_iter().map(|rise| rise / (2.0 * step)).collect()
        };
        slopes.iter().enumerate().map(row).collect()
    }

    /// About the number of operations in one step of the minimiser.
    pub fn cost(&self) -> usize {
        let weighting: usize = self.covariance.correlated().map(|block| block.len().pow(2)).sum();
        let unknowns = self.unknowns.len();
        100 * self.model.size() + unknowns * (weighting + 2 * self.measurements.len() * unknowns)
    }
}

impl Residuals for Problem<'_> {
    fn at(&self, unknowns: &[f64]) -> Vec<f64> {
        let mut residuals = self.model.values(&self.unknowns.inputs(unknowns));
        residuals.extend(self.unknowns.measured.iter().map(|unknown| unknowns[*unknown]));
        residuals
            .iter_mut()
            .zip(self.measurements)
            .for_each(|(residual, measured)| *residual -= measured);
        self.covariance.weighted(&residuals)
    }

    fn slopes(&self, unknowns: &[f64]) -> Vec<Vec<f64>> {
        let mut slopes = vec![vec![0.0; self.measurements.len()]; unknowns.len()];
        self.visit_slopes(unknowns, |residual, unknown, slope| slopes[unknown][residual] += slope);
        slopes.iter().map(|slopes| self.covariance.weighted(slopes)).collect()
    }
}
