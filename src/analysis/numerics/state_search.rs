//! Finds the minimum of a fit of several states without starting values, by adding one state at a time.

use faer::Mat;

use super::exponentials::{Element, Exponentials, State};
use super::gevp::eigen;
use super::least_squares::{Effort, Minimum, minimise};
use crate::observable::dot;

/// The gaps above the highest state of its kind at which a new state is tried.
const GAPS: [f64; 3] = [0.2, 0.6, 1.5];

/// The fraction of the first separation's diagonal that a new state starts with.
const START_FRACTION: f64 = 0.2;

/// A state that the data do not have can sit below the true ground state, with no amplitude, at a cost that only
/// the priors set. Such a fit must be better by this much `chi2` to win.
const PHANTOM_CHI2: f64 = 10.0;

/// Fits `model.plain` plain states, one at least, and `oscillating` others. The model's `plain` is then
/// also that of the result.
pub fn search(model: Exponentials, oscillating: usize) -> Minimum {
    let kinds = (0..model.plain.max(oscillating))
        .flat_map(|n| [(n < model.plain).then_some(false), (n < oscillating).then_some(true)]);
    let mut states = Vec::new();
    for oscillates in kinds.flatten() {
        let trials = if states.is_empty() {
            ground_states(&model)
        } else {
            further_states(&model, &states, oscillates)
        };
        let tried = trials.into_iter().map(|new| attempt(model, [&states[..], &[new]].concat()));
        states = tried.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(states.clone(), |(_, best)| best);
    }
    let (model, start) = model.with_states(states);
    minimise(&model, &start, Effort::Full)
}

/// Fits roughly from these states. Returns a score, of which less is better, and the fitted states.
fn attempt(model: Exponentials, mut states: Vec<State>) -> (f64, Vec<State>) {
    let mut score = f64::INFINITY;
    for _ in 0..2 {
        let (model, start) = model.with_states(states);
        let Minimum { parameters, chi2, .. } = minimise(&model, &start, Effort::Rough);
        states = model.states(&parameters);
        score = chi2
            + model
                .errors(&parameters)
                .map_or(2.0, |errors| f64::from(has_phantom(&states, &errors)))
                * PHANTOM_CHI2;
        if !orient(&model, &mut states) {
            break;
        }
    }
    (score, states)
}

/// Whether the lowest plain state is not seen in the data, or the lowest oscillating one while a higher one is.
fn has_phantom(states: &[State], errors: &[State]) -> bool {
    let mut oscillating = states
        .iter()
        .zip(errors)
        .filter(|pair| pair.0.oscillates)
        .map(|(state, errors)| is_seen(state, errors));
    !is_seen(&states[0], &errors[0])
        || (oscillating.next() == Some(false) && oscillating.any(|seen| seen))
}

pub fn is_seen(state: &State, errors: &State) -> bool {
    state.amplitudes.iter().zip(&errors.amplitudes).any(|(value, error)| value.abs() > 3.0 * error)
}

/// Chooses each state's sign, which the data leave free: the one that the prior likes, or else that of its
/// largest amplitude. Returns whether `chi2` has changed.
fn orient(model: &Exponentials, states: &mut [State]) -> bool {
    let (mean, mut has_changed) = (model.priors.amplitude.map_or(0.0, |prior| prior.mean), false);
    for State { amplitudes, .. } in states {
        let largest =
            amplitudes.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(0.0);
        if (if mean == 0.0 { largest } else { mean * amplitudes.iter().sum::<f64>() }) < 0.0 {
            amplitudes.iter_mut().for_each(|amplitude| *amplitude = -*amplitude);
            has_changed = mean != 0.0;
        }
    }
    has_changed
}

/// The separations of the fit, from the source outwards.
fn times(model: &Exponentials) -> Vec<f64> {
    let mut times: Vec<_> =
        model.elements.iter().filter(|element| element.j == 0).map(|element| element.t).collect();
    times.sort_by(|a, b| model.shape.distance(*a).total_cmp(&model.shape.distance(*b)));
    times.dedup_by_key(|t| model.shape.distance(*t));
    times
}

