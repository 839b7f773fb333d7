//! The model `C_ij(t) = sum a_in a_jn exp(-E_n t)`, with its priors.
//!
//! Each state's parameters are the logarithm of its gap to the state below, and then its amplitudes. So the
//! energies are positive and in order. The oscillating states come last, and have an order of their own.

use super::least_squares::{Posterior, Residuals};
use super::model::Shape;
use super::weights::Weights;

#[derive(Clone, Copy, Debug)]
pub struct Gaussian {
    pub mean: f64,
    pub width: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Priors {
    /// The prior of the gap's logarithm.
    pub gap: Option<Gaussian>,
    pub amplitude: Option<Gaussian>,
}

impl Priors {
    /// The number of priors of one state.
    pub fn count(&self, operators: usize) -> usize {
        usize::from(self.gap.is_some()) + operators * usize::from(self.amplitude.is_some())
    }
}

#[derive(Clone, Debug)]
pub struct State {
    pub oscillates: bool,
    pub energy: f64,
    pub amplitudes: Vec<f64>,
}

#[derive(Clone, Copy)]
pub struct Element {
    pub i: usize,
    pub j: usize,
    pub t: f64,
}

#[derive(Clone, Copy)]
pub struct Exponentials<'a> {
    pub elements: &'a [Element],
    pub values: &'a [f64],
    pub weights: &'a Weights,
    pub shape: Shape,
    pub priors: Priors,
    pub operators: usize,
    /// How many of the states do not oscillate.
    pub plain: usize,
}

impl Exponentials<'_> {
    /// The model for these states, and their parameters.
    pub fn with_states(self, mut states: Vec<State>) -> (Self, Vec<f64>) {
        states.sort_by(|a, b| a.oscillates.cmp(&b.oscillates).then(a.energy.total_cmp(&b.energy)));
        let model = Self { plain: states.iter().filter(|state| !state.oscillates).count(), ..self };
        let mut parameters = Vec::new();
        for (at, state) in states.iter().enumerate() {
            let below = if model.lowest(at) == at { 0.0 } else { states[at - 1].energy };
            parameters.push((state.energy - below).max(1e-6).ln());
            parameters.extend(&state.amplitudes);
        }
        (model, parameters)
    }

    pub fn states(&self, parameters: &[f64]) -> Vec<State> {
        let mut energy = 0.0;
        let state = |(at, of_state): (usize, &[f64])| {
            energy = of_state[0].exp() + if self.lowest(at) == at { 0.0 } else { energy };
            State { oscillates: at >= self.plain, energy, amplitudes: of_state[1..].to_vec() }
        };
        parameters.chunks(self.operators + 1).enumerate().map(state).collect()
    }

    /// The number of the first state of the same kind, oscillating or not.
    pub fn lowest(&self, state: usize) -> usize {
        if state < self.plain { 0 } else { self.plain }
    }

    /// Returns each state with errors in place of its values.
    pub fn errors(&self, parameters: &[f64]) -> Option<Vec<State>> {
        let posterior = Posterior::new(&self.slopes(parameters)).ok()?;
        let error = |quantity: usize| posterior.error(&self.gradient(parameters, quantity));
        let stride = self.operators + 1;
        let errors = |state: usize| {
            let amplitudes = (1..stride).map(|at| error(state * stride + at)).collect();
            State { oscillates: state >= self.plain, energy: error(state * stride), amplitudes }
        };
        Some((0..parameters.len() / stride).map(errors).collect())
    }

    /// The derivatives by the parameters of an energy or an amplitude, which are numbered as they are.
    pub fn gradient(&self, parameters: &[f64], quantity: usize) -> Vec<f64> {
        let (mut gradient, stride) = (vec![0.0; parameters.len()], self.operators + 1);
        if quantity.is_multiple_of(stride) {
            let gaps = (self.lowest(quantity / stride) * stride..=quantity).step_by(stride);
            gaps.for_each(|gap| gradient[gap] = parameters[gap].exp());
        } else {
            gradient[quantity] = 1.0;
        }
        gradient
    }

    /// A state's curve at `t` without the amplitudes, and its derivative by the energy.
    pub fn curve(&self, state: &State, t: f64) -> [f64; 2] {
        let sign = if state.oscillates && t % 2.0 == 0.0 { -1.0 } else { 1.0 };
        self.shape.at(state.energy, t, 0.0).map(|value| sign * value)
    }

    /// The model less the data.
    pub fn excess(&self, states: &[State]) -> Vec<f64> {
        let excess = |(Element { i, j, t }, value): (&Element, &f64)| {
            states
                .iter()
                .map(|state| state.amplitudes[*i] * state.amplitudes[*j] * self.curve(state, *t)[0])
                .sum::<f64>()
                - value
        };
        self.elements.iter().zip(self.values).map(excess).collect()
    }

    /// Lists the priors, each after the number of its parameter.
    fn priors_of(&self, parameters: &[f64]) -> impl Iterator<Item = (usize, Gaussian)> {
        let prior = |at: usize| {
            if at.is_multiple_of(self.operators + 1) {
                self.priors.gap
            } else {
                self.priors.amplitude
            }
        };
        (0..parameters.len()).filter_map(move |at| Some((at, prior(at)?)))
    }
}

impl Residuals for Exponentials<'_> {
    fn at(&self, parameters: &[f64]) -> Vec<f64> {
        let mut residuals = self.weights.apply(self.excess(&self.states(parameters)));
        residuals.extend(
            self.priors_of(parameters)
                .map(|(at, prior)| (parameters[at] - prior.mean) / prior.width),
        );
        residuals
    }

    fn slopes(&self, parameters: &[f64]) -> Vec<Vec<f64>> {
        let (states, stride) = (self.states(parameters), self.operators + 1);
        let mut jacobian = vec![vec![0.0; self.elements.len()]; parameters.len()];
        for (point, &Element { i, j, t }) in self.elements.iter().enumerate() {
            for (at, state) in states.iter().enumerate() {
                let ([value, slope], a) = (self.curve(state, t), &state.amplitudes);
                jacobian[at * stride + 1 + i][point] += a[j] * value;
                jacobian[at * stride + 1 + j][point] += a[i] * value;
                for gap in (self.lowest(at)..=at).map(|below| below * stride) {
                    jacobian[gap][point] += a[i] * a[j] * slope;
                }
            }
        }
        let finished = |(at, mut unweighted): (usize, Vec<f64>)| {
            if at.is_multiple_of(stride) {
                let gap = parameters[at].exp();
                unweighted.iter_mut().for_each(|slope| *slope *= gap);
            }
            let mut slopes = self.weights.apply(unweighted);
            slopes.extend(
                self.priors_of(parameters)
                    .map(|(parameter, prior)| f64::from(parameter == at) / prior.width),
            );
            slopes
        };
        jacobian.into_iter().enumerate().map(finished).collect()
    }
}
