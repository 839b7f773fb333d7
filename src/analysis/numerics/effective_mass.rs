//! The definitions of an effective mass, and their solutions.

#[derive(Clone, Copy, Debug)]
pub enum MassVariant {
    /// `m = ln(C(t) / C(t + 1))`
    Log,
    /// `cosh(m) = (C(t - 1) + C(t + 1)) / (2 C(t))`
    Arccosh,
    /// `C(t) / C(t + 1) = cosh(m (t - lt / 2)) / cosh(m (t + 1 - lt / 2))`
    Cosh { lt: f64 },
    /// As `Cosh`, with `sinh`.
    Sinh { lt: f64 },
}

impl MassVariant {
    /// The mass at `t` of the correlator `c`; `None` where it is undefined.
    pub fn mass(self, t: i64, c: impl Fn(i64) -> Option<f64>) -> Option<f64> {
        let decay = (c(t)? / c(t + 1)?).ln();
        let mass = match self {
            Self::Log => decay,
            Self::Arccosh => ((c(t - 1)? + c(t + 1)?) / (2.0 * c(t)?)).acosh(),
            Self::Cosh { lt } => {
                solve_cosh((t as f64 - lt / 2.0).abs(), (t as f64 + 1.0 - lt / 2.0).abs(), decay)?
            }
            Self::Sinh { lt } => {
                solve_sinh((t as f64 - lt / 2.0).abs(), (t as f64 + 1.0 - lt / 2.0).abs(), decay)?
            }
        };
        mass.is_finite().then_some(mass)
    }
}

/// The `m >= 0` with `ln cosh(m a) - ln cosh(m b) = decay`, by bisection. `a` and `b` differ by 1,
/// or are equal in the middle of an odd lattice, where no mass follows.
fn solve_cosh(a: f64, b: f64, decay: f64) -> Option<f64> {
    let (far, near, decay) = if a > b { (a, b, decay) } else { (b, a, -decay) };
    if far == near || !(0.0..f64::INFINITY).contains(&decay) {
        return None;
    }
    let tail = |x: f64| (-2.0 * x).exp().ln_1p();
    Some(bisect(decay, decay + std::f64::consts::LN_2, |m| {
        m + tail(m * far) - tail(m * near) < decay
    }))
}

/// As `solve_cosh`, for `sinh`, whose ratio is `a / b` without a mass.
fn solve_sinh(a: f64, b: f64, decay: f64) -> Option<f64> {
    let (far, near, decay) = if a > b { (a, b, decay) } else { (b, a, -decay) };
    let tail = |x: f64| (-(-2.0 * x).exp_m1()).ln();
    (far > near && ((far / near).ln()..f64::INFINITY).contains(&decay))
        .then(|| bisect(0.0, decay, |m| m + tail(m * far) - tail(m * near) < decay))
}

fn bisect(mut low: f64, mut high: f64, is_too_low: impl Fn(f64) -> bool) -> f64 {
    for _ in 0..64 {
        let middle = (low + high) / 2.0;
        if is_too_low(middle) { low = middle } else { high = middle }
    }
    low
}
