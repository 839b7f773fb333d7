//! A progress bar for long statements, on a terminal only.

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};
use tokio::task::JoinHandle;

use crate::grid::Counter;
use crate::query::scan::meter::Activity;

/// A statement that ends sooner than this shows no bar.
const DELAY: Duration = Duration::from_millis(300);

/// A progress bar that follows the session's scans until it is dropped.
pub(super) struct Progress(Option<(ProgressBar, JoinHandle<()>)>);

impl Progress {
    pub fn start(activity: Arc<Activity>, is_enabled: bool) -> Self {
        let styles = ["{wide_bar} {percent:>3}%  {rate} rows/s  {eta} left", "{spinner} {elapsed}"];
        let [Ok(measured), Ok(unmeasured)] = styles.map(ProgressStyle::with_template) else {
            return Self(None);
        };
        if !is_enabled || !io::stderr().is_terminal() {
            return Self(None);
        }
        let rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            let _ = write!(out, "{}", HumanCount(state.per_sec() as u64));
        };
        let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr())
            .with_style(unmeasured.clone());
        let (measured, mut is_measured) = (measured.with_key("rate", rate), false);
        let counts =
            move || [Counter::WorkPlanned, Counter::WorkDone].map(|counter| activity.get(counter));
        let (shown, before, began) = (bar.clone(), counts(), Instant::now());
        let follow = async move {
            while !shown.is_finished() {
                tokio::time::sleep(Duration::from_millis(100)).await;
                let [planned, done] = [0, 1].map(|at| counts()[at].wrapping_sub(before[at]) as u64);
                if began.elapsed() < DELAY {
                    continue;
                }
                // Only our scans know how much work they have. Other scans, and the steps after a scan, get
                // a spinner.
                if std::mem::replace(&mut is_measured, done < planned) != is_measured {
                    shown.set_style(if is_measured { &measured } else { &unmeasured }.clone());
                }
                shown.update(|state| {
                    state.set_len(planned);
                    state.set_pos(done);
                });
            }
        };
        Self(Some((bar, tokio::spawn(follow))))
    }

    /// Clears the bar, to make way for other output.
    pub fn stop(&mut self) {
        if let Some((bar, task)) = self.0.take() {
            task.abort();
            bar.finish_and_clear();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Wipes a bar that may be showing, before a message. The bar comes back at its next update.
pub(super) fn clear_line() {
    if io::stderr().is_terminal() {
        let _ = io::Write::write_all(&mut io::stderr(), b"\r\x1b[2K");
    }
}