/// Arranges some numbers, one for each element, as the matrix of one separation.
fn matrix(model: &Exponentials, numbers: &[f64], at: f64) -> Mat<f64> {
    let mut matrix = Mat::zeros(model.operators, model.operators);
    for (&Element { i, j, .. }, value) in
        model.elements.iter().zip(numbers).filter(|pair| pair.0.t == at)
    {
        (matrix[(i, j)], matrix[(j, i)]) = (*value, *value);
    }
    matrix
}

/// Guesses the ground state at some places in the window, from the decay over two steps, which an
/// oscillation does not upset.
fn ground_states(model: &Exponentials) -> Vec<State> {
    let times = times(model);
    let at = |near: usize| {
        let far = (near + 2).min(times.len() - 1);
        let [here, there] = [near, far].map(|index| matrix(model, model.values, times[index]));
        let decay: f64 =
            (0..model.operators).map(|i| (here[(i, i)] / there[(i, i)]).abs().ln()).sum();
        let energy = decay / (model.operators as f64 * (times[far] - times[near]).abs());
        let mut state = State {
            oscillates: false,
            energy: if energy > 0.0 { energy.clamp(0.01, 5.0) } else { 0.5 },
            amplitudes: Vec::new(),
        };
        let size = model.curve(&state, times[near])[0];
        let amplitude =
            |i: usize| (here[(i, i)] / size).abs().sqrt().copysign(here[(0, i)] * here[(0, 0)]);
        state.amplitudes = (0..model.operators).map(amplitude).collect();
        state
    };
    [0, times.len() / 4, times.len() / 2].map(at).into()
}

/// Guesses a further state, above the states of its kind and below them. The guesses couple along the
/// directions in which the model is most wrong.
fn further_states(model: &Exponentials, known: &[State], oscillates: bool) -> Vec<State> {
    let (t, n) = (times(model)[0], model.operators);
    let (data, excess) = (matrix(model, model.values, t), matrix(model, &model.excess(known), t));
    let scales: Vec<_> = (0..n).map(|i| data[(i, i)].abs().sqrt()).collect();
    let modes = eigen(&Mat::from_fn(n, n, |i, j| excess[(i, j)] / (scales[i] * scales[j])));
    let mut directions: Vec<_> =
        modes.unwrap_or_default().into_iter().map(|(_, vector)| vector).collect();
    directions.retain(|direction| dot(direction, direction).is_normal());
    directions.drain(
        1.min(directions.len())..directions.len().saturating_sub(1).max(1).min(directions.len()),
    );
    if directions.is_empty() {
        directions.push(vec![1.0; n]);
    }
    let alike: Vec<_> = known
        .iter()
        .filter(|state| state.oscillates == oscillates)
        .map(|state| state.energy)
        .collect();
    let (lowest, highest) =
        (alike.first().unwrap_or(&known[0].energy), alike.last().unwrap_or(&known[0].energy));
    let energies = GAPS
        .map(|gap| highest + gap)
        .into_iter()
        .chain([0.7 * lowest])
        .chain(alike.windows(2).map(|pair| (pair[0] + pair[1]) / 2.0).take(2));
    let trial = |energy: f64, direction: &Vec<f64>| {
        let mut state = State { oscillates, energy, amplitudes: Vec::new() };
        let size = (START_FRACTION / model.curve(&state, t)[0].abs()).sqrt();
        let max_amplitude =
            model.priors.amplitude.map_or(f64::INFINITY, |prior| prior.mean.abs() + prior.width);
        state.amplitudes = direction
            .iter()
            .zip(&scales)
            .map(|(component, scale)| {
                (size * component * scale).clamp(-max_amplitude, max_amplitude)
            })
            .collect();
        state
    };
    energies
        .flat_map(|energy| directions.iter().map(move |direction| trial(energy, direction)))
        .collect()
}
