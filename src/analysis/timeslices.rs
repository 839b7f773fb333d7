//! The time separations of an analysis, and how folding makes them from the stored ones.

use super::numerics::model::{Model, Shape};
use crate::grid::position_of;

/// One separation: `(C[at] + factor * C[mirror]) / 2` of the stored ones.
#[derive(Clone, Copy)]
pub(super) struct Timeslice {
    pub t: i64,
    pub stored_index: usize,
    mirror: usize,
    factor: f64,
    /// The smaller `t` of the two that are folded.
    pub folded_t: i64,
}

impl Timeslice {
    pub fn value(&self, stored: impl Fn(usize) -> f64) -> f64 {
        (stored(self.stored_index) + self.factor * stored(self.mirror)) / 2.0
    }

    pub fn samples(&self, stored: impl Fn(usize) -> Vec<f64>) -> Vec<f64> {
        let mut samples = stored(self.stored_index);
        if self.mirror != self.stored_index || self.factor < 0.0 {
            samples
                .iter_mut()
                .zip(stored(self.mirror))
                .for_each(|(sample, other)| *sample = (*sample + self.factor * other) / 2.0);
        }
        samples
    }

    /// Whether this is the middle of a folded `sinh`, which is zero whatever was measured.
    pub fn is_always_zero(&self) -> bool {
        self.mirror == self.stored_index && self.factor < 0.0
    }
}

/// The separations in rising order. There is one at least.
pub(super) struct Timeslices(pub Vec<Timeslice>);

impl Timeslices {
    /// Folds the `stored` times, which count from 1. Folding leaves out a separation whose partner is not
    /// there, except `t = 0`.
    pub fn new(stored: &[i64], folding: Option<Shape>) -> Result<Self, String> {
        let slice = |(at, time): (usize, &i64)| {
            let (t, plain) = (
                time - 1,
                Timeslice {
                    t: time - 1,
                    stored_index: at,
                    mirror: at,
                    factor: 1.0,
                    folded_t: time - 1,
                },
            );
            let Some(Shape { model, lt }) = folding else { return Some(plain) };
            match position_of(stored, lt as i64 - t + 1) {
                Some(mirror) => Some(Timeslice {
                    mirror,
                    factor: model.image(),
                    folded_t: t.min(lt as i64 - t),
                    ..plain
                }),
                None => (t == 0).then_some(plain),
            }
        };
        let slices: Vec<_> = stored.iter().enumerate().filter_map(slice).collect();
        match folding {
            Some(Shape { lt, .. })
                if slices.iter().all(|slice| slice.mirror == slice.stored_index) =>
            {
                Err(format!(
                    "fold needs both t and lt - t, but lt is {lt} and the data has t = {} to {}. Is it folded already?",
                    stored[0] - 1,
                    stored[stored.len() - 1] - 1
                ))
            }
            _ => Ok(Self(slices)),
        }
    }

    pub fn ends(&self) -> (i64, i64) {
        (self.0[0].t, self.0[self.0.len() - 1].t)
    }

    fn get(&self, t: i64) -> Option<Timeslice> {
        self.0.binary_search_by_key(&t, |slice| slice.t).ok().map(|at| self.0[at])
    }

    /// Finds the separation `t`. Errors call it `name`, after the argument that gave it.
    pub fn named(&self, name: &str, t: i64) -> Result<Timeslice, String> {
        let (first, last) = self.ends();
        self.get(t).ok_or_else(|| match (first..last).contains(&t) {
            true => format!("{name} = {t} is missing from the data"),
            false => format!("{name} = {t} lies outside the data, which has t = {first} to {last}"),
        })
    }

    /// The default `t0`, which is the first separation. A `sinh` says nothing at `t = 0`, and takes the
    /// next if that is before `ts`.
    pub fn default_t0(&self, model: Model, ts: Option<i64>) -> i64 {
        let next = self.0.get(1).map(|slice| slice.t).filter(|next| ts.is_none_or(|ts| *next < ts));
        next.filter(|_| model == Model::Sinh && self.0[0].t == 0).unwrap_or(self.0[0].t)
    }

    /// The separations that folding has made neither zero nor a copy of another.
    pub fn independent(&self) -> impl Iterator<Item = &Timeslice> {
        self.0.iter().filter(|slice| slice.folded_t == slice.t && !slice.is_always_zero())
    }

    /// The points of a fit from `tmin` to `tmax`.
    pub fn window(&self, tmin: i64, tmax: i64) -> Result<Vec<Timeslice>, String> {
        let (first, last) = self.ends();
        if tmin < first || tmax > last {
            return Err(format!(
                "the window {tmin}..{tmax} reaches outside the data, which has {} separations from t = {first} to {last}",
                self.0.len()
            ));
        }
        let point = |t: i64| match self.get(t) {
            Some(slice) if (tmin..t).contains(&slice.folded_t) => Err(format!(
                "the window {tmin}..{tmax} has both t = {} and t = {t}, which folding makes one. End it at lt / 2",
                slice.folded_t
            )),
            Some(slice) => Ok(slice),
            None => Err(format!(
                "the window {tmin}..{tmax} has a hole: the data lacks t = {t} (time = {})",
                t + 1
            )),
        };
        (tmin..=tmax)
            .map(point)
            .filter(|slice| !slice.as_ref().is_ok_and(Timeslice::is_always_zero))
            .collect()
    }
}
